"""The parameter and result types of reports."""

from datetime import date, datetime, timedelta
from typing import Literal, Self

from msgspec import Struct

from serve_app.protocol.internal.request_record import RequestRecord
from serve_app.protocol.internal.signals import HealthSignals

ReportDimension = Literal["department", "app", "user", "endpoint", "model", "finish", "error"]
SeriesStep = Literal["hour", "day"]


class ReportScope(Struct, frozen=True):
    """Filters by app, by department, or by neither for all requests."""

    app: str | None = None
    department: str | None = None


class ReportPeriod(Struct, frozen=True):
    """Whole days in the gateway's time zone, both ends included."""

    first: date
    last: date

    @classmethod
    def from_last_day(cls, last_day: date, day_count: int) -> Self:
        return cls(last_day - timedelta(days=day_count - 1), last_day)


class UsageTotals(Struct, frozen=True):
    """Totals over completed requests."""

    requests: int = 0
    charged_tokens: int = 0
    prompt_tokens: int = 0
    output_tokens: int = 0
    summary_tokens: int = 0
    # Tokens removed by shrinking, counted only for requests that reached an engine.
    saved_tokens: int = 0
    shrunk: int = 0
    # `refusals` counts 4xx responses except client disconnects (499); `errors` counts 5xx.
    refusals: int = 0
    errors: int = 0


class SeriesPoint(Struct, frozen=True):
    # In the gateway's time zone.
    start: datetime
    totals: UsageTotals


class BreakdownRow(Struct, frozen=True):
    # "" for requests with no value for the dimension, such as those with no `user`.
    name: str
    totals: UsageTotals
    # Set in a breakdown by user, because user names are scoped to an app.
    app: str | None = None


class RequestRow(Struct, frozen=True):
    state: str
    charged_tokens: int
    reserved_tokens: int
    # One of `signals.FINISH_CATEGORIES`.
    finish: str | None
    record: RequestRecord


class RowPage[T](Struct, frozen=True):
    """A list of rows. Pass a non-null `next` as `before` to get the following page."""

    data: list[T]
    next: str | None = None


class AuditFinding(Struct, frozen=True):
    kind: str
    evidence: str
    advice: str


class AuditSubject(Struct, frozen=True):
    name: str
    # Set only for a user.
    app: str | None
    totals: UsageTotals
    # The fraction of the period's charged tokens, from 0 to 1.
    share: float
    signals: HealthSignals
    # Empty if no threshold is exceeded.
    findings: list[AuditFinding]
    # False if the subject has fewer than `health.min_requests` requests.
    judged: bool = True


class AuditReport(Struct, frozen=True):
    period: ReportPeriod
    time_zone: str
    totals: UsageTotals
    apps: list[AuditSubject]
    users: list[AuditSubject]
    endpoints: list[AuditSubject]
