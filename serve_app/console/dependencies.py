"""FastAPI dependencies and parameter types shared by the API and the pages."""

from typing import Annotated, Any

from fastapi import Depends, Query, Request, Security
from fastapi.security import APIKeyCookie, HTTPBearer

from serve_app.console.auth.authenticator import SESSION_COOKIE, authenticate_request
from serve_app.console.context import ConsoleContext
from serve_app.console.input_parsing import reject_nul_characters
from serve_app.console.services.policies import MAX_VERSION
from serve_app.console.services.usage import RequestSearchQuery, UsageQuery
from serve_app.protocol.request import decode_json


async def resolve_context(request: Request) -> ConsoleContext:
    """Authenticates the request. Templates read the result from `request.state.context`."""
    context = request.state.context = await authenticate_request(request)
    reject_nul_characters(request.query_params)
    return context


def build_body_dependency(body_type: type) -> Any:
    """Returns a dependency that decodes the JSON body as `body_type`.

    FastAPI's own body parameters are parsed before authentication, and require a JSON
    Content-Type, which `curl -d` does not send.
    """

    async def decode_body(request: Request) -> object:
        return decode_json(await request.body(), body_type)

    return Depends(decode_body)


# A router's dependencies run before any parameter is validated. The two security schemes only
# describe the credentials in the OpenAPI schema; `authenticate_request` checks them.
AUTH_DEPENDENCIES = [
    Security(HTTPBearer(scheme_name="bearer", auto_error=False)),
    Security(APIKeyCookie(scheme_name="session", name=SESSION_COOKIE, auto_error=False)),
    Depends(resolve_context),
]

ContextDep = Annotated[ConsoleContext, Depends(resolve_context)]
UsageQueryDep = Annotated[UsageQuery, Depends()]
RequestSearchDep = Annotated[RequestSearchQuery, Depends()]
RecordIdParam = Annotated[str, Query(alias="id", description="A request's `record.id`.")]
VersionCursorParam = Annotated[int | None, Query(ge=1, le=MAX_VERSION)]
