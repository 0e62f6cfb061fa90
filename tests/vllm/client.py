"""Plain HTTP calls to an engine, so that no client library normalizes its responses."""

import http.client
import json
import re
from contextlib import closing, contextmanager

import httpx
from prometheus_client.parser import text_string_to_metric_families

from serve_app.common.http_client import build_auth_headers

PATHS = {"chat": "/v1/chat/completions", "completion": "/v1/completions"}


class EngineClient:
    def __init__(self, engine, api_key):
        self.engine = engine
        self._headers = {"content-type": "application/json", "authorization": f"Bearer {api_key}"}

    @contextmanager
    def open_request(self, path, fields=None):
        """Sends a request and yields its connection, which is closed on exit."""
        body = None if fields is None else json.dumps({"model": self.engine.served_model} | fields)
        connection = http.client.HTTPConnection("127.0.0.1", self.engine.port, timeout=120)
        with closing(connection):
            connection.request("POST" if body else "GET", path, body, self._headers)
            yield connection

    def send_request(self, path, fields=None):
        with self.open_request(path, fields) as connection:
            response = connection.getresponse()
            text = response.read().decode()
        is_json = response.getheader("content-type", "").startswith("application/json")
        return response.status, json.loads(text) if is_json else text

    def fetch_response(self, kind, **fields):
        status, body = self.send_request(PATHS[kind], fields)
        assert status == 200, body
        return body

    def fetch_error(self, kind, **fields):
        status, body = self.send_request(PATHS[kind], fields)
        assert status != 200, body
        assert body["error"]["code"] == status
        return body["error"]

    def fetch_chunks(self, kind, **fields):
        *events, terminator, remainder = self.fetch_response(kind, stream=True, **fields).split(
            "\n\n"
        )
        assert (terminator, remainder) == ("data: [DONE]", "")
        return [json.loads(event.removeprefix("data: ")) for event in events]

    def fetch_metrics(self):
        families = text_string_to_metric_families(self.send_request("/metrics")[1])
        return {sample.name: sample for family in families for sample in family.samples}


def fetch_processed_tokens(url, api_key=None):
    """Returns the total of prompt and generated tokens in a vLLM server's metrics."""
    text = httpx.get(f"{url}/metrics", headers=build_auth_headers(api_key)).text
    totals = re.findall(r"^vllm:(?:prompt|generation)_tokens_total\S* (\S+)", text, re.MULTILINE)
    return sum(map(float, totals))
