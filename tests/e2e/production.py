"""The production config with small models and short autoscaling periods, on simulated nodes."""

import contextlib
import itertools
import threading

import psutil
import yaml

from serve_app.config.api_keys import hash_api_key
from serve_app.config.serve_file import find_deployment
from serve_app.storage.tables import requests
from tests.support import simulated_vllm
from tests.support.cluster import REPOSITORY_ROOT
from tests.support.gateway_harness import GatewayHarness, parse_sse_events
from tests.support.tokenizers import SMOL, download_reranker
from tests.support.waiting import wait_until

SERVER_DEPLOYMENTS = {"chat-32k": "Engine", "chat-128k": "Engine", "summarizer": "Summarizer"}
MODEL_DEPLOYMENTS = SERVER_DEPLOYMENTS | {"reranker": "Reranker"}
NODE_TYPES = yaml.safe_load((REPOSITORY_ROOT / "cluster.yaml").read_text())["available_node_types"]
# A stream of this length lasts six minutes, unless `finish_streams` is called.
STREAM_TOKENS = int(360 / simulated_vllm.TOKEN_DELAY_S)

_CONTEXT_WINDOWS = {"chat-32k": 4096, "chat-128k": 8192, "summarizer": 2048}
_WORKER_NODES = ("engines-1", "engines-2", "shared-1", "shared-2")
_AUTOSCALING_PERIODS = {
    "upscale_delay_s": 0.5,
    "downscale_delay_s": 3,
    "look_back_period_s": 2,
    "metrics_interval_s": 0.5,
}


class ProductionHarness(GatewayHarness):
    """Starts from the shipped config and the full set of nodes, whatever earlier tests changed."""

    def __init__(self, cluster, fast_forward_path):
        super().__init__(cluster, cluster.load_example_config("production.yaml"))
        self.fast_forward_path = fast_forward_path
        fast_forward_path.unlink(missing_ok=True)
        self.callback(fast_forward_path.touch)
        self.http.timeout = 300
        self.document["http_options"]["host"] = "127.0.0.1"
        for name, window in _CONTEXT_WINDOWS.items():
            self.get_application(name)["args"] |= {"model": SMOL, "context_window": window}
        self.get_application("reranker")["args"]["model"] = download_reranker()
        for name in MODEL_DEPLOYMENTS:
            self.set_autoscaling(name, **_AUTOSCALING_PERIODS)
        # Load would add worker replicas, which would outlive the test that caused them.
        for name in ("Estimator", "Truncation"):
            self.get_deployment("gateway", name)["autoscaling_config"]["max_replicas"] = 1
        # Keep the deployed release: reverting it would restart the gateway.
        if gateway := cluster.get_applications().get("gateway"):
            deployed_env = gateway["deployed_app_config"]["runtime_env"]["env_vars"]
            self.gateway_env["WEIGHBRIDGE_RELEASE"] = deployed_env["WEIGHBRIDGE_RELEASE"]

        self.config = self.get_deployment("gateway", "Router")["user_config"]
        self.config["admin_key_sha256"] = [hash_api_key(self.get_api_key("admin"))]
        self.apps = dict(zip(("app", "research"), self.config["apps"], strict=True))
        for name, app in self.apps.items():
            app["key_sha256"] = [hash_api_key(self.get_api_key(name))]
        self.start_missing_nodes()

    @property
    def gateway_env(self):
        return self.get_application("gateway")["runtime_env"]["env_vars"]

    def get_application(self, name):
        return next(app for app in self.document["applications"] if app["name"] == name)

    def get_deployment(self, application, name=None):
        name = name or MODEL_DEPLOYMENTS[application]
        return find_deployment(self.get_application(application), name)

    def start_missing_nodes(self):
        for name in _WORKER_NODES:
            if name not in self.cluster.node_names:
                self.cluster.add_node(name, NODE_TYPES[name.partition("-")[0]]["resources"])

    def add_app(self, name, **overrides):
        app = {"app": self.qualify_name(name), "department": "research"}
        app["key_sha256"] = [hash_api_key(self.get_api_key(name))]
        self.config["apps"].append(app | overrides)

    def set_autoscaling(self, application, **options):
        self.get_deployment(application)["autoscaling_config"] |= options

    def deploy_document(self):
        """Deploys `document`, and waits until every Ingress serves its `user_config`."""
        marker = f"marker-{len(self.config['apps'])}"
        self.add_app(marker)
        self.cluster.deploy_config(self.document)
        self.cluster.wait_until_running()
        headers = self.get_auth_headers(marker)
        self.wait_on_all_replicas(lambda: self.http.get("/v1/models", headers=headers).is_success)
        self.wait_on_all_replicas(lambda: self.http.get("/readyz").is_success)

    def get_pids(self, application, name=None):
        name = name or MODEL_DEPLOYMENTS[application]
        return set(self.cluster.get_replica_pids(name, application))

    def get_server_pids(self):
        return {name: self.get_pids(name) for name in SERVER_DEPLOYMENTS}

    def get_gateway_pids(self):
        names = ("Ingress", "Router", "Estimator", "Truncation", "Console")
        return {pid for name in names for pid in self.get_pids("gateway", name)}

    def wait_for_healthy_count(self, pool, expected):
        self.wait_on_all_replicas(
            lambda: self.http.get("/readyz").json()["healthy_replicas"].get(pool) == expected
        )

    def wait_for_replica_count(self, application, expected):
        """Waits until `application` has `expected` replicas, all running. Returns their PIDs."""

        def has_expected_replicas():
            replicas = self.cluster.get_replicas(MODEL_DEPLOYMENTS[application], application)
            return [replica["state"] for replica in replicas] == ["RUNNING"] * expected

        wait_until(has_expected_replicas, 180, 0.5)
        return self.get_pids(application)

    def start_stream(self, **fields):
        """Waits for the response headers, and returns a future of the complete response."""
        started = threading.Event()

        def read_stream():
            with self.stream_chat(max_tokens=STREAM_TOKENS, **fields) as response:
                started.set()
                response.read()
            return response

        stream = self.executor.submit(read_stream)
        wait_until(lambda: started.is_set() or stream.done(), 120)
        return stream

    def finish_streams(self, streams):
        """Makes every engine generate without delay, and returns the responses of `streams`."""
        self.fast_forward_path.touch()
        responses = [stream.result() for stream in streams]
        self.fast_forward_path.unlink()
        return responses

    @contextlib.contextmanager
    def generate_load(self, client_count, send_request, interval_s=0.1):
        """Calls `send_request(unique_tag)` in a loop from each client. Yields the responses."""
        responses, stop, tags = [], threading.Event(), itertools.count()

        def run_client():
            while not stop.is_set():
                responses.append(send_request(next(tags)))
                stop.wait(interval_s)

        clients = [self.executor.submit(run_client) for _ in range(client_count)]
        try:
            yield responses
        finally:
            stop.set()
            for client in clients:
                client.result()

    def wait_for_settled_row(self, response):
        conditions = (
            requests.c.request_id == response.headers["x-request-id"],
            requests.c.state == "settled",
        )
        return wait_until(lambda: self.query_ledger(*conditions), 60, 0.2)[0]


def get_server_process(replica_pid):
    (child,) = [c for c in psutil.Process(replica_pid).children() if "--port" in c.cmdline()]
    return child


def get_flag_value(process, flag):
    argv = process.cmdline()
    return argv[argv.index(flag) + 1] if flag in argv else None


def is_complete_stream(response):
    return response.status_code == 200 and parse_sse_events(response)[-1] == "[DONE]"
