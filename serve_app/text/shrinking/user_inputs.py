"""Finds the user's inputs, and the parts of an input that can hold instructions.

An input is a run of consecutive user messages, such as a document and then its question. The
history strategies work on turns instead, each of which has one user message.
"""

from collections.abc import Container
from itertools import groupby

from serve_app.protocol.prompt import Message, iter_message_texts
from serve_app.text.language.sentences import PARAGRAPH_END, normalize_newlines

# A longer text is a document, which can have an instruction only at its start or end.
MAX_INSTRUCTION_CHARS = 1000
_EDGE_CHARS = 400
_EDGE_PARAGRAPHS = 2


def list_user_inputs(
    messages: list[Message], result_indices: Container[int] = ()
) -> list[list[int]]:
    """Return the message indices of each input. The tool results `result_indices` are in none."""
    runs = groupby(
        range(len(messages)),
        lambda index: messages[index]["role"] == "user" and index not in result_indices,
    )
    return [list(indices) for is_input, indices in runs if is_input]


def extract_input_edges(messages: list[Message], indices: list[int]) -> list[str]:
    """Return each short text whole, and the outermost paragraphs of each long text."""
    texts = [text.strip() for index in indices for text in iter_message_texts(messages[index])]
    edges = []
    for text in texts if len(texts) <= 4 else texts[:2] + texts[-2:]:
        if len(text) <= MAX_INSTRUCTION_CHARS:
            edges.append(text)
        else:
            edges += split_paragraphs(text[:_EDGE_CHARS])[:_EDGE_PARAGRAPHS]
            edges += split_paragraphs(text[-_EDGE_CHARS:])[-_EDGE_PARAGRAPHS:]
    return list(filter(None, edges))


def split_paragraphs(text: str) -> list[str]:
    return PARAGRAPH_END.split(normalize_newlines(text))
