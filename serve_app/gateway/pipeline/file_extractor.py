"""Has a request's files extracted, and bounds the memory that their text occupies here."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

import msgspec

from serve_app.common.fair_semaphore import FairSemaphore, Permit, QueueFullError
from serve_app.common.memory import HeapTrimmer
from serve_app.gateway.pipeline.admission import AdmissionState
from serve_app.gateway.pipeline.context import RequestContext
from serve_app.gateway.pipeline.worker_client import WorkerClient
from serve_app.protocol.errors import ServiceUnavailableError
from serve_app.protocol.files import EncodedFile
from serve_app.protocol.internal.request_record import RequestRecord
from serve_app.text.files.chat_parts import ExtractedMessages
from serve_app.text.files.job import ChatFilesJob, ExtractedFiles, FilesJob
from serve_app.text.files.model import MAX_TEXT_BYTES, ExtractedText
from serve_app.text.language.sentences import count_utf8_bytes

# A file is compressed, so the limit on request bodies does not bound its text.
_MAX_INFLIGHT_TEXT_BYTES = 32 * MAX_TEXT_BYTES
_MAX_QUEUED_PER_APP = 1000
_QUEUE_TIMEOUT_S = 300


class FileExtractor:
    """A request extracts at most once, and holds a permit for its text until `release_text`."""

    def __init__(self, workers: WorkerClient) -> None:
        self._workers = workers
        self._semaphore = FairSemaphore(_MAX_INFLIGHT_TEXT_BYTES, HeapTrimmer().schedule_trim)
        self._permits: dict[str, Permit] = {}

    async def extract_files(
        self, files: list[EncodedFile], context: RequestContext
    ) -> list[ExtractedText]:
        with context.time_stage("extract"):
            permit = await self._acquire_permit(context.record)
            result = await self._workers.extract_files(
                FilesJob(files), ExtractedFiles, context.record
            )
        self._semaphore.release(permit, sum(count_utf8_bytes(file.text) for file in result.files))
        return result.files

    async def replace_file_parts(self, state: AdmissionState, image_hosts: Sequence[str]) -> None:
        """Replace the request of `state` with one in which each file is a text part."""
        request, context = state.limits.request, state.context
        with context.time_stage("extract"):
            permit = await self._acquire_permit(context.record)
            result = await self._workers.extract_files(
                ChatFilesJob(request.body, image_hosts), ExtractedMessages, context.record
            )
        # The text is in both `fields` and `body`.
        self._semaphore.release(permit, 2 * len(result.messages))
        fields = request.fields | {"messages": msgspec.Raw(result.messages)}
        request = replace(request, fields=fields, body=msgspec.json.encode(fields))
        state.limits = replace(state.limits, request=request)
        state.files, state.file_warnings = result.files, result.warnings

    def release_text(self, record: RequestRecord) -> None:
        if permit := self._permits.pop(record.id, None):
            self._semaphore.release(permit)

    async def _acquire_permit(self, record: RequestRecord) -> Permit:
        try:
            async with asyncio.timeout(_QUEUE_TIMEOUT_S):
                self._permits[record.id] = permit = await self._semaphore.acquire(
                    record.department or "", record.app or "", MAX_TEXT_BYTES, _MAX_QUEUED_PER_APP
                )
        except TimeoutError, QueueFullError:
            raise ServiceUnavailableError(
                "This app's earlier requests hold all the memory that it may use for the text of "
                "files. Send fewer at a time."
            ) from None
        return permit
