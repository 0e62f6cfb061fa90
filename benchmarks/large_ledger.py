"""Generates a large ledger whose rows are not yet aggregated."""

import json
import random
import time
from contextlib import closing
from datetime import UTC, datetime
from itertools import accumulate, islice
from zoneinfo import ZoneInfo

import sqlalchemy as sa
from alembic import command, config

from serve_app.storage.database import open_database
from serve_app.storage.ledger_store import LedgerStore
from tests.support.gateway_harness import CHAT_PATH

APP_COUNT, DEPARTMENT_COUNT, USER_COUNT = 1000, 20, 30_000
# Just inside the default retention, so that no row is rolled up during a run.
TIME_SPAN_S = 35 * 86400 - 7200
# The share of requests that come from the first app. The others share the rest evenly.
SHAPES = {"dominant": 0.95, "spread": 1 / APP_COUNT}
OUTCOME_WEIGHTS = {
    (200, None, "stop"): 80,
    (200, None, "length"): 6,
    (200, None, "tool_calls"): 6,
    (400, "context_length_exceeded", None): 2,
    (429, "rate_limit_exceeded", None): 3,
    (499, "client_left", None): 2,
    (503, "service_unavailable", None): 1,
}
COLUMNS = (
    'id, holder, state, request_id, started_at, app, department, "user", endpoint, model, pool, '
    "status, error, finish_reason, original_tokens, input_tokens, prompt_tokens, output_tokens, "
    "summary_tokens, charged_tokens, reserved_tokens, timings_ms, decisions, empty, control_chars"
)
TIMINGS = json.dumps({"read": 0.2, "count": 1.3, "admit": 2.1, "relay": 2210.4, "total": 2214.6})
DECISIONS = json.dumps(
    {"admit": ["small holds 32768 and has 3 running, 0 waiting", "large has 1 running, 0 waiting"]}
)


def get_department(app):
    return f"department{app % DEPARTMENT_COUNT}"


def generate_rows(row_count, shape):
    rng, start_time = random.Random(0), time.time() - TIME_SPAN_S
    outcomes, weights = list(OUTCOME_WEIGHTS), list(accumulate(OUTCOME_WEIGHTS.values()))
    for n in range(row_count):
        app = 0 if rng.random() < SHAPES[shape] else rng.randrange(1, APP_COUNT)
        # Uniformly distributed users are the worst case for aggregation.
        user = rng.randrange(
            USER_COUNT if shape == "dominant" and not app else USER_COUNT // APP_COUNT
        )
        ((status, error, finish),) = rng.choices(outcomes, cum_weights=weights)
        original_tokens = int(rng.lognormvariate(8, 1.3))
        input_tokens = min(original_tokens, 30_000)
        prompt_tokens = input_tokens if status in (200, 499) else 0
        output_tokens = rng.randrange(20, 900) if finish else 0
        started_at = datetime.fromtimestamp(start_time + TIME_SPAN_S * n / row_count, UTC)
        yield (
            *(f"holder-{n:08x}", "holder", "settled", f"{rng.getrandbits(128):032x}"),
            *(f"{started_at:%F %T.%f}", f"app{app}", get_department(app), f"user-{user}"),
            CHAT_PATH if rng.random() < 0.9 else "/v1/completions",
            *(rng.choice(("chat", "chat", "code", "long")), "small", status, error, finish),
            *(
                original_tokens,
                input_tokens,
                prompt_tokens,
                output_tokens,
                0,
                prompt_tokens + output_tokens,
                0,
                TIMINGS,
                DECISIONS,
            ),
            *(rng.random() < 0.01, int(rng.random() < 0.05)),
        )


def write_ledger(database_url, row_count, shape):
    engine = sa.create_engine(database_url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.begin() as connection:
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", "serve_app.storage:migrations")
        command.upgrade(settings, "0002")
    remaining = generate_rows(row_count, shape)
    with closing(engine.raw_connection()) as raw:
        cursor = raw.cursor()
        if engine.dialect.name == "sqlite":
            insert = f"INSERT INTO requests ({COLUMNS}) VALUES ({'?, ' * COLUMNS.count(',')}?)"
            while batch := list(islice(remaining, 10_000)):
                cursor.executemany(insert, batch)
        else:
            cursor.execute("SET TIME ZONE 'UTC'")
            with cursor.copy(f"COPY requests ({COLUMNS}) FROM STDIN") as copy:
                for row in remaining:
                    copy.write_row(row)
        raw.commit()
    engine.dispose()


def migrate_and_aggregate(database_url, row_count):
    """Runs the Router's migration and aggregation, without its pauses between batches."""
    start_time = time.perf_counter()
    store = LedgerStore(open_database(database_url))
    store.acquire_epoch()
    print(f"The migration took {time.perf_counter() - start_time:.1f} s", flush=True)
    batch_durations, has_more = [], True
    while has_more:
        start_time = time.perf_counter()
        has_more = store.aggregate_batch(ZoneInfo("UTC"))
        batch_durations.append(time.perf_counter() - start_time)
    print(
        f"Aggregation took {sum(batch_durations) / row_count * 1e6:.0f} µs a row, "
        f"in {len(batch_durations)} batches of at most {max(batch_durations):.2f} s",
        flush=True,
    )
    if store.engine.dialect.name == "postgresql":
        # Autovacuum does this within a minute, which would overlap the first timed pages.
        with store.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.exec_driver_sql("VACUUM ANALYZE")
    store.engine.dispose()
