"""Resolves a paragraph's properties through its chain of styles."""

from collections.abc import Iterable, Iterator

from serve_app.text.files.docx.package import Element, W, get_integer, get_value

# Also ends a cycle of `basedOn` links.
_MAX_CHAIN_LENGTH = 16


class StyleSheet:
    def __init__(self, parts: Iterable[Element]) -> None:
        self._styles = {
            style.get(W + "styleId"): style for part in parts for style in part.iter(W + "style")
        }

    def iter_styles(self, style_id: str | None) -> Iterator[Element]:
        """Yield the style `style_id`, then those that it is based on."""
        for _ in range(_MAX_CHAIN_LENGTH):
            if not style_id or (style := self._styles.get(style_id)) is None:
                return
            yield style
            style_id = get_value(style, "basedOn")

    def list_sources(self, paragraph: Element) -> list[Element]:
        """Return the elements whose `w:pPr` applies to `paragraph`, in order of precedence."""
        return [paragraph, *self.iter_styles(get_value(paragraph, "pPr", "pStyle"))]


def resolve_property(sources: Iterable[Element], *path: str) -> int | None:
    values = (get_integer(source, "pPr", *path) for source in sources)
    return next((value for value in values if value is not None), None)
