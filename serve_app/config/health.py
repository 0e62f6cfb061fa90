"""Thresholds of an app's circuit breaker, and the mitigations that it may apply."""

from typing import Literal

from pydantic import Field

from serve_app.config.base import Duration, Ratio, StrictModel

Mitigation = Literal["sanitize", "rank_first"]


class AppHealthConfig(StrictModel):
    window: Duration = Field(
        default=600.0, description="Sliding window over which the signals are computed."
    )
    hold: Duration = Field(
        default=300.0,
        description="How long a signal must stay past its threshold to trip the breaker, or back "
        "within it to reset the breaker.",
    )
    min_requests: int = Field(
        default=20, ge=1, description="Minimum number of responses needed to evaluate the signals."
    )
    min_efficiency: float = Field(
        default=0.002,
        ge=0,
        description="Minimum ratio of output tokens to input tokens. The default is a tenth of a "
        "healthy summarization app's. 0 disables the check.",
    )
    max_fragmentation: float = Field(
        default=20, gt=0, description="Maximum summary calls per document."
    )
    max_empty_share: Ratio = Field(
        default=0.1, description="Maximum fraction of responses that are empty or filtered."
    )
    allow: list[Mitigation] = Field(
        default=[], description="Mitigations that the breaker may apply to the app's prompts."
    )
