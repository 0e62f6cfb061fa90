"""A `LeaseManager` on a fake clock, with replicas that exist only in the registry."""

from itertools import count

from serve_app.config.gateway import GatewayConfig
from serve_app.protocol.internal.decisions import Assigned
from serve_app.protocol.internal.request_record import RequestRecord
from serve_app.protocol.internal.requirements import PoolCandidate, RequestRequirements
from serve_app.protocol.internal.routing import AdmissionRequest, ReplicaEndpoint, Settlement
from serve_app.router.scheduling.lease_manager import LeaseManager


def build_config(replicas=1, capacity=None, apps=None, departments=None, **settings):
    apps = apps or {"app": {}}
    urls = [f"http://127.0.0.1:{9000 + i}" for i in range(replicas)]
    app_configs = [
        {"app": name, "department": "d", "key_sha256": []} | overrides
        for name, overrides in apps.items()
    ]
    return GatewayConfig.model_validate(
        {
            "pools": [
                {"name": "p", "urls": urls, "tokenizer": "t", "max_inflight_tokens": capacity}
            ],
            "models": {"chat": {"pools": ["p"]}},
            "departments": departments or {app["department"]: {} for app in app_configs},
            "apps": app_configs,
        }
        | settings
    )


class SchedulerHarness:
    def __init__(self, now=1_800_000_000.0, **settings):
        self.now = now - 60
        self.responses = {}
        self.assigned_lease_ids = []
        self.app_by_lease = {}
        self._ids = count()
        self.config = build_config(**settings)
        self.lease_manager = LeaseManager(
            self.config, self._get_time, self._get_time, self._record_response
        )
        # Skip the registry's startup grace period.
        self.now = now
        self.replica_healths = list(self.lease_manager.registry.health_by_replica.values())
        for replica_health in self.replica_healths:
            self.lease_manager.registry.record_health_check(
                replica_health, ReplicaEndpoint(replica_health.replica.url, "m", 200_000), None
            )

    def _get_time(self):
        return self.now

    def _record_response(self, client_id, response):
        self.responses[response.lease_snapshot.record.id] = response
        if isinstance(response.outcome, Assigned):
            self.assigned_lease_ids.append(response.lease_snapshot.record.id)

    def request_admission(
        self,
        tokens=90,
        app="app",
        output=10,
        lease_id=None,
        attempt=1,
        failure=None,
        **requirements,
    ):
        lease_id = lease_id or f"{app}-{next(self._ids)}"
        self.app_by_lease[lease_id] = app
        self.responses.pop(lease_id, None)
        requirements = RequestRequirements(
            [PoolCandidate("p", tokens, tokens)], output, **requirements
        )
        self.lease_manager.request_admission(
            "holder",
            AdmissionRequest(attempt, self.build_record(lease_id), requirements, failure=failure),
        )
        self.lease_manager.scheduler.schedule_requests()
        return lease_id

    def get_outcome(self, lease_id):
        return self.responses[lease_id].outcome if lease_id in self.responses else None

    def settle_lease(self, lease_id, charged_tokens=0, **fields):
        settlement = Settlement(
            next(self._ids) + 1, self.build_record(lease_id, charged_tokens), **fields
        )
        self.lease_manager.settle_lease("holder", settlement)
        self.lease_manager.scheduler.schedule_requests()
        return settlement

    def build_record(self, lease_id, charged_tokens=0):
        app = self.config.apps_by_name[self.app_by_lease[lease_id]]
        return RequestRecord(
            lease_id, "", self.now, "/", app.app, app.department, prompt_tokens=charged_tokens
        )

    def spend_tokens(self, tokens, app="app"):
        self.settle_lease(self.request_admission(1, app, output=1), tokens)

    def get_usage(self, app="app"):
        return self.lease_manager.budget_tracker.get_usage(
            app, self.config.apps_by_name[app].department
        )

    def advance_clock(self, duration_s):
        self.now += duration_s
        self.lease_manager.process_timers()

    def get_replica_loads(self):
        return [replica_health.replica.load for replica_health in self.replica_healths]
