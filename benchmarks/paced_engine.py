"""The planner's simulated engine, stepping in real time behind vLLM's HTTP interface.

`python -m benchmarks.paced_engine WINDOW PORT...` serves one replica on each port. Each word of a
prompt is one token.
"""

import asyncio
import contextlib
import sys
import time

import simpy
from aiohttp import web

from serve_app.cli.planner.engine_simulator import EngineRates, EngineSimulator
from tests.support.simulated_protocol import build_usage, encode_event


class PacedEngine:
    def __init__(self, window):
        self._window = window
        self._env = simpy.Environment(time.monotonic())
        self._engine = EngineSimulator(self._env, EngineRates())
        self._work_added = asyncio.Event()

    async def serve_http(self, port):
        app = web.Application(client_max_size=2**27)
        app.router.add_post("/v1/completions", self._handle_completion)
        app.router.add_get("/v1/models", self._handle_models)
        app.router.add_get("/metrics", self._handle_metrics)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port).start()
        while True:
            self._advance_clock()
            self._work_added.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(
                    self._work_added.wait(), min(1, self._env.peek() - self._env.now)
                )

    def _advance_clock(self):
        self._env.run(max(time.monotonic(), self._env.now + 1e-6))
        # `run` leaves its own stop event in the queue.
        while self._env.peek() <= self._env.now:
            self._env.step()

    async def _handle_completion(self, request):
        body = await request.json()
        prompt_tokens, output_tokens = body["prompt"].count(" "), body["max_tokens"]
        self._advance_clock()
        sequence = self._engine.submit_request(prompt_tokens, output_tokens)
        started, finished = asyncio.Event(), asyncio.Event()
        sequence.first_token_event.callbacks.append(lambda _: started.set())
        sequence.done_event.callbacks.append(lambda _: finished.set())
        self._work_added.set()

        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        # Only the first and last tokens are sent, so that two cores can simulate a whole fleet.
        for event, tokens, finish in ((started, 1, None), (finished, output_tokens, "length")):
            await event.wait()
            choice = {"index": 0, "text": " a", "finish_reason": finish}
            await response.write(
                encode_event({"choices": [choice], "usage": build_usage(prompt_tokens, tokens)})
            )
        await response.write_eof(encode_event("[DONE]"))
        return response

    async def _handle_models(self, _):
        return web.json_response({"data": [{"id": "m", "max_model_len": self._window}]})

    async def _handle_metrics(self, _):
        self._advance_clock()
        load = self._engine.get_load()
        return web.Response(
            text=f"vllm:num_requests_running {load.running_requests}\n"
            f"vllm:num_requests_waiting {load.waiting_requests}\n"
            f"vllm:kv_cache_usage_perc {load.kv_used_tokens / load.kv_capacity_tokens}\n"
            f'vllm:cache_config_info{{kv_cache_size_tokens="{load.kv_capacity_tokens}"}} 1\n'
        )


async def main(window, *ports):
    await asyncio.gather(*(PacedEngine(window).serve_http(port) for port in ports))


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
