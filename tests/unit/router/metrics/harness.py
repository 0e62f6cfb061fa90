"""A `MetricsExporter` over a real lease manager and control plane, on a fake clock."""

from prometheus_client.parser import text_string_to_metric_families

from serve_app.protocol.internal.request_record import RequestRecord
from serve_app.router.control.control_plane import ControlPlane
from serve_app.router.metrics.exporter import MetricsExporter, RouterStats
from serve_app.storage.control_store import SavedControlState
from tests.unit.router.scheduling.harness import SchedulerHarness


class MetricsHarness:
    def __init__(self, **settings):
        self.scheduler_harness = SchedulerHarness(**settings)
        self.control_plane = ControlPlane(
            self.scheduler_harness.config, SavedControlState([]), lambda: self.scheduler_harness.now
        )
        self.restart_metrics()

    def restart_metrics(self):
        self.exporter = MetricsExporter(self.scheduler_harness.now)
        self.apply_effective_config()

    def apply_effective_config(self):
        config, _ = self.control_plane.build_effective_config()
        self.scheduler_harness.lease_manager.apply_config(config)
        self.exporter.apply_config(config, self.control_plane)

    def deploy_config(self, config):
        self.control_plane.apply_config(config)
        self.apply_effective_config()

    def record_request(self, app="app", token_drift=None, **fields):
        defaults = {
            "pool": "p",
            "prompt_tokens": 1000,
            "output_tokens": 20,
            "finish_reason": "stop",
        }
        record = RequestRecord("", "", self.scheduler_harness.now, "/", app, **defaults | fields)
        self.exporter.counters.add_record(record, token_drift)
        self.control_plane.observe_record(record)

    def simulate_traffic(self, minutes, **fields):
        for _ in range(minutes * 6):
            self.scheduler_harness.now += 10
            self.record_request(**fields)
            self.control_plane.evaluate_controls(self.control_plane.file_config.apps)
            self.apply_effective_config()

    async def scrape_metrics(self, is_leader=True, caches=()):
        stats = RouterStats(True, is_leader, True, 0, list(caches))
        return (
            await self.exporter.render_metrics(
                self.control_plane, self.scheduler_harness.lease_manager, stats
            )
        ).decode()

    async def get_series(self, name, **scrape_options):
        """Returns one metric's samples, keyed by label values sorted by label name."""
        return {
            tuple(value for _, value in sorted(sample.labels.items())): sample.value
            for sample in parse_samples(await self.scrape_metrics(**scrape_options))
            if sample.name == f"weighbridge_{name}"
        }


def parse_samples(exposition):
    return [
        sample for family in text_string_to_metric_families(exposition) for sample in family.samples
    ]
