"""One request's progress through its pool tiers: counts, shrunk prompt, attempts and failures."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from serve_app.config.gateway import GatewayConfig
from serve_app.gateway.pipeline.config_snapshot import ConfigSnapshot, PoolTier
from serve_app.gateway.pipeline.context import RequestContext
from serve_app.gateway.pipeline.limits import RequestLimits
from serve_app.gateway.pipeline.routed_request import RoutedRequest
from serve_app.gateway.pipeline.token_counts import PoolTokenCounts
from serve_app.protocol.context_report import ContextReport
from serve_app.protocol.errors import ContextLengthExceededError, ServiceUnavailableError
from serve_app.protocol.internal.decisions import Assigned, ContextOverflow, ShrinkRequired
from serve_app.protocol.internal.requirements import PoolCandidate
from serve_app.protocol.internal.routing import AdmissionRequest, ReplicaEndpoint, ReplicaFailure
from serve_app.protocol.pooling import InputTooLongError
from serve_app.text.files.chat_parts import FileLocation, locate_removed_ranges
from serve_app.text.shrinking.job import NotShrunk, ShrinkJob, ShrinkResult
from serve_app.text.tokenization.prompt_counting import TokenCount

# An assignment takes at most three attempts, unless the fleet keeps changing between them.
_MAX_ADMISSION_ATTEMPTS = 10
# A request that fails on this many replicas of one tier is probably the cause of the failures.
_MAX_REPLICA_FAILURES = 3


@dataclass(frozen=True, slots=True)
class ShrunkCandidate:
    result: ShrinkResult
    target_tokens: int
    # The pools that the request may be routed to.
    pools: list[str]


@dataclass(frozen=True, slots=True)
class ExtraImageTokens:
    """The tokens by which a prompt with images exceeds the gateway's count."""

    token_count: int
    # True if the engine could not count the prompt, which may then fill its context window.
    is_upper_bound: bool


@dataclass(slots=True)
class AdmissionState:
    """Performs no I/O: `RequestPipeline` calls the Router and the workers, and updates this."""

    limits: RequestLimits
    # The current tier, followed by those not tried yet.
    tiers: list[PoolTier]
    context: RequestContext
    attempt_number: int = 0
    failed_replicas: list[str] = field(default_factory=list)
    can_downgrade: bool = True
    # The file parts that were replaced with text, and what could not be read from them.
    files: Sequence[FileLocation] = ()
    file_warnings: Sequence[str] = ()

    # The remaining fields describe the current tier. `counts` is valid only if `is_counted`.
    counts: PoolTokenCounts = field(init=False, repr=False)
    is_counted: bool = False
    shrunk_prompt: ShrunkCandidate | None = None
    remaining_attempts: int = _MAX_ADMISSION_ATTEMPTS
    failure_count: int = 0
    # Set if the lease's reservation did not cover the prompt's images.
    extra_image_tokens: ExtraImageTokens | None = None

    @property
    def tier(self) -> PoolTier:
        return self.tiers[0]

    def advance_tier(self, snapshot: ConfigSnapshot) -> None:
        tier, *self.tiers = self.tiers
        app = snapshot.config.apps_by_name.get(self.limits.app.app)
        if app and snapshot.pools.keys().isdisjoint(tier.pools):
            # The tier's pools were removed from the config while the request waited.
            request = self.limits.request
            *_, self.tiers = snapshot.resolve_model(
                app, request.options.model, task=request.adapter.task
            )
        self.is_counted, self.shrunk_prompt, self.extra_image_tokens = False, None, None
        self.remaining_attempts, self.failure_count = _MAX_ADMISSION_ATTEMPTS, 0
        if self.tiers and (fallback := self.tier.fallback):
            self.context.add_decision("admit", f"falling back to {fallback.pool}")

    def start_attempt(self, is_preview: bool) -> AdmissionRequest:
        """Consume one attempt, and build its request, which also reports any replica failure."""
        self.attempt_number += 1
        self.remaining_attempts -= 1
        pools = self.shrunk_prompt.pools if self.shrunk_prompt else self.tier.pools
        requirements = self.limits.build_requirements(
            self.tier,
            self.counts.count_result,
            [self._build_candidate(pool) for pool in pools],
            self.failed_replicas,
            can_shrink=not self.shrunk_prompt,
            can_downgrade=self.can_downgrade,
            max_prompt_tokens=self.counts.max_prompt_tokens,
            is_preview=is_preview,
        )
        if extra_tokens := self.extra_image_tokens:
            requirements = replace(
                requirements,
                extra_prompt_tokens=extra_tokens.token_count,
                is_extra_upper_bound=extra_tokens.is_upper_bound,
            )
        failure, self.context.failure = self.context.failure, None
        has_alternative = len(self.tiers) > 1
        return AdmissionRequest(
            self.attempt_number,
            replace(self.context.record, timings_ms={}, decisions={}),
            requirements,
            wait_during_outage=not (has_alternative or self.shrunk_prompt or self.failed_replicas),
            failure=failure,
            has_alternative=has_alternative,
        )

    def record_failure(self, failure: ReplicaFailure) -> None:
        self.context.failure = failure
        self.failed_replicas.append(failure.replica)
        self.failure_count += failure.kind != "unreachable"
        can_retry = self.failure_count < _MAX_REPLICA_FAILURES
        self.remaining_attempts = _MAX_ADMISSION_ATTEMPTS if can_retry else 0

    def build_shrink_job(self, decision: ShrinkRequired, config: GatewayConfig) -> ShrinkJob:
        request, app = self.limits.request, self.limits.app
        original_count = self.counts.get_original_count(decision.pool)
        return ShrinkJob(
            kind=request.adapter.prompt_kind,
            body=request.body,
            tokenization=self.counts.specs[decision.pool],
            app=app.app,
            policy=app.truncate_policy,
            strategies=self.tier.strategies,
            target_tokens=decision.target_tokens,
            limit_tokens=decision.limit if self.counts.is_estimated else 0,
            query=request.budget.query,
            image_hosts=config.image_hosts,
            span_types=config.span_types,
            original_count=None if self.counts.is_estimated else original_count,
        )

    def apply_shrink_result(
        self, decision: ShrinkRequired, result: ShrinkResult | NotShrunk
    ) -> None:
        pool, context = decision.pool, self.context
        self.counts.replace_estimate(pool, result.original_count)
        if isinstance(result, ShrinkResult):
            pools = [pool] if decision.downgrade else self.counts.get_equivalent_pools(pool)
            self.shrunk_prompt = ShrunkCandidate(result, decision.target_tokens, pools)
            sizes = f"{result.original_count.total_tokens} to {result.count.total_tokens}"
            context.add_decision("shrink", f"{sizes}: {', '.join(result.strategies)}")
        elif decision.downgrade:
            self.can_downgrade = False
            context.add_decision("shrink", f"the protected text does not fit {pool}")
        elif result.failure_reason:
            context.add_decision("shrink", f"the prompt cannot be shrunk to fit {pool}")
            self.handle_overflow(decision, result.failure_reason)

    def handle_overflow(
        self, decision: ContextOverflow | ShrinkRequired, failure_reason: str | None = None
    ) -> None:
        """Abandon the current tier. Raise `ContextLengthExceededError` if no other is eligible."""
        count, self.remaining_attempts = self.counts.get_count(decision.pool), 0
        original_tokens = self.counts.get_original_count(decision.pool).total_tokens
        self.context.record_token_counts(decision.pool, original_tokens, count.total_tokens)
        # Fallback tiers are for outages: they neither resolve an overflow nor cause one.
        if not self.tier.fallback and all(tier.fallback for tier in self.tiers[1:]):
            raise _build_overflow_error(decision, count, self.limits, self.tier, failure_reason)

    def build_routed_request(
        self, assignment: Assigned, endpoint: ReplicaEndpoint | None
    ) -> RoutedRequest:
        limits, pool = self.limits, assignment.pool
        original_count, count = self.counts.get_original_count(pool), self.counts.get_count(pool)
        output_limit, is_lowered = limits.compute_output_limit(
            self.tier, assignment.max_output_tokens
        )
        prompt = self.counts.count_result.sanitized_body
        report = ContextReport(
            pool=pool,
            exact=assignment.exact,
            original_tokens=original_count.total_tokens,
            limit=assignment.limit,
            over_by=0,
            input_tokens=count.total_tokens,
            strategies=["sanitize"] if prompt else [],
            max_tokens_lowered_to=output_limit if is_lowered else None,
        )
        if self.shrunk_prompt:
            result = self.shrunk_prompt.result
            prompt, count, report.strategies = result.prompt, result.count, result.strategies
            report.limit, report.input_tokens = self.shrunk_prompt.target_tokens, count.total_tokens
            report.removed, report.advice = result.removed, result.advice
        if self.files:
            report.removed = locate_removed_ranges(report.removed, self.files)
            report.advice = [*self.file_warnings, *report.advice]
        report.over_by = max(0, original_count.max_sequence_tokens - report.limit)
        self.context.record_token_counts(pool, original_count.total_tokens, count.total_tokens)
        self.context.record.strategies = ",".join(report.strategies) or None
        return RoutedRequest(
            request=limits.request,
            app=limits.app,
            endpoint=endpoint,
            report=report,
            prompt=prompt,
            output_limit=output_limit,
            is_count_exact=count.is_exact,
            prompt_count=self.counts.count_result.sequence_count,
            reserve_output_tokens=limits.model.reserve_output_tokens,
        )

    def build_unavailable_error(self) -> ServiceUnavailableError:
        model_name = self.limits.request.options.model
        return ServiceUnavailableError(
            self.limits.model.unavailable_message
            or f"No replica of model {model_name!r} became available in time. Retry shortly."
        )

    def _build_candidate(self, pool: str) -> PoolCandidate:
        if pool not in self.counts.specs:
            return PoolCandidate(pool, is_counted=False)
        shrunk_prompt = self.shrunk_prompt
        count = shrunk_prompt.result.count if shrunk_prompt else self.counts.get_count(pool)
        return PoolCandidate(pool, count.max_sequence_tokens, count.total_tokens, count.is_exact)


def _build_overflow_error(
    decision: ContextOverflow | ShrinkRequired,
    count: TokenCount,
    limits: RequestLimits,
    tier: PoolTier,
    failure_reason: str | None,
) -> ContextLengthExceededError:
    """Explain which limit the prompt exceeds, and how the client can fit it."""
    request, input_cap = limits.request, limits.input_cap
    is_exact = decision.exact and count.is_exact
    is_generation = request.adapter.task == "generate"
    if decision.limit != input_cap and not is_generation:
        cause = "The count includes the model's special tokens."
    elif decision.limit != input_cap:
        cause = f"With output tokens reserved, the prompt may have {decision.limit} tokens."
    elif input_cap == request.budget.max_input_tokens:
        cause = "That limit is this request's context_budget.max_input_tokens."
    else:
        cause = "That limit is this app's single_request_max_tokens."
    if not is_exact:
        cause += " The count is not exact, so a safety margin is added to it."

    advice = ["Shorten the messages."]
    if failure_reason:
        cause += f" {failure_reason}"
    elif not tier.strategies:
        advice.append("Or ask the operator to add a shrinking strategy to this app's policy.")
    elif request.budget.shrink is False:
        advice.append("Or omit context_budget.shrink, so that they are shrunk to fit.")
    else:
        advice.append("Or send one text prompt: batches and token ids are never shrunk.")

    token_count = count.max_sequence_tokens
    report = ContextReport(
        pool=decision.pool,
        exact=is_exact,
        original_tokens=token_count,
        limit=decision.limit,
        over_by=max(1, token_count - decision.limit),
        input_tokens=token_count,
        advice=advice,
    )
    max_tokens = decision.limit if decision.limit == input_cap else decision.window
    if is_generation:
        return ContextLengthExceededError(max_tokens, report, cause)
    field_name = request.adapter.prompt_field
    return InputTooLongError(field_name, count.longest_index, max_tokens, report, cause)
