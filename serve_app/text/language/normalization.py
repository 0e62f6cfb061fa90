"""Maps the encodings of a text to one form, for matching only: prompts keep the original."""

import re
import unicodedata

# Several backslashes occur in JSON that is nested in a JSON string. A Windows path is matched so
# that it is skipped.
_ESCAPE = re.compile(r"\\{1,8}(?:u([0-9a-fA-F]{4})|([nrt]))|\b[A-Z]:\\[\w\\]+")
_WHITESPACE_BY_ESCAPE = {"n": "\n", "r": "\r", "t": "\t"}
# PDF fonts emit radicals for the identical ideographs. NFKC maps the Kangxi Radicals block, but
# not the CJK Radicals Supplement.
_IDEOGRAPH_BY_RADICAL = dict(
    zip(
        "⺎⺏⺐⺒⺓⺛⺜⺝⺞⺠⺩⺫⺬⺯⺽⻁⻂⻃⻄⻅⻆⻇⻉⻊⻋⻑⻒⻓⻔⻗⻘⻙⻚⻛⻜⻝⻡⻢⻣⻤⻥⻦⻧⻨⻩⻪⻫⻬⻭⻮⻯⻰⻱⻲",
        "兀尣尢巳幺旡日月歺民王目示糹臼虎衤覀西见角角贝足车長镸长门雨青韦页风飞食首马骨鬼鱼鸟卤麦黄黾斉齐歯齿竜龙龜亀",
        strict=True,
    )
)
# Radicals, soft hyphens and zero-width characters.
_REPLACED_CHARACTER = re.compile(f"[{''.join(_IDEOGRAPH_BY_RADICAL)}\xad\u200b\u2060\ufeff]")


def normalize_text(text: str) -> str:
    """Decode JSON escapes, and replace ligatures, radicals and full-width forms."""
    if "\\" in text:
        # The UTF-16 round trip joins escaped surrogate pairs.
        text = _ESCAPE.sub(_decode_escape, text)
        text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    if text.isascii():
        return text
    text = _REPLACED_CHARACTER.sub(lambda match: _IDEOGRAPH_BY_RADICAL.get(match[0], ""), text)
    return unicodedata.normalize("NFKC", text)


def _decode_escape(match: re.Match[str]) -> str:
    return chr(int(match[1], 16)) if match[1] else _WHITESPACE_BY_ESCAPE.get(match[2], match[0])
