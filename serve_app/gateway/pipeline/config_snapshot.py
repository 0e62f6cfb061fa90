"""The Router's latest config and pool state, used to authenticate apps and resolve models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from serve_app.config.api_keys import hash_api_key
from serve_app.config.gateway import AppConfig, GatewayConfig
from serve_app.config.policy import ShrinkStrategy, get_shrink_strategies
from serve_app.config.pools import ENDPOINTS_BY_TASK, FallbackConfig, ModelConfig, PoolTask
from serve_app.config.rollout import RolloutConfig
from serve_app.gateway.pipeline.cohorts import compute_sticky_key, is_in_cohort
from serve_app.protocol.errors import (
    ApiError,
    AuthenticationError,
    BadRequestError,
    ModelNotFoundError,
)
from serve_app.protocol.internal.requirements import RequestRequirements
from serve_app.protocol.internal.routing import PoolInfo, RouterSnapshot
from serve_app.protocol.request import InferenceRequest
from serve_app.text.tokenization.counter import TokenizationSpec


@dataclass(frozen=True, slots=True)
class PoolTier:
    """Pools that are tried together, and the shrink strategies allowed to fit them."""

    pools: list[str]
    strategies: tuple[ShrinkStrategy, ...]
    fallback: FallbackConfig | None = None


@dataclass(frozen=True, slots=True)
class ConfigSnapshot:
    router_snapshot: RouterSnapshot
    config: GatewayConfig

    @classmethod
    def from_router_snapshot(
        cls, snapshot: RouterSnapshot, previous: ConfigSnapshot | None
    ) -> ConfigSnapshot:
        if previous and previous.router_snapshot.config == snapshot.config:
            return cls(snapshot, previous.config)
        return cls(snapshot, GatewayConfig.model_validate_json(snapshot.config))

    @property
    def pools(self) -> dict[str, PoolInfo]:
        return self.router_snapshot.pools

    def authenticate_app(self, authorization: str | None) -> AppConfig:
        if app := self.config.apps_by_key_hash.get(hash_bearer_token(authorization)):
            return app
        raise AuthenticationError(
            "The API key is not valid, or has been revoked. Contact the gateway's operator."
        )

    def require_metrics_key(self, authorization: str | None) -> None:
        allowed_hashes = (*self.config.admin_key_sha256, *self.config.metrics_key_sha256)
        if hash_bearer_token(authorization) not in allowed_hashes:
            raise AuthenticationError("This endpoint requires an admin or metrics key.")

    def get_tokenization_spec(self, pool: str) -> TokenizationSpec | None:
        if (pool_info := self.pools.get(pool)) and pool_info.tokenizer:
            return TokenizationSpec(
                pool_info.tokenizer, pool_info.backend, self.config.pools_by_name[pool].image_tokens
            )
        return None

    def is_tokenizer_preloaded(self, pool: str) -> bool:
        """False for a pooling model that starts on first use. The Estimator counts its inputs.

        Its tokenizer then takes neither start-up time nor memory in every replica.
        """
        return (
            self.config.pools_by_name[pool].task == "generate"
            or not self.pools[pool].scales_to_zero
        )

    def list_preloaded_tokenizers(self) -> list[str]:
        return [
            pool.tokenizer
            for name, pool in self.pools.items()
            if pool.tokenizer and self.is_tokenizer_preloaded(name)
        ]

    def select_request_rollouts(
        self, app: AppConfig, request: InferenceRequest
    ) -> list[RolloutConfig]:
        return self.select_rollouts(
            app,
            request.options.model,
            request.adapter.engine_path,
            lambda: compute_sticky_key(request),
        )

    def select_rollouts(
        self, app: AppConfig, model: str | None, endpoint: str, get_sticky_key: Callable[[], bytes]
    ) -> list[RolloutConfig]:
        candidates = [
            rollout
            for rollout in self.config.rollouts
            if rollout.matches_request(app.app, model, endpoint)
        ]
        if not candidates:
            return []
        key, shares = get_sticky_key(), self.router_snapshot.shares
        return [
            rollout
            for rollout in candidates
            if is_in_cohort(rollout.name, app.app, key, shares[rollout.name])
        ]

    def resolve_model(
        self,
        app: AppConfig,
        name: str,
        rollouts: Sequence[RolloutConfig] = (),
        task: PoolTask = "generate",
    ) -> tuple[AppConfig, ModelConfig, list[PoolTier]]:
        """Return the app and the model with `rollouts` applied, and the tiers to try in order.

        `name` is a model's name, or the name of one of its pools.
        """
        models = self.get_allowed_models(app, task)
        for rollout in rollouts:
            if rollout.truncate_policy:
                app = app.model_copy(update={"truncate_policy": rollout.truncate_policy})
            elif name in models:
                models = {name: models[name].model_copy(update={"pools": rollout.pools})}
        if model := models.get(name):
            if task == "embed":
                model = self._exclude_incomparable_pools(model, self.config.models[name].pools[0])
            strategies = get_shrink_strategies(app.truncate_policy.order)
            fallbacks = [
                PoolTier([fallback.pool], strategies, fallback) for fallback in model.fallbacks
            ]
            return app, model, _build_tiers(app, self._get_eligible_pools(app, model)) + fallbacks
        for model in models.values():
            if name in self._get_eligible_pools(app, model):
                return app, model, _build_tiers(app, [name])
        raise self._build_model_error(app, name, task)

    def get_prompt_limits(self, app: AppConfig) -> dict[str, int | None]:
        """Return, for each model, the most prompt tokens that `app` can send without shrinking.

        Generative models come first, because many chat clients default to the first one listed.
        """
        models = self.get_allowed_models(app) | self.get_allowed_models(app, None)
        return {
            name: self.get_max_prompt_tokens(app, model, self._get_eligible_pools(app, model))
            for name, model in models.items()
        }

    def get_max_prompt_tokens(
        self, app: AppConfig, model: ModelConfig, pools: list[str]
    ) -> int | None:
        windows = [
            window for pool in pools if (info := self.pools.get(pool)) and (window := info.window)
        ]
        input_cap = app.context_budget.single_request_max_tokens
        has_output = self.config.pools_by_name[model.pools[0]].task == "generate"
        requirements = RequestRequirements(
            [], model.max_output_tokens if has_output else 0, model.min_output_tokens, cap=input_cap
        )
        return requirements.get_prompt_limit(max(windows)) if windows else None

    def _get_eligible_pools(self, app: AppConfig, model: ModelConfig) -> list[str]:
        # A newly added pool is ignored until it has started, unless the model has no other.
        pools = [pool for pool in model.pools if not self.pools[pool].joining] or model.pools
        return pools if "route_to_larger_model" in app.truncate_policy.order else pools[:1]

    def get_allowed_models(
        self, app: AppConfig, task: PoolTask | None = "generate"
    ) -> dict[str, ModelConfig]:
        return self.config.get_allowed_models(app, task)

    def _exclude_incomparable_pools(self, model: ModelConfig, reference_pool: str) -> ModelConfig:
        """Drop the pools whose engines run another embedding model than `reference_pool`'s.

        `weighbridge check` reports them, but Serve deploys a file that was never checked.
        """
        expected_model = self.pools[reference_pool].model

        def is_comparable(pool: str) -> bool:
            return pool == reference_pool or (
                expected_model is not None and self.pools[pool].model == expected_model
            )

        # A rollout may have no comparable pool. It is rolled back if its pools serve nothing.
        pools = list(filter(is_comparable, model.pools)) or [reference_pool]
        fallbacks = [fallback for fallback in model.fallbacks if is_comparable(fallback.pool)]
        return model.model_copy(update={"pools": pools, "fallbacks": fallbacks})

    def _build_model_error(self, app: AppConfig, name: str, task: PoolTask) -> ApiError:
        alternatives = ", ".join(self.get_allowed_models(app, task)) or "none"
        for model_name, model in self.get_allowed_models(app, None).items():
            model_task = self.config.model_tasks[model_name]
            if model_task != task and name in (model_name, *model.pools):
                return BadRequestError(
                    f"The model {name!r} has task {model_task}, so send it to "
                    f"{ENDPOINTS_BY_TASK[model_task]}. On this endpoint, this key may use: "
                    f"{alternatives}.",
                    "model",
                )
        return ModelNotFoundError(
            f"The model {name!r} does not exist, or this key may not use it. "
            f"It may use: {alternatives}.",
            "model",
        )


def hash_bearer_token(authorization: str | None) -> str:
    scheme, _, key = (authorization or "").partition(" ")
    if scheme.lower() != "bearer" or not key.strip():
        raise AuthenticationError(
            "No API key was given. Send the header 'Authorization: Bearer KEY'."
        )
    return hash_api_key(key.strip())


def _build_tiers(app: AppConfig, pools: list[str]) -> list[PoolTier]:
    order = app.truncate_policy.order
    tiers = [PoolTier(pools, get_shrink_strategies(order))]
    # Strategies listed before `route_to_larger_model` are tried first, on the first pool only.
    if len(pools) > 1 and (
        early_strategies := get_shrink_strategies(order[: order.index("route_to_larger_model")])
    ):
        tiers.insert(0, PoolTier(pools[:1], early_strategies))
    return tiers
