"""Reads a text file that is named on the command line."""

from pathlib import Path

from serve_app.cli.terminal import CommandError

_MAX_FILE_BYTES = 120 * 2**20


def read_text(file: Path, encoding: str | None = None) -> str:
    return decode_content(file, read_content(file), encoding)


def read_content(file: Path) -> bytes:
    if file.stat().st_size > _MAX_FILE_BYTES:
        raise CommandError(f"{file} exceeds the size limit of {_MAX_FILE_BYTES // 2**20} MiB")
    return file.read_bytes()


def decode_content(file: Path, content: bytes, encoding: str | None) -> str:
    # Deferred, so that commands that read no text do not import chardet.
    from serve_app.text.parsing.decoding import TextDecodeError, UnknownEncodingError, decode_text

    try:
        return decode_text(content, encoding)
    except UnknownEncodingError as error:
        raise CommandError(f"{file} {error}; specify it with --encoding") from None
    except TextDecodeError as error:
        raise CommandError(f"{file} {error}") from None
