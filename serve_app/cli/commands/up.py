"""`weighbridge up`: runs a Serve file on a private local Ray cluster, redeploying on change."""

import contextlib
import logging
import re
import socket
import time
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import psutil
import ray
import typer
from ray import serve
from ray.exceptions import RayError
from ray.serve.schema import ServeDeploySchema

from serve_app.cli import credentials
from serve_app.cli.local_cluster.config_file import WatchedServeFile
from serve_app.cli.local_cluster.log_tailer import WorkerLogTailer
from serve_app.cli.local_cluster.shutdown import drain_gateway
from serve_app.cli.local_cluster.stop_signals import StopSignalHandler
from serve_app.cli.local_cluster.watchdog import kill_processes
from serve_app.cli.terminal import CommandError, print_stderr
from serve_app.common.serialization import decode_message
from serve_app.config.api_keys import hash_api_key
from serve_app.config.serve_file import RawConfig, find_gateway_application, find_router_deployment
from serve_app.protocol.internal.shutdown import ShutdownStatus
from serve_app.ray_internals import call_replicas, deploy_applications

_DEFAULT_CONFIG_FILE = Path(__file__).parents[1] / "local.yaml"
_EXCEPTION_PATTERN = re.compile(r"^[\w.]*(?:Error|Exception): .{1,400}", re.MULTILINE)
_CALL_TIMEOUT_S = 5
# `serve.status` is slow enough to take CPU from the replicas that are starting.
_STARTUP_POLL_INTERVAL_S = 2


def run_up(file: Path | None, port: int | None, drain_timeout_s: float) -> None:
    started_at, signal_handler = time.monotonic(), StopSignalHandler(drain_timeout_s)
    serve_file = WatchedServeFile(file or _DEFAULT_CONFIG_FILE, port)
    _require_free_port(serve_file.bind_host, serve_file.port)
    with serve_file.lock_ledger(), contextlib.ExitStack() as cleanup:
        serve_file.check_ledger()
        api_key = serve_file.provision_keys()
        cleanup.callback(_stop_ray)
        try:
            signal_handler.install_handlers()
            print_stderr("Starting Ray. The first run also downloads the models.")
            with signal_handler.shield_child_processes():
                logs = WorkerLogTailer(_start_ray())
            print_stderr(f"Logs are in {logs.directory}")
            _start_serve(serve_file.config)
            poll_statuses = partial(_poll_shutdown_statuses, serve_file, logs)
            cleanup.callback(drain_gateway, poll_statuses, signal_handler.get_drain_deadline)
            deploy_applications(serve_file.config)
            _wait_until_ready(serve_file, started_at, logs)
            print_stderr(f"Ready in {time.monotonic() - started_at:.0f} s. Ctrl-C stops it.")
            _print_connection_details(serve_file, api_key, is_default_config=file is None)
            _redeploy_on_change(serve_file, logs)
        except KeyboardInterrupt:
            pass
        finally:
            signal_handler.begin_stop()


def _redeploy_on_change(serve_file: WatchedServeFile, logs: WorkerLogTailer) -> None:
    while True:
        logs.print_new_events()
        if serve_file.reload_if_changed():
            deploy_applications(serve_file.config)
        time.sleep(0.3)


def _print_connection_details(
    serve_file: WatchedServeFile, api_key: str | None, is_default_config: bool
) -> None:
    if is_default_config:
        print_stderr("The two CPU chat models are for demonstration only, and weakest in Chinese.")
    _print_console_url(serve_file, has_generated_keys=api_key is not None)
    typer.echo(f"export OPENAI_BASE_URL={serve_file.base_url}/v1")
    if api_key:
        typer.echo(f"export OPENAI_API_KEY={api_key}")


def _print_console_url(serve_file: WatchedServeFile, has_generated_keys: bool) -> None:
    print_stderr(f"The console is at {serve_file.base_url}/console")
    router = find_router_deployment(
        find_gateway_application(serve_file.config.model_dump(exclude_unset=True))
    )
    # A file with no app keys may still set its own `admin_key_sha256`.
    if (
        has_generated_keys
        and hash_api_key(credentials.load_credentials().admin_key)
        in router["user_config"]["admin_key_sha256"]
    ):
        print_stderr(f"Sign in with the admin_key in {credentials.get_credentials_path()}")


def _require_free_port(host: str, port: int) -> None:
    # HAProxy binds with SO_REUSEPORT, so it would share a port in use and split the traffic.
    try:
        socket.create_server((host, port)).close()
    except OSError as error:
        raise CommandError(
            f"cannot listen on {host}:{port} ({error.strerror}); see --port"
        ) from None


def _start_ray() -> Path:
    """Returns the log directory."""
    context: Any = ray.init(
        address="local",
        namespace="serve",
        include_dashboard=False,
        log_to_driver=False,
        logging_level=logging.ERROR,
    )
    return (Path(context.address_info["session_dir"]) / "logs").resolve()


def _start_serve(config: ServeDeploySchema) -> None:
    logging.getLogger("ray.serve").setLevel(logging.ERROR)
    serve.start(
        proxy_location=config.proxy_location,
        http_options=config.http_options.model_dump(),
        controller_options=config.controller_options,
    )


def _poll_shutdown_statuses(
    serve_file: WatchedServeFile, logs: WorkerLogTailer, drain_timeout_s: float
) -> dict[str, ShutdownStatus | None]:
    calls = [
        ("Ingress", "drain_requests", [drain_timeout_s]),
        ("Router", "get_shutdown_status", []),
    ]
    statuses: dict[str, ShutdownStatus | None] = {}
    for deployment, method, args in calls:
        try:
            replies = call_replicas(
                serve_file.gateway_name, deployment, method, *args, timeout_s=_CALL_TIMEOUT_S
            )
        except RayError:
            return {"Serve's controller": None}
        for replica_id, reply in replies.items():
            status = decode_message(reply, ShutdownStatus) if reply else None
            statuses[f"{deployment} {replica_id}"] = status
    # The terminal, or the reader of a pipe, may have exited on the same signal.
    with contextlib.suppress(OSError):
        logs.print_new_events()
    return statuses


def _stop_ray() -> None:
    processes = psutil.Process().children(recursive=True)
    try:
        ray.shutdown()
    finally:
        kill_processes(processes)


def _wait_until_ready(
    serve_file: WatchedServeFile, started_at: float, logs: WorkerLogTailer
) -> None:
    last_status_line = ""
    while True:
        logs.print_new_events()
        pending_components = []
        for name, application in serve.status().applications.items():
            if application.status == "DEPLOY_FAILED":
                details = [
                    deployment.message
                    for deployment in application.deployments.values()
                    if deployment.message
                ]
                causes = _EXCEPTION_PATTERN.findall(
                    "\n".join([*logs.recent_lines, *details, application.message])
                )
                lines = list(dict.fromkeys(causes))[-3:] or details or [application.message]
                log_hint = f"Full logs are in {logs.directory}"
                raise CommandError(
                    "\n  ".join([f"application {name} failed to deploy:", *lines, log_hint])
                )
            if application.status != "RUNNING":
                pending_components.append(f"application {name}")
        if not pending_components:
            readiness = _fetch_readiness(serve_file)
            unhealthy_pools = [
                f"pool {name}"
                for name, healthy_count in readiness.get("healthy_replicas", {}).items()
                if not healthy_count and name not in readiness.get("asleep", ())
            ]
            if readiness.get("ready"):
                if unhealthy_pools:
                    print_stderr(f"No healthy replica yet in {', '.join(unhealthy_pools)}.")
                return
            pending_components = unhealthy_pools or ["the gateway"]
        if (status_line := f"Waiting for {', '.join(pending_components)}") != last_status_line:
            print_stderr(f"{time.monotonic() - started_at:4.0f} s  {status_line}")
            last_status_line = status_line
        time.sleep(_STARTUP_POLL_INTERVAL_S)


def _fetch_readiness(serve_file: WatchedServeFile) -> RawConfig:
    with contextlib.suppress(httpx.HTTPError, ValueError):
        # The gateway is local, so proxy variables must not apply.
        return dict(httpx.get(f"{serve_file.base_url}/readyz", timeout=5, trust_env=False).json())
    return {}
