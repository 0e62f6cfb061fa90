"""Runs one model server as a subprocess, sends its heartbeats to the Router, and drains it."""

import asyncio
import contextlib
import statistics
import tempfile
from collections import deque
from collections.abc import Awaitable, Callable
from pathlib import Path

import aiohttp
import psutil
from msgspec.structs import replace

from serve_app.common.http_client import create_engine_session
from serve_app.common.logging import log_warning
from serve_app.common.tasks import start_background_loop
from serve_app.config.applications import EngineArgs
from serve_app.engines.backends import ENGINE_BACKENDS, build_launch_command
from serve_app.engines.probe import EngineProbe, ProbeError
from serve_app.protocol.internal.routing import Heartbeat
from serve_app.text.tokenization.files import ensure_tokenizer_exported

_HEARTBEAT_INTERVAL_S = 0.5
_HEARTBEAT_TIMEOUT_S = 3
_MAX_FAILED_HEARTBEATS = 5
_MAX_SAMPLES = 100
_EXIT_TIMEOUT_S = 10


class EngineSupervisor:
    def __init__(
        self,
        args: EngineArgs,
        host: str,
        num_gpus: float,
        send_heartbeat: Callable[[Heartbeat], Awaitable[float]],
    ) -> None:
        self._args = args
        self._send_heartbeat = send_heartbeat
        self._temp_directory = tempfile.TemporaryDirectory(prefix="weighbridge-engine-")
        self._command = build_launch_command(args, host, num_gpus, Path(self._temp_directory.name))
        self._heartbeat = Heartbeat(
            args.pool,
            self._command.endpoint,
            args.tokenizer or args.model,
            task=args.task,
            model=args.model,
        )
        self._heartbeat_task: asyncio.Task[None] | None = None
        self._request_samples = deque([0.0], _MAX_SAMPLES)
        self._consecutive_failure_count = 0

    async def start(self) -> None:
        # The child stays in our process group, which Ray kills with the replica, even on SIGKILL.
        self._process = await asyncio.create_subprocess_exec(
            *self._command.argv,
            env=self._command.env,
            stdout=self._command.stdout,
            stdin=asyncio.subprocess.DEVNULL,
        )
        try:
            async with asyncio.timeout(self._args.startup_timeout):
                await asyncio.to_thread(ensure_tokenizer_exported, self._heartbeat.tokenizer)
                await self._wait_until_healthy()
        except BaseException:
            await self._terminate_process()
            raise
        self._heartbeat_task = start_background_loop("heartbeat", self._run_heartbeat_loop)

    def check_process(self) -> None:
        if (exit_code := self._process.returncode) is not None:
            program = Path(self._command.argv[0]).name
            raise RuntimeError(
                f"{program} exited with status {exit_code}; its output is in the log"
            )

    def collect_mean_requests(self) -> float:
        """Return this replica's mean share of running and queued requests since the last call."""
        mean = statistics.fmean(self._request_samples)
        # Keep the last sample, so that a Router outage does not look like an idle pool.
        self._request_samples = deque([self._request_samples[-1]], _MAX_SAMPLES)
        return mean

    async def stop(self) -> None:
        """Mark the replica as draining, wait for in-flight requests, and terminate the server."""
        if self._heartbeat_task is None:
            return
        self._heartbeat_task.cancel()
        self._heartbeat = replace(self._heartbeat, draining=True)
        failed_heartbeats = 0
        while self._process.returncode is None and failed_heartbeats < _MAX_FAILED_HEARTBEATS:
            lease_count = await self._try_send_heartbeat()
            if lease_count or await self._has_active_requests():
                failed_heartbeats = 0
            elif lease_count == 0:
                break
            else:
                failed_heartbeats += 1
            await asyncio.sleep(_HEARTBEAT_INTERVAL_S)
        await self._terminate_process()

    async def _has_active_requests(self) -> bool:
        """Query the server directly, since the Router may be down or just restarted."""
        async with create_engine_session() as session:
            with contextlib.suppress(ProbeError, TimeoutError):
                backend = ENGINE_BACKENDS[self._command.endpoint.backend]
                load = await backend.fetch_load(self._create_probe(session))
                return load is not None and load.running_requests + load.waiting_requests > 0
        return False

    def _create_probe(self, session: aiohttp.ClientSession) -> EngineProbe:
        return EngineProbe(session, self._command.endpoint.url, self._command.endpoint.key)

    async def _wait_until_healthy(self) -> None:
        async with create_engine_session() as session:
            while True:
                self.check_process()
                with contextlib.suppress(ProbeError, TimeoutError):
                    return await self._create_probe(session).check_health()
                await asyncio.sleep(_HEARTBEAT_INTERVAL_S)

    async def _run_heartbeat_loop(self) -> None:
        while self._process.returncode is None:
            if (request_count := await self._try_send_heartbeat()) is not None:
                self._request_samples.append(request_count)
            await asyncio.sleep(_HEARTBEAT_INTERVAL_S)

    async def _try_send_heartbeat(self) -> float | None:
        # The engine must keep running while the gateway is starting, restarting or deleted.
        try:
            async with asyncio.timeout(_HEARTBEAT_TIMEOUT_S):
                request_count = await self._send_heartbeat(self._heartbeat)
        except Exception as error:
            self._consecutive_failure_count += 1
            if self._consecutive_failure_count == _MAX_FAILED_HEARTBEATS:
                log_warning("heartbeat_failed", pool=self._args.pool, why=f"{error!r:.300}")
            return None
        self._consecutive_failure_count = 0
        return request_count

    async def _terminate_process(self) -> None:
        with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
            workers = psutil.Process(self._process.pid).children(recursive=True)
            self._process.terminate()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._process.wait(), _EXIT_TIMEOUT_S)
            if self._process.returncode is None:
                self._process.kill()
            for worker in workers:
                with contextlib.suppress(psutil.NoSuchProcess):
                    worker.kill()
        self._temp_directory.cleanup()
