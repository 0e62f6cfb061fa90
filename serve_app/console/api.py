"""The console's JSON API. Endpoint docstrings become descriptions in the OpenAPI schema."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Annotated, Any, Literal

from fastapi import Query, Request, Response
from fastapi.responses import StreamingResponse

from serve_app.console.auth import authenticator
from serve_app.console.dependencies import (
    AUTH_DEPENDENCIES,
    ContextDep,
    RecordIdParam,
    RequestSearchDep,
    UsageQueryDep,
    VersionCursorParam,
    build_body_dependency,
)
from serve_app.console.msgspec_router import SCHEMA_COMPONENTS, MsgspecRouter, describe_content
from serve_app.console.schemas import (
    FleetInfo,
    PrincipalInfo,
    RevokeGrantBody,
    SignInCredentials,
    StopRolloutBody,
)
from serve_app.console.services import budget, comparisons, operations, policies, usage
from serve_app.console.services.policy_trials import PolicyTrialBody, PolicyTrialResult, run_trial
from serve_app.console.urls import ROOT_PATH, get_base_path
from serve_app.gateway.http.asgi_sink import NDJSON_CONTENT_TYPE
from serve_app.protocol.internal.control import ControlEvent, GrantRecord, RolloutStatus
from serve_app.storage.reports.models import (
    AuditReport,
    AuditSubject,
    BreakdownRow,
    ReportDimension,
    RequestRow,
    RowPage,
    SeriesPoint,
    SeriesStep,
    UsageTotals,
)

API_PREFIX = "/api"
_ADMIN_ONLY = "Requires an admin key."

public_router = MsgspecRouter(prefix=API_PREFIX)
router = MsgspecRouter(prefix=API_PREFIX, dependencies=AUTH_DEPENDENCIES)


@public_router.post("/sign-in", status_code=204)
async def sign_in(
    body: Annotated[SignInCredentials, build_body_dependency(SignInCredentials)],
    request: Request,
    response: Response,
) -> None:
    """Creates a session for `key` and sets its cookie."""
    await authenticator.sign_in(request, body.key, body.name, response)


@public_router.post("/sign-out", status_code=204)
async def sign_out(request: Request, response: Response) -> None:
    await authenticator.sign_out(request, response)


@router.get("/openapi.json")
async def get_openapi_schema(request: Request) -> dict[str, Any]:
    schema: dict[str, Any] = request.app.openapi()
    return schema | {
        "servers": [{"url": get_base_path(request).removesuffix(ROOT_PATH) or "/"}],
        "components": schema["components"] | {"schemas": SCHEMA_COMPONENTS},
    }


@router.get("/me")
async def get_principal(context: ContextDep) -> PrincipalInfo:
    principal = context.principal
    return PrincipalInfo(
        principal.role, principal.resolve_app_filter(None), principal.author, context.time_zone.key
    )


@router.get("/budget")
async def get_budget(context: ContextDep, app: str | None = None) -> budget.AppBudgetSummary:
    return await budget.get_budget(context, app)


@router.get("/health")
async def get_health(context: ContextDep, app: str | None = None) -> operations.AppHealthSummary:
    return await operations.get_health(context, app)


@router.get("/totals")
async def get_totals(context: ContextDep, query: UsageQueryDep) -> UsageTotals:
    return await usage.get_totals(context, query)


@router.get("/series")
async def get_time_series(
    context: ContextDep, query: UsageQueryDep, step: SeriesStep = "day"
) -> RowPage[SeriesPoint]:
    return RowPage(await usage.get_time_series(context, query, step))


@router.get("/breakdown")
async def get_breakdown(
    context: ContextDep,
    query: UsageQueryDep,
    by: ReportDimension,
    limit: Annotated[int, Query(ge=1, le=100_000)] = 100,
) -> RowPage[BreakdownRow]:
    """Returns totals grouped by `by`, in descending order of `charged_tokens`."""
    return RowPage(await usage.get_breakdown(context, query, by, limit))


@router.get("/requests")
async def list_requests(context: ContextDep, query: RequestSearchDep) -> RowPage[RequestRow]:
    return await usage.list_requests(context, query)


@router.get("/request")
async def get_request(context: ContextDep, record_id: RecordIdParam) -> RequestRow:
    return await usage.get_request(context, record_id)


@router.get("/policy")
async def get_policy(context: ContextDep, app: str | None = None) -> policies.CurrentPolicy:
    return await policies.get_current_policy(context, app)


@router.put("/policy")
async def save_policy(
    context: ContextDep,
    body: Annotated[policies.PolicyUpdateBody, build_body_dependency(policies.PolicyUpdateBody)],
    app: str | None = None,
) -> policies.CurrentPolicy:
    """Requires an owner or admin key. Returns 409 unless `based_on` is the latest version."""
    await policies.save_policy(context, app, body)
    return await policies.get_current_policy(context, app)


@router.post("/policy/trial")
async def run_policy_trial(
    context: ContextDep,
    body: Annotated[PolicyTrialBody, build_body_dependency(PolicyTrialBody)],
    app: str | None = None,
) -> PolicyTrialResult:
    """Requires an owner or admin key. Applies `policy` to the text without saving either."""
    return await run_trial(context, app, body)


@router.get("/policy/history")
async def list_policy_revisions(
    context: ContextDep,
    app: str | None = None,
    limit: usage.PageSize = usage.DEFAULT_PAGE_SIZE,
    before: VersionCursorParam = None,
) -> RowPage[policies.PolicyRevision]:
    rows = await policies.list_revisions(context, app, limit, before)
    return RowPage(rows, str(rows[-1].version) if rows and rows[-1].version > 1 else None)


@router.post("/policy/rollback")
async def roll_back_policy(
    context: ContextDep,
    body: Annotated[
        policies.PolicyRollbackBody, build_body_dependency(policies.PolicyRollbackBody)
    ],
    app: str | None = None,
) -> policies.CurrentPolicy:
    """Requires an owner or admin key. Saves the policy of `version` as a new version."""
    await policies.roll_back_policy(context, app, body)
    return await policies.get_current_policy(context, app)


@router.post("/compare", responses={200: describe_content(dict[str, Any], NDJSON_CONTENT_TYPE)})
async def compare_contracts(
    context: ContextDep,
    body: Annotated[comparisons.ContractPair, build_body_dependency(comparisons.ContractPair)],
    app: str | None = None,
) -> Response:
    """Streams a line with `contract_a`, `contract_b` and `count`, then the lines of `/v1/diff`."""
    lines = comparisons.compare_contracts(context, app, body)
    # Await the first line before sending headers, so that a rejection gets its own HTTP status.
    first_line = await anext(lines)

    async def stream_lines() -> AsyncIterator[bytes]:
        async with aclosing(lines):
            yield first_line
            async for line in lines:
                yield line

    return StreamingResponse(
        stream_lines(), headers={"x-accel-buffering": "no"}, media_type=NDJSON_CONTENT_TYPE
    )


@router.get("/rollouts")
async def list_rollouts(context: ContextDep, app: str | None = None) -> RowPage[RolloutStatus]:
    return RowPage(await operations.list_rollouts(context, app))


@router.post("/rollouts/stop", status_code=204)
async def stop_rollout(
    context: ContextDep, body: Annotated[StopRolloutBody, build_body_dependency(StopRolloutBody)]
) -> None:
    """Requires an owner or admin key."""
    await operations.stop_rollout(context, body.name)


@router.get("/events")
async def list_events(
    context: ContextDep, app: str | None = None, limit: usage.PageSize = usage.DEFAULT_PAGE_SIZE
) -> RowPage[ControlEvent]:
    return RowPage(await operations.list_events(context, app, limit))


@router.get("/grants")
async def list_grants(context: ContextDep, app: str | None = None) -> RowPage[GrantRecord]:
    return RowPage(await operations.list_grants(context, app))


@router.post("/grants", status_code=204)
async def create_grant(
    context: ContextDep,
    body: Annotated[operations.CreateGrantBody, build_body_dependency(operations.CreateGrantBody)],
) -> None:
    """Requires an admin key, one of `app` and `department`, and one of `hours` and `expires`."""
    await operations.create_grant(context, body)


@router.post("/grants/revoke", status_code=204, description=_ADMIN_ONLY)
async def revoke_grant(
    context: ContextDep, body: Annotated[RevokeGrantBody, build_body_dependency(RevokeGrantBody)]
) -> None:
    await operations.revoke_grant(context, body.id)


@router.get("/departments", description=_ADMIN_ONLY)
async def list_departments(
    context: ContextDep, days: usage.DayCount = usage.DEFAULT_DAYS
) -> RowPage[usage.DepartmentUsage]:
    departments, _ = await usage.list_departments_and_apps(context, days)
    return RowPage(departments)


@router.get("/apps", description=_ADMIN_ONLY)
async def list_apps(
    context: ContextDep, days: usage.DayCount = usage.DEFAULT_DAYS
) -> RowPage[usage.AppUsage]:
    _, apps = await usage.list_departments_and_apps(context, days)
    return RowPage(apps)


@router.get("/fleet", description=_ADMIN_ONLY)
async def get_fleet(context: ContextDep) -> FleetInfo:
    return FleetInfo(await operations.list_pools(context))


@router.get("/replicas", description=_ADMIN_ONLY)
async def list_replicas(context: ContextDep) -> RowPage[operations.ReplicaRow]:
    return RowPage(await operations.list_replicas(context))


@router.get("/audit", description=_ADMIN_ONLY)
async def get_audit(context: ContextDep, days: usage.DayCount = usage.DEFAULT_DAYS) -> AuditReport:
    return await usage.get_audit(context, days)


@router.get("/audit/heaviest", description=_ADMIN_ONLY)
async def list_audit_subjects(
    context: ContextDep,
    days: usage.DayCount = usage.DEFAULT_DAYS,
    section: Annotated[Literal["apps", "users", "endpoints"], Query(alias="of")] = "apps",
) -> RowPage[AuditSubject]:
    return RowPage(getattr(await usage.get_audit(context, days), section))
