"""Classifies each alignment link by rules, and summarizes it in the contract's language."""

from typing import Literal, NamedTuple

from serve_app.common.preemption import check_preemption
from serve_app.text.diff.alignment import AlignmentLink
from serve_app.text.diff.edits import EditScript, TextEdit, compute_edits
from serve_app.text.diff.layout import HORIZONTAL_RULE
from serve_app.text.diff.lexer import Lexicon, find_party_names
from serve_app.text.diff.moves import MoveAnalyzer, MoveImpact, assess_reordering
from serve_app.text.diff.numbering import find_citations
from serve_app.text.diff.renumbering import RenumberingMap
from serve_app.text.diff.segmentation import SegmentedText
from serve_app.text.diff.whitespace import find_shifted_cell, reconcile_whitespace
from serve_app.text.language.sentences import count_utf8_bytes, is_chinese

DiffType = Literal["substantive", "formal", "missing"]

_MAX_LISTED_EDITS = 4
# UTF-8 bytes give Chinese and English excerpts about the same information content.
_MAX_EXCERPT_BYTES = 72


class DiffTemplates(NamedTuple):
    added: str
    removed: str
    omitted_count: str
    renumbered: str
    renumbered_citation: str
    stale_citation: str
    shifted_cell: str
    moved: str
    reparented: str
    reranked: str
    split: str
    merged: str
    punctuation: str
    separator: str


_ENGLISH_TEMPLATES = DiffTemplates(
    "added “{}”",
    "removed “{}”",
    "{} more",
    "renumbered {} → {}",
    "reference {} → {}",
    "reference {} now points elsewhere",
    "“{}” is in another column",
    "moved",
    "moved under other words",
    "the list is chosen from or ranked by number",
    "split",
    "merged",
    "punctuation",
    "; ",
)
_CHINESE_TEMPLATES = DiffTemplates(
    "新增“{}”",
    "删除“{}”",
    "另有{}处",
    "编号 {} → {}",
    "引用 {} → {}",
    "引用 {} 的指向已变",
    "“{}”移至另一列",
    "位置移动",
    "移至其他内容之下",
    "该列表按序号选择或排序",
    "拆分",
    "合并",
    "标点",
    "；",
)


def _select_templates(text: str) -> DiffTemplates:
    # One Chinese character carries as much information as three or four letters.
    return _CHINESE_TEMPLATES if is_chinese(text) else _ENGLISH_TEMPLATES


def _describe_edits(edits: list[TextEdit], templates: DiffTemplates) -> list[str]:
    """Returns up to `_MAX_LISTED_EDITS` descriptions, substantive first, and the omitted count."""
    sorted_edits = sorted(edits, key=lambda edit: not edit.is_substantive)
    lines = list(dict.fromkeys(_format_edit(edit, templates) for edit in sorted_edits))
    if (omitted_count := len(lines) - _MAX_LISTED_EDITS) > 0:
        lines[_MAX_LISTED_EDITS:] = [templates.omitted_count.format(omitted_count)]
    return lines


def _format_edit(edit: TextEdit, templates: DiffTemplates) -> str:
    if edit.old and edit.new:
        return f"{_truncate_excerpt(edit.old)} → {_truncate_excerpt(edit.new)}"
    return (templates.added if edit.new else templates.removed).format(
        _truncate_excerpt(edit.old or edit.new)
    )


def _truncate_excerpt(text: str) -> str:
    if count_utf8_bytes(text[: _MAX_EXCERPT_BYTES + 1]) <= _MAX_EXCERPT_BYTES:
        return text
    prefix = (
        text[:_MAX_EXCERPT_BYTES]
        .encode(errors="replace")[:_MAX_EXCERPT_BYTES]
        .decode(errors="ignore")
    )
    return f"{prefix.rpartition(' ')[0] if prefix.isascii() and ' ' in prefix else prefix}…"


class RuleClassification(NamedTuple):
    diff_type: DiffType
    summary: str
    is_certain: bool
    distance: float


def _strip_layout(text: str) -> str:
    return HORIZONTAL_RULE.sub("", text.replace(" ", ""))


def _get_first_label(side: SegmentedText, block_range: range) -> str:
    blocks = (side.blocks[index] for index in block_range)
    return next((block.name for block in blocks if block.level is not None), "") or "–"


class DiffClassifier:
    def __init__(self, a: SegmentedText, b: SegmentedText, links: list[AlignmentLink]) -> None:
        self._a, self._b = a, b
        self._templates = _select_templates(a.normalized.text + b.normalized.text)
        self._lexicon = Lexicon(
            find_party_names(a.normalized.text) | find_party_names(b.normalized.text)
        )
        self._renumbering = RenumberingMap(a, b, links)
        self._move_analyzer = MoveAnalyzer(a, b, links, self._lexicon)

    def is_unchanged(self, link: AlignmentLink) -> bool:
        check_preemption()
        if link.is_moved or not link.a or not link.b:
            return False
        old, new = self._a.get_text(link.a), self._b.get_text(link.b)
        if old != new and _strip_layout(old) != _strip_layout(new):
            return False
        if (
            self._move_analyzer.get_impact(link) >= MoveImpact.LIKELY
            or self._find_stale_citations(link)
            or find_shifted_cell(self._a, link.a, self._b, link.b)
        ):
            return False
        if old == new:
            return True
        # Only whitespace differs, which matters if it changes the word or number boundaries.
        passages = reconcile_whitespace(self._a, link.a, self._b, link.b, include_labels=True)
        return not compute_edits(*passages, self._lexicon, self._renumbering).edits

    def _find_stale_citations(self, link: AlignmentLink) -> list[str]:
        """Returns the citations in an unedited link that now refer to another clause."""
        text = (
            self._b.get_text(link.b, include_labels=False)
            if self._renumbering.reassigned_addresses
            else ""
        )
        stale_citations = filter(self._renumbering.is_stale, find_citations(text))
        return [text[citation.start : citation.end] for citation in stale_citations]

    def classify_link(self, link: AlignmentLink) -> RuleClassification:
        templates = self._templates
        if not link.a or not link.b:
            template = templates.added if link.b else templates.removed
            side, block_range = (self._b, link.b) if link.b else (self._a, link.a)
            text, block = side.get_text(block_range), side.blocks[block_range[0]]
            excerpt = _truncate_excerpt(text[block.body_start - block.start :] or text)
            return RuleClassification("missing", template.format(excerpt), True, 1.0)
        old, new = reconcile_whitespace(self._a, link.a, self._b, link.b)
        reorder_impact = (
            assess_reordering(old, new, self._lexicon) if old != new else MoveImpact.NONE
        )
        if old == new or reorder_impact:
            script = EditScript([], [], self._find_stale_citations(link), 0.0)
        else:
            script = compute_edits(old, new, self._lexicon, self._renumbering)
        impact = max(reorder_impact, self._move_analyzer.get_impact(link))
        cell = find_shifted_cell(self._a, link.a, self._b, link.b)
        is_reranked = self._move_analyzer.is_reranked(link)
        stale_citations = list(dict.fromkeys(script.stale_citations))
        notes = [
            *_describe_edits(script.edits, templates),
            *([templates.shifted_cell.format(cell)] if cell else []),
            *map(templates.stale_citation.format, stale_citations[:2]),
            *self._describe_structural_changes(
                link, impact >= MoveImpact.LIKELY, bool(reorder_impact)
            ),
            *(
                templates.renumbered_citation.format(edit.old, edit.new)
                for edit in script.renumbered_citations[:2]
            ),
            *([templates.reranked] if is_reranked else []),
        ]
        summary = templates.separator.join(notes) or templates.punctuation
        is_certain = (
            any(edit.is_substantive for edit in script.edits)
            or bool(cell or stale_citations or is_reranked)
            or impact is MoveImpact.CERTAIN
        )
        if not is_certain and not script.edits and impact < MoveImpact.LIKELY:
            return RuleClassification("formal", summary, impact is MoveImpact.NONE, 0.0)
        return RuleClassification(
            "substantive", summary, is_certain, round(max(script.change_ratio, 0.001), 3)
        )

    def _describe_structural_changes(
        self, link: AlignmentLink, is_reparented: bool, is_reordered: bool
    ) -> list[str]:
        templates, notes = self._templates, []
        old, new = self._a.get_labels(link.a), self._b.get_labels(link.b)
        if len(old) != len(new) and len(link.a) + len(link.b) > 2:
            notes.append(templates.split if len(new) > len(old) else templates.merged)
        elif old != new:
            first, second = _get_first_label(self._a, link.a), _get_first_label(self._b, link.b)
            if first == second and (pairs := list(zip(old, new, strict=False))):
                first, second = next((pair for pair in pairs if pair[0] != pair[1]), pairs[0])
            if first != second:
                notes.append(templates.renumbered.format(first, second))
        if is_reparented or is_reordered or link.is_moved:
            notes.append(templates.reparented if is_reparented else templates.moved)
        return notes
