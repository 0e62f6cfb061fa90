"""A file within a request, in the shape of the `file` object of a Chat content part."""

import base64

from msgspec import Struct, field

from serve_app.protocol.errors import BadRequestError

_MAX_NAME_CHARS = 200
_DEFAULT_NAME = "file"
_REMEDY = "Send its content in 'file_data', as a base64 data: URL"


class EncodedFile(Struct, frozen=True):
    name: str = field(name="name")
    # A base64 data: URL, or plain base64.
    data: str = field(name="data")
    # The request field that holds the file, for errors.
    param: str = field(name="param")


class UnreadableFileError(BadRequestError):
    code = "unreadable_file"


def parse_file(value: object, param: str) -> EncodedFile:
    """Validate the `file` object in the request field `param`."""
    fields = value if isinstance(value, dict) else {}
    name, data = fields.get("filename") or _DEFAULT_NAME, fields.get("file_data")
    if fields.get("file_id") and not data:
        cause = f"has a 'file_id', but the gateway stores no files. {_REMEDY}"
    elif fields.get("file_url") or (isinstance(data, str) and _is_remote_url(data)):
        cause = f"has a file URL, but the gateway fetches no URLs. {_REMEDY}"
    elif not isinstance(data, str):
        cause = f"has a file with no 'file_data' string. {_REMEDY}"
    elif not isinstance(name, str):
        cause = "has a 'filename' that is not a string"
    else:
        printable_name = "".join(filter(str.isprintable, " ".join(name[-_MAX_NAME_CHARS:].split())))
        return EncodedFile(printable_name or _DEFAULT_NAME, data, param)
    raise BadRequestError(f"{param} {cause}.", param)


def encode_data_url(content: bytes, encoding: str | None = None) -> str:
    charset = f";charset={encoding}" if encoding else ""
    return f"data:application/octet-stream{charset};base64,{base64.b64encode(content).decode()}"


def _is_remote_url(data: str) -> bool:
    return "://" in data[:16]
