"""The console API's routes, JSON key paths, CSV headers and errors."""

import asyncio

from tests.snapshots.responses import describe_response
from tests.snapshots.snapshot import assert_snapshot
from tests.support.contract_samples import CONTRACT, REVISED_CONTRACT
from tests.support.in_process import RANK_POLICY
from tests.support.report_samples import ENGLISH_TEXT

OBJECT_PATHS = ["/me", "/budget", "/health", "/totals", "/policy", "/fleet", "/audit"]
LIST_PATHS = [
    "/series",
    "/breakdown?by=user",
    "/requests",
    "/policy/history",
    "/rollouts",
    "/events",
    "/grants",
    "/departments",
    "/apps",
    "/replicas",
    "/audit/heaviest",
]
# The case's name, the API key, the method and path, and the JSON body.
INVALID_REQUESTS = [
    ("invalid_parameter", "admin", "GET /series?step=year", None),
    ("invalid_format", "admin", "GET /series?format=xml", None),
    ("out_of_range_parameter", "admin", "GET /events?limit=0", None),
    ("missing_parameter", "admin", "GET /breakdown", None),
    ("invalid_body", "admin", "POST /grants", {"tokens": "many"}),
    ("unknown_field", "mine-owner", "PUT /policy", {"policy": {}, "based_on": 1, "unknown": 1}),
    ("conflict", "mine-owner", "PUT /policy", {"policy": {}, "based_on": 9}),
    ("unknown_path", "admin", "GET /unknown", None),
    ("trailing_slash", "admin", "GET /me/", None),
    ("unknown_id", "admin", "GET /request?id=unknown", None),
    ("wrong_method", "admin", "DELETE /policy", None),
    ("no_auth", None, "GET /me", None),
    ("no_auth_invalid_parameter", None, "GET /series?step=year", None),
    ("invalid_key", "unknown", "GET /me", None),
    ("forbidden", "mine", "GET /fleet", None),
]


async def wait_until_breaker_trips(client):
    async with asyncio.timeout(30):
        while not (await client.get("/api/health")).json()["tripped"]:  # noqa: ASYNC110
            await asyncio.sleep(0.05)


async def test_console_responses_match_snapshot(harness):
    lines = []

    async def record_response(method, target, body=None, output_format=None, **parameters):
        client = harness.create_client("admin")
        url = client.base_url.join(f"api{target}").copy_merge_params({"app": "mine"} | parameters)
        label = f"{method} /api{target.partition('?')[0]}"
        if output_format:
            url, label = url.copy_add_param("format", output_format), f"{label} ({output_format})"
        response = await client.request(method, url, json=body)
        assert response.is_success, f"{label}: {response.text}"
        lines.extend(describe_response(label, response))
        return response

    await harness.send_chat("mine", ENGLISH_TEXT, user="alice")
    await wait_until_breaker_trips(harness.create_client("mine"))
    await record_response("POST", "/grants", {"app": "mine", "tokens": 1000, "hours": 1})
    await record_response(
        "PUT", "/policy", {"policy": RANK_POLICY | {"sanitize": True}, "based_on": 1}
    )
    await record_response("POST", "/policy/rollback", {"version": 1, "based_on": 2})
    staged_edit = {"policy": {"sanitize": True}, "based_on": 3, "note": "Canary", "staged": True}
    await record_response("PUT", "/policy", staged_edit)

    for path in OBJECT_PATHS:
        await record_response("GET", path)
    first_rows = {}
    for path in LIST_PATHS:
        first_rows[path] = (await record_response("GET", path)).json()["data"][0]
        await record_response("GET", path, output_format="csv")
    await record_response("GET", "/request", id=first_rows["/requests"]["record"]["id"])

    await record_response("POST", "/rollouts/stop", {"name": first_rows["/rollouts"]["name"]})
    await record_response("POST", "/grants/revoke", {"id": first_rows["/grants"]["id"]})
    await record_response("POST", "/policy/trial", {"policy": RANK_POLICY, "text": ENGLISH_TEXT})
    await record_response(
        "POST", "/compare", {"contract_a": CONTRACT, "contract_b": REVISED_CONTRACT}
    )
    await record_response("POST", "/sign-in", {"key": "admin", "name": "Alice"})
    await record_response("POST", "/sign-out")
    assert_snapshot("console_api.txt", lines)


async def test_console_errors_match_snapshot(harness):
    lines = []
    for name, api_key, route, body in INVALID_REQUESTS:
        method, path = route.split()
        response = await harness.create_client(api_key).request(method, f"/api{path}", json=body)
        lines += describe_response(name, response)
    assert_snapshot("console_errors.txt", lines)
