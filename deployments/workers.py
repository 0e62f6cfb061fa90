"""Builds a `WorkerClient` from the Estimator and Truncation handles.

It is separate from `clients`, so that a restarting Router does not import the tokenizers.
"""

from functools import partial
from typing import Any

from ray.exceptions import RayActorError
from ray.serve.exceptions import BackPressureError, DeploymentUnavailableError
from ray.serve.handle import DeploymentHandle

from deployments.clients import call_deployment
from serve_app.gateway.pipeline.worker_client import WorkerClient, WorkerTransport
from serve_app.protocol.errors import ServiceUnavailableError

_MAX_ATTEMPTS = 3
_BROADCAST_TIMEOUT_S = 5


def create_worker_client(
    estimator: DeploymentHandle[Any], truncation: DeploymentHandle[Any]
) -> WorkerClient:
    return WorkerClient(
        WorkerTransport(
            partial(_call_with_retries, estimator),
            partial(_call_with_retries, truncation),
            partial(_call_with_retries, truncation.options(method_name="run_contract_job")),
            partial(_broadcast_call, truncation, "cancel_job"),
            partial(_broadcast_call, estimator, "record_backlog"),
            partial(_broadcast_call, truncation, "record_backlog"),
        )
    )


async def _call_with_retries(handle: DeploymentHandle[Any], *args: object) -> Any:
    """Runs an idempotent job, and retries it on another replica if the first one dies."""
    name = handle.deployment_name
    for _ in range(_MAX_ATTEMPTS):
        try:
            return await call_deployment(handle, *args)
        except RayActorError:
            continue
        except BackPressureError:
            raise ServiceUnavailableError(
                f"The gateway's {name} queue has reached max_queued_requests. Retry shortly."
            ) from None
        except DeploymentUnavailableError:
            raise ServiceUnavailableError(
                f"The gateway's {name} failed to start. Tell the gateway's operator."
            ) from None
    raise ServiceUnavailableError(
        f"The gateway's {name} replica died on each of {_MAX_ATTEMPTS} attempts to process this "
        "request. Retry, and tell the gateway's operator if it recurs."
    )


async def _broadcast_call(handle: DeploymentHandle[Any], method: str, *args: object) -> int:
    """Returns the number of replicas, or 0 if there is none or the call times out."""
    try:
        results = await handle.broadcast(method, *args).results_async(
            timeout_s=_BROADCAST_TIMEOUT_S, return_exceptions=True
        )
    except DeploymentUnavailableError, TimeoutError:
        return 0
    return len(results)
