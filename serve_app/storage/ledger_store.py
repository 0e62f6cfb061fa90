"""The Router's ledger reads and writes. Each method is one blocking transaction."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
import sqlalchemy as sa

from serve_app.protocol.internal.request_record import RequestRecord
from serve_app.storage import tables
from serve_app.storage.aggregation import aggregator
from serve_app.storage.database import ensure_timezone, upsert_rows
from serve_app.storage.ledger_entries import CLIENT_RETENTION, LedgerChanges, LedgerEntry

_ROLLUP_BATCH_SIZE = 1000
_EVENT_RETENTION = timedelta(days=365)
_IS_FINAL_ROW = (tables.requests.c.state == "settled") | tables.requests.c.summed


class FencedError(Exception):
    """Another Router has acquired a later epoch."""


class LedgerStore:
    def __init__(self, engine: sa.Engine) -> None:
        self.engine = engine
        self.epoch = 0

    def load_last_good_config(self) -> str | None:
        with self.engine.begin() as connection:
            config: str | None = connection.scalar(sa.select(tables.router.c.last_good_config))
            return config

    def save_config(self, config: str) -> None:
        with self.engine.begin() as connection:
            connection.execute(tables.router.update().values(last_good_config=config))

    def acquire_epoch(self) -> LedgerChanges:
        """Increments the epoch, which fences earlier Routers, and returns the state to restore."""
        router, requests, holders = tables.router, tables.requests, tables.holders
        with self.engine.begin() as connection:
            epoch = connection.execute(
                router.update().values(epoch=router.c.epoch + 1).returning(router.c.epoch)
            ).scalar_one()
            is_recent = requests.c.started_at > datetime.now(UTC) - CLIENT_RETENTION
            # The condition matches the partial index verbatim, so settled rows are never scanned.
            unsettled_query = requests.select().where(
                sa.text("state <> 'settled'"), (requests.c.state == "open") | is_recent
            )
            state = LedgerChanges(
                {row.id: _decode_entry(row) for row in connection.execute(unsettled_query)},
                {row.id: row.last_settlement for row in connection.execute(holders.select())},
                {
                    (app, bucket_end_ms): tokens
                    for app, bucket_end_ms, tokens in connection.execute(
                        tables.window_spend.select()
                    )
                },
                {
                    (department, month): tokens
                    for department, month, tokens in connection.execute(tables.month_spend.select())
                },
                set(connection.scalars(sa.select(holders.c.id).where(~holders.c.live))),
            )
        self.epoch = epoch
        return state

    def commit_changes(self, changes: LedgerChanges) -> None:
        now, spend_table = datetime.now(UTC), tables.window_spend
        client_rows = [
            {
                "id": client_id,
                "last_settlement": settlement_number,
                "seen_at": now,
                "live": client_id not in changes.dead_clients,
            }
            for client_id, settlement_number in changes.last_settlements.items()
        ]
        buckets = [
            {"app": app, "bucket_end_ms": end_ms, "tokens": tokens}
            for (app, end_ms), tokens in changes.window_spend.items()
        ]
        months = [
            {"department": department, "month": month, "tokens": tokens}
            for (department, month), tokens in changes.month_spend.items()
        ]
        with self.begin_fenced_transaction() as connection:
            upsert_rows(
                connection,
                tables.requests,
                map(_encode_entry, changes.entries.values()),
                skip_condition=_IS_FINAL_ROW,
            )
            upsert_rows(connection, tables.holders, client_rows)
            upsert_rows(connection, tables.month_spend, months)
            upsert_rows(connection, spend_table, [bucket for bucket in buckets if bucket["tokens"]])
            if expired_buckets := [bucket for bucket in buckets if not bucket["tokens"]]:
                key_conditions = (
                    column == sa.bindparam(column.name) for column in spend_table.primary_key
                )
                connection.execute(spend_table.delete().where(*key_conditions), expired_buckets)

    def check_epoch(self) -> None:
        with self.engine.begin() as connection:
            if connection.scalar(sa.select(tables.router.c.epoch)) != self.epoch:
                raise FencedError

    def aggregate_batch(self, time_zone: ZoneInfo) -> bool:
        """Aggregates a batch of requests into `sums`. Returns True if more are pending."""
        with self.begin_fenced_transaction() as connection:
            return aggregator.aggregate_batch(connection, time_zone, datetime.now(UTC))

    def roll_up_batch(self, cutoff: datetime, time_zone: ZoneInfo) -> bool:
        """Rolls up a batch of requests older than `cutoff`. Returns True if more may remain."""
        requests, keys = tables.requests, tables.ROLLUP_KEYS
        columns = requests.c["id", "started_at", *keys, *tables.TOKEN_COLUMNS]
        expired_query = (
            sa.select(*columns)
            .where(requests.c.started_at < cutoff, requests.c.summed)
            .order_by(requests.c.started_at)
        )
        with self.begin_fenced_transaction() as connection:
            if aggregator.aggregate_batch(connection, time_zone, cutoff):
                return True
            rows = connection.execute(expired_query.limit(_ROLLUP_BATCH_SIZE)).mappings().all()
            sums: defaultdict[tuple[Any, ...], Counter[str]] = defaultdict(Counter)
            for row in rows:
                day = ensure_timezone(row["started_at"]).astimezone(time_zone).date()
                amounts = {name: row[name] or 0 for name in tables.TOKEN_COLUMNS}
                sums[day, *(row[name] or "" for name in keys)].update(amounts, requests=1)
            totals = [
                dict(zip(("day", *keys), key, strict=True)) | dict(key_sums)
                for key, key_sums in sums.items()
            ]
            upsert_rows(connection, tables.rollups, totals, accumulate=True)
            connection.execute(
                requests.delete().where(requests.c.id.in_([row["id"] for row in rows]))
            )
            now, holders, events = datetime.now(UTC), tables.holders, tables.events
            connection.execute(
                holders.delete().where(holders.c.seen_at < now - CLIENT_RETENTION, ~holders.c.live)
            )
            connection.execute(events.delete().where(events.c.at < now - _EVENT_RETENTION))
            return (
                aggregator.delete_expired_aggregates(connection, time_zone, cutoff)
                or len(rows) == _ROLLUP_BATCH_SIZE
            )

    @contextmanager
    def begin_fenced_transaction(self) -> Iterator[sa.Connection]:
        router = tables.router
        with self.engine.begin() as connection:
            # The row lock also blocks `acquire_epoch` until this transaction ends.
            if connection.scalar(sa.select(router.c.epoch).with_for_update()) != self.epoch:
                raise FencedError
            yield connection


def _encode_entry(entry: LedgerEntry) -> dict[str, Any]:
    return msgspec.structs.asdict(entry.record) | {
        "started_at": datetime.fromtimestamp(entry.record.started_at, UTC),
        "holder": entry.client_id,
        "state": entry.state,
        "charged_tokens": entry.charged_tokens,
        "reserved_tokens": entry.reserved_tokens,
    }


def decode_request_record(row: Any) -> RequestRecord:
    fields = {**row._mapping, "started_at": ensure_timezone(row.started_at).timestamp()}
    return RequestRecord(**{name: fields[name] for name in RequestRecord.__struct_fields__})


def _decode_entry(row: Any) -> LedgerEntry:
    return LedgerEntry(
        row.holder, row.state, decode_request_record(row), row.charged_tokens, row.reserved_tokens
    )
