from contextlib import nullcontext
from unittest.mock import MagicMock

from serve_app.common.serialization import encode_message
from serve_app.gateway.contracts.model_calls import ModelCallSession
from serve_app.gateway.contracts.schemas import DiffBody
from serve_app.protocol.errors import ServiceUnavailableError
from serve_app.protocol.internal.replies import CallReply, decode_reply


async def test_model_is_disabled_after_a_503_from_another_deployment():
    reply = encode_message(CallReply.from_error(ServiceUnavailableError("No tokenizer.")))
    pipeline = MagicMock(settle_on_exit=nullcontext)
    pipeline.get_snapshot().resolve_model.return_value = None, None, []
    pipeline.count_max_prompt_tokens.side_effect = lambda _: decode_reply(reply, None)
    session = ModelCallSession(pipeline, None, MagicMock(), DiffBody("", "", model="chat"), 1000)

    await session.call_model("chat", [], max_tokens=10, timeout_s=1)
    result = await session.call_model("chat", [], max_tokens=10, timeout_s=1)

    assert result.error == "service_unavailable"
    assert pipeline.count_max_prompt_tokens.call_count == 1
