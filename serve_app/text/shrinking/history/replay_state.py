"""The state of a replay after some rounds. It is cached, so that the next step resumes from it."""

import copy
from dataclasses import dataclass, field, replace
from typing import Self

from serve_app.protocol.prompt import Message
from serve_app.text.shrinking.history.run_digest import MAX_IDENTIFIERS, RunDigest
from serve_app.text.shrinking.turns import MessageGroup

# Upper estimates of memory use.
_BYTES_PER_TOKEN, _BYTES_PER_IDENTIFIER, _BYTES_PER_ROUND = 16, 128, 1024


@dataclass(slots=True, eq=False)
class RoundState:
    indices: MessageGroup
    token_count: int
    stubs: dict[int, Message] = field(default_factory=dict)
    # Whether the round is in its shortest form, without an excerpt.
    is_stub: bool = False
    identifiers: list[str] = field(default_factory=list)

    def copy(self) -> RoundState:
        return RoundState(
            self.indices, self.token_count, self.stubs.copy(), self.is_stub, self.identifiers
        )


@dataclass(slots=True)
class ReplayState:
    # The template's tokens for a round, beyond the estimate of its messages.
    overhead_tokens: int
    rounds: list[RoundState] = field(default_factory=list)
    run_digest: RunDigest = field(default_factory=RunDigest)
    # The totals over `rounds`, and over those that are stubs.
    token_count: int = 0
    stub_tokens: int = 0
    stub_identifiers: set[str] = field(default_factory=set)

    @property
    def size_bytes(self) -> int:
        return _BYTES_PER_IDENTIFIER * MAX_IDENTIFIERS + sum(
            _BYTES_PER_ROUND + _BYTES_PER_TOKEN * tool_round.token_count * bool(tool_round.stubs)
            for tool_round in self.rounds
        )

    def copy(self) -> Self:
        return replace(
            self,
            rounds=[tool_round.copy() for tool_round in self.rounds],
            run_digest=copy.copy(self.run_digest),
            stub_identifiers=self.stub_identifiers.copy(),
        )
