"""The timing of recovery, on a fake clock."""

from types import SimpleNamespace

import pytest

from serve_app.router import leadership


@pytest.mark.parametrize(
    ("first_sync_at", "has_unsynced_clients", "expected_end"),
    [(100, False, 100.3), (99, True, 103), (10, True, 101.5)],
    ids=["fencing delay", "resync timeout", "long poll grace"],
)
async def test_recovery_ends_at_deadline(
    monkeypatch, first_sync_at, has_unsynced_clients, expected_end
):
    now = first_sync_at
    monkeypatch.setattr(leadership, "time", SimpleNamespace(monotonic=lambda: now))
    writer = SimpleNamespace(is_fenced=False, store=SimpleNamespace(epoch=2))
    scheduler = SimpleNamespace(paused=False)
    manager = leadership.LeadershipManager(writer, scheduler)
    assert await manager.authorize_sync(has_work=False)
    now = 100
    manager.begin_recovery()

    now = expected_end - 0.01
    manager.update_recovery(has_unsynced_clients)
    assert scheduler.paused
    now = expected_end + 0.01
    manager.update_recovery(has_unsynced_clients)
    assert not scheduler.paused
    # A client that resyncs later must not pause admissions again.
    manager.update_recovery(has_unsynced_clients=True)
    assert not scheduler.paused
