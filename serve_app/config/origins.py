"""Web origins, normalized to the form of a browser's `Origin` header."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, AnyUrl, Field, ValidationError


def _normalize_origin(origin: str) -> str:
    """Lowercase the host, encode it as IDNA and drop a default port, as the URL standard does."""
    if "*" in origin:
        raise ValueError(f"{origin!r} has a wildcard; list each origin exactly")
    try:
        url = AnyUrl(origin)
    except ValidationError:
        url = None
    if url is None or not url.host:
        raise ValueError(f"{origin!r} is not an origin such as https://app.example.com")
    if url.username or url.password:
        raise ValueError("an origin must not contain credentials")
    # `str(url)` omits a default port, whereas `url.port` reports it.
    normalized = f"{url.scheme}://{urlsplit(str(url)).netloc}"
    if str(url).removesuffix("/") != normalized:
        raise ValueError(f"{origin!r} has a path, query or fragment; use {normalized}")
    return normalized


Origin = Annotated[str, Field(title="origin"), AfterValidator(_normalize_origin)]
