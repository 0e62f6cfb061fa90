"""A real Prometheus on loopback, with the shipped config, rules and dashboard."""

import json
import subprocess
from pathlib import Path

import httpx
import yaml

from serve_app.common.ports import find_free_port
from tests.support.waiting import wait_until

CONFIGS_DIRECTORY = Path(__file__).parents[2] / "configs"
RULES_PATH = CONFIGS_DIRECTORY / "prometheus" / "rules.yaml"
SCRAPE_CONFIG_PATH = CONFIGS_DIRECTORY / "prometheus" / "prometheus.yaml"


def load_alert_rules():
    groups = yaml.safe_load(RULES_PATH.read_text())["groups"]
    return [rule for group in groups for rule in group["rules"]]


def load_dashboard():
    return json.loads((CONFIGS_DIRECTORY / "grafana" / "weighbridge.json").read_text())


def list_panel_queries():
    return [
        (panel["title"], target["expr"])
        for panel in load_dashboard()["panels"]
        for target in panel.get("targets", [])
    ]


class PrometheusServer:
    def __init__(self, directory, target, key):
        self._directory, self._address = directory, f"127.0.0.1:{find_free_port()}"
        (directory / "key").write_text(key)
        config = yaml.safe_load(SCRAPE_CONFIG_PATH.read_text())
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config["rule_files"] = [str(RULES_PATH)]
        (job,) = config["scrape_configs"]
        job["authorization"]["credentials_file"] = str(directory / "key")
        job["static_configs"] = [{"targets": [target]}]
        (directory / "prometheus.yaml").write_text(yaml.safe_dump(config))

    def __enter__(self):
        command = ["prometheus", "--config.file=prometheus.yaml", "--storage.tsdb.path=data"]
        command += [f"--web.listen-address={self._address}"]
        with (self._directory / "log").open("w") as log:
            self._process = subprocess.Popen(command, cwd=self._directory, stdout=log, stderr=log)
        self._http = httpx.Client(base_url=f"http://{self._address}", timeout=30)
        try:
            wait_until(lambda: self._is_ready() and self.query_sum("up"), 90, 0.2)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._http.close()
        self._process.kill()
        self._process.wait()

    def _is_ready(self):
        assert self._process.poll() is None, (self._directory / "log").read_text()
        try:
            return self._http.get("/-/ready").is_success
        except httpx.TransportError:
            return False

    def call_api(self, path, **params):
        response = self._http.get(f"/api/v1/{path}", params=params).json()
        assert response["status"] == "success", (params, response)
        return response["data"]

    def query_series(self, expression):
        """Returns (labels, value) for each series."""
        results = self.call_api("query", query=expression)["result"]
        return [(series["metric"], float(series["value"][1])) for series in results]

    def query_sum(self, expression):
        return sum(value for _, value in self.query_series(expression))

    def query_sum_by_label(self, label, expression):
        """Returns the non-zero sums of `expression`, keyed by the value of `label`."""
        sums = self.query_series(f"sum by ({label}) ({expression}) != 0")
        return {labels.get(label, ""): value for labels, value in sums}
