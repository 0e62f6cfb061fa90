"""The Jinja environment, navigation entries and rendering helpers shared by all pages."""

from functools import partial
from typing import Any

import jinja2
from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from serve_app.console import assets
from serve_app.console.context import ConsoleContext
from serve_app.console.pages import formatting, policy_form
from serve_app.console.services.policies import diff_policies
from serve_app.console.urls import build_url, get_relative_path
from serve_app.protocol.errors import ApiError

# Navigation entries. A new page needs an entry here, a route and a template.
GATEWAY_PAGES = {
    "/apps": "Apps",
    "/usage": "Usage",
    "/fleet": "Fleet",
    "/grants": "Grants",
    "/activity": "Activity",
    "/audit": "Audit",
}
APP_PAGES = {
    "/overview": "Overview",
    "/usage": "Usage",
    "/requests": "Requests",
    "/health": "Health",
    "/policy": "Policy",
    "/history": "History",
    "/compare": "Compare",
}
# Redirects pass a key, not the text, so that a crafted link cannot inject a message.
_NOTICES = {
    "saved": "Saved. This policy applies from the next request.",
    "staged": "The rollout has started. The policy is promoted unless it causes a regression.",
    "rolled_back": "Rolled back. This policy applies from the next request.",
    "stopped": "The rollout has stopped.",
    "granted": "The grant is active.",
    "revoked": "The grant is revoked.",
}

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("serve_app.console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {
    "number": formatting.format_number,
    "compact": formatting.format_compact,
    "significant": formatting.format_significant,
    "percent": formatting.format_percent,
    "plural": formatting.format_count,
    "duration": formatting.format_duration,
    "latency": formatting.format_latency,
}
_templates.globals |= {
    "GATEWAY_PAGES": GATEWAY_PAGES,
    "APP_PAGES": APP_PAGES,
    "ASSET_VERSION": assets.VERSION,
    "policy_form": policy_form,
    "diff_policies": diff_policies,
}


def render_page(
    request: Request,
    /,
    template: str,
    app: str | None = None,
    error: ApiError | None = None,
    **template_values: Any,
) -> Response:
    """Renders `template` with the shared context. `app` selects the navigation's app section."""
    context: ConsoleContext | None = getattr(request.state, "context", None)
    time_zone = context.time_zone if context else None
    html = _templates.get_template(f"{template}.html").render(
        principal=context and context.principal,
        time_zone=time_zone,
        app=app,
        error=error,
        current_path=get_relative_path(request),
        build_url=partial(build_url, request),
        format_time=partial(formatting.format_time, time_zone),
        notice=_NOTICES.get(request.query_params.get("done", "")),
        **template_values,
    )
    return HTMLResponse(
        html, error.status if error else 200, error.get_headers() if error else None
    )


def build_redirect(request: Request, path: str, /, **query: object) -> Response:
    return RedirectResponse(build_url(request, path, **query), 303)
