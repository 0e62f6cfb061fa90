"""Continuous background traffic from several clients, half of which stream."""

import threading

from tests.support.gateway_harness import make_user_messages, parse_sse_events
from tests.support.waiting import wait_until


class TrafficGenerator:
    def __init__(self, harness, client_count=8, interval_s=0.02, warm_up_count=40, **fields):
        self.responses = []
        self._harness, self._interval_s, self._fields = harness, interval_s, fields
        self._warm_up_count = warm_up_count
        self._stop = threading.Event()
        self._clients = [
            harness.executor.submit(self._run_client, index % 2) for index in range(client_count)
        ]

    def __enter__(self):
        try:
            self.wait_for_responses(self._warm_up_count)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._stop.set()
        for client in self._clients:
            client.result()

    def wait_for_responses(self, count=40):
        expected_count = len(self.responses) + count
        wait_until(lambda: len(self.responses) >= expected_count, 90)

    def _run_client(self, is_streaming):
        fields = {"stream": True, "stream_options": {"include_usage": True}} if is_streaming else {}
        fields |= self._fields
        while not self._stop.wait(self._interval_s):
            self.responses.append(
                self._harness.post_chat(
                    make_user_messages("本年度营业收入是多少？"), max_tokens=8, **fields
                )
            )


def get_response_usage(response):
    """Returns the `usage` that the engine reported, or None if `response` is incomplete."""
    if response.headers["content-type"].startswith("application/json"):
        return response.json().get("usage")
    *_, usage_event, final_event = parse_sse_events(response)
    return usage_event["usage"] if final_event == "[DONE]" else None
