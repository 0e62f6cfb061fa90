"""The health, activity, fleet, grant and contract comparison pages."""

from fastapi import APIRouter, Request, Response

from serve_app.console.context import ConsoleContext
from serve_app.console.dependencies import AUTH_DEPENDENCIES, ContextDep
from serve_app.console.input_parsing import convert_fields, get_form_text, parse_form
from serve_app.console.pages.layout import build_redirect, render_page
from serve_app.console.schemas import RevokeGrantBody, StopRolloutBody
from serve_app.console.services import operations
from serve_app.protocol.errors import ApiError

_MAX_DISPLAYED_EVENTS = 50
_DEFAULT_GRANT_FORM = {"to": "", "tokens": "", "hours": "24"}

router = APIRouter(dependencies=AUTH_DEPENDENCIES)


@router.get("/health")
async def render_health_page(
    context: ContextDep, request: Request, app: str | None = None
) -> Response:
    app_health = await operations.get_health(context, app)
    return render_page(
        request,
        "health",
        app_health.app,
        None,
        health=app_health,
        **await _load_activity(context, app_health.app),
    )


@router.get("/activity")
async def render_activity_page(context: ContextDep, request: Request) -> Response:
    context.principal.require_admin()
    return render_page(request, "activity", None, None, **await _load_activity(context, None))


async def _load_activity(context: ConsoleContext, app: str | None) -> dict[str, object]:
    return {
        "rollouts": await operations.list_rollouts(context, app),
        "events": await operations.list_events(context, app, _MAX_DISPLAYED_EVENTS),
    }


@router.post("/rollouts/stop")
async def stop_rollout(context: ContextDep, request: Request, app: str | None = None) -> Response:
    await operations.stop_rollout(
        context, convert_fields(await parse_form(request), StopRolloutBody).name
    )
    return build_redirect(request, "/health" if app else "/activity", app=app, done="stopped")


@router.get("/fleet")
async def render_fleet_page(context: ContextDep, request: Request) -> Response:
    return render_page(request, "fleet", pools=await operations.list_pools(context))


@router.get("/grants")
async def render_grants_page(context: ContextDep, request: Request, to: str = "") -> Response:
    return await _render_grants(context, request, _DEFAULT_GRANT_FORM | {"to": to})


async def _render_grants(
    context: ConsoleContext,
    request: Request,
    form_values: dict[str, str],
    error: ApiError | None = None,
) -> Response:
    context.principal.require_admin()
    return render_page(
        request,
        "grants",
        error=error,
        grants=await operations.list_grants(context, None),
        form_values=form_values,
    )


@router.post("/grants")
async def create_grant(context: ContextDep, request: Request) -> Response:
    form = await parse_form(request)
    form_values = {name: get_form_text(form, name) for name in _DEFAULT_GRANT_FORM}
    kind, _, name = form_values["to"].partition(":")
    fields = {kind: name, "tokens": form_values["tokens"], "hours": form_values["hours"]}
    try:
        await operations.create_grant(context, convert_fields(fields, operations.CreateGrantBody))
    except ApiError as error:
        return await _render_grants(context, request, form_values, error)
    return build_redirect(request, "/grants", done="granted")


@router.post("/grants/revoke")
async def revoke_grant(context: ContextDep, request: Request) -> Response:
    await operations.revoke_grant(
        context, convert_fields(await parse_form(request), RevokeGrantBody).id
    )
    return build_redirect(request, "/grants", done="revoked")


@router.get("/compare")
async def render_compare_page(
    context: ContextDep, request: Request, app: str | None = None
) -> Response:
    app_config = context.principal.get_readable_app(app)
    models = (await context.backend.pipeline.wait_for_snapshot()).get_allowed_models(app_config)
    return render_page(request, "compare", app_config.app, models=models)
