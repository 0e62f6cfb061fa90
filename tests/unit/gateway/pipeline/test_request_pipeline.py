import asyncio
from contextlib import nullcontext, suppress
from types import SimpleNamespace

import pytest

from serve_app.config.gateway import AppConfig
from serve_app.gateway.pipeline.request_pipeline import RequestPipeline
from serve_app.protocol.errors import (
    BadRequestError,
    ClientDisconnectedError,
    ServiceUnavailableError,
)

APP = AppConfig(app="app", department="legal", key_sha256=[])


@pytest.fixture
async def pipeline(monkeypatch):
    """A pipeline whose Router client only lists the status and error of each settlement."""
    settlements = []
    router_client = SimpleNamespace(
        client_id="client",
        is_settlement_backlog_full=False,
        settlements=settlements,
        settle_lease=lambda record, *_: settlements.append((record.status, record.error)),
    )
    monkeypatch.setattr(
        "serve_app.gateway.pipeline.request_pipeline.RouterClient", lambda *_: router_client
    )
    pipeline = RequestPipeline(router=None, workers=SimpleNamespace())
    yield pipeline
    await pipeline._proxy.close()


def create_accepted_context(pipeline, is_internal=False):
    context = pipeline.create_context("/v1/chat/completions", "request-id")
    pipeline.accept_request(context, APP, is_internal)
    return context


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (None, (200, None)),
        (BadRequestError("invalid"), (400, "invalid_request")),
        (ValueError(), (500, "internal_error")),
        (ClientDisconnectedError(), (499, "client_left")),
        (asyncio.CancelledError(), (499, "client_left")),
    ],
)
async def test_nested_scopes_settle_once_with_the_outcome(pipeline, error, expected):
    context = create_accepted_context(pipeline)
    with (
        suppress(type(error)) if error else nullcontext(),
        pipeline.settle_on_exit(context),
        pipeline.settle_on_exit(context),
    ):
        if error:
            raise error
    assert pipeline.router_client.settlements == [expected]


async def test_expired_deadline_is_settled_as_timeout_not_disconnect(pipeline):
    context = create_accepted_context(pipeline)
    with suppress(TimeoutError):
        async with asyncio.timeout(0) as context.deadline:
            with pipeline.settle_on_exit(context):
                await asyncio.Event().wait()
    assert pipeline.router_client.settlements == [(504, "timeout")]


async def test_full_settlement_backlog_rejects_all_but_internal_calls(pipeline):
    pipeline.router_client.is_settlement_backlog_full = True
    with pytest.raises(ServiceUnavailableError):
        create_accepted_context(pipeline)
    assert create_accepted_context(pipeline, is_internal=True).needs_settlement
