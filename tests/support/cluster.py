"""A private Ray cluster on loopback, configured through Serve's CLI and REST API."""

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import httpx
import psutil
import yaml

from serve_app.cli.local_cluster.environment import build_isolated_environment
from serve_app.cli.local_cluster.watchdog import kill_processes
from serve_app.common.ports import find_free_port
from tests.support.waiting import wait_until

SCRIPTS_DIRECTORY = Path(sys.executable).parent
REPOSITORY_ROOT = Path(__file__).parents[2]


class BaseTestCluster:
    """The methods that do not depend on Ray. Subclasses set `port` and `state_directory`."""

    _env = os.environ

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def load_example_config(self, name="external.yaml"):
        """Returns the shipped config `name`, with this cluster's port and no embedding model."""
        document = yaml.safe_load((REPOSITORY_ROOT / "configs" / name).read_text(encoding="utf-8"))
        document["http_options"]["port"] = self.port
        for deployment in document["applications"][0]["deployments"]:
            if deployment["name"] == "Router":
                deployment["user_config"]["embedding_model"] = None
        return document

    def get_database_url(self, document):
        args = document["applications"][0]["args"]
        database_url = args.get("database") or self._env[args["database_env"]]
        return database_url.replace("sqlite:///", f"sqlite:///{self.state_directory}/")


class RayTestCluster(BaseTestCluster):
    def __init__(self, state_directory=None, env=None, head_resources=None):
        # Short, since Ray's socket paths must stay under 108 bytes.
        self.temp_directory = Path(tempfile.mkdtemp(prefix="wb"))
        self.state_directory = Path(state_directory or os.environ["WEIGHBRIDGE_HOME"])
        self.port = find_free_port()
        self._head_resources, self._nodes = head_resources or {"CPU": 2}, {}
        self._dashboard_url = f"http://127.0.0.1:{find_free_port()}"
        token = secrets.token_hex(32)
        self._env = {
            **os.environ,
            **build_isolated_environment(self.state_directory, self.temp_directory),
            "RAY_AUTH_TOKEN": token,
            # Serve's default is 30. It must exceed HAProxy's reload time on a busy machine.
            "RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S": "8",
            **(env or {}),
        }
        self._env.pop("PYTHONDONTWRITEBYTECODE", None)
        self._dashboard_client = httpx.Client(
            base_url=self._dashboard_url, headers={"authorization": f"Bearer {token}"}, timeout=120
        )

    def __enter__(self):
        self._gcs_port = find_free_port()
        custom_resources = {
            key: n for key, n in self._head_resources.items() if key not in ("CPU", "GPU")
        }
        command = [
            SCRIPTS_DIRECTORY / "ray",
            "start",
            "--head",
            "--block",
            f"--temp-dir={self.temp_directory}",
        ]
        command += [f"--num-cpus={self._head_resources['CPU']}", "--num-gpus=0"]
        command += [f"--resources={json.dumps(custom_resources)}", f"--port={self._gcs_port}"]
        # Without this flag, Ray continues if the dashboard fails to start.
        command += ["--include-dashboard=true"]
        command += [f"--dashboard-port={self._dashboard_url.rpartition(':')[2]}"]
        command += [f"--dashboard-agent-listen-port={find_free_port()}"]
        command += [f"--ray-client-server-port={find_free_port()}"]
        try:
            self._start_node("head", command)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._dashboard_client.close()
        for name in self.node_names:
            self.kill_node(name)
        shutil.rmtree(self.temp_directory, ignore_errors=True)

    def add_node(self, name, resources):
        """Starts a worker node. The GPUs in `resources` are logical only."""
        command = [sys.executable, "-m", "tests.support.worker_node", f"127.0.0.1:{self._gcs_port}"]
        self._start_node(name, [*command, json.dumps(resources)])

    def kill_node(self, name):
        node = self._nodes.pop(name)
        if node.poll() is None:
            process = psutil.Process(node.pid)
            kill_processes([process, *process.children(recursive=True)])
        node.wait()

    def find_node_by_pid(self, pid):
        ancestor_pids = {parent.pid for parent in psutil.Process(pid).parents()}
        return next(name for name, node in self._nodes.items() if node.pid in ancestor_pids)

    def _start_node(self, name, command):
        with (self.temp_directory / f"{name}.log").open("w") as log:
            self._nodes[name] = subprocess.Popen(
                command, env=self._env, cwd=REPOSITORY_ROOT, stdout=log, stderr=log
            )
        wait_until(lambda: self._has_node_started(name), timeout_s=180)

    def _has_node_started(self, name):
        log = (self.temp_directory / f"{name}.log").read_text()
        assert self._nodes[name].poll() is None, log
        return "Ray runtime started" in log

    @property
    def node_names(self):
        return list(self._nodes)

    @property
    def head_pid(self):
        return self._nodes["head"].pid

    def build_gateway_config(self, ingress_replicas):
        """Returns the example config without pool URLs, where unrelated servers may listen."""
        document = self.load_example_config()
        ingress, router = document["applications"][0]["deployments"]
        ingress["num_replicas"] = ingress_replicas
        router["user_config"]["pools"] = [{"name": "small"}, {"name": "large"}]
        return document

    def deploy_with_cli(self, document):
        file = self.temp_directory / "config.yaml"
        file.write_text(yaml.safe_dump(document))
        command = [SCRIPTS_DIRECTORY / "serve", "deploy", file, "--address", self._dashboard_url]
        run_command = partial(
            subprocess.run, command, env=self._env, capture_output=True, text=True
        )
        if (result := run_command()).returncode and "proxies not available" in result.stderr:
            # Serve has a fixed 60 s timeout for its own start-up, before it runs our code.
            warnings.warn("Serve's start-up timed out. Retrying `serve deploy`.", stacklevel=1)
            result = run_command()
        assert result.returncode == 0, (
            result.stderr + (self.temp_directory / "head.log").read_text()
        )

    def deploy_config(self, document):
        """Sends the same request as `serve deploy`, without the CLI's start-up time."""
        self._dashboard_client.put("/api/serve/applications/", json=document).raise_for_status()

    def get_applications(self):
        return self._dashboard_client.get("/api/serve/applications/").json()["applications"]

    def wait_until_running(self, timeout_s=240):
        def is_running():
            applications = self.get_applications()
            assert all(a["status"] != "DEPLOY_FAILED" for a in applications.values()), applications
            return all(a["status"] == "RUNNING" for a in applications.values())

        wait_until(is_running, timeout_s, interval_s=0.3)

    def get_replica_pids(self, deployment, application="gateway"):
        return [
            r["pid"] for r in self.get_replicas(deployment, application) if r["state"] == "RUNNING"
        ]

    def get_replicas(self, deployment, application="gateway"):
        deployments = self.get_applications().get(application, {}).get("deployments", {})
        return deployments.get(deployment, {}).get("replicas", [])

    def kill_replica(self, deployment):
        """Sends SIGKILL to one replica of `deployment`, and returns its PID."""
        pid = self.get_replica_pids(deployment)[0]
        os.kill(pid, signal.SIGKILL)
        return pid

    def wait_for_replacement(self, deployment, pid, replica_count=1):
        wait_until(
            lambda: len(set(self.get_replica_pids(deployment)) - {pid}) == replica_count, 120, 0.3
        )

    def read_logs(self):
        files = (self.temp_directory / "session_latest" / "logs").rglob("*")
        return "".join(file.read_text(errors="replace") for file in files if file.is_file())

    def find_log_lines(self, substring):
        files = (self.temp_directory / "session_latest" / "logs").glob("worker*.err")
        lines = (line for file in files for line in file.read_text(errors="replace").splitlines())
        return [line for line in lines if substring in line]
