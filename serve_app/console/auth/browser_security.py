"""Security headers and cross-site request forgery (CSRF) checks."""

from starlette.datastructures import Headers

from serve_app.protocol.errors import ForbiddenError

SECURITY_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "cross-origin-resource-policy": "same-origin",
    # With no-referrer, browsers would submit the console's own forms with "Origin: null".
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


def reject_cross_site_request(method: str, headers: Headers) -> None:
    """Browsers send Sec-Fetch-Site or Origin with unsafe methods, and pages cannot forge either."""
    if method in ("GET", "HEAD"):
        return
    if fetch_site := headers.get("sec-fetch-site"):
        is_same_origin = fetch_site in ("same-origin", "none")
    elif origin := headers.get("origin"):
        is_same_origin = origin.partition("://")[2] == headers.get("host")
    else:
        is_same_origin = True
    if not is_same_origin:
        raise ForbiddenError(
            "This request came from another site, so it was refused. "
            "A proxy in front of the gateway must forward the Host header."
        )


def is_behind_tls(scheme: str, headers: Headers) -> bool:
    scheme_hints = (scheme, headers.get("x-forwarded-proto", ""), headers.get("origin", ""))
    return any(value.startswith("https") for value in scheme_hints)
