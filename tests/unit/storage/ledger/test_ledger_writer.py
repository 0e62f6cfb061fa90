"""`LedgerWriter`'s background commit and aggregation loop."""

import asyncio

import sqlalchemy as sa

from serve_app.storage import tables
from serve_app.storage.database import open_database, open_existing_database
from serve_app.storage.ledger_entries import LedgerChanges, LedgerEntry
from serve_app.storage.ledger_store import LedgerStore
from serve_app.storage.ledger_writer import LedgerWriter
from tests.support.waiting import wait_until
from tests.unit.router.scheduling.harness import build_config
from tests.unit.storage.reports.harness import build_record


async def test_writer_aggregates_committed_rows(tmp_path):
    database_url = f"sqlite:///{tmp_path}/ledger.db"
    store, read_engine, pending_records = (
        LedgerStore(open_database(database_url)),
        open_existing_database(database_url),
        [build_record()],
    )

    def drain_changes():
        records, pending_records[:] = list(pending_records), []
        return LedgerChanges(
            {
                record.id: LedgerEntry("holder", "settled", record, record.total_tokens)
                for record in records
            }
        )

    def is_aggregated():
        with read_engine.connect() as connection:
            return connection.scalar(sa.select(tables.requests.c.summed))

    writer = LedgerWriter(store, drain_changes, lambda _: asyncio.sleep(0))
    writer.apply_config(build_config())
    writer.request_epoch()
    await asyncio.to_thread(wait_until, is_aggregated)
    await writer.close()
    for engine in (store.engine, read_engine):
        engine.dispose()
