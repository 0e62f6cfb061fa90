"""Serves static assets at URLs that are versioned by a content hash."""

import hashlib
from pathlib import Path

from fastapi import APIRouter, Request, Response

from serve_app.protocol.errors import NotFoundError

_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_ASSETS = {
    file.name: (file.read_bytes(), _MEDIA_TYPES[file.suffix])
    for file in sorted(Path(__file__).with_name("static").iterdir())
    if file.suffix in _MEDIA_TYPES
}
VERSION = hashlib.sha256(b"".join(body for body, _ in _ASSETS.values())).hexdigest()[:12]

router = APIRouter()


@router.get("/static/{name}")
async def serve_asset(request: Request, name: str) -> Response:
    if (asset := _ASSETS.get(name)) is None:
        raise NotFoundError("The console has no static asset with this name.")
    # Disable caching if `v` is another release's version, as it can be during a rolling upgrade.
    cache_control = "max-age=31536000" if request.query_params.get("v") == VERSION else "no-store"
    return Response(asset[0], headers={"cache-control": cache_control}, media_type=asset[1])
