"""Template branches that depend on Router state or request outcomes that are slow to produce."""

import time

from msgspec.structs import replace

from serve_app.console.pages import usage as usage_pages
from serve_app.protocol.internal.budgets import BudgetBalance
from serve_app.protocol.internal.control import (
    BreakerTripStatus,
    GrantRecord,
    PoolStatus,
    ReplicaStatus,
    RolloutStatus,
)
from serve_app.protocol.internal.signals import HealthSignals
from serve_app.storage.ledger_entries import LedgerChanges, LedgerEntry
from serve_app.storage.ledger_store import LedgerStore
from tests.support.in_process import RANK_POLICY
from tests.support.report_samples import ENGLISH_TEXT
from tests.unit.storage.reports.harness import build_record

SIGNALS = HealthSignals(9, 1, 8, 0.0001, 99.0, {"stop": 4, "empty": 4})


async def assert_page_contains(client, path, *expected_texts):
    response = await client.get(path)
    assert response.status_code == 200, path
    for text in expected_texts:
        assert text in response.text, path


def build_degraded_status(status):
    now = time.time()
    trips = [
        BreakerTripStatus("sanitize", now, True, "NUL characters"),
        BreakerTripStatus("low_efficiency", now, False, "long prompts"),
    ]
    balances = {"window": BudgetBalance(100, 90, 5), "month": BudgetBalance(100, 100, 0)}
    rollouts = [
        RolloutStatus("canary", app, model, change, "running", 0.1, now, "slow", SIGNALS, SIGNALS)
        for app, model, change in (
            ("mine", None, {"truncate_policy": RANK_POLICY}),
            ("mine", None, {"rules": [{"name": "tables"}]}),
            (None, "chat", {"pools": ["only"]}),
        )
    ]
    replica = ReplicaStatus("http://127.0.0.1:1", False, "refused", 1, 2, 3, 4)
    return replace(
        status,
        apps=[
            replace(app, signals=SIGNALS, tripped=trips, usage=replace(app.usage, **balances))
            for app in status.apps
        ],
        pools=[
            PoolStatus("failed", 4096, False, False, 1, [replica]),
            PoolStatus("idle", None, True, True, 0, []),
            PoolStatus("missing", None, False, True, 0, []),
        ],
        grants=[GrantRecord(None, None, "legal", 5, now + 60, "file")],
        rollouts=rollouts,
    )


async def test_pages_render_trips_rollouts_grants_and_unhealthy_pools(gateway, monkeypatch):
    get_status = gateway.backend.get_status

    async def get_degraded_status(app=None):
        return build_degraded_status(await get_status(app))

    monkeypatch.setattr(gateway.backend, "get_status", get_degraded_status)
    monkeypatch.setattr(usage_pages, "_APPS_PER_PAGE", 1)
    admin = gateway.create_client("admin")
    for path, *expected_texts in (
        ("/overview?app=mine", "5 are left, with 5 held", "quota is exhausted", "includes a grant"),
        ("/health?app=mine", "Finish reasons", "Prompts are not being changed", "50%"),
        ("/policy?app=mine", "Until it recovers", "rolling out"),
        ("/activity", "Model chat on only", "New rules: tables", "A new policy"),
        ("/fleet", "Token counts differ", "refused", "Scaled to zero", "No replica"),
        ("/grants", "legal <span"),
        ("/apps?page=2", "Unhealthy", "Previous", "Next"),
        ("/apps?find=nonexistent", "No app matches"),
    ):
        await assert_page_contains(admin, path, *expected_texts)


async def test_pages_render_every_request_state_and_audit_findings(gateway):
    # Once a request is in the ledger, the Router has acquired epoch 1.
    await gateway.send_chat("theirs")
    records = [build_record(app="mine", user="alice", empty=True) for _ in range(30)]
    states = ["open", "abandoned", *["settled"] * 28]
    entries = {
        record.id: LedgerEntry("client", state, record, 110, 120)
        for record, state in zip(records, states, strict=True)
    }
    store = LedgerStore(gateway.database)
    store.epoch = 1
    store.commit_changes(LedgerChanges(entries))
    admin = gateway.create_client("admin")
    cursor = (await admin.get("/api/requests?app=mine&limit=1")).json()["next"]
    for path, *expected_texts in (
        ("/requests?app=mine", "In progress", "Abandoned", "Empty"),
        (f"/requests?app=mine&limit=1&before={cursor}", "Newest</a>", "Older</a>"),
        (f"/request?id={records[0].id}", "Reserved", "No times"),
        ("/audit", "answers were empty"),
    ):
        await assert_page_contains(admin, path, *expected_texts)


async def test_policy_page_renders_trial_result(gateway):
    owner = gateway.create_client("mine-owner")
    for text, expected in ((ENGLISH_TEXT, "<b>Cut: "), ("Hello", "It fits pool only")):
        form_data = {"order": "paragraph_rank", "action": "try", "text": text}
        assert expected in (await owner.post("/policy?tried=1", data=form_data)).text


async def test_error_page_keeps_navigation_when_principal_is_authenticated(gateway):
    for path, expected_status in (("/fleet", 403), ("/usage?days=0", 400)):
        response = await gateway.create_client("mine").get(path)
        assert (response.status_code, "Sign out" in response.text) == (expected_status, True)
