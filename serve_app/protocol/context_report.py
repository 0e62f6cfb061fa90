"""`context_report`: a request's token counts, and how the gateway changed its prompt."""

from typing import Literal

from msgspec import Struct, field

RemovalMethod = Literal["dropped", "summarized"]

BUDGET_LIMIT_ADVICE = (
    "The output was limited to what the token budget could cover. "
    "Retry when more is available, or ask the operator for a grant."
)


class RemovedRange(Struct, frozen=True, omit_defaults=True):
    """A range of one message that was dropped or summarized.

    Offsets are in characters of the message as the client sent it. For a message with several text
    parts, they index the concatenation of those parts. If `file` is set, they index the text that
    was extracted from that file.
    """

    message: int = field(name="message")
    start: int = field(name="start")
    end: int = field(name="end")
    heading: str | None = field(name="heading")
    tokens: int = field(name="tokens")
    how: RemovalMethod = field(name="how")
    # The file's name, and its index among all the files of the request.
    file: str | None = field(name="file", default=None)
    file_index: int | None = field(name="file_index", default=None)
    # The first and last page, from 1, if the file is a PDF.
    pages: tuple[int, int] | None = field(name="pages", default=None)


class ContextReport(Struct):
    pool: str
    exact: bool
    original_tokens: int
    limit: int
    over_by: int
    input_tokens: int
    strategies: list[str] = []
    max_tokens_lowered_to: int | None = None
    removed: list[RemovedRange] = []
    advice: list[str] = []

    def record_output_limit(self, output_tokens: int, advice: str) -> None:
        self.max_tokens_lowered_to, self.advice = output_tokens, [*self.advice, advice]
