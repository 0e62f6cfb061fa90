import json
from itertools import pairwise

import pytest

from serve_app.text.shrinking.turns import find_tool_results
from tests.unit.text.shrinking.prompts import (
    CONTRACT,
    FACT,
    QUESTION,
    FakePromptCounter,
    generate_chat,
    generate_english,
    join_texts,
    make_assistant_message,
    make_system_message,
    make_user_message,
    run_shrink,
)

COMPACT = "compact_history"
TASKS = ["Migrate the billing tables. Leave audit.sql alone.", "迁移计费表，审计脚本保持原样。"]
# The formats of a call and of its result, for agents that use no native tool calls.
TEXT_FORMATS = {
    "xml": ("<open><path>{}</path></open>", "[open] Result:\n{}"),
    "unlabelled": ('<tool_call>{{"name": "open", "path": "{}"}}</tool_call>', "{}"),
    "react": ("Thought: look.\nAction: open {}", "Observation: {}"),
    "shell": ("```bash\ncat {}\n```", "<returncode>0</returncode>\n<output>{}</output>"),
    "code block": ("```sh\ncat {}\n```", "{}"),
    "chinese": ("调用 open({})", "工具返回结果：\n{}"),
}


def make_round(path, result, style="native", **arguments):
    if style != "native":
        call, template = TEXT_FORMATS[style]
        return [
            make_assistant_message(call.format(path)),
            make_user_message(template.format(result)),
        ]
    function = {"name": "open", "arguments": json.dumps({"path": path} | arguments)}
    return [
        {"role": "assistant", "content": None, "tool_calls": [{"id": path, "function": function}]},
        {"role": "tool", "tool_call_id": path, "content": result},
    ]


def generate_rounds(indices, style="native"):
    return [
        message
        for index in indices
        for message in make_round(f"file{index}", generate_english(16, index), style)
    ]


def start_run(task=TASKS[0]):
    return [make_system_message("Use tools."), make_user_message(task)]


@pytest.mark.parametrize("strategy", [COMPACT, "drop_oldest_turns"])
@pytest.mark.parametrize("style", ["native", *TEXT_FORMATS])
@pytest.mark.parametrize(
    ("task", "instruction"), [(TASKS[0], "Use UTC too."), (TASKS[1], "时区统一用北京时间")]
)
def test_agent_keeps_task_instructions_and_latest_result(task, instruction, style, strategy):
    messages = [*start_run(task), *generate_rounds(range(10), style)]
    for index, text in enumerate([instruction, "continue", "继续"], 1):
        messages += [make_assistant_message("Paused."), make_user_message(text)]
        messages += generate_rounds(range(10 * index, 10 * index + 10), style)
    result = run_shrink(messages, 1500, strategy)
    assert result.messages[:2] == messages[:2]
    assert make_user_message(instruction) in result.messages
    assert result.messages[-2:] == messages[-2:]
    assert result.token_count > 750
    assert all(first["role"] != second["role"] for first, second in pairwise(result.messages))


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        ("```python\nprint(1)\n```", "Now make it faster.\nKeep the names."),
        ("```sh\nmake\n```", "Building a target.\n" * 30 + "\nPlease explain the delay."),
        ("<b>Done</b>", "No, leave the tests alone"),
        ("It rained.", "Result: we stayed at home."),
    ],
)
def test_user_reply_is_not_tool_result(reply, text):
    messages = [make_user_message("Hi"), make_assistant_message(reply), make_user_message(text)]
    assert not find_tool_results(messages)


@pytest.mark.parametrize("round_count", [12, 80])
@pytest.mark.parametrize("error", ["KeyError: 'tenant'", "连接数据库失败"])
def test_old_result_keeps_paths_identifiers_and_errors(round_count, error):
    details = ["src/账单/ledger.py", "ORD-88213", "parse_invoice", error]
    old_result = generate_english(30) + "\n".join(["", *details, generate_english(30, 1)])
    messages = [*start_run(), *make_round("log", old_result), *generate_rounds(range(round_count))]
    result = run_shrink(messages, 2000, COMPACT)
    kept_text = join_texts(*result.messages)
    assert all(detail in kept_text for detail in details)
    assert old_result not in kept_text
    assert (3, 0, len(old_result)) in [(gap.message, gap.start, gap.end) for gap in result.removed]


@pytest.mark.parametrize(("later_path", "later_seed"), [("config", 2), ("copy", 1)])
def test_superseded_result_is_shortened_first(later_path, later_seed):
    messages = [
        *start_run(),
        *generate_rounds([7]),
        *make_round("config", generate_english(120, 1)),
        *make_round(later_path, generate_english(120, later_seed)),
    ]
    messages[-3]["content"] *= 3
    result = run_shrink(messages, 3500, COMPACT)
    assert [gap.message for gap in result.removed] == [5]


def test_long_arguments_of_old_call_remain_valid_json():
    old_round = make_round("new.py", "Saved.", content=generate_english(100))
    result = run_shrink([*start_run(), *old_round, *generate_rounds(range(9))], 2000, COMPACT)
    arguments = json.loads(result.messages[2]["tool_calls"][0]["function"]["arguments"])
    assert arguments["path"] == "new.py"
    assert len(arguments["content"]) < 250


def test_escaped_lone_surrogate_in_old_call_remains_escaped():
    old_round = make_round("new.py", "Saved.", content="\ud83d" + generate_english(20))
    result = run_shrink([*start_run(), *old_round, *generate_rounds(range(10))], 2000, COMPACT)
    assert result.messages[2] == old_round[0]


@pytest.mark.parametrize("style", ["native", "xml"])
def test_most_agent_steps_only_append_to_prompt(style):
    messages = [*start_run(), *generate_rounds(range(60), style)]
    results = [
        run_shrink(messages[:length], 4000, "deduplicate", COMPACT, "paragraph_rank")
        for length in range(60, len(messages), 2)
    ]
    changes = [later.messages[:-2] != earlier.messages for earlier, later in pairwise(results)]
    assert sum(changes) <= len(changes) / 5
    assert min(result.token_count for result in results) > 2000


def test_cached_replay_equals_full_replay():
    messages = [*start_run(), *generate_rounds(range(40))]
    for length in range(40, len(messages), 2):
        cached_result = run_shrink(messages[:length], 2000, COMPACT, app="stepwise")
        assert cached_result == run_shrink(messages[:length], 2000, COMPACT, app=f"new-{length}")


def test_cached_replay_is_not_reused_for_template_with_other_overhead():
    class VerboseCounter(FakePromptCounter):
        def count_prompt(self, messages):
            tool_count = sum(message["role"] == "tool" for message in messages)
            return super().count_prompt(messages) + 20 * tool_count

    messages = [*start_run(), *generate_rounds(range(30))]
    run_shrink(messages[:-2], 2000, COMPACT, counter=VerboseCounter())
    assert run_shrink(messages, 2000, COMPACT) == run_shrink(messages, 2000, COMPACT, app="new")


def test_oversized_latest_result_is_ranked():
    messages = [*start_run(QUESTION), *generate_rounds(range(20)), *make_round("lease", CONTRACT)]
    result = run_shrink(messages, 1000, COMPACT, "paragraph_rank")
    assert FACT in result.messages[-1]["content"]
    assert result.strategies == [COMPACT, "paragraph_rank"]


def test_result_fits_template_with_large_message_overhead():
    class VerboseCounter(FakePromptCounter):
        def count_prompt(self, messages):
            return super().count_prompt(messages) + 30 * len(messages)

    result = run_shrink(generate_chat(200), 2000, COMPACT, counter=VerboseCounter())
    assert result.token_count > 1000


@pytest.mark.parametrize(
    ("instruction", "fact", "question"),
    [
        ("From now on, give prices in yen.", "My sister adopted a beagle.", "Who has a beagle?"),
        ("以后的回答都用繁体字。", "我妹妹上个月领养了一只小狗。", "是谁领养了小狗？"),
    ],
)
def test_chat_keeps_instructions_relevant_turns_and_latest_turn(instruction, fact, question):
    messages = generate_chat(200)
    messages[41], messages[121] = make_user_message(instruction), make_user_message(fact)
    messages[-1] = make_user_message(question)
    result = run_shrink(messages, 1000, COMPACT)
    assert all(messages[index] in result.messages for index in (1, 41, 121, 122))
    assert result.messages[-3:] == messages[-3:]
    assert result.token_count > 800
    assert all(first["role"] != second["role"] for first, second in pairwise(result.messages))


def test_turn_with_too_many_replies_for_markers_does_not_displace_later_turns():
    replies = [make_assistant_message(generate_english(1, index)) for index in range(200)]
    chat = generate_chat(12)[1:]
    result = run_shrink([make_user_message("Go"), *replies, *chat], 1000, COMPACT)
    assert result.messages == chat


def test_relevant_result_of_earlier_turn_is_kept_whole():
    lookup = make_round("lease", f"{generate_english(6)}{FACT}")
    messages = [*start_run(), *lookup, *generate_rounds(range(40))]
    messages += [make_assistant_message("Done."), make_user_message(QUESTION)]
    assert lookup[1] in run_shrink(messages, 1500, COMPACT).messages


@pytest.mark.parametrize("question", ["How many mariners?", "有多少水手？"])
def test_chat_turn_is_recalled_by_meaning(question, embedder):
    messages = generate_chat(100)
    messages[61], messages[-1] = (
        make_user_message("We hired nine sailors."),
        make_user_message(question),
    )
    assert messages[61] in run_shrink(messages, 500, COMPACT, embedder=embedder).messages


def test_advice_reports_failed_embedding_model():
    result = run_shrink(generate_chat(50), 500, COMPACT, embedder_status="failed")
    assert "embedding model failed" in result.advice[-1]
