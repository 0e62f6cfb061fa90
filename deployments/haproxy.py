"""Keeps request splicing off in Serve's HAProxy, which has no setting for it.

With splicing, HAProxy misses the disconnect of a client that sent its body after its headers, as
the `openai` package does. Such a request would stay queued and be answered.
"""

import asyncio
from typing import Any

from serve_app.common.logging import log_exception
from serve_app.common.tasks import start_background_loop
from serve_app.ray_internals import disable_request_splicing

# Proxies start and stop with their nodes.
_PATCH_INTERVAL_S = 15


class HaproxyPatcher:
    def __init__(self) -> None:
        self._patched_proxies: set[Any] = set()

    async def start(self) -> None:
        await self._patch_proxies()
        start_background_loop("haproxy", self._run_patch_loop)

    async def _run_patch_loop(self) -> None:
        while True:
            await asyncio.sleep(_PATCH_INTERVAL_S)
            await self._patch_proxies()

    async def _patch_proxies(self) -> None:
        try:
            async with asyncio.timeout(_PATCH_INTERVAL_S):
                self._patched_proxies = await disable_request_splicing(self._patched_proxies)
        except Exception as error:
            log_exception("haproxy", error)
