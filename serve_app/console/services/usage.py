"""Usage reports, restricted to the apps that the principal can read."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

from msgspec import Struct
from pydantic import Field

from serve_app.console.context import ConsoleContext
from serve_app.protocol.errors import BadRequestError, NotFoundError
from serve_app.protocol.internal.budgets import BudgetBalance
from serve_app.storage.reports.models import (
    AuditReport,
    BreakdownRow,
    ReportDimension,
    ReportPeriod,
    ReportScope,
    RequestRow,
    RowPage,
    SeriesPoint,
    SeriesStep,
    UsageTotals,
)

DayCount = Annotated[int, Field(ge=1, le=366)]
PageSize = Annotated[int, Field(ge=1, le=10_000)]

DEFAULT_DAYS = 7
DEFAULT_PAGE_SIZE = 50
_MAX_HOURLY_DAYS = 35


@dataclass(frozen=True, slots=True, kw_only=True)
class UsageQuery:
    app: str | None = None
    department: str | None = None
    days: DayCount = DEFAULT_DAYS


@dataclass(frozen=True, slots=True, kw_only=True)
class RequestSearchQuery:
    app: str | None = None
    before: str | None = None
    limit: PageSize = DEFAULT_PAGE_SIZE
    refused: bool = False
    shrunk: bool = False
    request_id: str | None = None


class AppUsage(Struct, frozen=True):
    app: str
    department: str
    window: BudgetBalance
    window_seconds: float
    # The circuit breaker actions that have tripped.
    tripped: list[str]
    totals: UsageTotals


class DepartmentUsage(Struct, frozen=True):
    department: str
    apps: int
    month: BudgetBalance
    totals: UsageTotals


async def get_totals(context: ConsoleContext, query: UsageQuery) -> UsageTotals:
    scope_and_period = _resolve_scope_and_period(context, query)
    return await context.query_reports(lambda reports: reports.get_totals(*scope_and_period))


async def get_time_series(
    context: ConsoleContext, query: UsageQuery, step: SeriesStep
) -> list[SeriesPoint]:
    scope_and_period = _resolve_scope_and_period(context, query)
    if step == "hour" and query.days > _MAX_HOURLY_DAYS:
        raise BadRequestError(
            f"'days' must be at most {_MAX_HOURLY_DAYS} when 'step' is hour, got {query.days}.",
            "days",
        )
    return await context.query_reports(
        lambda reports: reports.get_time_series(*scope_and_period, step)
    )


async def get_breakdown(
    context: ConsoleContext, query: UsageQuery, dimension: ReportDimension, limit: int | None
) -> list[BreakdownRow]:
    scope_and_period = _resolve_scope_and_period(context, query)
    return await context.query_reports(
        lambda reports: reports.get_breakdown(*scope_and_period, dimension, limit)
    )


async def list_departments_and_apps(
    context: ConsoleContext, day_count: int
) -> tuple[list[DepartmentUsage], list[AppUsage]]:
    """Returns every configured department and app, in descending order of charged tokens."""
    context.principal.require_admin()

    async def get_totals_by(dimension: ReportDimension) -> dict[str, UsageTotals]:
        rows = await get_breakdown(context, UsageQuery(days=day_count), dimension, None)
        return {row.name: row.totals for row in rows}

    app_totals, department_totals = await get_totals_by("app"), await get_totals_by("department")
    apps = []
    month_balances: dict[str, list[BudgetBalance]] = {}
    for app_status in (await context.backend.get_status()).apps:
        month_balances.setdefault(app_status.department, []).append(app_status.usage.month)
        apps.append(
            AppUsage(
                app_status.app,
                app_status.department,
                app_status.usage.window,
                app_status.window_seconds,
                [trip.action for trip in app_status.tripped],
                app_totals.get(app_status.app, UsageTotals()),
            )
        )
    departments = [
        DepartmentUsage(
            name,
            len(month_balances.get(name, [])),
            month_balances[name][0]
            if name in month_balances
            else BudgetBalance(department.monthly_tokens, 0, 0),
            department_totals.get(name, UsageTotals()),
        )
        for name, department in context.config.departments.items()
    ]
    return sorted(departments, key=_get_charge_sort_key), sorted(apps, key=_get_charge_sort_key)


async def list_requests(context: ConsoleContext, query: RequestSearchQuery) -> RowPage[RequestRow]:
    app = context.principal.get_readable_app(query.app).app
    try:
        return await context.query_reports(
            lambda reports: reports.list_requests(
                app,
                query.before,
                query.limit,
                refused=query.refused,
                shrunk=query.shrunk,
                request_id=query.request_id,
            )
        )
    except ValueError, OverflowError:
        raise BadRequestError("'before' must be the 'next' of a previous page.", "before") from None


async def get_request(context: ConsoleContext, record_id: str) -> RequestRow:
    scope = ReportScope(context.principal.resolve_app_filter(None))
    if request_row := await context.query_reports(
        lambda reports: reports.find_request(scope, record_id)
    ):
        return request_row
    raise NotFoundError("No request has this 'id'. It may be older than ledger_retention.", "id")


async def get_audit(context: ConsoleContext, day_count: int) -> AuditReport:
    context.principal.require_admin()
    return await context.query_reports(
        lambda reports: reports.build_audit(day_count, config=context.config)
    )


def _get_charge_sort_key(row: AppUsage | DepartmentUsage) -> int:
    return -row.totals.charged_tokens


def _resolve_scope_and_period(
    context: ConsoleContext, query: UsageQuery
) -> tuple[ReportScope, ReportPeriod]:
    app = context.principal.resolve_app_filter(query.app)
    if query.department is not None:
        context.principal.require_admin()
    today = datetime.now(context.time_zone).date()
    return ReportScope(app, query.department), ReportPeriod.from_last_day(today, query.days)
