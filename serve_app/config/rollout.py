"""A config change that is rolled out in canary stages."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from serve_app.common.api_paths import ANALYZE_PATH, CONTRACT_PATHS
from serve_app.config.base import Duration, Name, PoolName, StrictModel, require_unique
from serve_app.config.policy import TruncatePolicy
from serve_app.config.pools import POOLING_PATHS
from serve_app.config.rules import RoutingRule


class RolloutConfig(StrictModel):
    """Changes exactly one of an app's policy, a model's pools, or the routing rules."""

    name: str = Field(
        pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$",
        max_length=64,
        description="Unique name of up to 64 letters, digits, `.`, `_` and `-`.",
    )
    app: Name | None = Field(
        default=None,
        description="App that the change applies to. Required with `truncate_policy`; otherwise "
        "every app if unset.",
    )
    truncate_policy: TruncatePolicy | None = Field(
        default=None, description="The app's new policy, which replaces the whole of the old one."
    )
    model: Name | None = Field(
        default=None, description="Model whose pools change. Required with `pools`."
    )
    pools: Annotated[list[PoolName], Field(min_length=1)] | None = Field(
        default=None, description="The model's new pools."
    )
    rules: list[RoutingRule] | None = Field(
        default=None, description="New rules, which replace the whole list."
    )
    stage_time: Duration = Field(default=900.0, description="Minimum duration of each stage.")
    min_requests: int = Field(
        default=50,
        ge=1,
        description="Minimum number of requests on each side of a canary comparison.",
    )

    @model_validator(mode="after")
    def _validate_single_change(self) -> Self:
        require_unique("pool", self.pools or [])
        changes = [self.truncate_policy, self.pools, self.rules]
        is_complete = bool(self.model) == bool(self.pools) and (
            self.app or not self.truncate_policy
        )
        if not is_complete or sum(change is not None for change in changes) != 1:
            raise ValueError(
                "a rollout must set exactly one of: app and truncate_policy; model and pools; rules"
            )
        return self

    @property
    def target_label(self) -> str:
        if self.rules is not None:
            return "the rules"
        return f"model {self.model}" if self.model else f"app {self.app}"

    def matches_request(self, app: str | None, model: str | None, endpoint: str) -> bool:
        if self.truncate_policy and endpoint in POOLING_PATHS:
            # These are never shrunk, so they are no evidence for or against a policy.
            return False
        matches_endpoint = (
            endpoint not in CONTRACT_PATHS if self.rules is None else endpoint == ANALYZE_PATH
        )
        return matches_endpoint and self.app in (None, app) and self.model in (None, model)
