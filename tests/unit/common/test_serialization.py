import pytest
from msgspec import Struct, field

from serve_app.common.serialization import decode_message, encode_message
from serve_app.config.spans import BUILTIN_SPAN_TYPES
from serve_app.protocol.errors import ApiError, ConflictError, ServiceUnavailableError
from serve_app.protocol.internal.replies import CallReply, decode_reply
from serve_app.text.shrinking.job import SummaryUsage
from serve_app.text.spans.job import SpanJob


class NextReleaseUsage(Struct):
    """`SummaryUsage` with one field renamed, one removed and one added."""

    token_count: int = field(name="tokens")
    cached_tokens: int = 0


def test_message_decodes_across_renamed_added_and_removed_fields():
    newer = decode_message(encode_message(SummaryUsage(7, 2)), NextReleaseUsage)
    assert newer == NextReleaseUsage(7, 0)
    older = decode_message(encode_message(NextReleaseUsage(7, 3)), SummaryUsage)
    assert older == SummaryUsage(7, 0)


def test_config_in_a_job_round_trips():
    job = SpanJob("app", "甲方应付款。", BUILTIN_SPAN_TYPES, None)
    assert decode_message(encode_message(job), SpanJob) == job


@pytest.mark.parametrize(
    "error", [ConflictError("Stale version.", "based_on"), ServiceUnavailableError("Busy.")]
)
def test_remote_error_keeps_status_body_and_headers(error):
    with pytest.raises(ApiError) as raised:
        decode_reply(encode_message(CallReply.from_error(error)), SummaryUsage)
    assert raised.value.status == error.status
    assert raised.value.to_dict() == error.to_dict()
    assert raised.value.get_headers() == error.get_headers()


@pytest.mark.parametrize(("result", "result_type"), [(None, None), (b"\x00", bytes)])
def test_reply_returns_its_result(result, result_type):
    assert decode_reply(encode_message(CallReply(result)), result_type) == result
