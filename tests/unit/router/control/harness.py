"""The control plane on a fake clock, over a real database."""

from serve_app.gateway.pipeline.config_snapshot import ConfigSnapshot
from serve_app.protocol.internal.request_record import RequestRecord
from serve_app.protocol.internal.routing import PoolInfo, RouterSnapshot
from serve_app.router.control.control_plane import ControlPlane
from serve_app.storage.control_store import ControlChangeBatch, ControlStore
from tests.unit.router.scheduling.harness import build_config

SUMMARIZE_POLICY = {"order": ["summarize_first", "reject"]}
RANK_POLICY = {"order": ["paragraph_rank", "reject"]}


class ControlPlaneHarness:
    def __init__(self, database):
        self.now = 1_800_000_000.0
        self.store = ControlStore(database)
        self.control_plane, self._database = None, database

    def deploy_config(self, app=None, **settings):
        self.file_config = build_config(**{"apps": {"app": app or {}, "other": {}}} | settings)
        if self.control_plane:
            self.control_plane.apply_config(self.file_config)
        else:
            self.restart_control_plane()

    def restart_control_plane(self):
        self.save_changes()
        self.control_plane = ControlPlane(
            self.file_config, self.store.load_state(), lambda: self.now
        )

    def save_changes(self):
        if self.control_plane:
            self.store.save_changes(self.control_plane.pending_changes.batch, self._database.begin)
            self.control_plane.pending_changes.batch = ControlChangeBatch()

    def build_config_snapshot(self):
        effective_config, shares = self.control_plane.build_effective_config()
        pools = {name: PoolInfo(1000, "t", "vllm", 1) for name in effective_config.pools_by_name}
        config_json = effective_config.model_dump_json(exclude_unset=True)
        return ConfigSnapshot.from_router_snapshot(
            RouterSnapshot(1, config_json, pools, shares=shares), None
        )

    def get_policy(self, app="app"):
        return self.build_config_snapshot().config.apps_by_name[app].truncate_policy

    def record_response(self, endpoint="/", **fields):
        defaults = {
            "prompt_tokens": 10_000,
            "output_tokens": 200,
            "finish_reason": "stop",
            "pool": "p",
        }
        self.control_plane.observe_record(
            RequestRecord("", "", self.now, endpoint, "app", model="chat", **defaults | fields)
        )

    def simulate_traffic(self, minutes, *responses):
        """Records each of `responses` once every ten seconds, and evaluates the controls."""
        for _ in range(int(minutes * 6)):
            self.now += 10
            for fields in responses:
                self.record_response(**fields)
            self.control_plane.evaluate_controls(self.file_config.apps)

    def list_events(self, app="app"):
        self.save_changes()
        return self.store.list_events(app, 100)[::-1]

    def get_active_trips(self):
        return {
            trip.action: trip
            for trip in self.control_plane.breaker.get_active_trips(
                self.file_config.apps_by_name["app"]
            )
        }
