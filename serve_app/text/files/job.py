"""The jobs that extract files. They run on the Truncation deployment."""

from collections.abc import Sequence

from msgspec import Struct, field

from serve_app.protocol.files import EncodedFile
from serve_app.protocol.internal.jobs import JobTicket
from serve_app.text.files.chat_parts import ExtractedMessages, replace_file_parts
from serve_app.text.files.extraction import extract_files
from serve_app.text.files.model import ExtractedText


class ChatFilesJob(Struct, frozen=True, tag="chat_files_job"):
    body: bytes = field(name="body")
    image_hosts: Sequence[str] = field(name="image_hosts")
    ticket: JobTicket = field(name="ticket", default=JobTicket())

    @property
    def size_bytes(self) -> int:
        return len(self.body)


class FilesJob(Struct, frozen=True, tag="files_job"):
    files: list[EncodedFile] = field(name="files")
    ticket: JobTicket = field(name="ticket", default=JobTicket())

    @property
    def size_bytes(self) -> int:
        return sum(len(file.data) for file in self.files)


class ExtractedFiles(Struct, frozen=True, tag="extracted_files"):
    files: list[ExtractedText] = field(name="files")


def run_file_job(job: ChatFilesJob | FilesJob) -> ExtractedMessages | ExtractedFiles:
    if isinstance(job, ChatFilesJob):
        return replace_file_parts(job.ticket.app, job.body, job.image_hosts)
    return ExtractedFiles(extract_files(job.ticket.app, job.files))
