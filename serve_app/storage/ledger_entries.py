"""The ledger changes exchanged between the Router's in-memory state and the database."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Literal, Self

from serve_app.protocol.internal.request_record import RequestRecord

# How long a disconnected client's settlement number is kept, to deduplicate its replays.
CLIENT_RETENTION = timedelta(days=1)


@dataclass(frozen=True, slots=True)
class LedgerEntry:
    """One request's row. Until settlement, `record` is the charge if its client dies."""

    client_id: str
    state: Literal["open", "settled", "abandoned"]
    record: RequestRecord
    charged_tokens: int = 0
    reserved_tokens: int = 0


@dataclass(slots=True)
class LedgerChanges:
    """Committed in one transaction, so rows, balances and settlement numbers are consistent."""

    entries: dict[str, LedgerEntry] = field(default_factory=dict)
    last_settlements: dict[str, int] = field(default_factory=dict)
    window_spend: dict[tuple[str, int], int] = field(default_factory=dict)
    month_spend: dict[tuple[str, str], int] = field(default_factory=dict)
    # The clients in `last_settlements` that have died. A new leader waits for the rest.
    dead_clients: set[str] = field(default_factory=set)

    def __bool__(self) -> bool:
        return bool(self.entries or self.last_settlements or self.window_spend or self.month_spend)

    def merge_changes(self, newer_changes: Self) -> Self:
        self.entries |= newer_changes.entries
        self.dead_clients = (
            self.dead_clients - newer_changes.last_settlements.keys()
        ) | newer_changes.dead_clients
        self.last_settlements |= newer_changes.last_settlements
        self.window_spend |= newer_changes.window_spend
        self.month_spend |= newer_changes.month_spend
        return self
