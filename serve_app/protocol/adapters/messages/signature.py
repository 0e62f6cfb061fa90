"""A thinking block's `signature`.

The gateway stores nothing, so the signature of a block whose text is omitted holds that text, and
the client returns it with the next turn.
"""

import base64

_PREFIX = "weighbridge."


def encode_signature(omitted_text: str) -> str:
    """Never empty, because some clients discard a block without a signature."""
    return _PREFIX + base64.b64encode(omitted_text.encode()).decode()


def decode_signature(signature: str) -> str:
    """Return the omitted text, or an empty string for another server's signature."""
    if not signature.startswith(_PREFIX):
        return ""
    try:
        return base64.b64decode(signature.removeprefix(_PREFIX)).decode()
    except ValueError:
        return ""
