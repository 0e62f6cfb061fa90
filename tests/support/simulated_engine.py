"""A simulated vLLM server, with fault injection and no model.

tests/vllm checks it against real vLLM. To run it as a process:
`python -m tests.support.simulated_engine --port 8001 --window 2048`.
"""

import argparse
import asyncio
import json
import math
import socket
import struct
import threading
from dataclasses import asdict, dataclass

from aiohttp import web

from serve_app.text.tokenization.counter import get_token_counter
from tests.support.simulated_protocol import (
    ScriptedChoice,
    SimulatedChoice,
    SimulatedHttpError,
    SimulatedRequest,
    build_usage,
    encode_event,
    render_metrics,
)
from tests.support.tokenizers import SMOL


@dataclass
class SimulatedRequestRecord:
    prompt_tokens: int = 0
    completion_tokens: int = 0
    # "running", then "finished", "aborted", "failed" or "refused".
    outcome: str = "running"
    overflowed: bool = False


class _InjectedDisconnectError(Exception):
    pass


class SimulatedEngine:
    def __init__(
        self,
        window=2048,
        tokenizer=SMOL,
        served_model="sim",
        kv_tokens=400_000,
        api_key=None,
        port=0,
    ):
        self.window = window
        self.tokenizer = tokenizer
        self.served_model = served_model
        self.kv_tokens = kv_tokens
        self.api_key = api_key
        self.port = port
        self._active_records = {}
        self._thread = None
        self.reset()

    def reset(self):
        self.requests = []
        self.records = []
        self.first_token_delay = 0.0
        self.token_delay = 0.0
        self.answer_tokens = 8
        self.answer_text = None
        # Each accepted chat request takes the next `ScriptedReply`, or a function of its body that
        # returns one. Filler follows the last.
        self.scripted_replies = []
        # If set, the final usage reports this many cached prompt tokens.
        self.cached_tokens = None
        self.prompt_token_drift = 0
        # The real cost of an image, and whether /tokenize reports it.
        self.image_tokens = 1024
        self.has_tokenize_endpoint = True
        # If set, /tokenize returns this message with HTTP 400, as for an image that cannot be read.
        self.image_error = None
        # The first tokens of a chat stream that are reasoning.
        self.reasoning_tokens = 0
        self.ignores_output_limit = False
        # If set, every inference call returns this HTTP status, while /health returns 200.
        self.error_status = None
        # Token counts after which to send an error event, drop the connection, or stall.
        self.error_after_tokens = None
        self.error_event_code = 500
        self.disconnect_after_tokens = None
        self.stall_after = None
        self.resume_generation()

    def pause_generation(self):
        """Blocks accepted requests before their first token, until `resume_generation`."""
        self._is_paused = True

    def resume_generation(self):
        self._is_paused = False

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def running_count(self):
        return len(self._active_records)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def start(self):
        if self._thread is None:
            get_token_counter(self.tokenizer)
            listener = socket.create_server(("127.0.0.1", self.port), backlog=1024)
            self.port = listener.getsockname()[1]
            self._loop = asyncio.new_event_loop()
            self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
            self._thread.start()
            asyncio.run_coroutine_threadsafe(self._start_server(listener), self._loop).result()
        return self

    def stop(self):
        """Simulates a crash: open connections are reset."""
        if self._thread is not None:
            asyncio.run_coroutine_threadsafe(self._abort_connections(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()
            self._thread = None

    async def _start_server(self, listener):
        app = web.Application(client_max_size=1 << 28, middlewares=[self._check_key])
        app.add_routes(
            [
                web.post("/v1/chat/completions", self._handle_inference),
                web.post("/v1/completions", self._handle_inference),
                web.post("/tokenize", self._handle_tokenize),
                web.get("/v1/models", self._handle_models),
                web.get("/health", self._handle_health),
                web.get("/metrics", self._handle_metrics),
                web.get("/records", self._handle_records),
            ]
        )
        self._runner = web.AppRunner(
            app, handler_cancellation=True, access_log=None, shutdown_timeout=0.1
        )
        await self._runner.setup()
        self._site = web.SockSite(self._runner, listener, backlog=1024)
        await self._site.start()

    async def _abort_connections(self):
        await self._site.stop()
        for connection in self._runner.server.connections:
            if transport := connection.transport:
                no_linger = struct.pack("ii", 1, 0)
                transport.get_extra_info("socket").setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, no_linger
                )
                transport.abort()
        await self._runner.cleanup()

    @web.middleware
    async def _check_key(self, request, handler):
        requires_key = self.api_key and request.path.startswith("/v1")
        if requires_key and request.headers.get("authorization") != f"Bearer {self.api_key}":
            return web.json_response({"error": "Unauthorized"}, status=401)
        return await handler(request)

    async def _handle_health(self, _):
        return web.Response()

    async def _handle_models(self, _):
        model_card = {"id": self.served_model, "object": "model", "created": 0, "owned_by": "vllm"}
        model_card |= {"root": self.tokenizer, "max_model_len": self.window}
        return web.json_response({"object": "list", "data": [model_card]})

    async def _handle_metrics(self, _):
        used_tokens = sum(
            r.prompt_tokens + r.completion_tokens for r in self._active_records.values()
        )
        return web.Response(
            text=render_metrics(self.served_model, self.running_count, used_tokens, self.kv_tokens)
        )

    async def _handle_records(self, _):
        return web.json_response([asdict(record) for record in self.records])

    async def _handle_tokenize(self, request):
        if not self.has_tokenize_endpoint:
            raise web.HTTPNotFound
        if self.image_error:
            return web.json_response(SimulatedHttpError(400, self.image_error).body, status=400)
        inference = SimulatedRequest("chat", {})
        inference.count_prompt_tokens(await request.read(), self.tokenizer, self.image_tokens)
        return web.json_response({"count": inference.prompt_lengths[0] + self.prompt_token_drift})

    async def _handle_inference(self, request):
        raw_body = await request.read()
        record = SimulatedRequestRecord()
        try:
            inference = self._parse_request(
                "chat" if "chat" in request.path else "completion", raw_body, record
            )
        except SimulatedHttpError as error:
            record.outcome = "failed" if self.error_status else "refused"
            return web.json_response(error.body, status=error.status)
        finally:
            self.records.append(record)
        self._active_records[id(record)] = record
        try:
            if inference.is_streaming:
                return await self._stream_response(request, inference, record)
            return await self._build_response(inference, record)
        except _InjectedDisconnectError:
            request.transport.close()
            return web.Response()
        except ConnectionError:
            return web.Response()
        finally:
            if record.outcome == "running":
                record.outcome = "aborted"
            self._active_records.pop(id(record), None)

    def _parse_request(self, kind, raw_body, record):
        try:
            body = json.loads(raw_body)
        except ValueError:
            raise SimulatedHttpError(400, "JSON decode error") from None
        self.requests.append(body)
        if self.error_status:
            raise SimulatedHttpError(self.error_status, "The engine cannot take this request.")
        inference = SimulatedRequest(kind, body)
        inference.answer_text = self.answer_text
        inference.reasoning_tokens = self.reasoning_tokens
        inference.count_prompt_tokens(raw_body, self.tokenizer, self.image_tokens)
        record.prompt_tokens = sum(inference.prompt_lengths) + self.prompt_token_drift * len(
            inference.prompt_lengths
        )
        record.overflowed = inference.exceeds_window(self.window)
        inference.validate_request(self.served_model, self.window)
        if kind == "chat" and self.scripted_replies:
            reply = self.scripted_replies.pop(0)
            inference.scripted_reply = reply(body) if callable(reply) else reply
        return inference

    def _create_choices(self, inference):
        prompt_lengths = [prompt for prompt in inference.prompt_lengths for _ in range(inference.n)]
        choice_type = ScriptedChoice if inference.scripted_reply else SimulatedChoice
        return [
            choice_type(
                inference,
                i,
                token_count + self.prompt_token_drift,
                math.inf
                if self.ignores_output_limit
                else inference.get_output_limit(token_count, self.window),
                self.answer_tokens,
            )
            for i, token_count in enumerate(prompt_lengths)
        ]

    async def _generate_tokens(self, choices, record):
        """Yields (choice, token number) pairs. Number 0 precedes the choice's first token."""
        while self._is_paused:  # noqa: ASYNC110 - set by another thread, across restarts
            await asyncio.sleep(0.005)
        await asyncio.sleep(self.first_token_delay)
        if self.error_event_code != 500:
            await self._inject_fault(0, record)
        for token_number in range(max(choice.length for choice in choices) + 1):
            if token_number:
                await self._inject_fault(token_number - 1, record)
            if token_number > 1:
                await asyncio.sleep(self.token_delay)
            for choice in choices:
                if token_number <= choice.length:
                    record.completion_tokens += bool(token_number)
                    yield choice, token_number
        self._finish_request(record, "finished")

    async def _inject_fault(self, token_count, record):
        if token_count == self.stall_after:
            await asyncio.Future()
        if token_count in (self.error_after_tokens, self.disconnect_after_tokens):
            self._finish_request(record, "failed")
            raise (
                _InjectedDisconnectError
                if token_count == self.disconnect_after_tokens
                else SimulatedHttpError(self.error_event_code, "The engine core failed.")
            )

    def _finish_request(self, record, outcome):
        # Precedes the final write, so that a client with a complete response sees an idle engine.
        record.outcome = outcome
        del self._active_records[id(record)]

    def _build_total_usage(self, inference, record):
        return build_usage(
            record.prompt_tokens,
            record.completion_tokens,
            self.cached_tokens,
            inference.scripted_reasoning_tokens,
        )

    async def _build_response(self, inference, record):
        choices = self._create_choices(inference)
        try:
            async for _ in self._generate_tokens(choices, record):
                pass
        except SimulatedHttpError as failure:
            return web.json_response(failure.body, status=failure.status)
        total_usage = self._build_total_usage(inference, record)
        return web.json_response(
            inference.build_response_body(
                [choice.build_complete_choice() for choice in choices], total_usage
            )
        )

    async def _stream_response(self, request, inference, record):
        response = web.StreamResponse(headers={"content-type": "text/event-stream; charset=utf-8"})
        await response.prepare(request)
        try:
            async for choice, token_number in self._generate_tokens(
                self._create_choices(inference), record
            ):
                if choice.has_chunk(token_number):
                    chunk = (
                        choice.build_token_chunk(token_number)
                        if token_number
                        else choice.build_role_chunk()
                    )
                    # Continuous usage is per choice, not per request.
                    running_usage = (
                        build_usage(choice.prompt_tokens, token_number)
                        if inference.continuous_usage
                        else None
                    )
                    await response.write(
                        encode_event(inference.build_response_body([chunk], running_usage))
                    )
            if inference.include_usage:
                total_usage = self._build_total_usage(inference, record)
                await response.write(encode_event(inference.build_response_body([], total_usage)))
        except SimulatedHttpError as failure:
            await response.write(encode_event(failure.body))
        await response.write_eof(encode_event("[DONE]"))
        return response


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--window", type=int, default=2048)
    parser.add_argument("--tokenizer", default=SMOL)
    parser.add_argument("--served-model", default="sim")
    parser.add_argument("--kv-tokens", type=int, default=400_000)
    parser.add_argument("--api-key")
    parser.add_argument("--first-token-delay", type=float, default=0.0)
    parser.add_argument("--token-delay", type=float, default=0.0)
    parser.add_argument("--answer-tokens", type=int, default=8)
    arguments = vars(parser.parse_args())
    overrides = {
        name: arguments.pop(name) for name in ("first_token_delay", "token_delay", "answer_tokens")
    }
    engine = SimulatedEngine(**arguments)
    vars(engine).update(overrides)
    with engine:
        threading.Event().wait()


if __name__ == "__main__":
    main()
