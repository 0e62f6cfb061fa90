"""Applies a draft policy to a text, as a preview request."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from serve_app.console.context import ConsoleContext
from serve_app.protocol.adapters import ChatAdapter
from serve_app.protocol.context_report import ContextReport, RemovedRange
from serve_app.protocol.errors import BadRequestError
from serve_app.protocol.files import encode_data_url, parse_file
from serve_app.protocol.request import PositiveInt64
from serve_app.router.control.policy_validation import validate_owner_policy
from serve_app.text.files.model import ExtractedText, find_page_range

# The `user` of a trial's row in the ledger.
CONSOLE_USER = "console"
_PREVIEW_ENDPOINT = "/v1/context/preview"
_UPLOAD_NAME = "upload"


class PolicyTrialBody(Struct, frozen=True, forbid_unknown_fields=True):
    policy: dict[str, Any]
    text: str = ""
    # Overrides `text`. Base64-encoded in JSON.
    file: bytes | None = None
    encoding: Annotated[str, Meta(max_length=40)] | None = None
    question: Annotated[str, Meta(max_length=10_000)] = ""
    max_input_tokens: PositiveInt64 | None = None
    model: str | None = None


class TrialSegment(Struct, frozen=True):
    fate: Literal["kept", "dropped", "summarized"]
    text: str
    heading: str | None = None
    tokens: int | None = None
    # The first and last page of a removed segment of a PDF.
    pages: tuple[int, int] | None = None


class PolicyTrialResult(Struct, frozen=True):
    # The input text, split into consecutive segments.
    pieces: list[TrialSegment]
    sent: str
    context_report: ContextReport
    charged_tokens: int


async def extract_upload(
    context: ConsoleContext, app_name: str | None, name: str, content: bytes, encoding: str | None
) -> ExtractedText:
    """Extract a file in the app's queue and cache. This adds no row to the ledger."""
    pipeline = context.backend.pipeline
    request_context = pipeline.create_context(_PREVIEW_ENDPOINT, "", needs_log_line=False)
    request_context.record_app(context.principal.get_editable_app(app_name))
    file = parse_file({"filename": name, "file_data": encode_data_url(content, encoding)}, "file")
    with pipeline.settle_on_exit(request_context):
        return (await pipeline.file_extractor.extract_files([file], request_context))[0]


async def run_trial(
    context: ConsoleContext,
    app_name: str | None,
    trial: PolicyTrialBody,
    upload: ExtractedText | None = None,
) -> PolicyTrialResult:
    """`upload` is a file that has been extracted already. It overrides `trial.text`."""
    app, config = context.principal.get_editable_app(app_name), context.config
    policy = validate_owner_policy(trial.policy, config, app)
    if trial.file is not None:
        upload = await extract_upload(context, app_name, _UPLOAD_NAME, trial.file, trial.encoding)
    source = upload or ExtractedText(trial.text)
    text = source.text
    if not text.strip():
        raise BadRequestError("Paste a text, or choose a file, to try the policy on.", "text")
    question = trial.question.strip()
    content = f"{text}\n\n{question}" if question else text
    body = {
        "model": trial.model or next(iter(config.get_allowed_models(app)), ""),
        "user": CONSOLE_USER,
        "messages": [{"role": "user", "content": content}],
        "context_budget": {"max_input_tokens": trial.max_input_tokens, "query": question or None},
    }
    # Replace only the policy: the app's input cap, budget and models still apply.
    trial_app = app.model_copy(update={"truncate_policy": policy})
    request = ChatAdapter().parse_request(msgspec.json.encode(body))
    request_context = context.backend.accept_request(_PREVIEW_ENDPOINT, trial_app)
    state = context.backend.pipeline.resolve_request(request, trial_app, request_context)
    routed = await context.backend.pipeline.handle_request(state, sink=None)
    routed.report.advice = [*source.list_warnings(_UPLOAD_NAME), *routed.report.advice]
    return PolicyTrialResult(
        list(_split_segments(content, source.page_starts, routed.report.removed)),
        msgspec.json.decode(routed.prompt_json)[0]["content"],
        routed.report,
        request_context.record.total_tokens,
    )


def _split_segments(
    text: str, page_starts: list[int], removed_ranges: list[RemovedRange]
) -> Iterator[TrialSegment]:
    offset = 0
    for removal in removed_ranges:
        if removal.start > offset:
            yield TrialSegment("kept", text[offset : removal.start])
        yield TrialSegment(
            removal.how,
            text[removal.start : removal.end],
            removal.heading,
            removal.tokens,
            find_page_range(page_starts, removal.start, removal.end),
        )
        offset = removal.end
    if offset < len(text):
        yield TrialSegment("kept", text[offset:])
