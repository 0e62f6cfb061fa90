"""Token budgets of apps and departments, and grants that raise them."""

from datetime import datetime
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from serve_app.config.base import Duration, Name, PositiveTokenCount, StrictModel


def _validate_time_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise ValueError(f"{name!r} is not a time zone such as Asia/Shanghai") from None
    return name


def _validate_iso_datetime(text: object) -> object:
    # Serve sends its config as JSON, which cannot represent YAML's native timestamps.
    if not isinstance(text, str):
        raise ValueError('must be a date in quotes, such as "2030-01-31T18:00"')
    datetime.fromisoformat(text)
    return text


TimeZone = Annotated[str, AfterValidator(_validate_time_zone)]


class DepartmentConfig(StrictModel):
    monthly_tokens: PositiveTokenCount | None = Field(
        default=None, description="Quota for a calendar month. Unlimited if unset."
    )


class ContextBudgetConfig(StrictModel):
    single_request_max_tokens: PositiveTokenCount | None = Field(
        default=None, description="Maximum tokens in one prompt."
    )
    window: Duration | None = Field(
        default=None, description="Length of the sliding window. Requires `window_total_tokens`."
    )
    window_total_tokens: PositiveTokenCount | None = Field(
        default=None,
        description="Tokens that the app may spend within `window`. If both are unset, it may "
        "spend a tenth of its department's quota per day.",
    )
    on_window_exceed: Literal["throttle", "reject"] = Field(
        default="throttle",
        description="When the window's budget is exhausted, `throttle` waits for up to "
        "`timeouts.throttle`, and `reject` returns 429 immediately.",
    )

    @model_validator(mode="after")
    def _validate_window_fields(self) -> Self:
        if (self.window is None) != (self.window_total_tokens is None):
            raise ValueError("window and window_total_tokens must be set together")
        return self


class GrantConfig(StrictModel):
    app: Name | None = Field(
        default=None,
        description="App whose window budget is raised. Set either this or `department`.",
    )
    department: Name | None = Field(
        default=None, description="Department whose monthly quota is raised."
    )
    tokens: PositiveTokenCount = Field(description="Tokens to add.")
    expires: Annotated[str, BeforeValidator(_validate_iso_datetime)] = Field(
        description="Expiry as a quoted ISO 8601 date and time. Without an offset, it is in "
        "`time_zone`."
    )

    @model_validator(mode="after")
    def _validate_single_recipient(self) -> Self:
        if (self.app is None) == (self.department is None):
            raise ValueError("a grant must set exactly one of app and department")
        return self

    def get_expiry_timestamp(self, time_zone: ZoneInfo) -> float:
        expiry = datetime.fromisoformat(self.expires)
        return (expiry if expiry.tzinfo else expiry.replace(tzinfo=time_zone)).timestamp()
