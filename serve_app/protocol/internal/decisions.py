"""Routing decisions, each with human-readable reasons."""

from msgspec import Struct, field

from serve_app.protocol.internal.budgets import BudgetShortfall


class BaseDecision(Struct, frozen=True, kw_only=True):
    reasons: list[str] = field(name="reasons", default_factory=list)
    # Set if the request spilled over or was downgraded from this pool.
    preferred_pool: str | None = field(name="preferred_pool", default=None)


class Assigned(BaseDecision, frozen=True, tag="assigned"):
    """The request is admitted. `replica` is None for a preview."""

    pool: str = field(name="pool")
    replica: str | None = field(name="replica")
    limit: int = field(name="limit")
    max_output_tokens: int = field(name="max_output_tokens")
    exact: bool = field(name="exact")


class Queued(BaseDecision, frozen=True, tag="queued"):
    """Every eligible replica is full, so the request joins the queue of `pool`."""

    pool: str
    # The least loaded replica, which is reserved once the request heads its queue.
    replica: str | None = None


class ShrinkRequired(BaseDecision, frozen=True, tag="shrink_required"):
    pool: str = field(name="pool")
    window: int = field(name="window")
    limit: int = field(name="limit")
    target_tokens: int = field(name="target_tokens")
    exact: bool = field(name="exact")
    downgrade: bool = field(name="downgrade", default=False)
    # The tokens reserved for a summary model.
    summary_tokens: int = field(name="summary_tokens", default=0)


class ContextOverflow(BaseDecision, frozen=True, tag="context_overflow"):
    pool: str = field(name="pool")
    window: int = field(name="window")
    limit: int = field(name="limit")
    exact: bool = field(name="exact")


class RecountRequired(BaseDecision, frozen=True, tag="recount_required"):
    """A pool has announced its tokenizer since the request was counted."""


class NoHealthyReplica(BaseDecision, frozen=True, tag="no_healthy_replica"):
    """No pool that fits the request has a healthy replica."""


class QueueRejected(BaseDecision, frozen=True, tag="queue_rejected"):
    """The request timed out in the queue, or its app's queue is full."""


class BudgetRejected(BaseDecision, frozen=True, tag="budget_rejected"):
    shortfall: BudgetShortfall = field(name="shortfall")


RoutingDecision = (
    Assigned | Queued | ShrinkRequired | ContextOverflow | RecountRequired | NoHealthyReplica
)
