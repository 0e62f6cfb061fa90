"""Computes the labels of automatically numbered paragraphs, which a DOCX file does not store."""

import re
from collections import defaultdict
from collections.abc import Sequence

from serve_app.text.files.docx.number_formats import format_number
from serve_app.text.files.docx.package import Element, W, get_integer, get_value, is_enabled
from serve_app.text.files.docx.styles import StyleSheet, resolve_property

_PLACEHOLDER = re.compile(r"%([1-9])")
_MAX_TEMPLATE_CHARS = 100


def _index_children(parent: Element, tag: str, attribute: str) -> dict[int, Element]:
    return {
        int(key): child
        for child in parent.iterchildren(W + tag)
        if (key := child.get(W + attribute, "")).isdecimal()
    }


class ListNumbering:
    """Call `advance_counter` for each paragraph, in the document's order."""

    def __init__(self, parts: Sequence[Element], styles: StyleSheet) -> None:
        self._styles = styles
        self._instances = _index_children(parts[0], "num", "numId") if parts else {}
        self._definitions = (
            _index_children(parts[0], "abstractNum", "abstractNumId") if parts else {}
        )
        # The instances of one definition share its counters, which are keyed by level.
        self._counters: dict[Element, dict[int, int]] = defaultdict(dict)
        self._used_levels: set[tuple[int, int]] = set()

    def advance_counter(self, sources: list[Element]) -> str:
        """Return the label of the paragraph that has `sources`, or "" if it is not numbered."""
        list_id = resolve_property(sources, "numPr", "numId")
        if not list_id or (definition := self._find_definition(list_id)) is None:
            return ""
        overrides = _index_children(self._instances[list_id], "lvlOverride", "ilvl")
        levels = _index_children(definition, "lvl", "ilvl")
        for override in overrides.values():
            levels |= _index_children(override, "lvl", "ilvl")
        if (depth := _find_depth(sources, levels)) not in levels:
            return ""

        def get_start(index: int) -> int:
            start = get_integer(overrides.get(index), "startOverride")
            return (get_integer(levels.get(index), "start") or 0) if start is None else start

        counters = self._counters[definition]
        if (list_id, depth) not in self._used_levels:
            self._used_levels.add((list_id, depth))
            if get_value(overrides.get(depth), "startOverride"):
                counters.pop(depth, None)
        for index in levels:
            restart_depth = get_integer(levels[index], "lvlRestart")
            if index < depth:
                counters.setdefault(index, get_start(index))
            elif index > depth and (restart_depth is None or depth < restart_depth):
                counters.pop(index, None)
        counters[depth] = counters[depth] + 1 if depth in counters else get_start(depth)
        return _format_label(levels, depth, counters)

    def _find_definition(self, list_id: int) -> Element | None:
        definition = self._get_own_definition(list_id)
        if link := get_value(definition, "numStyleLink"):
            linked_id = resolve_property(self._styles.iter_styles(link), "numPr", "numId")
            return self._get_own_definition(linked_id or 0)
        return definition

    def _get_own_definition(self, list_id: int) -> Element | None:
        definition_id = get_integer(self._instances.get(list_id), "abstractNumId")
        return None if definition_id is None else self._definitions.get(definition_id)


def _find_depth(sources: list[Element], levels: dict[int, Element]) -> int:
    """A style either states its level, or is named by one."""
    depth_by_style = {get_value(level, "pStyle"): depth for depth, level in levels.items()}
    for source in sources:
        if (depth := get_integer(source, "pPr", "numPr", "ilvl")) is not None:
            return depth
        if (style_id := source.get(W + "styleId")) and style_id in depth_by_style:
            return depth_by_style[style_id]
    return 0


def _format_label(levels: dict[int, Element], depth: int, counters: dict[int, int]) -> str:
    if get_value(levels[depth], "numFmt") == "bullet":
        return "•"

    def format_placeholder(match: re.Match[str]) -> str:
        index = int(match[1]) - 1
        number_format = get_value(levels.get(index), "numFmt") or "decimal"
        # Legal numbering shows "Article II" as the 2 of "2.01".
        if is_enabled(levels[depth], "isLgl") and number_format != "decimalZero":
            number_format = "decimal"
        return format_number(counters[index], number_format) if index in counters else ""

    template = get_value(levels[depth], "lvlText") or ""
    return _PLACEHOLDER.sub(format_placeholder, template[:_MAX_TEMPLATE_CHARS]).strip()
