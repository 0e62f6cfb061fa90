"""The CLI's HTTP client: resolves the gateway's URL and API key, and reports request failures."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx

from serve_app.cli.credentials import load_credentials
from serve_app.cli.terminal import CommandError

type JsonObject = dict[str, Any]

_DEFAULT_URL = "http://127.0.0.1:8000/v1"
_HTTP_TIMEOUT = httpx.Timeout(900, connect=10)
_STREAM_CONTENT_TYPES = ("text/event-stream", "application/x-ndjson")


@contextmanager
def send_request(
    url: str | None, path: str, body: JsonObject | None = None, follow_redirects: bool = False
) -> Iterator[httpx.Response]:
    """POSTs the fields of `body` that are not None, or GETs if there is no `body`.

    Read and parse the response inside the `with` block, where failures become `CommandError`.
    """
    url, api_key = _resolve_url_and_key(url)
    try:
        with httpx.stream(
            "POST" if body else "GET",
            f"{url.rstrip('/')}/{path}",
            json=body and {name: value for name, value in body.items() if value is not None},
            headers={"authorization": f"Bearer {api_key}"},
            timeout=_HTTP_TIMEOUT,
            follow_redirects=follow_redirects,
        ) as response:
            if not response.is_success:
                raise CommandError(json.loads(response.read())["error"]["message"])
            yield response
    except httpx.ConnectError, httpx.ConnectTimeout, httpx.InvalidURL:
        raise CommandError(
            f"cannot connect to the gateway at {url}. Start it with `weighbridge up`."
        ) from None
    except httpx.HTTPError as error:
        raise CommandError(
            f"the connection to {url} failed before the response was complete "
            f"({type(error).__name__})"
        ) from None
    except ValueError, KeyError, TypeError:
        raise CommandError(
            f"unexpected response from {url}. Check that --url is the gateway's and ends in /v1."
        ) from None


def iter_json_objects(response: httpx.Response) -> Iterator[JsonObject]:
    """Parses a stream of JSON lines or server-sent events, and raises on an error object."""
    if not response.headers["content-type"].startswith(_STREAM_CONTENT_TYPES):
        raise ValueError("the response is not a stream")
    # `iter_lines` would also split at U+2028 and U+0085, which JSON leaves unescaped in strings.
    remainder = b""
    for chunk in response.iter_bytes():
        *lines, remainder = (remainder + chunk).split(b"\n")
        for line in lines:
            if (payload := line.removeprefix(b"data: ")).startswith(b"{"):
                if "error" in (value := json.loads(payload)):
                    raise CommandError(value["error"]["message"])
                yield value


def _resolve_url_and_key(url: str | None) -> tuple[str, str]:
    api_key = os.environ.get("OPENAI_API_KEY", "").strip()
    credentials = load_credentials()
    # The stored key is sent only to the stored URL.
    if credentials.api_key and (not url or (url.rstrip("/") == credentials.url and not api_key)):
        api_key = credentials.api_key
    url = url or credentials.url or _DEFAULT_URL
    if not url.startswith(("http://", "https://")):
        raise CommandError(f"--url must be an HTTP URL such as {_DEFAULT_URL}, got {url!r}")
    if not api_key:
        raise CommandError("no API key: set OPENAI_API_KEY, or run `weighbridge up` with no file")
    if not (api_key.isascii() and api_key.isprintable()):
        raise CommandError(
            "OPENAI_API_KEY must be printable ASCII; check it for characters such as curly quotes"
        )
    return url, api_key
