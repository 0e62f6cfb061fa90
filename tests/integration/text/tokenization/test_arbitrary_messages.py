"""Any JSON in `messages` is counted or rejected, and never crashes the counter."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from serve_app.protocol.errors import BadRequestError
from serve_app.text.tokenization.counter import TokenizationSpec
from serve_app.text.tokenization.prompt_counting import CountJob, count_prompt

MESSAGE_KEYS = (
    "role content type text tool_calls function name arguments image_url url tools reasoning"
)
JSON_STRATEGY = st.recursive(
    st.none() | st.integers(-1, 1) | st.sampled_from(["", "user", "assistant", "system", "text"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(MESSAGE_KEYS.split()), inner)
    ),
    max_leaves=12,
)
MESSAGE_STRATEGY = st.fixed_dictionaries(
    {"role": st.sampled_from(["user", "assistant", "developer", "tool"]) | JSON_STRATEGY},
    optional=dict.fromkeys(["content", "tool_calls", "tools", "name", "task"], JSON_STRATEGY),
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(messages=st.lists(MESSAGE_STRATEGY, max_size=3))
def test_arbitrary_messages_are_counted_or_rejected_with_400(smol_model, messages):
    body = json.dumps({"messages": messages}).encode()
    try:
        result = count_prompt(CountJob("chat", body, [TokenizationSpec(smol_model)]))
    except BadRequestError as error:
        assert "messages" in error.param
    else:
        assert result.counts[0].max_sequence_tokens > 0
