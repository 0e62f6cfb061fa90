"""One test's engines, config and HTTP client, on a Ray or in-process cluster."""

import contextlib
import copy
import json
import secrets
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import sqlalchemy as sa

from serve_app.config.api_keys import hash_api_key
from serve_app.protocol.prompt import parse_prompt
from serve_app.storage.tables import requests
from serve_app.text.tokenization.counter import TokenizationSpec
from serve_app.text.tokenization.prompt_counting import count_prompt_tokens
from tests.support.simulated_engine import SimulatedEngine
from tests.support.tokenizers import SMOL
from tests.support.waiting import wait_until

CHAT_PATH = "/v1/chat/completions"
PREVIEW_PATH = "/v1/context/preview"
SHRINK_POLICY = {
    "truncate_policy": {"order": ["route_to_larger_model", "paragraph_rank", "reject"]}
}


def make_user_messages(content):
    return [{"role": "user", "content": content}]


def count_message_tokens(messages):
    prompt = parse_prompt("chat", json.dumps({"messages": messages}).encode())
    return count_prompt_tokens(prompt, TokenizationSpec(SMOL)).max_sequence_tokens


def make_prompt(token_count, word=" a"):
    """Returns messages of exactly `token_count` tokens, chat template included."""
    messages = make_user_messages(
        "a" + word * (token_count - count_message_tokens(make_user_messages("a")))
    )
    assert count_message_tokens(messages) == token_count
    return messages


def parse_sse_events(response):
    """Returns the decoded events of a stream. The terminator stays the string "[DONE]"."""
    payloads = [line[6:] for line in response.text.splitlines() if line.startswith("data: ")]
    return [payload if payload == "[DONE]" else json.loads(payload) for payload in payloads]


def sum_tokens(records):
    return sum(record.prompt_tokens + record.completion_tokens for record in records)


def get_router_deployment(document):
    return next(d for d in document["applications"][0]["deployments"] if d["name"] == "Router")


class GatewayHarness(contextlib.ExitStack):
    def __init__(self, cluster, document):
        super().__init__()
        self.cluster = cluster
        self.document = copy.deepcopy(document)
        # Unique app and department names isolate the budgets of tests that share a cluster.
        self.name_suffix = secrets.token_hex(4)
        self.executor = self.enter_context(ThreadPoolExecutor(256))
        limits = httpx.Limits(max_connections=None)
        self.http = self.enter_context(
            httpx.Client(base_url=cluster.url, timeout=90, limits=limits)
        )

    def start_engine(self, window=2048, **settings):
        return self.enter_context(SimulatedEngine(window=window, **settings))

    def qualify_name(self, name):
        return f"{name}-{self.name_suffix}"

    def get_api_key(self, app="app"):
        return f"key-{self.qualify_name(app)}"

    def get_auth_headers(self, app="app"):
        return {"authorization": f"Bearer {self.get_api_key(app)}"}

    def build_config(self, pools, apps=None, model=None, departments=None, pool=None, **settings):
        """Returns a `user_config` for model "chat". `pools` maps names to lists of engines."""
        apps = {"app": {}} if apps is None else apps
        departments = departments or {"department": {}}
        return {
            "pools": [
                {"name": name, "urls": [e.url for e in engines], "tokenizer": SMOL} | (pool or {})
                for name, engines in pools.items()
            ],
            "models": {"chat": {"pools": list(pools)} | (model or {})},
            "departments": {
                self.qualify_name(name): overrides for name, overrides in departments.items()
            },
            "apps": [
                {
                    "app": self.qualify_name(name),
                    "key_sha256": [hash_api_key(self.get_api_key(name))],
                    **overrides,
                }
                | {
                    "department": self.qualify_name(
                        overrides.get("department", next(iter(departments)))
                    )
                }
                for name, overrides in apps.items()
            ],
            "embedding_model": None,
            "admin_key_sha256": [hash_api_key(self.get_api_key("admin"))],
        } | settings

    def deploy_config(self, config):
        get_router_deployment(self.document)["user_config"] = config
        self.cluster.deploy_config(self.document)

    def apply_config(self, config, healthy_counts=None):
        """Deploys a config, and waits until every Ingress serves it."""
        config, marker = copy.deepcopy(config), secrets.token_hex(8)
        config["apps"].append(
            {"app": marker, "department": next(iter(config["departments"]))}
            | {"key_sha256": [hash_api_key(marker)]}
        )
        self.deploy_config(config)
        self.cluster.wait_until_running()
        headers = {"authorization": f"Bearer {marker}"}
        self.wait_on_all_replicas(
            lambda: self.http.get("/v1/models", headers=headers).status_code == 200
        )
        expected = {pool["name"]: len(pool.get("urls", "1")) for pool in config["pools"]}
        self.wait_for_replicas(expected | (healthy_counts or {}))

    def configure_gateway(self, pools, apps=None, **settings):
        self.apply_config(self.build_config(pools, apps, **settings))

    def wait_for_replicas(self, expected):
        self.wait_on_all_replicas(
            lambda: self.http.get("/readyz").json()["healthy_replicas"] == expected
        )

    def wait_on_all_replicas(self, condition):
        """Waits for four consecutive successes, which round-robin spreads over every Ingress."""
        wait_until(lambda: all(condition() for _ in range(4)), timeout_s=90)

    def post_json(self, path, body, app="app"):
        return self.http.post(
            path, json={"model": "chat"} | body, headers=self.get_auth_headers(app)
        )

    def post_chat(self, messages=None, app="app", **fields):
        return self.post_json(
            CHAT_PATH, {"messages": messages or make_user_messages("Hello")} | fields, app
        )

    def submit_chat(self, *args, **fields):
        return self.executor.submit(self.post_chat, *args, **fields)

    def stream_chat(self, messages=None, app="app", **fields):
        body = {
            "model": "chat",
            "messages": messages or make_user_messages("Hello"),
            "stream": True,
        } | fields
        return self.http.stream("POST", CHAT_PATH, json=body, headers=self.get_auth_headers(app))

    def create_openai_client(self, app="app"):
        client = openai.OpenAI(
            base_url=f"{self.cluster.url}/v1", api_key=self.get_api_key(app), max_retries=0
        )
        return self.enter_context(client)

    def get_usage(self, app="app"):
        return self.http.get("/v1/usage", headers=self.get_auth_headers(app)).json()

    def get_metric(self, name):
        exposition = self.http.get("/metrics", headers=self.get_auth_headers("admin")).text
        return float(
            next(line for line in exposition.splitlines() if line.startswith(name)).split()[-1]
        )

    def read_ledger_rows(self, app="app"):
        return self.query_ledger(requests.c.app == self.qualify_name(app))

    def query_ledger(self, *conditions):
        database_url = self.cluster.get_database_url(self.document)
        engine = sa.create_engine(database_url, poolclass=sa.NullPool)
        query = requests.select().where(*conditions)
        with engine.connect() as connection:
            return connection.execute(query.order_by(requests.c.started_at)).all()

    def wait_for_closed_rows(self, row_count, app="app"):
        """Returns the ledger rows of `app`, once there are `row_count` and none is open."""

        def get_closed_rows():
            rows = self.read_ledger_rows(app)
            return len(rows) >= row_count and all(row.state != "open" for row in rows) and rows

        rows = wait_until(get_closed_rows, 30, 0.1)
        assert len(rows) == row_count
        return rows

    def wait_for_log_entry(self, response):
        """Returns the log record of the request that produced `response`."""
        request_id = response.headers["x-request-id"]
        (line,) = wait_until(lambda: self.cluster.find_log_lines(request_id))
        return json.loads(line)
