"""Authentication, role-based authorization and session lifetime."""

import re
from datetime import timedelta
from pathlib import Path

import pytest

from serve_app.config.api_keys import hash_api_key
from serve_app.console import api
from serve_app.console.auth import session_store
from serve_app.console.auth.authenticator import SESSION_COOKIE
from serve_app.storage.database import open_database
from serve_app.storage.tables import sessions
from tests.integration.console.routes import API_ROUTES, PAGE_ROUTES, SCHEMA_PATH
from tests.support.in_process import RANK_POLICY

POLICY_UPDATE = {"policy": RANK_POLICY, "based_on": 1}
WRITE_REQUESTS = [
    ("PUT", "/api/policy", POLICY_UPDATE),
    ("POST", "/api/policy/trial", {"policy": RANK_POLICY, "text": "Hello"}),
    ("POST", "/api/policy/rollback", {"version": 1, "based_on": 1}),
]
GRANT_BODY = {"app": "mine", "tokens": 5, "hours": 1}
ADMIN_ONLY_PATHS = (
    "/api/apps /api/departments /api/fleet /api/replicas /api/audit /api/audit/heaviest "
    "/api/totals?department=legal /apps /fleet /grants /activity /audit"
)


def test_docs_list_exactly_the_api_routes():
    docs_text = (Path(__file__).parents[3] / "docs" / "console.md").read_text(encoding="utf-8")
    table_rows = re.findall(r"^\| `(GET|PUT|POST) (/\S+)`", docs_text, re.MULTILINE)
    documented_routes = [(method, api.API_PREFIX + path) for method, path in table_rows]
    assert sorted(documented_routes) == sorted(API_ROUTES)


@pytest.mark.parametrize("key", [None, "wrong", "metrics"])
async def test_routes_reject_missing_invalid_and_metrics_keys(gateway, key):
    client = gateway.create_client(key)
    for method, path in API_ROUTES:
        if path != "/api/sign-out":
            response = await client.request(method, path, json={"key": key or ""})
            assert (response.status_code, response.json()["error"]["code"]) == (
                401,
                "invalid_api_key",
            )
    for method, path in PAGE_ROUTES:
        response = await client.request(method, path)
        assert response.headers["location"].startswith("/console/sign-in"), path


async def test_api_key_is_read_only(gateway):
    client = gateway.create_client("mine")
    assert (await client.get("/api/policy")).json()["version"] == 1
    for method, path, body in [*WRITE_REQUESTS, ("POST", "/api/rollouts/stop", {"name": "any"})]:
        assert (await client.request(method, path, json=body)).status_code == 403, path
    assert (await client.post("/policy", data={"action": "save"})).status_code == 403


@pytest.mark.parametrize("key", ["mine", "mine-owner"])
async def test_gateway_wide_routes_and_grants_require_admin_key(gateway, key):
    client, admin = gateway.create_client(key), gateway.create_client("admin")
    for path in ADMIN_ONLY_PATHS.split():
        assert (await client.get(path)).status_code == 403, path
        assert (await admin.get(path)).status_code == 200, path
    assert (await client.post("/api/grants", json=GRANT_BODY)).status_code == 403
    assert (await admin.post("/api/grants", json=GRANT_BODY)).status_code == 204
    (grant,) = (await client.get("/api/grants")).json()["data"]
    assert (await client.post("/api/grants/revoke", json={"id": grant["id"]})).status_code == 403
    assert (await admin.post("/api/grants/revoke", json={"id": grant["id"]})).status_code == 204


async def test_other_app_is_indistinguishable_from_nonexistent_app(gateway):
    await gateway.send_chat(
        "theirs", user="theirs-user", headers={"x-request-id": "theirs-request"}
    )
    other_client, own_client = (
        gateway.create_client("theirs-owner"),
        gateway.create_client("mine-owner"),
    )
    await other_client.put("/api/policy", json=POLICY_UPDATE | {"staged": True})
    await gateway.create_client("admin").post("/api/grants", json=GRANT_BODY | {"app": "theirs"})
    (request,) = (await other_client.get("/api/requests")).json()["data"]
    (rollout,) = (await other_client.get("/api/rollouts")).json()["data"]
    query = {"by": "user", "id": request["record"]["id"]}

    for path in [path for method, path in API_ROUTES + PAGE_ROUTES if method == "GET"]:
        own_response, existing_response, nonexistent_response = [
            await own_client.get(path, params=query | {"app": app})
            for app in ("", "theirs", "nobody")
        ]
        assert "theirs" not in own_response.text, path
        assert (existing_response.status_code, existing_response.text) == (
            nonexistent_response.status_code,
            nonexistent_response.text,
        ), path
        assert existing_response.status_code in (403, 404) or path in ("/api/me", SCHEMA_PATH), path
    for method, path, body in WRITE_REQUESTS:
        response = await own_client.request(method, path, params={"app": "theirs"}, json=body)
        assert response.status_code == 404, path
    assert (await own_client.post("/api/rollouts/stop", json={"name": rollout["name"]})).is_error
    assert (
        await other_client.post("/api/rollouts/stop", json={"name": rollout["name"]})
    ).is_success


async def test_session_token_is_stored_hashed_and_deleted_on_sign_out(gateway):
    client = await gateway.create_signed_in_client("mine-owner", " night\nshift ")
    token = client.cookies[SESSION_COOKIE]
    author = f"owner {hash_api_key('mine-owner')[:8]} (night shift)"
    assert (await client.get("/api/me")).json()["author"] == author
    with gateway.database.connect() as connection:
        (row,) = connection.execute(sessions.select())
    assert row[:2] == (hash_api_key(token), hash_api_key("mine-owner"))

    await client.post("/sign-out")
    assert SESSION_COOKIE not in client.cookies
    assert (
        await client.get("/api/me", headers={"cookie": f"{SESSION_COOKIE}={token}"})
    ).status_code == 401


async def test_revoking_key_invalidates_its_sessions(gateway):
    client = await gateway.create_signed_in_client("mine-owner")
    gateway.config["apps"][0]["owner_key_sha256"] = []
    await gateway.deploy_config()
    assert (await client.get("/api/me")).status_code == 401


async def test_sessions_expire_and_are_capped_per_key(gateway, monkeypatch):
    monkeypatch.setattr(session_store, "MAX_SESSIONS_PER_KEY", 2)
    clients = [
        await gateway.create_signed_in_client(key) for key in ("theirs", "mine", "mine", "mine")
    ]
    monkeypatch.setattr(session_store, "SESSION_TTL", timedelta(0))
    clients.append(await gateway.create_signed_in_client("admin"))
    statuses = [(await client.get("/api/me")).status_code for client in clients]
    assert statuses == [200, 401, 200, 200, 401]


@pytest.mark.postgresql
def test_session_store_works_on_postgresql(postgres, monkeypatch):
    monkeypatch.setattr(session_store, "MAX_SESSIONS_PER_KEY", 1)
    engine = open_database(postgres.create_database())
    store = session_store.SessionStore(engine)
    first_token, second_token = store.create_session("hash", "a"), store.create_session("hash", "b")
    assert (store.find_session(first_token), store.find_session(second_token)) == (
        None,
        ("hash", "b"),
    )
    store.delete_session(second_token)
    assert store.find_session(second_token) is None
    engine.dispose()
