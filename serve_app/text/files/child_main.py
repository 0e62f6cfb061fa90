"""The child process that parses one file: its bytes on stdin, an `ExtractionReply` on stdout.

Its arguments are the file's format, and limits on CPU seconds and on bytes of memory.
"""

import resource
import sys
from contextlib import suppress

from msgspec import msgpack

from serve_app.text.files.model import (
    MAX_TEXT_BYTES,
    ExtractedText,
    ExtractionError,
    TextTooLargeError,
)

# A string is the message of an `ExtractionError`.
ExtractionReply = ExtractedText | str


def _limit_resources(cpu_s: int, memory_bytes: int) -> None:
    for name, limits in (
        # The soft limit sends SIGXCPU, by which the parent recognizes it.
        (resource.RLIMIT_CPU, (cpu_s, cpu_s + 1)),
        (resource.RLIMIT_AS, (memory_bytes, memory_bytes)),
        # A core dump would store the file.
        (resource.RLIMIT_CORE, (0, 0)),
    ):
        # An inherited limit may be lower already, and macOS does not support RLIMIT_AS.
        with suppress(ValueError, OSError):
            resource.setrlimit(name, limits)


def _extract_text(file_format: str, data: bytes) -> ExtractedText:
    # Deferred, so that a process loads only the library that it needs.
    if file_format == "pdf":
        from serve_app.text.files.pdf.reader import read_pdf as read_file
    else:
        from serve_app.text.files.docx.reader import read_docx as read_file
    extracted = read_file(data)
    if len(extracted.text.encode()) > MAX_TEXT_BYTES:
        raise TextTooLargeError
    return extracted


def run_child(file_format: str, cpu_s: int, memory_bytes: int) -> None:
    _limit_resources(cpu_s, memory_bytes)
    reply: ExtractionReply
    try:
        reply = _extract_text(file_format, sys.stdin.buffer.read())
    except ExtractionError as error:
        reply = str(error)
    except MemoryError:
        reply = f"needs more than {memory_bytes // 2**20} MiB of memory to read. Send it in parts"
    except ImportError:
        raise
    except Exception as error:
        # The error's message may quote the file.
        reply = f"is damaged, or has a structure that cannot be read ({type(error).__name__})"
    sys.stdout.buffer.write(msgpack.encode(reply))


if __name__ == "__main__":
    run_child(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
