"""The sign-in and sign-out routes, the home redirect and the error page."""

from fastapi import APIRouter, Request, Response

from serve_app.console.auth import authenticator
from serve_app.console.dependencies import ContextDep
from serve_app.console.input_parsing import get_form_text, parse_form
from serve_app.console.pages.layout import build_redirect, render_page
from serve_app.console.urls import get_relative_path
from serve_app.protocol.errors import ApiError, AuthenticationError

router = APIRouter()


def render_error_page(request: Request, error: ApiError) -> Response:
    if error.code != AuthenticationError.code:
        return render_page(request, "error", error=error)
    query = request.scope["query_string"].decode("latin-1")
    next_path = get_relative_path(request).rstrip("/") + (f"?{query}" if query else "")
    return build_redirect(request, "/sign-in", next=next_path if request.method == "GET" else None)


@router.get("")
@router.get("/")
async def redirect_to_home(context: ContextDep, request: Request) -> Response:
    return build_redirect(request, "/apps" if context.principal.is_admin else "/overview")


@router.get("/sign-in")
async def render_sign_in_page(request: Request) -> Response:
    return render_page(request, "sign_in", name="", next_path=request.query_params.get("next", ""))


@router.post("/sign-in")
async def submit_sign_in_form(request: Request) -> Response:
    form = await parse_form(request)
    name, next_path = get_form_text(form, "name"), get_form_text(form, "next")
    # `next_path` is appended to the console's base path, so it cannot be an open redirect.
    is_safe_path = next_path.startswith("/") and ".." not in next_path
    response = build_redirect(request, next_path if is_safe_path else "")
    try:
        await authenticator.sign_in(request, get_form_text(form, "key"), name, response)
    except ApiError as error:
        return render_page(request, "sign_in", error=error, name=name, next_path=next_path)
    return response


@router.post("/sign-out")
async def submit_sign_out_form(request: Request) -> Response:
    response = build_redirect(request, "/sign-in")
    await authenticator.sign_out(request, response)
    return response
