"""The inputs of an embeddings or rerank request, and the error for one that is too long."""

from dataclasses import dataclass
from typing import Any

import msgspec

from serve_app.protocol.context_report import ContextReport
from serve_app.protocol.errors import BadRequestError, ContextLengthExceededError
from serve_app.protocol.request import PromptKind, decode_json

# OpenAI's limit for embeddings.
MAX_INPUTS = 2048
SPLIT_ADVICE = "Split it into shorter texts: inputs are never truncated."


class _PoolingBody(msgspec.Struct):
    input: Any = None
    query: Any = None
    documents: Any = None


@dataclass(frozen=True, slots=True)
class PoolingInputs:
    """Each text is one sequence. A reranker reads `query` together with each."""

    texts: list[str]
    query: str | None = None


class InputTooLongError(ContextLengthExceededError):
    def __init__(
        self, field: str, index: int, max_tokens: int, report: ContextReport, cause: str
    ) -> None:
        report.advice = [SPLIT_ADVICE]
        super().__init__(max_tokens, report, cause)
        self.param = f"{field}[{index}]"
        subject = f"{self.param}, with the query," if field == "documents" else self.param
        self.message = (
            f"This model's maximum context length is {max_tokens} tokens. However, {subject} has "
            f"{report.original_tokens} tokens ({self.code}). {cause} {SPLIT_ADVICE}"
        )


def parse_pooling_inputs(kind: PromptKind, body: bytes) -> PoolingInputs:
    fields = decode_json(body, _PoolingBody)
    if kind == "rerank":
        if not (isinstance(fields.query, str) and fields.query):
            raise BadRequestError("'query' must be a string that is not empty.", "query")
        return PoolingInputs(_parse_texts("documents", fields.documents), fields.query)
    if _starts_with_token_id(fields.input):
        raise BadRequestError(
            "'input' must be text, not token ids: clients compute them with OpenAI's tokenizer, "
            "so this model would read them as other words. In LangChain's OpenAIEmbeddings, set "
            "check_embedding_ctx_length=False.",
            "input",
        )
    return PoolingInputs(_parse_texts("input", fields.input))


def _starts_with_token_id(value: object) -> bool:
    while isinstance(value, list) and value:
        if type(value := value[0]) is int:
            return True
    return False


def _parse_texts(field: str, value: object) -> list[str]:
    texts = [value] if isinstance(value, str) else value
    if not (isinstance(texts, list) and texts):
        raise BadRequestError(
            f"'{field}' must be a string, or a list of at least one string.", field
        )
    if len(texts) > MAX_INPUTS:
        raise BadRequestError(
            f"'{field}' has {len(texts)} items. Send at most {MAX_INPUTS} in a request.", field
        )
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise BadRequestError(
                f"{field}[{index}] must be a string. Send the text alone.", f"{field}[{index}]"
            )
    return texts
