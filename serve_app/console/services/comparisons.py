"""Compares two contracts for the console, with the implementation of `/v1/diff`."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from serve_app.common.api_paths import DIFF_PATH
from serve_app.console.context import ConsoleContext
from serve_app.console.services.policy_trials import CONSOLE_USER
from serve_app.gateway.contracts.diff import stream_differences
from serve_app.gateway.contracts.documents import load_contracts
from serve_app.gateway.contracts.model_calls import ModelCallSession
from serve_app.gateway.contracts.schemas import BudgetTokens, DiffBody, validate_body
from serve_app.protocol.files import EncodedFile, encode_data_url


class ContractPair(Struct, frozen=True, forbid_unknown_fields=True):
    contract_a: str = ""
    contract_b: str = ""
    # These override `contract_a` and `contract_b`. Base64-encoded in JSON.
    file_a: bytes | None = None
    file_b: bytes | None = None
    model: Annotated[str, Meta(max_length=256)] | None = None
    budget_tokens: BudgetTokens = 0


async def compare_contracts(
    context: ConsoleContext, app_name: str | None, pair: ContractPair
) -> AsyncGenerator[bytes]:
    """Yield a line with both texts, then the result lines of `/v1/diff`."""
    app, pipeline = context.principal.get_readable_app(app_name), context.backend.pipeline
    body = validate_body(
        DiffBody(pair.contract_a, pair.contract_b, model=pair.model, user=CONSOLE_USER)
    )
    sources = [
        text if file is None else EncodedFile(name, encode_data_url(file), param)
        for text, file, name, param in (
            (pair.contract_a, pair.file_a, "earlier version", "file_a"),
            (pair.contract_b, pair.file_b, "later version", "file_b"),
        )
    ]
    with pipeline.settle_on_exit(context.backend.accept_request(DIFF_PATH, app)) as request_context:
        session = ModelCallSession(pipeline, app, request_context, body, pair.budget_tokens)
        earlier, later = await load_contracts(session, *sources)
        stream = await stream_differences(session, earlier, later, pair.budget_tokens, debug=False)
        async with aclosing(stream.lines) as lines:
            header = {"contract_a": earlier.text, "contract_b": later.text, "count": stream.count}
            yield msgspec.json.encode(header) + b"\n"
            async for line in lines:
                yield msgspec.json.encode(line) + b"\n"
