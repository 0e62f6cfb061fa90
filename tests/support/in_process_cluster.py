"""A replacement for `RayTestCluster` that serves an `InProcessGateway` on a loopback port."""

import asyncio
import itertools
import os
import socket
import threading
import uuid
from types import SimpleNamespace
from unittest import mock

import uvicorn

from serve_app.common import logging
from tests.support.cluster import BaseTestCluster
from tests.support.gateway_harness import get_router_deployment
from tests.support.in_process import InProcessGateway

_INGRESS_REPLICAS = 2


class InProcessCluster(BaseTestCluster):
    """Runs the gateway on a background event loop, from the first call to `deploy_config`."""

    def __init__(self, state_directory):
        self.state_directory = state_directory
        self.gateway = None
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        # Accepted sockets inherit this. asyncio sets it only if `proto` is explicitly TCP.
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port = self._listener.getsockname()[1]
        self._log_lines = []
        self._log_patch = mock.patch.object(logging, "os", SimpleNamespace(write=self._write_log))
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._log_patch.start()
        self._thread.start()
        return self

    def __exit__(self, *_):
        try:
            self._run_coroutine(self._stop_gateway(is_graceful=True))
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()
            self._listener.close()
            self._log_patch.stop()

    def deploy_config(self, document):
        raw_config = get_router_deployment(document)["user_config"]
        if self.gateway:
            self._run_coroutine(self.gateway.router.update_config(raw_config))
        else:
            self._run_coroutine(self._start_gateway(self.get_database_url(document), raw_config))

    def wait_until_running(self):
        """Returns at once, because `deploy_config` is synchronous."""

    def kill_gateway(self):
        """Stops the gateway without flushing its state. `deploy_config` starts a new one."""
        self._run_coroutine(self._stop_gateway(is_graceful=False))

    def read_logs(self):
        return "".join(self._log_lines)

    def find_log_lines(self, substring):
        return [line for line in self._log_lines if substring in line]

    def _write_log(self, descriptor, line):
        self._log_lines.append(line.decode())
        os.write(descriptor, line)

    def _run_coroutine(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(90)

    async def _start_gateway(self, database_url, raw_config):
        gateway = InProcessGateway()
        await gateway.start_components(database_url, raw_config, _INGRESS_REPLICAS)
        self.gateway, self._ingress_apps = gateway, itertools.cycle(gateway.ingress_apps)
        config = uvicorn.Config(
            self._handle_request,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            timeout_keep_alive=600,
        )
        self._server = uvicorn.Server(config)
        self._server_task = asyncio.create_task(self._server.serve([self._listener.dup()]))

    async def _stop_gateway(self, is_graceful):
        if self.gateway is None:
            return
        self._server.should_exit = self._server.force_exit = True
        if is_graceful:
            await self._server_task
            await self.gateway.close()
        for server in self._server.servers:
            server.close()
        for connection in list(self._server.server_state.connections):
            connection.transport.abort()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self.gateway.close_connections()
        self.gateway = None

    async def _handle_request(self, scope, receive, send):
        """Emulates Serve: round-robin balancing, request IDs, backpressure and cancellation."""
        request_id_header = (b"x-request-id", str(uuid.uuid4()).encode())
        scope["headers"].append(request_id_header)
        messages, is_response_complete = asyncio.Queue(1), False

        async def send_message(message):
            nonlocal is_response_complete
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], request_id_header]
            elif not message.get("more_body"):
                is_response_complete = True
            await send(message)

        async def receive_messages():
            while (message := await receive())["type"] != "http.disconnect":
                await messages.put(message)
            if not is_response_complete:
                handler.cancel()
            await messages.put(message)

        handler = asyncio.create_task(next(self._ingress_apps)(scope, messages.get, send_message))
        receiver = asyncio.create_task(receive_messages())
        await asyncio.wait([handler])
        receiver.cancel()
        if not handler.cancelled():
            handler.result()
