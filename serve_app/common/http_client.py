"""The HTTP client for calls to engines and to the Router."""

import aiohttp


def create_engine_session() -> aiohttp.ClientSession:
    # vLLM closes an idle connection after 5 s; closing ours first avoids the race.
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=3),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept-Encoding", "User-Agent"),
    )


def build_auth_headers(api_key: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {api_key}"} if api_key else {}
