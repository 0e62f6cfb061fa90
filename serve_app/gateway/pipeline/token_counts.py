"""A prompt's token counts for the pools of one tier."""

from dataclasses import dataclass
from typing import Self

from serve_app.gateway.pipeline.config_snapshot import ConfigSnapshot, PoolTier
from serve_app.gateway.pipeline.context import RequestContext
from serve_app.gateway.pipeline.limits import RequestLimits
from serve_app.gateway.pipeline.worker_client import EstimatorJob, WorkerClient
from serve_app.text.tokenization.counter import TokenizationSpec
from serve_app.text.tokenization.prompt_counting import CountResult, TokenCount


@dataclass(slots=True)
class PoolTokenCounts:
    count_result: CountResult
    specs: dict[str, TokenizationSpec]
    counts: dict[TokenizationSpec, TokenCount]
    # The counts before sanitization. Equal to `counts` if it removed nothing.
    original_counts: dict[TokenizationSpec, TokenCount]
    is_estimated: bool
    # The most tokens that these pools accept without shrinking. None if shrinking is disabled.
    max_prompt_tokens: int | None

    @classmethod
    async def count_request(
        cls,
        limits: RequestLimits,
        tier: PoolTier,
        snapshot: ConfigSnapshot,
        workers: WorkerClient,
        context: RequestContext,
        allow_estimate: bool,
    ) -> Self:
        request, sanitize = limits.request, limits.app.truncate_policy.sanitize
        spec_by_pool = {
            pool: spec for pool in tier.pools if (spec := snapshot.get_tokenization_spec(pool))
        }
        specs = list(dict.fromkeys(spec_by_pool.values()))
        max_prompt_tokens = None
        if limits.can_shrink(tier):
            pool_limit = snapshot.get_max_prompt_tokens(limits.app, limits.model, tier.pools)
            max_prompt_tokens = min(filter(None, (pool_limit, limits.input_cap)), default=None)
        # A shrink job verifies an estimate only for one spec, and only on unsanitized text.
        estimate_threshold = (
            max_prompt_tokens if allow_estimate and len(specs) == 1 and not sanitize else None
        )
        other_specs = [
            spec
            for pool in (limits.model.all_pool_names if request.source_protocol else ())
            if (spec := snapshot.get_tokenization_spec(pool))
            and spec not in specs
            and spec.tokenizer in workers.loaded_tokenizers
        ]
        job = EstimatorJob(
            request.adapter.prompt_kind,
            request.body,
            specs,
            snapshot.config.image_hosts,
            estimate_threshold,
            sanitize,
            source_protocol=request.source_protocol,
            other_specs=other_specs,
        )
        with context.time_stage("count"):
            count_result = await workers.count_prompt(job, context.record)
        if count_result.has_files:
            return cls(count_result, {}, {}, {}, is_estimated=False, max_prompt_tokens=None)
        context.record_anomalies(count_result.anomalies)

        counts = dict(zip(specs, count_result.counts, strict=True))
        original_counts = dict(
            zip(specs, count_result.unsanitized_counts or count_result.counts, strict=True)
        )
        for spec, count in counts.items():
            precision = (
                "estimated"
                if count_result.is_estimated
                else "exact"
                if count.is_exact
                else "inexact"
            )
            context.add_decision(
                "count", f"{count.total_tokens} tokens, {precision}, by {spec.tokenizer}"
            )
        if specs:
            context.record_token_counts(
                next(iter(spec_by_pool)),
                original_counts[specs[0]].total_tokens,
                counts[specs[0]].total_tokens,
            )
        return cls(
            count_result,
            spec_by_pool,
            counts,
            original_counts,
            count_result.is_estimated,
            max_prompt_tokens,
        )

    def get_count(self, pool: str) -> TokenCount:
        return self.counts[self.specs[pool]]

    def get_original_count(self, pool: str) -> TokenCount:
        return self.original_counts[self.specs[pool]]

    def get_equivalent_pools(self, pool: str) -> list[str]:
        """Return the pools that tokenize like `pool`, and so can share a prompt shrunk for it."""
        return [other_pool for other_pool, spec in self.specs.items() if spec == self.specs[pool]]

    def replace_estimate(self, pool: str, exact_count: TokenCount) -> None:
        if self.is_estimated:
            self.counts[self.specs[pool]] = self.original_counts[self.specs[pool]] = exact_count
            self.is_estimated = False
