"""Every use of Ray's private APIs.

The application builders call `verify_private_symbols`, so a Ray release that moves one fails the
deployment instead of silently changing its behaviour. Imports are deferred where a restarting
Router would otherwise wait for them.
"""

import asyncio
import logging
import pickle
import uuid
from pkgutil import resolve_name
from typing import Any

import ray
from ray import serve
from ray.exceptions import RayError
from ray.serve._private import replica
from ray.serve._private.common import RUNNING_REQUESTS_KEY, ReplicaState, RequestMetadata
from ray.serve._private.constants import SERVE_CONTROLLER_NAME, SERVE_NAMESPACE
from ray.serve._private.direct_ingress_http_util import ASGIDIReceiveProxy
from ray.serve.context import _get_global_client
from ray.serve.handle import DeploymentHandle
from ray.serve.schema import ServeDeploySchema

_DRAIN_PERIOD = "RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S"
_NO_SPLICE_OPTION = "\n    no option splice-request"

# Symbols that no import statement checks, by the module or class that defines them.
_REQUIRED_SYMBOLS = {
    "ray.serve._private.replica": [_DRAIN_PERIOD, "ASGIDIReceiveProxy"],
    "ray.serve._private.client:ServeControllerClient": ["deploy_apps", "_controller"],
    "ray.serve._private.controller:ServeController": [
        "get_app_configs",
        "get_proxies",
        "get_serve_instance_details",
    ],
    "ray.serve._private.replica:ReplicaActor": ["handle_request"],
    "ray.serve._private.haproxy:HAProxyConfig": ["balance_algorithm"],
    "ray.serve._private.haproxy:HAProxyApi": ["cfg"],
    "ray.serve._private.haproxy:HAProxyManager.__ray_actor_class__": [
        "_haproxy",
        "_schedule_haproxy_update",
        "event_loop",
    ],
}


def verify_private_symbols() -> None:
    for path, names in _REQUIRED_SYMBOLS.items():
        owner = resolve_name(path)
        # `__static_attributes__` lists the instance attributes that a class's methods assign.
        if missing := set(names) - {*dir(owner), *getattr(owner, "__static_attributes__", ())}:
            raise ImportError(f"Ray {ray.__version__} has no {sorted(missing)} in {path}")


def get_unchecked_handle(deployment: str, application: str) -> DeploymentHandle[Any]:
    """Returns a handle to a deployment whose `application` may not be deployed yet."""
    return serve.get_deployment_handle(deployment, application, _check_exists=False)


async def get_application_configs() -> list[dict[str, Any]]:
    """Returns each application of the last deployed config file."""
    configs = await (await _get_controller()).get_app_configs.remote()
    return [
        config.model_dump(exclude_unset=True) | {"name": name} for name, config in configs.items()
    ]


def build_autoscaling_stats(request_count: float) -> dict[str, float]:
    """Feeds Serve's default policy. A custom policy would have to be named in every config file."""
    return {RUNNING_REQUESTS_KEY: request_count}


def disable_drain_delay() -> None:
    """For a replica that receives no HTTP from Serve, and so has no load balancer to wait for.

    Setting the environment variable would not survive a file that sets `ray_actor_options`.
    """
    setattr(replica, _DRAIN_PERIOD, 0)


class _BackpressureReceiveProxy(ASGIDIReceiveProxy):
    """Receives a body's next chunk only once the application has consumed the previous one."""

    def __init__(self, scope: Any, receive: Any, user_event_loop: Any) -> None:
        # The application may run on another thread's event loop.
        self._server_loop = asyncio.get_running_loop()
        self._consumed_chunks = consumed_chunks = asyncio.Semaphore(0)
        has_more_body = False

        # A closure, because a bound method would put each request in a reference cycle.
        async def receive_on_demand() -> Any:
            nonlocal has_more_body
            if has_more_body:
                await consumed_chunks.acquire()
            message = await receive()
            has_more_body = message.get("more_body", False)
            return message

        super().__init__(scope, receive_on_demand, user_event_loop)

    async def __call__(self) -> Any:
        message = await super().__call__()
        if message.get("more_body"):
            self._server_loop.call_soon_threadsafe(self._consumed_chunks.release)
        return message


def enable_body_backpressure() -> None:
    """Serve otherwise reads each request body into an unbounded queue as fast as it arrives."""
    setattr(replica, "ASGIDIReceiveProxy", _BackpressureReceiveProxy)  # noqa: B010


async def disable_request_splicing(patched_proxies: set[Any]) -> set[Any]:
    """Patches each proxy actor that is not in `patched_proxies`, and returns all current ones."""

    # Nested, so that it is pickled by value: a proxy's node need not have this package.
    def patch_proxy(proxy: Any) -> None:
        # Serve's Python proxy has no `_haproxy`, and does not splice.
        if (haproxy := getattr(proxy, "_haproxy", None)) and (
            _NO_SPLICE_OPTION not in haproxy.cfg.balance_algorithm
        ):
            # This value is rendered last in the `defaults` section, after `option splice-request`.
            haproxy.cfg.balance_algorithm += _NO_SPLICE_OPTION
            proxy.event_loop.call_soon_threadsafe(proxy._schedule_haproxy_update)

    proxies = set((await (await _get_controller()).get_proxies.remote()).values())
    await asyncio.gather(
        *(proxy.__ray_call__.remote(patch_proxy) for proxy in proxies - patched_proxies)
    )
    return proxies


def deploy_applications(config: ServeDeploySchema) -> None:
    """Deploys as `serve run` does. The public route is Ray's dashboard, which is slow to start."""
    client: Any = _get_global_client()
    client.deploy_apps(config)


def call_replicas(
    application: str, deployment: str, method: str, *args: object, timeout_s: float
) -> dict[str, Any]:
    """Calls `method` on every started replica, including those that a handle skips as draining.

    Returns each result by replica ID, or None if that call failed. Raises `RayError` if the
    controller does not respond.
    """
    client: Any = _get_global_client()
    details = ray.get(client._controller.get_serve_instance_details.remote(), timeout=timeout_s)
    deployments = details["applications"].get(application, {}).get("deployments", {})
    results: dict[str, Any] = {}
    for replica_details in deployments.get(deployment, {}).get("replicas", []):
        if replica_details["state"] == ReplicaState.STARTING:
            continue
        call_id = uuid.uuid4().hex
        metadata = pickle.dumps(RequestMetadata(call_id, call_id, method))
        try:
            actor = ray.get_actor(replica_details["actor_name"], SERVE_NAMESPACE)
            call: Any = actor.handle_request.remote(metadata, *args)
            results[replica_details["replica_id"]] = ray.get(call, timeout=timeout_s)
        except ValueError, RayError:
            # A stopping replica may have exited, or never have initialized.
            if replica_details["state"] != ReplicaState.STOPPING:
                results[replica_details["replica_id"]] = None
    return results


def validate_cluster_config(config: dict[str, Any]) -> dict[str, Any]:
    """Returns a `ray up` config with Ray's defaults applied, or raises what `ray up` would."""
    from ray.autoscaler._private.util import fillout_defaults, validate_config

    validate_config(config := fillout_defaults(config))
    return config


def derive_autoscaling_config(cluster_spec: dict[str, Any]) -> dict[str, Any]:
    """Converts a RayCluster's `spec` as KubeRay's autoscaler does."""
    from ray.autoscaler._private.kuberay import autoscaling_config

    logging.getLogger(autoscaling_config.__name__).setLevel(logging.CRITICAL)
    return autoscaling_config._derive_autoscaling_config_from_ray_cr(
        {"metadata": {"name": "", "namespace": ""}, "spec": cluster_spec}
    )


async def _get_controller() -> Any:
    return await asyncio.to_thread(ray.get_actor, SERVE_CONTROLLER_NAME, SERVE_NAMESPACE)
