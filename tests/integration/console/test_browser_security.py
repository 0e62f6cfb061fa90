"""CSRF checks, cookie attributes, security headers and HTML escaping."""

import html
import re

import pytest

from tests.support.in_process import RANK_POLICY, SPECIAL_CHARS_APP

MARKUP = '"><img src=x>'


async def test_cross_site_writes_are_rejected(gateway):
    client = await gateway.create_signed_in_client("mine-owner")
    for headers in (
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site", "origin": "http://gateway.test"},
        {"origin": "http://other.test"},
        {"origin": "http://gateway.test:81"},
        {"origin": "null"},
    ):
        for path in ("/sign-in", "/api/sign-in", "/sign-out", "/policy", "/api/policy/rollback"):
            response = await client.post(path, data={"key": "admin"}, headers=headers)
            assert (response.status_code, "set-cookie" in response.headers) == (403, False)
    for version, headers in enumerate(
        ({"sec-fetch-site": "same-origin"}, {"origin": "http://gateway.test"}), 1
    ):
        update = {"policy": RANK_POLICY, "based_on": version}
        assert (await client.put("/api/policy", json=update, headers=headers)).is_success


async def test_session_cookie_is_http_only_and_secure_behind_tls(gateway):
    async def get_cookie_attributes(origin="http://gateway.test", **headers):
        client = gateway.create_client(origin=origin)
        response = await client.post("/api/sign-in", json={"key": "mine"}, headers=headers)
        return set(response.headers["set-cookie"].split("; ")[1:])

    assert await get_cookie_attributes() == {"HttpOnly", "Path=/console", "SameSite=lax"}
    assert "Secure" in await get_cookie_attributes("https://gateway.test")
    assert "Secure" in await get_cookie_attributes(**{"x-forwarded-proto": "https"})


async def test_every_response_forbids_framing_caching_and_inline_code(gateway):
    client = gateway.create_client("mine")
    for path in ("", "/sign-in", "/overview", "/nowhere", "/api/me", "/api/events?format=csv"):
        headers = (await client.get(f"http://gateway.test/console{path}")).headers
        assert "frame-ancestors 'none'" in headers["content-security-policy"]
        assert "unsafe" not in headers["content-security-policy"]
        assert headers["cache-control"] == "no-store"


@pytest.mark.parametrize("next_path", ["https://other.test", "//other.test", "/../../other"])
async def test_sign_in_redirect_stays_inside_console(gateway, next_path):
    response = await gateway.create_client().post(
        "/sign-in", data={"key": "mine", "next": next_path}
    )
    assert re.fullmatch(r"/console(/[^.].*)?", response.headers["location"])


async def test_links_resolve_under_path_prefix_and_user_text_is_escaped(gateway):
    await gateway.send_chat("odd", user=MARKUP, headers={"x-request-id": MARKUP})
    await gateway.send_chat("odd", model=MARKUP)
    admin = gateway.create_client(prefix="/llm")
    await admin.post("/sign-in", data={"key": "admin", "name": MARKUP})
    policy = RANK_POLICY | {"paragraph_rank": {"always_keep": [f"</textarea>{MARKUP}"]}}
    for update in ({"based_on": 1}, {"based_on": 2, "staged": True}):
        body = {"policy": policy, "note": MARKUP} | update
        assert (
            await admin.put("/api/policy", params={"app": SPECIAL_CHARS_APP}, json=body)
        ).is_success
    await admin.post(
        "/grants", data={"to": f"app:{SPECIAL_CHARS_APP}", "tokens": "5", "hours": "1"}
    )

    visited_links, pending_links, pages_with_app_name = set(), {"/llm/console"}, set()
    while pending_links:
        visited_links.add(link := pending_links.pop())
        assert link.startswith("/llm/console")
        response = await admin.get(f"http://gateway.test{link}", follow_redirects=True)
        assert response.status_code == 200, link
        assert SPECIAL_CHARS_APP not in str(response.headers)
        if "html" in response.headers["content-type"]:
            assert "<img src=x" not in response.text, link
            assert "<b>法务" not in response.text, link
            if SPECIAL_CHARS_APP in html.unescape(response.text):
                pages_with_app_name.add(response.url.path.rpartition("/")[2])
            links = map(html.unescape, re.findall(r'(?:href|src)="([^"#]+)', response.text))
            pending_links |= {
                target for target in links if not re.search("app=(mine|theirs)", target)
            } - visited_links
    assert pages_with_app_name >= {
        "apps",
        "grants",
        "activity",
        "audit",
        "policy",
        "history",
        "request",
    }


async def test_invalid_requests_return_gateway_error_body(gateway):
    client = gateway.create_client("admin")
    for method, path, body, status in (
        ("GET", "/api/nowhere", None, 404),
        ("DELETE", "/api/policy", None, 405),
        ("GET", "/api/policy", None, 400),
        ("GET", "/api/totals?days=0", None, 400),
        ("GET", "/api/totals?app=%00", None, 400),
        ("GET", "/api/series?step=hour&days=366", None, 400),
        ("GET", "/api/breakdown?by=key", None, 400),
        ("GET", "/api/requests?app=mine&before=x", None, 400),
        ("GET", "/api/events?format=xml", None, 400),
        ("PUT", "/api/policy?app=mine", b"{", 400),
        ("POST", "/api/grants", b'{"app": "mine", "tokens": 1}', 400),
        ("POST", "/api/grants", b'{"app": "mine", "tokens": 1, "expires": "soon"}', 400),
        ("POST", "/api/policy/rollback?app=mine", b'{"version": 9, "based_on": 1}', 404),
    ):
        response = await client.request(method, path, content=body)
        assert response.status_code == status, path
        assert response.json()["error"].keys() == {"message", "type", "param", "code"}
