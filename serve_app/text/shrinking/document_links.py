"""Makes each document's title or tag an ancestor of its passages."""

from itertools import chain, pairwise

import numpy as np

from serve_app.common.arrays import IntArray
from serve_app.common.cache import AppScopedCache, hash_text
from serve_app.text.language.sentences import normalize_newlines
from serve_app.text.parsing import levels
from serve_app.text.parsing.documents import (
    MIN_DOCUMENT_CHARS,
    find_tagged_documents,
    find_titled_documents,
)
from serve_app.text.parsing.model import NO_PARENT, BlockType, ParsedDocument, PassageKind

_TITLE_CACHE = AppScopedCache[IntArray](4 * 2**20, lambda documents: documents.nbytes)


def find_documents(text: str, split_offsets: list[int], app: str) -> list[list[int]]:
    """Return one `DocumentRange` row per document of `text`, outermost first.

    A document that has a title but no tags ends at the next of `split_offsets`.
    """
    text = normalize_newlines(text)
    documents = [list(document) for document in find_tagged_documents(text)]
    tag_starts = {offset for document in documents for offset in document[::2]}
    offsets = sorted({0, len(text), *split_offsets, *chain.from_iterable(documents)})
    for start, end in pairwise(offsets):
        if start not in tag_starts and end - start >= MIN_DOCUMENT_CHARS:
            documents += (start + _find_titled_documents(text[start:end], app)).tolist()
    return sorted(documents)


def link_documents(document: ParsedDocument, passage_ranges: IntArray) -> IntArray:
    """Modify `document` so that each body depends on its title, and each title on its closing tag.

    `passage_ranges` has the rows of `find_documents` as passage indices. Returns the index of each
    passage's innermost title, or `NO_PARENT`.
    """
    parents, is_root = document.parents, document.parents == NO_PARENT
    title_indices = np.full(parents.size, NO_PARENT)
    for start, body_start, body_end, end in passage_ranges.tolist():
        ancestors = [parents[start], *range(body_end, end), *range(start, body_start)]
        parents[ancestors[1:]] = ancestors[:-1]
        parents[body_start:body_end][is_root[body_start:body_end]] = body_start - 1
        title_indices[body_start:body_end] = body_start - 1
        document.kinds[start:body_start] = PassageKind.HEADING
        document.block_types[start] = BlockType.SECTION
        document.levels[ancestors[1:]] = levels.TITLE
        document.kinds[body_end:end] = PassageKind.HEADER_FOOTER
        document.block_types[body_end:end] = BlockType.SECTION
    return title_indices


def _find_titled_documents(text: str, app: str) -> IntArray:
    return _TITLE_CACHE.get_or_compute(
        app,
        hash_text(text),
        lambda: np.array(find_titled_documents(text), np.int64).reshape(-1, 4),
    )
