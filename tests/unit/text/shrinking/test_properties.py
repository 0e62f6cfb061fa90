import copy
import re
from collections import Counter
from typing import get_args

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from serve_app.config.policy import ShrinkStrategy
from serve_app.text.shrinking.plan import PromptDoesNotFitError
from tests.unit.text.shrinking.prompts import (
    IMAGE,
    QUESTION,
    FakePromptCounter,
    FakeSummarizer,
    generate_chinese,
    generate_english,
    join_texts,
    make_assistant_message,
    make_system_message,
    make_tool_round,
    make_user_message,
    run_shrink,
)

ALWAYS_KEEP_TEXT = "KEEP-THIS"
TEXT_FRAGMENTS = [
    ALWAYS_KEEP_TEXT,
    "# Title\n",
    "一、概述\n",
    "|a|b|\n|-|-|\n",
    "|1|2|\n" * 9,
    "\r\n",
    "\ufeff",
    "9" * 500,
    "\n第一条 甲方：付款。\n（一）好；\n",
    "\n4.2 Late Fees. These:\n(a) one;\n",
    "\n```\n",
    "\n3 / 9\n",
    "<table><tr><td>1</td></tr><tr><td>2</td></tr></table>",
]
STRATEGIES = get_args(ShrinkStrategy)
MARKERS = re.compile(r"(?:\[(?:…|Summary: The gist\.|Same as above: .*?|同上文：.*?)\]\n)+")
STUB = re.compile(r"\A\[(?:Result|结果)")
deterministic_settings = settings(derandomize=True, deadline=None, database=None, max_examples=150)

texts = st.lists(
    st.sampled_from(TEXT_FRAGMENTS)
    | st.text(max_size=20)
    | st.builds(generate_english, st.integers(1, 40))
    | st.builds(generate_chinese, st.integers(1, 30)),
    max_size=5,
).map("".join)
parts = texts | st.just(IMAGE) | texts.map(lambda text: {"type": "text", "text": text})
contents = texts | st.lists(parts, max_size=3)
tool_results = st.lists(texts, max_size=2)


@st.composite
def generate_cases(draw):
    messages = [make_system_message(draw(st.text(max_size=40)))]
    for turn in range(draw(st.integers(0, 3))):
        messages.append(make_user_message(draw(contents)))
        for index, result in enumerate(draw(tool_results)):
            messages += make_tool_round(f"{turn}.{index}", result)
        messages.append(make_assistant_message(draw(texts)))
    document = f"{generate_english(8)}{draw(texts)}"
    layouts = [[f"{document}\n\n{QUESTION}"], [f"{QUESTION}\n\n{document}"], [document, QUESTION]]
    messages += map(make_user_message, draw(st.sampled_from(layouts)))
    # `name` maps each output message to its input message.
    messages = [message | {"name": str(index)} for index, message in enumerate(messages)]
    target_tokens = max(
        1, FakePromptCounter().count_prompt(messages) * draw(st.integers(5, 99)) // 100
    )
    strategies = draw(st.lists(st.sampled_from(STRATEGIES), min_size=1, unique=True))
    return (
        messages,
        target_tokens,
        strategies,
        draw(st.none() | st.floats(0.05, 1)),
        draw(st.booleans()),
    )


class ReversingReranker:
    def score_passages(self, app, query, passages, timeout_s):
        return list(range(len(passages) // 2))


def try_shrink(case, preserve_order=True):
    messages, target_tokens, strategies, ratio, with_models = case
    rank_settings = {
        "always_keep": [ALWAYS_KEEP_TEXT],
        "keep_ratio": ratio,
        "preserve_order": preserve_order,
    }
    models = (
        {"summarizer": FakeSummarizer(), "reranker": ReversingReranker()} if with_models else {}
    )
    try:
        return run_shrink(
            messages, target_tokens, *strategies, paragraph_rank=rank_settings, **models
        )
    except PromptDoesNotFitError as error:
        return str(error)


@deterministic_settings
@given(generate_cases())
def test_shrinking_is_deterministic_and_does_not_mutate_input(case):
    original_case = copy.deepcopy(case)
    result = try_shrink(case)
    assert case == original_case
    assert result == try_shrink(case)
    if isinstance(result, str):
        assert re.search(rf" [1-9]\d* over the target of {case[1]}[.:]", result)
    else:
        assert result.removed
        assert result.strategies == [name for name in case[2] if name in result.strategies] != []


@deterministic_settings
@given(generate_cases(), st.booleans())
def test_protected_content_and_chat_structure_are_preserved(case, preserve_order):
    result = try_shrink(case, preserve_order)
    assume(not isinstance(result, str))
    messages, kept_messages = case[0], result.messages
    assert kept_messages[0] == messages[0]
    assert kept_messages[1]["role"] == "user"
    assert QUESTION in join_texts(*kept_messages)
    assert join_texts(*kept_messages).count(ALWAYS_KEEP_TEXT) == join_texts(*messages).count(
        ALWAYS_KEEP_TEXT
    )
    call_ids = [call["id"] for message in kept_messages for call in message.get("tool_calls", [])]
    assert call_ids == [
        message["tool_call_id"] for message in kept_messages if message["role"] == "tool"
    ]


@deterministic_settings
@given(generate_cases(), st.booleans())
def test_output_equals_original_with_marker_for_each_removed_range(case, preserve_order):
    result = try_shrink(case, preserve_order)
    assume(not isinstance(result, str))
    output_texts = {message["name"]: join_texts(message) for message in result.messages}
    for message_index, message in enumerate(case[0]):
        text = join_texts(message)
        gaps = [gap for gap in result.removed if gap.message == message_index]
        if message["name"] not in output_texts:
            assert [(gap.start, gap.end) for gap in gaps] == [(0, len(text))]
            continue
        if "compact_history" in result.strategies and STUB.search(output_texts[message["name"]]):
            assert [(gap.start, gap.end, gap.how) for gap in gaps] == [(0, len(text), "summarized")]
            continue
        offsets = [0, *(offset for gap in gaps for offset in (gap.start, gap.end)), len(text)]
        assert offsets == sorted(offsets)
        assert all(gap.start < gap.end for gap in gaps)
        kept_runs = [
            text[start:end] for start, end in zip(offsets[::2], offsets[1::2], strict=True)
        ]
        result_text = output_texts[message["name"]]
        if not preserve_order:
            assert Counter(MARKERS.sub("", result_text)) == Counter("".join(kept_runs))
        elif "[Summary" in result_text:
            assert MARKERS.sub("", result_text) == "".join(kept_runs)
        else:
            assert MARKERS.split(result_text) == kept_runs
