"""Runs the Estimator's jobs."""

from serve_app.common.serialization import decode_message
from serve_app.gateway.workers.job_runner import JobRunner
from serve_app.text.tokenization.prompt_counting import CountJob, CountResult, count_prompt


class CountService:
    def __init__(self) -> None:
        self.runner = JobRunner()

    async def count_prompt(self, message: bytes) -> CountResult:
        async with self.runner.start_job(message) as running_job:
            return await running_job.run_in_thread(
                lambda: count_prompt(decode_message(message, CountJob))
            )
