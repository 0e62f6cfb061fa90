"""Start-time fair queuing, weighted by tokens: between departments, then between their apps."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count


@dataclass(slots=True)
class _VirtualClock:
    """Virtual time shared by competing flows. An idle flow accrues at most `max_credit`."""

    max_credit: int
    virtual_time: int = 0
    next_start: dict[str, int] = field(default_factory=dict)

    def get_start_tag(self, flow_name: str) -> int:
        return max(self.virtual_time - self.max_credit, self.next_start.get(flow_name, 0))

    def charge_flow(self, flow_name: str, tokens: int) -> None:
        start_tag = self.get_start_tag(flow_name)
        self.virtual_time = max(self.virtual_time, start_tag)
        self.next_start[flow_name] = start_tag + tokens


@dataclass(slots=True)
class _AppQueue[T]:
    """One app's waiters in FIFO order, each mapped to its (sequence number, tokens)."""

    waiters: dict[T, tuple[int, int]] = field(default_factory=dict)
    tokens: int = 0

    @property
    def head_sequence_number(self) -> int:
        return next(iter(self.waiters.values()))[0]


class FairQueue[T]:
    """Tokens are any unit of cost. A flow that was idle gets `burst_tokens` ahead of the rest."""

    def __init__(self, burst_tokens: int = 0) -> None:
        self._app_queues: dict[str, dict[str, _AppQueue[T]]] = {}
        self._department_clock = _VirtualClock(burst_tokens)
        self._app_clocks = defaultdict[str, _VirtualClock](lambda: _VirtualClock(burst_tokens))
        self._sequence_numbers = count()

    def __bool__(self) -> bool:
        return bool(self._app_queues)

    def __len__(self) -> int:
        return sum(
            len(app_queue.waiters)
            for app_queues in self._app_queues.values()
            for app_queue in app_queues.values()
        )

    def get_queued_tokens(self, department: str, app: str) -> int:
        app_queue = self._app_queues.get(department, {}).get(app)
        return app_queue.tokens if app_queue else 0

    def add_waiter(self, department: str, app: str, waiter: T, tokens: int) -> None:
        app_queue = self._app_queues.setdefault(department, {}).setdefault(app, _AppQueue())
        app_queue.waiters[waiter] = (next(self._sequence_numbers), tokens)
        app_queue.tokens += tokens

    def remove_waiter(self, department: str, app: str, waiter: T, *, served: bool) -> None:
        app_queues = self._app_queues[department]
        _, tokens = app_queues[app].waiters.pop(waiter)
        app_queues[app].tokens -= tokens
        if served:
            self.charge_app(department, app, tokens)
        if not app_queues[app].waiters:
            del app_queues[app]
        if not app_queues:
            del self._app_queues[department]

    def charge_app(self, department: str, app: str, tokens: int) -> None:
        self._department_clock.charge_flow(department, tokens)
        self._app_clocks[department].charge_flow(app, tokens)

    def iter_heads(self) -> Iterator[T]:
        """Yields each app's first waiter, by ascending start tag and then by arrival."""

        def get_sort_key(department: str) -> tuple[int, int]:
            head_sequence_number = min(
                app_queue.head_sequence_number
                for app_queue in self._app_queues[department].values()
            )
            return self._department_clock.get_start_tag(department), head_sequence_number

        for department in sorted(self._app_queues, key=get_sort_key):
            queues, clock = self._app_queues[department], self._app_clocks[department]
            for app in sorted(
                queues, key=lambda app: (clock.get_start_tag(app), queues[app].head_sequence_number)
            ):
                yield next(iter(queues[app].waiters))
