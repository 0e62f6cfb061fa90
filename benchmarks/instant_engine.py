"""An engine that responds immediately, so that only a gateway's latency is measured.

Run as `python -m benchmarks.instant_engine PORT`. Its streams have vLLM's format. The seed selects
the answer, however a gateway requests it: two tokens by default, and CHUNK_COUNT with LONG_SEED.
PACED_SEED and SLOW_SEED add an interval between those chunks; HUGE_SEED makes them larger than any
socket buffer. An output limit of LONG_SEED acts as that seed, for protocols that have no seed.
Each /replicaN prefix is served too, so that one process can act as many replicas.
"""

import asyncio
import contextlib
import itertools
import json
import re
import subprocess
import sys
from types import SimpleNamespace

import httpx
from aiohttp import web

from serve_app.common.ports import find_free_port
from tests.support.waiting import wait_until

CHUNK_COUNT, LONG_SEED, PACED_SEED, SLOW_SEED, HUGE_SEED = 200, 3003, 5005, 7007, 9009
CHUNK_INTERVALS_S = {PACED_SEED: 0.005, SLOW_SEED: 0.25}
RESPONSE_HEADER = {"id": "chatcmpl-8f14e45fceea167a", "created": 1_800_000_000, "model": "m"}


def build_usage(output_tokens):
    return {
        "prompt_tokens": 250,
        "total_tokens": 250 + output_tokens,
        "completion_tokens": output_tokens,
    }


def encode_chunk(choices, usage):
    chunk = RESPONSE_HEADER | {"object": "chat.completion.chunk", "choices": choices}
    chunk |= {"usage": usage} if usage else {}
    return f"data: {json.dumps(chunk, separators=(',', ':'))}\n\n".encode()


def generate_stream(tokens, continuous_usage, include_usage):
    for count, token in enumerate(tokens, 1):
        choice = {"index": 0, "delta": {"content": token}, "logprobs": None}
        choice["finish_reason"] = "stop" if count == len(tokens) else None
        yield encode_chunk([choice], continuous_usage and build_usage(count))
    yield (
        encode_chunk([], build_usage(len(tokens))) if include_usage else b""
    ) + b"data: [DONE]\n\n"


ANSWERS = {False: ["Yes", "."], True: [f" word{count + 1}" for count in range(CHUNK_COUNT)]}
STREAMS = {
    (is_long, *options): list(generate_stream(tokens, *options))
    for is_long, tokens in ANSWERS.items()
    for options in itertools.product((False, True), repeat=2)
}
CHOICE = {"index": 0, "message": {"role": "assistant", "content": "Yes."}, "finish_reason": "stop"}
RESPONSE_BODY = json.dumps(
    RESPONSE_HEADER | {"object": "chat.completion", "choices": [CHOICE], "usage": build_usage(2)}
)


async def handle_chat(request):
    data = await request.read()
    # Avoid parsing large bodies. Gateways differ in key order and whitespace.
    head_and_tail = (data[:300] + data[-600:]).replace(b" ", b"")
    if b'"stream":true' not in head_and_tail:
        return web.Response(text=RESPONSE_BODY, content_type="application/json")
    seed = int(match[1]) if (match := re.search(rb'"seed":(\d+)', head_and_tail)) else None
    if b'_tokens":%d' % LONG_SEED in head_and_tail:
        seed = LONG_SEED
    stream = STREAMS[
        seed in (LONG_SEED, PACED_SEED, SLOW_SEED, HUGE_SEED),
        b'"continuous_usage_stats":true' in head_and_tail,
        b'"include_usage":true' in head_and_tail,
    ]
    if seed == HUGE_SEED:
        huge_body = b"".join(stream).replace(b" word", b" word" * 8000)
        return web.Response(body=huge_body, content_type="text/event-stream")
    interval_s = CHUNK_INTERVALS_S.get(seed)
    if interval_s is None:
        return web.Response(body=b"".join(stream), content_type="text/event-stream")
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    with contextlib.suppress(ConnectionError):
        await response.prepare(request)
        for chunk in stream:
            await response.write(chunk)
            await asyncio.sleep(interval_s)
    return response


async def handle_models(_):
    return web.json_response({"data": [{"id": "m", "max_model_len": 10**7}]})


async def handle_health(_):
    return web.Response()


def is_responding(url):
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(url).is_success
    return False


@contextlib.contextmanager
def start_instant_engine():
    port = find_free_port()
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen([sys.executable, "-m", "benchmarks.instant_engine", str(port)]) as server:
        try:
            wait_until(lambda: is_responding(f"{url}/health"), 60, 0.2)
            yield SimpleNamespace(url=url)
        finally:
            server.kill()


if __name__ == "__main__":
    app = web.Application(client_max_size=2**27)
    for root in ("", "/{replica}"):
        app.router.add_post(f"{root}/v1/chat/completions", handle_chat)
        app.router.add_get(f"{root}/v1/models", handle_models)
        app.router.add_get(f"{root}/health", handle_health)
    port = int(sys.argv[1])
    web.run_app(app, host="127.0.0.1", port=port, access_log=None, print=None, backlog=2048)
