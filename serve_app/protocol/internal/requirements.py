"""A request's token requirements, and the limits that they imply for a context window."""

import math

from msgspec import Struct, field


class PoolCandidate(Struct, frozen=True):
    """A pool that the request may use, and the prompt's size there."""

    pool: str = field(name="pool")
    # The longest sequence must fit the context window. The total is charged.
    longest_tokens: int = field(name="longest_tokens", default=0)
    total_tokens: int = field(name="total_tokens", default=0)
    exact: bool = field(name="exact", default=True)
    # False if the pool's tokenizer was unknown when the prompt was counted.
    is_counted: bool = field(name="is_counted", default=True)


class RequestRequirements(Struct, frozen=True):
    candidates: list[PoolCandidate] = field(name="candidates")
    output_tokens: int = field(name="output_tokens")
    min_output: int = field(name="min_output", default=256)
    reserve_output: int = field(name="reserve_output", default=2048)
    sequence_count: int = field(name="sequence_count", default=1)
    cap: int | None = field(name="cap", default=None)
    margin: float = field(name="margin", default=0.05)
    may_shrink: bool = field(name="may_shrink", default=False)
    # The upper bound on kept tokens from the policy's ratios, if it has any.
    max_kept_tokens: int | None = field(name="max_kept_tokens", default=None)
    # The summary model's input and output token budget, if the prompt is shrunk.
    summary_tokens: int = field(name="summary_tokens", default=0)
    downgrade_after: float | None = field(name="downgrade_after", default=None)
    prefix_hash: int = field(name="prefix_hash", default=0)
    excluded_replicas: list[str] = field(name="excluded_replicas", default_factory=list)
    preview: bool = field(name="preview", default=False)
    # Prompt tokens to reserve in the budget beyond the count, for images.
    extra_prompt_tokens: int = field(name="extra_prompt_tokens", default=0)
    # If set, `extra_prompt_tokens` is only an upper bound, and is capped at the unspent budget.
    is_extra_upper_bound: bool = field(name="is_extra_upper_bound", default=False)

    def get_padded_size(self, candidate: PoolCandidate) -> int:
        """Returns the longest sequence's size, plus `margin` if the count is inexact."""
        return (
            candidate.longest_tokens
            if candidate.exact
            else math.ceil(candidate.longest_tokens * (1 + self.margin))
        )

    def get_prompt_limit(self, window: int) -> int:
        """Returns the longest prompt that fits `window` without shrinking."""
        return self._apply_cap(window - min(self.min_output, self.output_tokens))

    def get_shrink_target(self, window: int) -> int:
        prompt_budget = self._apply_cap(window - min(self.output_tokens, window // 4))
        return math.floor(min(prompt_budget, self.get_prompt_limit(window)) * (1 - self.margin))

    def estimate_reservation(self, prompt_tokens: int) -> int:
        """Returns the tokens to reserve, both on a replica and in a budget."""
        return prompt_tokens + self.sequence_count * min(self.output_tokens, self.reserve_output)

    def estimate_pool_reservation(self, pool: str) -> int:
        return self.estimate_reservation(self.get_prompt_tokens(pool))

    def get_prompt_tokens(self, pool: str) -> int:
        return next(
            candidate.total_tokens for candidate in self.candidates if candidate.pool == pool
        )

    def _apply_cap(self, tokens: int) -> int:
        return max(0, tokens if self.cap is None else min(tokens, self.cap))
