"""Reads one engine response, meters it against the lease, and passes it to a `ResponseSink`."""

import asyncio

import aiohttp

from serve_app.config.gateway import TimeoutConfig
from serve_app.gateway.lease_meter import LeaseMeter
from serve_app.gateway.pipeline.context import RequestContext
from serve_app.gateway.pipeline.response_assembler import ResponseAssembler
from serve_app.gateway.pipeline.response_parser import EngineResponseError, ResponseParser
from serve_app.gateway.pipeline.routed_request import RoutedRequest
from serve_app.gateway.pipeline.sinks import ResponseSink
from serve_app.gateway.pipeline.stream_writer import StreamWriter
from serve_app.protocol.adapters.base import StreamEvent
from serve_app.protocol.context_report import BUDGET_LIMIT_ADVICE
from serve_app.protocol.errors import ApiError, BadRequestError

# The limit on a response that is held in memory for a non-streaming client.
_MAX_RESPONSE_BYTES = 512 * 2**20
_RESPONSE_SIZE_ADVICE = (
    f"The response exceeded {_MAX_RESPONSE_BYTES} bytes. Request fewer choices or logprobs."
)
# The wait for the end of the HTTP body after the final event, so the connection can be reused.
_END_OF_BODY_TIMEOUT_S = 1


class ResponseRelay:
    """`EngineProxy` calls `read_response`, then `finish_response` if that succeeds, and `close`."""

    timeout_advice = "Set stream to true, or lower max_tokens."

    def __init__(
        self,
        routed: RoutedRequest,
        parser: ResponseParser,
        meter: LeaseMeter,
        timeouts: TimeoutConfig,
        context: RequestContext,
        sink: ResponseSink,
    ) -> None:
        assert routed.endpoint
        self.routed, self.endpoint, self.parser = routed, routed.endpoint, parser
        self.timeouts, self.context, self.sink = timeouts, context, sink
        # Set if the client has left, and the response is read only for its usage.
        self.is_abandoned = False
        self._meter = meter
        self._is_streaming = bool(routed.request.options.stream)
        # Whether `first_token` and `idle` apply, in place of `response`.
        self.has_token_timeouts = self._is_streaming and routed.is_metered
        self._max_output_tokens = routed.max_output_tokens
        self._step_tokens = routed.output_step_tokens
        self._writer = StreamWriter(sink, timeouts.idle)
        self._assembler = ResponseAssembler(routed.request)
        self._body: bytes | None = None

    @property
    def is_delivered(self) -> bool:
        """Whether the sink has received the whole response."""
        return self.parser.is_done and self.sink.has_started and not self._writer.has_backlog

    async def read_response(
        self, response: aiohttp.ClientResponse, deadline: asyncio.Timeout
    ) -> None:
        if not self._is_streaming and response.content_type != "text/event-stream":
            body = await read_body(response)
            if len(body) > _MAX_RESPONSE_BYTES:
                self.record_usage()
                raise BadRequestError(_RESPONSE_SIZE_ADVICE)
            self._body = self.parser.parse_body(body)
            return
        parser, loop = self.parser, asyncio.get_running_loop()
        async for data in response.content.iter_any():
            if parser.is_done:
                continue
            previous_tokens = parser.output_tokens
            if not self._relay_data(data):
                # Closing the connection aborts the request in the engine.
                response.close()
                return
            if deadline.expired():
                continue
            if parser.is_done:
                if not response.content.at_eof():
                    deadline.reschedule(loop.time() + _END_OF_BODY_TIMEOUT_S)
            elif self.has_token_timeouts and parser.output_tokens > previous_tokens:
                timeout_s = self.timeouts.idle
                _extend_deadline(deadline, loop.time() + timeout_s, tolerance_s=timeout_s / 100)
        if not parser.is_finished:
            raise EngineResponseError("its stream ended early")
        if not parser.is_done:
            parser.is_done = True
            self._relay_events([])

    async def flush_stream(self) -> None:
        await self._writer.flush_backlog()

    async def finish_response(self) -> None:
        if self._is_streaming:
            await self._writer.flush_backlog()
        elif not self.is_abandoned:
            usage, has_reasoning = self.parser.get_usage(), self.parser.has_reasoning
            body = self._body or self._assembler.build_body(usage, has_reasoning)
            await self.sink.send_body(self.routed.request.adapter.encode_body(body))

    def record_usage(self) -> None:
        routed, parser, record = self.routed, self.parser, self.context.record
        record.prompt_tokens = parser.charged_prompt_tokens
        # An unmetered response that was aborted may have reached its output limit.
        is_known = routed.is_metered or parser.is_done
        record.output_tokens = parser.output_tokens if is_known else self._max_output_tokens
        record.finish_reason = parser.finish_reason
        record.empty = parser.is_finished and not parser.has_content
        if parser.prompt_tokens is not None and routed.is_count_exact:
            self.context.count_drift = parser.prompt_tokens - routed.report.input_tokens

    def close(self) -> None:
        self._writer.close()

    def _relay_data(self, data: bytes) -> bool:
        """Return False if the response was truncated, and the engine must be stopped."""
        parser, events = self.parser, list[StreamEvent]()
        try:
            parser.parse_events(data, events)
        except EngineResponseError, ApiError:
            if self.sink.has_started:
                self._relay_events(events)
            raise
        if advice := self._find_truncation_cause():
            self.context.add_decision("relay", f"truncated: {advice}")
            events += parser.truncate_stream(advice)
        if events or parser.is_done:
            self._relay_events(events)
        return not advice

    def _find_truncation_cause(self) -> str | None:
        """Meter the output so far. If it must end here, return the advice for the client."""
        parser = self.parser
        if parser.is_done:
            return None
        if parser.has_exceeded_limit:
            return "The model server passed the output limit, and was stopped."
        if self._assembler.byte_count > _MAX_RESPONSE_BYTES:
            return _RESPONSE_SIZE_ADVICE
        # Until the first token, the reservation for a prompt's images may be an upper bound.
        if not (parser.output_tokens and self.routed.is_metered):
            return None
        is_covered = self._meter.record_usage(
            parser.charged_prompt_tokens,
            parser.output_tokens,
            self._max_output_tokens,
            self._step_tokens,
        )
        return None if is_covered or parser.is_finished else BUDGET_LIMIT_ADVICE

    def _relay_events(self, events: list[StreamEvent]) -> None:
        if not self._is_streaming:
            self._assembler.add_events(events)
        elif not self.is_abandoned:
            if not self.sink.has_started:
                self.context.record_elapsed_time("first_token")
            self._writer.write_events(events, self.parser.is_done)


async def read_body(response: aiohttp.ClientResponse) -> bytes:
    """Read the body, but stop once it exceeds `_MAX_RESPONSE_BYTES`."""
    body = bytearray()
    async for data in response.content.iter_any():
        body += data
        if len(body) > _MAX_RESPONSE_BYTES:
            break
    return bytes(body)


def _extend_deadline(deadline: asyncio.Timeout, expires_at: float, tolerance_s: float) -> None:
    """`tolerance_s` avoids creating a timer for every token."""
    if not expires_at <= (deadline.when() or 0) <= expires_at + tolerance_s:
        deadline.reschedule(expires_at + tolerance_s)
