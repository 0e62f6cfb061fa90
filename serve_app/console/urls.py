"""Builds console URLs. Names go in the query string, where "/" and ".." are not special."""

from urllib.parse import quote, urlencode

from starlette.requests import Request

ROOT_PATH = "/console"


def get_base_path(request: Request) -> str:
    return quote(request.scope.get("root_path", "").rstrip("/")) + ROOT_PATH


def get_relative_path(request: Request) -> str:
    """Returns the request path without the proxy's root path and `ROOT_PATH`."""
    path: str = request.scope["path"].removeprefix(request.scope.get("root_path", "").rstrip("/"))
    return path.removeprefix(ROOT_PATH)


def build_url(request: Request, path: str, /, **query: object) -> str:
    parameters = {name: value for name, value in query.items() if value not in (None, "")}
    return get_base_path(request) + path + (f"?{urlencode(parameters)}" if parameters else "")
