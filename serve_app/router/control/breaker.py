"""Mitigates when an app's signals stay beyond its thresholds, and reverts when they recover."""

from collections import defaultdict
from collections.abc import Container, Iterable
from typing import get_args

from msgspec import Struct, field
from msgspec.structs import replace

from serve_app.config.gateway import AppConfig
from serve_app.config.health import AppHealthConfig
from serve_app.config.policy import TruncatePolicy
from serve_app.config.pools import POOLING_PATHS
from serve_app.protocol.internal.control import BreakerAction, BreakerTripStatus
from serve_app.protocol.internal.request_record import RequestRecord
from serve_app.protocol.internal.signals import MAX_LOOKBACK_S, SignalCounts, SignalWindow
from serve_app.router.control.pending_changes import PendingChanges
from serve_app.storage.reports.diagnosis import diagnose_efficiency

CONTROL_KIND = "breaker"
_SECONDS_PER_DAY = 86400
_MITIGATION_DESCRIPTIONS = {
    "sanitize": "enabled sanitize",
    "rank_first": "replaced summarize_first with paragraph_rank",
}


class BreakerTrip(Struct, frozen=True):
    app: str
    action: BreakerAction
    since: float
    diagnosis: str
    # Consecutive trips, each within a day of the previous one's reset.
    recurrence_count: int = field(default=0, name="relapses")
    reset_at: float | None = field(default=None, name="lifted_at")


class CircuitBreaker:
    def __init__(
        self, pending_changes: PendingChanges, saved_trips: Iterable[BreakerTrip] = ()
    ) -> None:
        self.signal_windows: defaultdict[str, SignalWindow] = defaultdict(SignalWindow)
        self._pending_changes, self._started_at = pending_changes, pending_changes.clock()
        self._trips: dict[tuple[str, BreakerAction], BreakerTrip] = {
            (trip.app, trip.action): trip for trip in saved_trips
        }
        # When the signals started to contradict the breaker's state.
        self._transition_started_at: dict[tuple[str, BreakerAction], float] = {}

    def observe_record(self, app: AppConfig, record: RequestRecord) -> None:
        # These have no signal, and would evict an app's infrequent responses from the window.
        if record.endpoint in POOLING_PATHS:
            return
        self.signal_windows[app.app].add_record(
            record, self._pending_changes.clock(), app.health.window
        )

    def get_signal_counts(self, app: AppConfig) -> SignalCounts:
        if signal_window := self.signal_windows.get(app.app):
            return signal_window.get_counts(
                self._pending_changes.clock(), app.health.window, app.health.min_requests
            )
        return SignalCounts()

    def retain_apps(self, apps: Container[str]) -> None:
        for name, action in [key for key in self._trips if key[0] not in apps]:
            del self._trips[name, action]
            self._pending_changes.set_state(CONTROL_KIND, f"{action} {name}", None)
        for name in [name for name in self.signal_windows if name not in apps]:
            del self.signal_windows[name]

    def get_active_trips(self, app: AppConfig) -> list[BreakerTripStatus]:
        return [
            BreakerTripStatus(action, trip.since, action in app.health.allow, trip.diagnosis)
            for action in get_args(BreakerAction)
            if (trip := self._get_active_trip(app.app, action))
        ]

    def apply_mitigations(self, app: AppConfig, policy: TruncatePolicy) -> TruncatePolicy:
        """Returns `policy` with the active mitigations that `app.health.allow` permits."""
        mitigations = [
            mitigation
            for mitigation in app.health.allow
            if self._get_active_trip(app.app, mitigation)
        ]
        if "sanitize" in mitigations:
            policy = policy.model_copy(update={"sanitize": True})
        if "rank_first" in mitigations:
            steps = (
                "paragraph_rank" if step == "summarize_first" else step for step in policy.order
            )
            policy = policy.model_copy(update={"order": list(dict.fromkeys(steps))})
        return policy

    def evaluate_app(self, app: AppConfig) -> None:
        now, counts = self._pending_changes.clock(), self.get_signal_counts(app)
        # A new Router has too few samples, which must not count as recovery.
        if counts["answers"] < app.health.min_requests and now - self._started_at < MAX_LOOKBACK_S:
            return
        for action in get_args(BreakerAction):
            key, trip = (app.app, action), self._get_active_trip(app.app, action)
            is_mitigating = trip is not None and action in app.health.allow
            if _should_trip(action, counts, app.health, is_mitigating) == (trip is not None):
                self._transition_started_at.pop(key, None)
                continue
            # A mitigation masks its own trigger, so each recurrence doubles the hold time.
            hold_s = app.health.hold * 2 ** (trip.recurrence_count if trip and is_mitigating else 0)
            if now - self._transition_started_at.setdefault(key, now) >= min(
                hold_s, max(_SECONDS_PER_DAY, app.health.hold)
            ):
                del self._transition_started_at[key]
                if trip:
                    self._close_circuit(
                        trip, is_mitigating, counts["answers"] < app.health.min_requests
                    )
                else:
                    self._open_circuit(app, action, counts)

    def _get_active_trip(self, app: str, action: BreakerAction) -> BreakerTrip | None:
        trip = self._trips.get((app, action))
        return trip if trip and trip.reset_at is None else None

    def _open_circuit(self, app: AppConfig, action: BreakerAction, counts: SignalCounts) -> None:
        now, previous_trip = self._pending_changes.clock(), self._trips.get((app.app, action))
        recurrence_count = (
            min(previous_trip.recurrence_count + 1, 20)
            if previous_trip and now - (previous_trip.reset_at or 0) < _SECONDS_PER_DAY
            else 0
        )
        diagnosis = (
            f"Token efficiency is {counts.compute_signals().efficiency or 0:.2g}: "
            f"{'; '.join(diagnose_efficiency(counts))}."
        )
        self._save_trip(BreakerTrip(app.app, action, now, diagnosis, recurrence_count))
        if action in app.health.allow:
            diagnosis += f" The breaker has {_MITIGATION_DESCRIPTIONS[action]}."
        elif action in _MITIGATION_DESCRIPTIONS:
            diagnosis += f" Nothing was changed, since health.allow does not have {action}."
        self._pending_changes.emit_event("breaker_tripped", app.app, f"{action}: {diagnosis}")

    def _close_circuit(self, trip: BreakerTrip, is_mitigating: bool, is_low_traffic: bool) -> None:
        self._save_trip(replace(trip, reset_at=self._pending_changes.clock()))
        message_suffix = ", and the app's own policy applies again" if is_mitigating else ""
        reason = (
            "the app has had too few requests for a day"
            if is_low_traffic
            else "the signals are back within their thresholds"
        )
        self._pending_changes.emit_event(
            "breaker_lifted", trip.app, f"{trip.action}: {reason}{message_suffix}."
        )

    def _save_trip(self, trip: BreakerTrip) -> None:
        self._trips[trip.app, trip.action] = trip
        self._pending_changes.set_state(CONTROL_KIND, f"{trip.action} {trip.app}", trip)


def _should_trip(
    action: BreakerAction, counts: SignalCounts, health: AppHealthConfig, is_mitigating: bool
) -> bool:
    response_count = counts["answers"]
    max_empty_count = health.max_empty_share * response_count
    if action == "sanitize" and is_mitigating:
        # Sanitizing masks empty responses, so recovery is measured on the input instead.
        return counts["any control_chars"] > max_empty_count / 2
    if response_count < health.min_requests:
        return False
    signals = counts.compute_signals()
    if action == "sanitize":
        return (
            signals.unusable_count > max_empty_count
            and 2 * counts["empty control_chars"] >= signals.unusable_count
        )
    is_inefficient = signals.efficiency is not None and signals.efficiency < health.min_efficiency
    if action == "rank_first" and not is_mitigating:
        return is_inefficient and (signals.fragmentation or 0) > health.max_fragmentation
    return is_inefficient
