from ray import serve

from deployments.engine import Engine
from serve_app.config.applications import SummarizerArgs


class Summarizer(Engine):
    """An Engine whose pool is named after its application, and serves only summaries."""

    async def __init__(self, args: SummarizerArgs) -> None:  # type: ignore[misc]
        await super().__init__(args.to_engine_args(serve.get_replica_context().app_name))
