"""A contract's text, whether the request sent it as text or as a file."""

import re
from dataclasses import dataclass, field

from serve_app.gateway.contracts.model_calls import ModelCallSession, ResultLine
from serve_app.gateway.contracts.schemas import MAX_CHARACTERS
from serve_app.protocol.files import EncodedFile, UnreadableFileError
from serve_app.text.files.model import describe_file, find_page_range

_HEADING_MARK = re.compile(r"\n#{1,6} ")


@dataclass(frozen=True, slots=True)
class Contract:
    text: str
    is_file: bool = False
    page_starts: list[int] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def describe_range(self, location: tuple[int, int] | None, suffix: str = "") -> ResultLine:
        """Return the result fields that replace offsets for a client that has only the file."""
        if not self.is_file:
            return {}
        return {
            f"text{suffix}": location and self.text[slice(*location)],
            f"pages{suffix}": location and find_page_range(self.page_starts, *location),
        }


def blank_heading_marks(text: str) -> str:
    """Replace each "#" of a heading with a space, which preserves offsets.

    Extraction marks the headings of a DOCX but not of a PDF, which is no difference in content.
    """
    return _HEADING_MARK.sub(lambda match: match[0].replace("#", " "), f"\n{text}")[1:]


async def load_contracts(session: ModelCallSession, *sources: str | EncodedFile) -> list[Contract]:
    files = [source for source in sources if isinstance(source, EncodedFile)]
    extractor = session.pipeline.file_extractor
    results = iter(await extractor.extract_files(files, session.context) if files else ())
    contracts = []
    for source in sources:
        if isinstance(source, str):
            contracts.append(Contract(source))
            continue
        result = next(results)
        if len(result.text) > MAX_CHARACTERS:
            cause = f"has more than {MAX_CHARACTERS:,} characters. Send it in parts"
            raise UnreadableFileError(describe_file(source.name, cause), source.param)
        warnings = result.list_warnings(source.name)
        contracts.append(Contract(result.text, True, result.page_starts, warnings))
    return contracts
