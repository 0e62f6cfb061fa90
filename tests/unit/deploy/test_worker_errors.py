from types import SimpleNamespace

import pytest
from ray.exceptions import RayActorError
from ray.serve.exceptions import BackPressureError, DeploymentUnavailableError

from deployments.workers import create_worker_client
from serve_app.gateway.pipeline.worker_client import CompareJob
from serve_app.protocol.errors import ServiceUnavailableError
from serve_app.protocol.internal.request_record import RequestRecord


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (RayActorError(), "Truncation replica died on each of 3 attempts"),
        (BackPressureError(1, 1), "Truncation queue has reached max_queued_requests"),
        (DeploymentUnavailableError("Truncation"), "Truncation failed to start"),
    ],
)
async def test_failed_worker_call_names_its_cause(error, expected):
    async def call_replica(*_):
        raise error

    handle = SimpleNamespace(deployment_name="Truncation", remote=call_replica)
    handle.options = lambda **_: handle
    client = create_worker_client(handle, handle)
    with pytest.raises(ServiceUnavailableError, match=expected):
        await client.compare_contracts(CompareJob("a", "b"), RequestRecord("", "", 0, ""))
