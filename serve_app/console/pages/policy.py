"""The policy editor, policy trial and policy history pages."""

import contextlib

from fastapi import APIRouter, Request, Response
from msgspec.structs import replace
from starlette.datastructures import FormData, UploadFile

from serve_app.console.context import ConsoleContext
from serve_app.console.dependencies import AUTH_DEPENDENCIES, ContextDep, VersionCursorParam
from serve_app.console.input_parsing import convert_fields, get_form_text, parse_form
from serve_app.console.pages import policy_form
from serve_app.console.pages.layout import build_redirect, render_page
from serve_app.console.services import operations, policies, policy_trials
from serve_app.console.services.usage import DEFAULT_PAGE_SIZE, PageSize
from serve_app.protocol.errors import ApiError, ConflictError
from serve_app.text.files.model import ExtractedText

_TRIAL_FIELDS = ("question", "max_input_tokens", "model", "encoding")
_NON_POLICY_FIELDS = (*_TRIAL_FIELDS, "text", "note", "based_on")
# Placeholder that lets the submitted form be redisplayed while the Router is unreachable.
_UNKNOWN_POLICY = policies.CurrentPolicy("", 0, {}, [], [], [])

router = APIRouter(dependencies=AUTH_DEPENDENCIES)


@router.get("/policy")
async def render_policy_page(
    context: ContextDep, request: Request, app: str | None = None
) -> Response:
    current_policy = await policies.get_current_policy(context, app)
    form_values = dict.fromkeys(_NON_POLICY_FIELDS, "") | {"based_on": str(current_policy.version)}
    return await _render_editor(
        context,
        request,
        current_policy,
        policy_form.encode_policy(current_policy.policy),
        form_values,
    )


@router.post("/policy")
async def submit_policy_form(
    context: ContextDep, request: Request, app: str | None = None
) -> Response:
    app = context.principal.get_editable_app(app).app
    form = await parse_form(request)
    policy_fields, action = policy_form.extract_policy_fields(form), get_form_text(form, "action")
    form_values = {name: get_form_text(form, name) for name in _NON_POLICY_FIELDS}
    current_policy = _UNKNOWN_POLICY
    try:
        current_policy = await policies.get_current_policy(context, app)
        policy = policy_form.decode_policy(policy_fields, current_policy.policy)
        if action not in ("save", "stage"):
            upload = await _extract_upload(context, app, form)
            # Browsers submit a textarea's line breaks as CRLF.
            form_values["text"] = (
                upload.text if upload else form_values["text"].replace("\r\n", "\n")
            )
            fields = {name: form_values[name] for name in _TRIAL_FIELDS} | {"policy": policy}
            trial = replace(
                convert_fields(fields, policy_trials.PolicyTrialBody), text=form_values["text"]
            )
            trial_result = await policy_trials.run_trial(context, app, trial, upload)
            return await _render_editor(
                context, request, current_policy, policy_fields, form_values, trial_result
            )
        update_fields = {
            "policy": policy,
            "based_on": form_values["based_on"],
            "note": form_values["note"],
            "staged": action == "stage",
        }
        await policies.save_policy(
            context, app, convert_fields(update_fields, policies.PolicyUpdateBody)
        )
    except ApiError as error:
        if error.code == ConflictError.code:
            # The page reports the conflict, so a second submission is a deliberate overwrite.
            form_values["based_on"] = str(current_policy.version)
        return await _render_editor(
            context, request, current_policy, policy_fields, form_values, error=error
        )
    finally:
        await form.close()
    if action == "stage":
        return build_redirect(request, "/health", app=app, done="staged")
    return build_redirect(request, "/history", app=app, done="saved")


async def _extract_upload(
    context: ConsoleContext, app: str, form: FormData
) -> ExtractedText | None:
    file = form.get("file")
    if not (isinstance(file, UploadFile) and file.filename):
        return None
    return await policy_trials.extract_upload(
        context, app, file.filename, await file.read(), get_form_text(form, "encoding") or None
    )


async def _render_editor(
    context: ConsoleContext,
    request: Request,
    current_policy: policies.CurrentPolicy,
    policy_fields: policy_form.FormFields,
    form_values: dict[str, str],
    trial_result: policy_trials.PolicyTrialResult | None = None,
    error: ApiError | None = None,
) -> Response:
    app = context.principal.get_readable_app(request.query_params.get("app")).app
    active_trips, running_rollouts = [], []
    with contextlib.suppress(ApiError):
        if current_policy is not _UNKNOWN_POLICY:
            active_trips = [
                trip for trip in (await operations.get_health(context, app)).tripped if trip.acting
            ]
            running_rollouts = [
                rollout
                for rollout in await operations.list_rollouts(context, app)
                if rollout.state == "running" and "truncate_policy" in rollout.change
            ]
    return render_page(
        request,
        "policy",
        app,
        error,
        current_policy=current_policy,
        policy_fields=policy_fields,
        form_values=form_values,
        trial_result=trial_result,
        is_trial="tried" in request.query_params,
        active_trips=active_trips,
        running_rollouts=running_rollouts,
        span_types=list(context.config.all_span_types),
    )


@router.get("/history")
async def render_history_page(
    context: ContextDep,
    request: Request,
    app: str | None = None,
    limit: PageSize = DEFAULT_PAGE_SIZE,
    before: VersionCursorParam = None,
) -> Response:
    current_policy = await policies.get_current_policy(context, app)
    return render_page(
        request,
        "history",
        current_policy.app,
        current_policy=current_policy,
        revisions=await policies.list_revisions(context, current_policy.app, limit, before),
    )


@router.post("/history")
async def roll_back_policy(
    context: ContextDep, request: Request, app: str | None = None
) -> Response:
    await policies.roll_back_policy(
        context, app, convert_fields(await parse_form(request), policies.PolicyRollbackBody)
    )
    return build_redirect(request, "/history", app=app, done="rolled_back")
