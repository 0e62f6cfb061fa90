"""Advances each rollout through its stages, and promotes it or rolls it back."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from serve_app.common.api_paths import TOKEN_COUNT_PATHS
from serve_app.config.gateway import GatewayConfig
from serve_app.config.rollout import RolloutConfig
from serve_app.protocol.internal.control import RolloutState, RolloutStatus
from serve_app.protocol.internal.request_record import RequestRecord
from serve_app.protocol.internal.signals import SignalCounts
from serve_app.router.control.canary_stats import CanaryStats
from serve_app.router.control.pending_changes import GATEWAY_AUTHOR, PendingChanges

CONTROL_KIND = "rollout"
STAGE_SHARES = (0.001, 0.1, 0.5, 1.0)
_EVEN_SPLIT_STAGE = STAGE_SHARES.index(0.5)
# An early stage may reach no user. It then ends after this many times `min_requests` baseline
# requests.
_BASELINE_ONLY_FACTOR = 10


class RolloutProgress(Struct, frozen=True):
    definition: dict[str, Any]
    # None for a rollout from the config file.
    author: str | None
    since: float
    stage: int = 0
    state: RolloutState = "running"
    reason: str = ""
    # The baseline's counts at 50%. The 100% stage has no baseline group, so it uses these.
    baseline: dict[str, int] = {}
    note: str = ""


@dataclass(slots=True)
class RolloutRun:
    rollout: RolloutConfig
    progress: RolloutProgress
    canary_stats: CanaryStats = field(default_factory=CanaryStats)

    @property
    def is_running(self) -> bool:
        return self.progress.state == "running"

    @property
    def user_share(self) -> float:
        """The fraction of users in the canary group.

        A promoted policy becomes the app's policy, so its share is 0. Promoted pools and rules keep
        overriding the config file.
        """
        is_permanent = self.progress.state == "promoted" and not self.rollout.truncate_policy
        return STAGE_SHARES[self.progress.stage] if self.is_running or is_permanent else 0

    @property
    def baseline_counts(self) -> SignalCounts:
        return (
            SignalCounts(self.progress.baseline)
            if self.progress.baseline
            else self.canary_stats.baseline_counts
        )

    def get_status(self) -> RolloutStatus:
        rollout, progress = self.rollout, self.progress
        return RolloutStatus(
            name=rollout.name,
            app=rollout.app,
            model=rollout.model,
            change=rollout.model_dump(
                include={"truncate_policy", "pools", "rules"}, exclude_unset=True
            ),
            state=progress.state,
            share=self.user_share,
            since=progress.since,
            reason=progress.reason,
            treated=self.canary_stats.canary_counts.compute_signals(),
            rest=self.baseline_counts.compute_signals(),
        )


class RolloutManager:
    def __init__(
        self,
        pending_changes: PendingChanges,
        on_promote: Callable[[RolloutRun], None],
        saved_progress: Iterable[RolloutProgress] = (),
    ) -> None:
        runs = (
            RolloutRun(RolloutConfig.model_validate(progress.definition), progress)
            for progress in saved_progress
        )
        self.runs = {run.rollout.name: run for run in runs}
        self._pending_changes, self._on_promote = pending_changes, on_promote
        self._index_running_rollouts()

    def reconcile_config(self, config: GatewayConfig) -> None:
        """Starts new and changed rollouts of `config`. An ended rollout is not restarted."""
        file_rollouts, self._models = config.rollouts, config.models
        for run in list(self.runs.values()):
            if run.progress.author is None and run.rollout not in file_rollouts:
                self.end_rollout(run, "stopped", "removed from the config file")
                self._remove_run(run)
        for rollout in file_rollouts:
            if rollout.name not in self.runs or self.runs[rollout.name].rollout != rollout:
                self.start_rollout(rollout, None)

    def start_rollout(self, rollout: RolloutConfig, author: str | None, note: str = "") -> None:
        for run in list(self.runs.values()):
            if run.rollout.target_label == rollout.target_label or run.rollout.name == rollout.name:
                self.end_rollout(run, "stopped", f"replaced by {rollout.name}")
                if run.progress.author is not None:
                    self._remove_run(run)
        progress = RolloutProgress(
            rollout.model_dump(exclude_unset=True), author, self._pending_changes.clock(), note=note
        )
        run = self.runs[rollout.name] = RolloutRun(rollout, progress)
        self._update_progress(
            run, progress, "rollout_started", f"canary share is {STAGE_SHARES[0]:.1%}", author
        )

    def end_rollout(
        self, run: RolloutRun, state: RolloutState, reason: str, author: str | None = None
    ) -> None:
        if run.user_share:
            self._update_progress(
                run,
                replace(
                    run.progress, state=state, reason=reason, since=self._pending_changes.clock()
                ),
                f"rollout_{state}",
                reason,
                author,
            )

    def observe_record(self, record: RequestRecord) -> None:
        # A count reaches no engine, so its success would dilute a canary's errors and latency.
        if record.endpoint in TOKEN_COUNT_PATHS:
            return
        for run in self._running_by_app.get(record.app, []) + self._running_by_app.get(None, []):
            # Skip requests from an earlier stage: they were grouped by that stage's share.
            if run.rollout.matches_request(record.app, record.model, record.endpoint) and (
                record.started_at >= run.progress.since
            ):
                is_canary = run.rollout.name in (record.rollouts or "").split(",")
                run.canary_stats.add_record(
                    self._mark_fallback_as_failure(record, run.rollout, is_canary), is_canary
                )

    def evaluate_rollouts(self) -> None:
        for run in [run for run in self.runs.values() if run.is_running]:
            if regression := run.canary_stats.find_regression(
                run.baseline_counts.compute_signals(), run.rollout.min_requests
            ):
                self.end_rollout(run, "rolled_back", f"at {run.user_share * 100:g}%, {regression}")
            elif self._is_stage_complete(run):
                self._advance_stage(run)

    def _mark_fallback_as_failure(
        self, record: RequestRecord, rollout: RolloutConfig, is_canary: bool
    ) -> RequestRecord:
        """In a rollout of pools, a response from a fallback pool counts as an error."""
        if rollout.model and record.status == 200:
            pools = rollout.pools if is_canary else self._models[rollout.model].pools
            if record.pool not in (pools or ()):
                return replace(record, status=503, error="service_unavailable")
        return record

    def _is_stage_complete(self, run: RolloutRun) -> bool:
        if self._pending_changes.clock() - run.progress.since < run.rollout.stage_time:
            return False
        min_requests, baseline_count = run.rollout.min_requests, run.baseline_counts["requests"]
        canary_count = run.canary_stats.canary_counts["requests"]
        if run.progress.stage < _EVEN_SPLIT_STAGE:
            return (
                min(canary_count, baseline_count) >= min_requests
                or baseline_count >= _BASELINE_ONLY_FACTOR * min_requests
            )
        current_pools = self._models[run.rollout.model].pools if run.rollout.model else []
        added_pools = [pool for pool in run.rollout.pools or () if pool not in current_pools]
        return min(canary_count, baseline_count) >= min_requests and all(
            run.canary_stats.successes_by_pool[pool] for pool in added_pools
        )

    def _advance_stage(self, run: RolloutRun) -> None:
        stage = run.progress.stage + 1
        if stage == len(STAGE_SHARES):
            self.end_rollout(run, "promoted", "no regression at any stage")
            self._on_promote(run)
            return
        baseline = dict(run.canary_stats.baseline_counts) if stage > _EVEN_SPLIT_STAGE else {}
        progress = replace(
            run.progress, stage=stage, since=self._pending_changes.clock(), baseline=baseline
        )
        run.canary_stats.begin_stage()
        self._update_progress(
            run,
            progress,
            "rollout_advanced",
            f"canary share is {STAGE_SHARES[stage] * 100:g}%",
            None,
        )

    def _update_progress(
        self,
        run: RolloutRun,
        progress: RolloutProgress,
        event_kind: str,
        reason: str,
        author: str | None,
    ) -> None:
        run.progress, name = progress, run.rollout.name
        self._pending_changes.set_state(CONTROL_KIND, name, progress)
        self._pending_changes.emit_event(
            event_kind, run.rollout.app, f"{name}: {reason}.", author or GATEWAY_AUTHOR
        )
        self._index_running_rollouts()

    def _remove_run(self, run: RolloutRun) -> None:
        del self.runs[run.rollout.name]
        self._pending_changes.set_state(CONTROL_KIND, run.rollout.name, None)

    def _index_running_rollouts(self) -> None:
        self._running_by_app: dict[str | None, list[RolloutRun]] = {}
        for run in self.runs.values():
            if run.is_running:
                self._running_by_app.setdefault(run.rollout.app, []).append(run)
