"""The overview, usage, app list, request and audit pages."""

import asyncio
from operator import attrgetter
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from msgspec.structs import astuple

from serve_app.console.dependencies import (
    AUTH_DEPENDENCIES,
    ContextDep,
    RecordIdParam,
    RequestSearchDep,
    UsageQueryDep,
)
from serve_app.console.pages import charts
from serve_app.console.pages.layout import render_page
from serve_app.console.services import budget, operations, usage
from serve_app.storage.reports.models import ReportDimension, SeriesStep, UsageTotals

_DIMENSIONS: tuple[ReportDimension, ...] = ("user", "endpoint", "model", "finish", "error")
_MAX_BREAKDOWN_ROWS = 10
_APPS_PER_PAGE = 50

router = APIRouter(dependencies=AUTH_DEPENDENCIES)


@router.get("/overview")
async def render_overview_page(
    context: ContextDep, request: Request, app: str | None = None
) -> Response:
    app_config = context.principal.get_readable_app(app)
    week_query = usage.UsageQuery(app=app_config.app)
    app_budget, totals, error_breakdown, app_health, grants = await asyncio.gather(
        budget.get_budget(context, app_config.app),
        usage.get_totals(context, week_query),
        usage.get_breakdown(context, week_query, "error", _MAX_BREAKDOWN_ROWS),
        operations.get_health(context, app_config.app),
        operations.list_grants(context, app_config.app),
    )
    return render_page(
        request,
        "overview",
        app_config.app,
        budget=app_budget,
        max_prompt_tokens=app_config.context_budget.single_request_max_tokens,
        totals=totals,
        error_breakdown=error_breakdown,
        health=app_health,
        grants=grants,
        window_chart=charts.render_window_chart(app_budget, context.time_zone),
        month_chart=charts.render_month_chart(app_budget, context.time_zone),
    )


@router.get("/usage")
async def render_usage_page(
    context: ContextDep, request: Request, query: UsageQueryDep
) -> Response:
    app = context.principal.resolve_app_filter(query.app)
    step: SeriesStep = "hour" if query.days == 1 else "day"
    points = await usage.get_time_series(context, query, step)
    breakdowns = await asyncio.gather(
        *(
            usage.get_breakdown(context, query, dimension, _MAX_BREAKDOWN_ROWS)
            for dimension in _DIMENSIONS
        )
    )
    token_series = {"charged": attrgetter("charged_tokens"), "saved": attrgetter("saved_tokens")}
    outcome_series = {
        "served": lambda totals: totals.requests - totals.refusals - totals.errors,
        "refused or failed": lambda totals: totals.refusals + totals.errors,
    }
    return render_page(
        request,
        "usage",
        app,
        query=query,
        step=step,
        totals=UsageTotals(
            *map(sum, zip(*(astuple(point.totals) for point in points), strict=True))
        ),
        breakdowns=dict(zip(_DIMENSIONS, breakdowns, strict=True)),
        max_rows=_MAX_BREAKDOWN_ROWS,
        tokens_chart=charts.render_bar_chart(
            points, step, "Tokens charged and saved", dict(token_series)
        ),
        requests_chart=charts.render_bar_chart(points, step, "Requests", outcome_series),
    )


@router.get("/apps")
async def render_apps_page(
    context: ContextDep,
    request: Request,
    days: usage.DayCount = usage.DEFAULT_DAYS,
    find: str = "",
    page: Annotated[int, Query(ge=1)] = 1,
) -> Response:
    departments, apps = await usage.list_departments_and_apps(context, days)
    search_text, offset = find.strip().casefold(), (page - 1) * _APPS_PER_PAGE
    matching_apps = [
        row
        for row in apps
        if search_text in row.app.casefold() or search_text in row.department.casefold()
    ]
    matching_departments = {row.department for row in matching_apps}
    return render_page(
        request,
        "apps",
        days=days,
        search_text=find,
        page_number=page,
        departments=[
            row
            for row in departments
            if row.department in matching_departments or search_text in row.department
        ],
        apps=matching_apps[offset : offset + _APPS_PER_PAGE],
        offset=offset,
        match_count=len(matching_apps),
    )


@router.get("/requests")
async def render_requests_page(
    context: ContextDep, request: Request, query: RequestSearchDep
) -> Response:
    return render_page(
        request,
        "requests",
        context.principal.resolve_app_filter(query.app),
        query=query,
        page=await usage.list_requests(context, query),
    )


@router.get("/request")
async def render_request_page(
    context: ContextDep, request: Request, record_id: RecordIdParam
) -> Response:
    request_row = await usage.get_request(context, record_id)
    return render_page(request, "request", request_row.record.app, request=request_row)


@router.get("/audit")
async def render_audit_page(
    context: ContextDep, request: Request, days: usage.DayCount = usage.DEFAULT_DAYS
) -> Response:
    return render_page(request, "audit", days=days, audit=await usage.get_audit(context, days))
