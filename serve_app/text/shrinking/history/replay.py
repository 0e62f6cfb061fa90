"""Compacts the tool rounds of an agent run in few, large steps.

The gateway has no session for a run, so each request replays it round by round. A decision depends
only on the rounds before it, so each step repeats the decisions of the previous step, and the
prompt's prefix changes only when the history exceeds its budget again.
"""

import hashlib

import msgspec

from serve_app.common.cache import hash_text
from serve_app.common.preemption import check_preemption
from serve_app.text.language.sentences import is_chinese
from serve_app.text.shrinking import caches
from serve_app.text.shrinking.history import stubs
from serve_app.text.shrinking.history.conversation import Conversation, MessageSelection
from serve_app.text.shrinking.history.replay_state import ReplayState, RoundState
from serve_app.text.shrinking.message_texts import count_images, format_tool_calls
from serve_app.text.shrinking.turns import MessageGroup

# Fractions of the token budget. A compaction reduces the history to `_LOW_WATERMARK`, but a large
# latest round does not reduce the earlier ones below `_MIN_EARLIER_FRACTION`.
_LOW_WATERMARK, _MIN_EARLIER_FRACTION = 0.6, 0.35
# If the stubs exceed the first fraction, the oldest are merged into a digest, down to the second.
_MAX_STUBS_FRACTION, _MERGED_STUBS_FRACTION = 0.45, 0.15
_STUB_FRACTION, _DIGEST_FRACTION = 0.02, 0.15
_MIN_STUB_CHARS, _MAX_STUB_CHARS = 120, 1200
_CHARS_PER_TOKEN = 3.5
# A result is superseded if later results repeat this fraction of its lines.
_MIN_REPEATED_FRACTION = 0.8
_MAX_TASK_CHARS = 20_000
_MAX_RESUME_ROUNDS = 4

# The labels of a stub and of a digest, by whether the task is in Chinese.
_LABELS = {
    False: ("Result omitted", "Result and earlier steps omitted"),
    True: ("结果已省略", "结果及更早的步骤已省略"),
}


def replay_tool_rounds(
    conversation: Conversation, groups: list[MessageGroup], token_budget: int
) -> MessageSelection:
    """Fit `groups` in `token_budget`. The last is kept whole, and is oversized if it cannot fit."""
    if not groups:
        return MessageSelection()
    replay = _Replay(conversation, token_budget)
    replay.add_rounds(groups)
    return replay.build_selection()


class _Replay:
    def __init__(self, conversation: Conversation, token_budget: int) -> None:
        self._conversation, self._token_budget = conversation, token_budget
        task_turn = next(turn for turn in conversation.turns if turn.tool_rounds)
        task = conversation.texts[task_turn.dialogue[0]][:_MAX_TASK_CHARS]
        self._task_hash, self._task_subwords = hash_text(task), stubs.extract_subwords(task)
        self._stub_label, self._digest_label = _LABELS[is_chinese(task)]
        stub_chars = _STUB_FRACTION * token_budget * _CHARS_PER_TOKEN
        self._stub_chars = min(max(stub_chars, _MIN_STUB_CHARS), _MAX_STUB_CHARS)
        self._state = ReplayState(conversation.measure_round_overhead())

    def add_rounds(self, groups: list[MessageGroup]) -> None:
        """Resume from the state of a recent step if it is cached. The result is the same."""
        app, keys = self._conversation.plan.app, self._hash_prefixes(groups)
        for start in range(len(groups) - 1, max(len(groups) - 1 - _MAX_RESUME_ROUNDS, 0), -1):
            if cached_state := caches.REPLAY_CACHE.get(app, keys[start - 1]):
                self._state = cached_state.copy()
                break
        else:
            start = 0
        for group in groups[start:]:
            self._add_round(group)
        caches.REPLAY_CACHE.put(app, keys[-1], self._state.copy())

    def _add_round(self, group: MessageGroup) -> None:
        state = self._state
        check_preemption()
        token_count = self._conversation.sum_tokens(group) + state.overhead_tokens
        state.rounds.append(RoundState(group, token_count))
        state.token_count += token_count
        if state.token_count > self._token_budget:
            min_tokens = _MIN_EARLIER_FRACTION * self._token_budget + token_count
            self._compact_rounds(max(_LOW_WATERMARK * self._token_budget, min_tokens))

    def build_selection(self) -> MessageSelection:
        state = self._state
        latest_round = state.rounds[-1]
        is_oversized = latest_round.token_count > self._token_budget
        if not is_oversized:
            # The next step's replay does not repeat this, so these rounds return in its prompt.
            self._compact_rounds(self._token_budget)
            while state.token_count > self._token_budget:
                state.token_count -= state.rounds.pop(-2).token_count
        return MessageSelection(
            {index for tool_round in state.rounds for index in tool_round.indices},
            {
                index: stub
                for tool_round in state.rounds
                for index, stub in tool_round.stubs.items()
            },
            set(latest_round.indices) if is_oversized else set(),
        )

    def _compact_rounds(self, max_tokens: float) -> None:
        """Shorten the rounds before the latest, until all are stubs or fit in `max_tokens`."""
        state = self._state
        for tool_round in self._order_rounds() if state.token_count > max_tokens else ():
            self._shorten_round(tool_round, max_tokens - state.token_count + tool_round.token_count)
            if state.stub_tokens > _MAX_STUBS_FRACTION * self._token_budget:
                min_tokens = _MERGED_STUBS_FRACTION * self._token_budget
                excess_tokens = max(state.token_count - max_tokens, 1)
                self._merge_oldest_stubs(max(min_tokens, state.stub_tokens - excess_tokens))
            if state.token_count <= max_tokens or not tool_round.is_stub:
                return

    def _order_rounds(self) -> list[RoundState]:
        """Return the earlier rounds that are not stubs: superseded ones first, then the oldest."""
        state = self._state
        messages, texts = self._conversation.messages, self._conversation.texts
        later_calls: set[str] = set()
        later_lines: set[str] = set()
        is_superseded = {}
        for tool_round in reversed(state.rounds):
            if tool_round.is_stub:
                continue
            call_index, *result_indices = tool_round.indices
            call = format_tool_calls(messages[call_index]) or texts[call_index]
            lines = {line for index in result_indices for line in texts[index].split("\n")}
            is_repeated = len(lines & later_lines) > _MIN_REPEATED_FRACTION * len(lines)
            is_superseded[tool_round] = is_repeated or call in later_calls
            later_calls.add(call)
            later_lines |= lines
        del is_superseded[state.rounds[-1]]
        return sorted(is_superseded, key=is_superseded.__getitem__)[::-1]

    def _shorten_round(self, tool_round: RoundState, max_tokens: float) -> None:
        """Replace each result with a stub, and add an excerpt if `max_tokens` has room for one."""
        state = self._state
        check_preemption()
        messages, texts = self._conversation.messages, self._conversation.texts
        call_index, *result_indices = tool_round.indices
        contents, tool_round.identifiers = {}, []
        for index in result_indices:
            digest = self._get_digest(texts[index])
            identifiers = stubs.select_items(
                digest.identifiers, self._stub_chars, state.stub_identifiers
            )
            lines = stubs.select_items(digest.key_lines, 2 * self._stub_chars)
            stub = stubs.format_stub(self._stub_label, identifiers, lines)
            tool_round.identifiers += identifiers
            if len(stub) < len(texts[index]) or count_images(messages[index]):
                contents[index] = stub
        tool_round.stubs = {}
        if (call := stubs.clip_tool_call(messages[call_index])) != messages[call_index]:
            tool_round.stubs[call_index] = call
        self._replace_contents(tool_round, contents)

        spare_tokens = max_tokens - tool_round.token_count
        if contents and spare_tokens * _CHARS_PER_TOKEN > 2 * self._stub_chars:
            fraction = spare_tokens / self._conversation.sum_tokens(contents)
            for index in contents:
                excerpt = stubs.clip_text(texts[index], int(fraction * len(texts[index])))
                contents[index] = f"{contents[index]}\n{excerpt}" if fraction < 1 else texts[index]
            self._replace_contents(tool_round, contents)
        else:
            tool_round.is_stub = True
            state.stub_tokens += tool_round.token_count
            state.stub_identifiers.update(tool_round.identifiers)

    def _merge_oldest_stubs(self, max_tokens: float) -> None:
        """Reduce the stubs to `max_tokens`, plus one that holds a digest of the dropped ones."""
        state = self._state
        messages, texts = self._conversation.messages, self._conversation.texts
        merged_rounds, state.stub_identifiers = [], set()
        for tool_round in state.rounds:
            if not tool_round.is_stub:
                continue
            if state.stub_tokens > max_tokens:
                merged_rounds.append(tool_round)
                state.stub_tokens -= tool_round.token_count
            else:
                state.stub_identifiers.update(tool_round.identifiers)
        groups = [tool_round.indices for tool_round in merged_rounds]
        digest = state.run_digest.add_rounds(
            [
                self._get_digest(texts[index] + format_tool_calls(messages[index]))
                for index, *_ in groups
            ],
            [self._get_digest(texts[index]) for group in groups for index in group[1:]],
        )

        holder = merged_rounds.pop()
        max_chars = _DIGEST_FRACTION * self._token_budget * _CHARS_PER_TOKEN
        holder.identifiers = stubs.select_items(
            digest.identifiers, max_chars, state.stub_identifiers
        )
        lines = stubs.select_items(digest.key_lines, max(max_chars / 4, self._stub_chars))[::-1]
        content = stubs.format_stub(self._digest_label, holder.identifiers, lines)
        self._replace_contents(holder, {holder.indices[-1]: content})
        state.stub_tokens += holder.token_count
        state.stub_identifiers.update(holder.identifiers)
        state.token_count -= sum(tool_round.token_count for tool_round in merged_rounds)
        dropped_rounds = set(merged_rounds)
        state.rounds = [
            tool_round for tool_round in state.rounds if tool_round not in dropped_rounds
        ]

    def _replace_contents(self, tool_round: RoundState, contents: dict[int, str]) -> None:
        state = self._state
        conversation = self._conversation
        for index, content in contents.items():
            tool_round.stubs[index] = conversation.messages[index] | {"content": content}
            if content == conversation.texts[index]:
                del tool_round.stubs[index]
        token_count = state.overhead_tokens
        token_count += sum(conversation.estimate_tokens(list(tool_round.stubs.values())))
        token_count += conversation.sum_tokens(set(tool_round.indices) - tool_round.stubs.keys())
        state.token_count += token_count - tool_round.token_count
        tool_round.token_count = token_count

    def _hash_prefixes(self, groups: list[MessageGroup]) -> list[bytes]:
        """Return, for each round, a hash of all inputs of the state after it."""
        conversation = self._conversation
        digest = hashlib.sha256(self._task_hash)
        settings = self._token_budget, self._state.overhead_tokens
        digest.update(f"{conversation.counter.tokenizer_name} {settings}".encode())
        keys = []
        for group in groups:
            digest.update(
                msgspec.json.encode({index: conversation.messages[index] for index in group})
            )
            keys.append(digest.digest())
        return keys

    def _get_digest(self, text: str) -> stubs.TextDigest:
        return caches.DIGEST_CACHE.get_or_compute(
            self._conversation.plan.app,
            hash_text(text) + self._task_hash,
            lambda: stubs.build_digest(text, self._task_subwords),
        )
