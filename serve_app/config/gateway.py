"""The Router's `user_config`: everything that can change without a restart."""

from functools import cached_property
from typing import Annotated, Self

from pydantic import Field, model_validator

from serve_app.config.api_keys import KeyHash
from serve_app.config.base import (
    Duration,
    Name,
    NonEmptyStr,
    PoolName,
    StrictModel,
    require_unique,
)
from serve_app.config.budgets import ContextBudgetConfig, DepartmentConfig, GrantConfig, TimeZone
from serve_app.config.health import AppHealthConfig
from serve_app.config.origins import Origin
from serve_app.config.policy import TruncatePolicy
from serve_app.config.pool_tasks import find_model_pool_errors
from serve_app.config.pools import ModelConfig, PoolConfig, PoolTask
from serve_app.config.rollout import RolloutConfig
from serve_app.config.rules import RoutingRule
from serve_app.config.spans import BUILTIN_SPAN_TYPES, SpanTypeConfig

DEFAULT_EMBEDDING_MODEL = "minishlab/potion-multilingual-128M"


class AppConfig(StrictModel):
    app: Name = Field(
        description="Name, which is also the app's identity: an app that reuses a name sees that "
        "name's history in the console."
    )
    department: Name = Field(description="Department whose quota the app spends.")
    key_sha256: list[KeyHash] = Field(
        description="The app's API keys. List several so that a new key can overlap an old one."
    )
    owner_key_sha256: list[KeyHash] = Field(
        default=[],
        description="Keys that may edit the app's policy in the console. They cannot call models.",
    )
    models: list[Name] | None = Field(
        default=None, description="Models that the app may use. All if unset."
    )
    priority: int = Field(
        default=0,
        ge=-1000,
        le=1000,
        description="Passed to vLLM, where a lower value is scheduled first under "
        "`--scheduling-policy priority`.",
    )
    context_budget: ContextBudgetConfig = Field(
        default=ContextBudgetConfig(), description="Limits on one prompt and on a sliding window."
    )
    truncate_policy: TruncatePolicy = Field(
        default=TruncatePolicy(),
        description="What happens to a prompt that does not fit. By default, no text is removed.",
    )
    safety_margin_pct: float = Field(
        default=5,
        ge=0,
        le=50,
        description="Percentage subtracted from the shrink target, and added to an inexact token "
        "count.",
    )
    health: AppHealthConfig = Field(
        default=AppHealthConfig(), description="Thresholds of the app's circuit breaker."
    )


class TimeoutConfig(StrictModel):
    queue: Duration = Field(
        default=60, description="A request's total wait for capacity, including fallbacks."
    )
    body_queue: Duration = Field(
        default=300,
        description="A request's wait for its body to be read, while `max_inflight_body_bytes` or "
        "its app's share is in use.",
    )
    throttle: Duration = Field(default=30, description="A request's wait for budget.")
    outage: Duration = Field(
        default=3, description="A request's wait when no replica that could fit it is healthy."
    )
    wake: Duration = Field(
        default=300,
        description="A request's wait for a pool that is scaling from zero, or for a managed "
        "pool's last replica to be replaced.",
    )
    connect: Duration = Field(default=2, description="Connecting to a replica.")
    first_token: Duration = Field(default=120, description="A stream's time to first token.")
    idle: Duration = Field(
        default=60,
        description="A pause between a stream's chunks, or a client that has stopped reading them "
        "or sending its body.",
    )
    response: Duration = Field(default=600, description="A non-streaming response.")


class GatewayConfig(StrictModel):
    pools: list[PoolConfig] = Field(
        min_length=1, description="Groups of replicas, each with one model and one context window."
    )
    models: dict[Name, ModelConfig] = Field(
        min_length=1, description="Models, keyed by the name that clients request."
    )
    departments: dict[Name, DepartmentConfig] = Field(description="Departments, keyed by name.")
    apps: list[AppConfig] = Field(description="Client applications.")
    admin_key_sha256: list[KeyHash] = Field(
        default=[], description="Operators' keys. They cannot call models."
    )
    metrics_key_sha256: list[KeyHash] = Field(
        default=[], description="Keys that may only read `/metrics`."
    )
    grants: list[GrantConfig] = Field(default=[], description="Temporary budget increases.")
    rules: list[RoutingRule] = Field(
        default=[], description="Routing rules for the spans of `/v1/analyze`."
    )
    rollouts: list[RolloutConfig] = Field(
        default=[], description="Changes that reach users in stages."
    )
    summarizers: list[PoolName] = Field(
        default=[],
        description="Summarizer applications that owners may select in the console, in addition "
        "to those that a policy in this config names.",
    )
    rerankers: list[NonEmptyStr] = Field(
        default=[],
        description="Reranker applications that owners may select in the console, in addition to "
        "those that a policy in this config names.",
    )
    embedding_model: NonEmptyStr | None = Field(
        default=DEFAULT_EMBEDDING_MODEL,
        description="Hub name or directory of the Model2Vec model that ranks passages by meaning. "
        "If null, ranking is lexical only.",
    )
    span_types: dict[Name, SpanTypeConfig] = Field(
        default={}, description="Custom span types, keyed by name."
    )
    time_zone: TimeZone = Field(
        default="UTC", description="Time zone of day and month boundaries, such as `Asia/Shanghai`."
    )
    ledger_retention: Annotated[Duration, Field(ge=3600)] = Field(
        default=35 * 86400,
        description="Age after which ledger rows are aggregated into daily totals. At least `1h`.",
    )
    timeouts: TimeoutConfig = Field(default=TimeoutConfig(), description="Request timeouts.")
    max_body_bytes: int = Field(
        default=32 * 2**20,
        ge=1024,
        le=120 * 2**20,
        description="Maximum size of a request body. Must be below "
        "`RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH`.",
    )
    max_inflight_body_bytes: int = Field(
        default=256 * 2**20,
        description="Total size of the request bodies that one Ingress holds. One app's large "
        "bodies get at most half, and further ones wait unread. At least twice `max_body_bytes`.",
    )
    max_queued_per_app: int = Field(
        default=1000,
        ge=1,
        description="Maximum queued requests per app. Further requests get 503 immediately.",
    )
    image_hosts: list[NonEmptyStr] = Field(
        default=[],
        description="Hosts from which engines may fetch images, with the port if the URL has one.",
    )
    allowed_origins: list[Origin] = Field(
        default=[],
        description="Origins whose pages may call the API from a browser, such as "
        "`https://app.example.com`. Each is exact: wildcards are not supported.",
    )

    @model_validator(mode="after")
    def _validate_references(self) -> Self:
        require_unique("pool", (pool.name for pool in self.pools))
        require_unique("app", (app.app for app in self.apps))
        app_keys = [key for app in self.apps for key in (*app.key_sha256, *app.owner_key_sha256)]
        require_unique("key hash", [*app_keys, *self.admin_key_sha256, *self.metrics_key_sha256])
        require_unique("rollout", (rollout.name for rollout in self.rollouts))
        require_unique("a rollout for", (rollout.target_label for rollout in self.rollouts))
        pool_names = {pool.name for pool in self.pools}
        errors = [
            f"models.{name}: no pool is named {pool!r}"
            for name, model in self.models.items()
            for pool in model.all_pool_names
            if pool not in pool_names
        ]
        errors += [
            f"models.{name}: context_window of pool {pool.name!r} must be above min_output_tokens"
            for name, model in self.models.items()
            for pool in self.pools
            if pool.name in model.pools
            and pool.task == "generate"
            and 0 < (pool.context_window or 0) <= model.min_output_tokens
        ]
        errors += [
            f"app {app.app}: no {kind} is named {name!r}"
            for app in self.apps
            for kind, names, known_names in (
                ("department", [app.department], self.departments),
                ("model", app.models or [], self.models),
            )
            for name in names
            if name not in known_names
        ]
        errors += [
            f"grants: no app or department is named {grant.app or grant.department!r}"
            for grant in self.grants
            if grant.app not in self.apps_by_name and grant.department not in self.departments
        ]
        errors += [
            f"rollout {rollout.name}: no {kind} is named {name!r}"
            for rollout in self.rollouts
            for kind, names, known_names in (
                ("app", [rollout.app], self.apps_by_name),
                ("model", [rollout.model], self.models),
                ("pool", rollout.pools or [], pool_names),
            )
            for name in names
            if name and name not in known_names
        ]
        errors += [
            f"{owner}: {error}"
            for owner, policy in (
                *((f"app {app.app}", app.truncate_policy) for app in self.apps),
                *(
                    (f"rollout {rollout.name}", rollout.truncate_policy)
                    for rollout in self.rollouts
                ),
            )
            if policy
            for error in policy.paragraph_rank.find_unknown_type_errors(self.all_span_types)
        ]
        if self.max_inflight_body_bytes < 2 * self.max_body_bytes:
            errors.append(
                f"max_inflight_body_bytes must be at least twice max_body_bytes "
                f"({self.max_body_bytes}), got {self.max_inflight_body_bytes}"
            )
        errors += self._find_rule_reference_errors(pool_names)
        # Tasks are looked up by name, so they are checked once every name is valid.
        if errors := errors or self._find_task_errors():
            raise ValueError("; ".join(errors))
        return self

    def _find_task_errors(self) -> list[str]:
        errors = [
            f"models.{name}: {error}"
            for name in self.models
            for error in find_model_pool_errors(self.list_model_pools(name))
        ]
        pool_tasks = {name: pool.task for name, pool in self.pools_by_name.items()}
        errors += [
            f"summary_model {name!r} has task {pool_tasks[name]}, not generate"
            for name in self._summary_models
            if pool_tasks[name] != "generate"
        ]
        tasks = pool_tasks | self.model_tasks
        return errors + [
            f"rule {rule.name}: model {step.model!r} has task {tasks[step.model]}, not generate"
            for rule in self.all_rules
            for step in (*rule.use, *rule.fallback)
            if step.model and tasks[step.model] != "generate"
        ]

    def _find_rule_reference_errors(self, pool_names: set[str]) -> list[str]:
        for rules in (self.rules, *(rollout.rules or [] for rollout in self.rollouts)):
            require_unique("rule", (rule.name for rule in rules))
        callable_names = {
            *self.models,
            *(pool for model in self.models.values() for pool in model.pools),
        }
        return [
            f"rule {rule.name}: no {kind} is named {name!r}"
            for rule in self.all_rules
            for kind, names, known_names in (
                ("app", rule.when.apps, self.apps_by_name),
                ("span type", rule.when.types, self.all_span_types),
                ("pool", [rule.when.load.pool] if rule.when.load else [], pool_names),
                ("model", [step.model for step in (*rule.use, *rule.fallback)], callable_names),
            )
            for name in names
            if name and name not in known_names
        ]

    @property
    def all_rules(self) -> list[RoutingRule]:
        return [*self.rules, *(rule for rollout in self.rollouts for rule in rollout.rules or ())]

    @cached_property
    def load_condition_pools(self) -> set[str]:
        """The pools named in any rule's `when.load`."""
        return {rule.when.load.pool for rule in self.all_rules if rule.when.load}

    @property
    def policies(self) -> list[TruncatePolicy]:
        rollout_policies = (rollout.truncate_policy for rollout in self.rollouts)
        return [*(app.truncate_policy for app in self.apps), *filter(None, rollout_policies)]

    @property
    def _summary_models(self) -> list[str]:
        policy_models = (policy.summarize_first.summary_model for policy in self.policies)
        return list(dict.fromkeys(filter(None, (*policy_models, *self.summarizers))))

    @cached_property
    def pools_by_name(self) -> dict[str, PoolConfig]:
        """The configured pools, plus a managed pool for each Summarizer application in use."""
        summarizers = {name: PoolConfig(name=name) for name in self._summary_models}
        return summarizers | {pool.name: pool for pool in self.pools}

    @cached_property
    def model_tasks(self) -> dict[str, PoolTask]:
        return {
            name: self.pools_by_name[model.pools[0]].task for name, model in self.models.items()
        }

    def list_model_pools(self, model: str) -> list[PoolConfig]:
        """Return every pool that may serve `model`: its own, its fallbacks and its rollout's."""
        names = self.models[model].all_pool_names + [
            pool
            for rollout in self.rollouts
            if rollout.model == model
            for pool in rollout.pools or ()
        ]
        return [self.pools_by_name[name] for name in dict.fromkeys(names)]

    def get_allowed_models(
        self, app: AppConfig, task: PoolTask | None = "generate"
    ) -> dict[str, ModelConfig]:
        """Return the models of `task` that `app` may use, or all of them if `task` is None."""
        return {
            name: self.models[name]
            for name in (self.models if app.models is None else app.models)
            if task in (None, self.model_tasks[name])
        }

    @cached_property
    def all_span_types(self) -> dict[str, SpanTypeConfig]:
        return BUILTIN_SPAN_TYPES | self.span_types

    @cached_property
    def apps_by_name(self) -> dict[str, AppConfig]:
        return {app.app: app for app in self.apps}

    @cached_property
    def apps_by_key_hash(self) -> dict[str, AppConfig]:
        return {key: app for app in self.apps for key in app.key_sha256}


def serialize_config(config: GatewayConfig) -> str:
    """Serialize without defaults, so that a later release applies its own."""
    return config.model_dump_json(exclude_unset=True)
