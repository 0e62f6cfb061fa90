"""A FastAPI router for endpoints that take and return msgspec structs."""

import asyncio
from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import msgspec
from fastapi import APIRouter, Depends, Response

from serve_app.console.csv_export import encode_csv
from serve_app.console.dependencies import ContextDep
from serve_app.console.schemas import ConsoleErrorBody
from serve_app.storage.reports.models import RowPage

# JSON Schemas of the structs that `describe_content` has seen, for `components.schemas`.
SCHEMA_COMPONENTS: dict[str, Any] = {}


class MsgspecRouter(APIRouter):
    """Encodes results with msgspec, and derives the OpenAPI content from type annotations.

    The parameter `body` gives the request schema, and the return type the response schema. An
    endpoint that returns a `RowPage` also accepts `format=csv`.
    """

    def add_api_route(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        hints = get_type_hints(endpoint)
        # A "default" response also replaces FastAPI's 422, which this API never sends.
        responses = {"default": {"description": "Error"} | describe_content(ConsoleErrorBody)}
        options |= {
            "name": endpoint.__name__,
            "operation_id": endpoint.__name__,
            "description": options["description"] or endpoint.__doc__,
            "response_class": Response,
            "responses": responses | (options["responses"] or {}),
        }
        if "body" in hints:
            options["openapi_extra"] = {
                "requestBody": {"required": True} | describe_content(hints["body"])
            }
        if (result_type := hints["return"]) not in (Response, type(None)):
            options["responses"][200] = describe_content(result_type)
            if get_origin(result_type) is RowPage:
                options["responses"][200]["content"]["text/csv"] = {"schema": {"type": "string"}}
                endpoint = _wrap_list_endpoint(endpoint, path, *get_args(result_type))
            else:
                endpoint = _wrap_json_endpoint(endpoint)
        super().add_api_route(path, endpoint, **options)


def describe_content(value_type: object, media_type: str = "application/json") -> dict[str, Any]:
    """Returns the OpenAPI `content` field for `value_type`, and registers its components."""
    (schema,), components = msgspec.json.schema_components(
        [value_type], ref_template="#/components/schemas/{name}"
    )
    SCHEMA_COMPONENTS.update(components)
    return {"content": {media_type: {"schema": schema}}}


def build_json_response(
    body: object, status: int = 200, headers: dict[str, str] | None = None
) -> Response:
    return Response(msgspec.json.encode(body), status, headers, "application/json")


def _wrap_json_endpoint(endpoint: Callable[..., Any]) -> Callable[..., Any]:
    async def encode_result(result: Annotated[Any, Depends(endpoint)]) -> Response:
        return build_json_response(result)

    return encode_result


def _wrap_list_endpoint(
    endpoint: Callable[..., Any], path: str, row_type: type[msgspec.Struct]
) -> Callable[..., Any]:
    async def encode_page(
        context: ContextDep,
        page: Annotated[Any, Depends(endpoint)],
        format: Literal["json", "csv"] = "json",
    ) -> Response:
        if format == "json":
            return build_json_response(page)
        # The filename contains no user input, so it needs no escaping.
        filename = (
            f"weighbridge{path.replace('/', '-')}-{datetime.now(context.time_zone):%Y-%m-%d}.csv"
        )
        headers = {"content-disposition": f'attachment; filename="{filename}"'}
        content = await asyncio.to_thread(encode_csv, row_type, page.data, context.time_zone)
        return Response(content, headers=headers, media_type="text/csv")

    return encode_page
