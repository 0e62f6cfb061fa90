"""Combines the token limits of a request, its app and its model."""

import math
import zlib
from dataclasses import dataclass

from serve_app.config.gateway import AppConfig
from serve_app.config.pools import ModelConfig
from serve_app.gateway.pipeline.config_snapshot import PoolTier
from serve_app.protocol.internal.requirements import PoolCandidate, RequestRequirements
from serve_app.protocol.request import InferenceRequest
from serve_app.text.shrinking.summary.request import compute_summary_budget
from serve_app.text.tokenization.prompt_counting import CountResult


@dataclass(frozen=True, slots=True)
class RequestLimits:
    request: InferenceRequest
    app: AppConfig
    model: ModelConfig

    @property
    def input_cap(self) -> int | None:
        caps = (
            self.app.context_budget.single_request_max_tokens,
            self.request.budget.max_input_tokens,
        )
        return min(filter(None, caps), default=None)

    def can_shrink(self, tier: PoolTier) -> bool:
        return bool(tier.strategies) and self.request.budget.shrink is not False

    def get_max_output_tokens(self, tier: PoolTier) -> int:
        if self.request.adapter.task != "generate":
            return 0
        model_limit = self.model.max_output_tokens
        return min(model_limit, (tier.fallback and tier.fallback.max_output_tokens) or model_limit)

    def compute_output_limit(self, tier: PoolTier, available_tokens: int) -> tuple[int, bool]:
        """Return the engine's `max_tokens`, and whether it is lower than the client expects."""
        requested_tokens, max_tokens = self.request.output_limit, self.get_max_output_tokens(tier)
        if not max_tokens:
            return 0, False
        default_tokens = min(
            self.request.adapter.default_output_limit or math.inf, self.model.max_output_tokens
        )
        limit = int(min(requested_tokens or default_tokens, max_tokens, available_tokens))
        return limit, limit < requested_tokens if requested_tokens else max_tokens < default_tokens

    def build_requirements(
        self,
        tier: PoolTier,
        count_result: CountResult,
        candidates: list[PoolCandidate],
        excluded_replicas: list[str],
        *,
        can_shrink: bool,
        can_downgrade: bool,
        max_prompt_tokens: int | None,
        is_preview: bool = False,
    ) -> RequestRequirements:
        model, policy = self.model, self.app.truncate_policy
        can_shrink = can_shrink and self.can_shrink(tier) and count_result.shrinkable
        token_count = max(candidate.longest_tokens for candidate in candidates)
        uses_summary = can_shrink and "summarize_first" in tier.strategies
        return RequestRequirements(
            candidates,
            output_tokens=min(
                self.request.output_limit
                or self.request.adapter.default_output_limit
                or model.reserve_output_tokens,
                self.get_max_output_tokens(tier),
            ),
            min_output=model.min_output_tokens,
            reserve_output=model.reserve_output_tokens,
            sequence_count=count_result.sequence_count * (self.request.options.n or 1),
            cap=self.input_cap,
            margin=self.app.safety_margin_pct / 100,
            may_shrink=can_shrink,
            max_kept_tokens=self._estimate_retained_tokens(tier, token_count),
            summary_tokens=compute_summary_budget(
                policy, token_count, max_prompt_tokens or token_count
            )
            if uses_summary
            else 0,
            downgrade_after=policy.downgrade_after if can_downgrade else None,
            prefix_hash=zlib.crc32(self.app.app.encode(), count_result.prefix_hash),
            excluded_replicas=excluded_replicas.copy(),
            preview=is_preview,
        )

    def _estimate_retained_tokens(self, tier: PoolTier, token_count: int) -> int | None:
        """Estimate the most tokens that the policy's ratio keeps. The result is admitted again."""
        policy, ratio = self.app.truncate_policy, None
        if "paragraph_rank" in tier.strategies:
            ratio = policy.paragraph_rank.keep_ratio
        elif "summarize_first" in tier.strategies:
            ratio = policy.summarize_first.target_ratio
        return int(token_count * ratio) if ratio else None
