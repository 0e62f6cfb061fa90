"""Simulates one replica with first-come, first-served continuous batching.

A step prefills up to 2,048 prompt tokens, and decodes one token for each prefilled request.
"""

import heapq
import math
from collections import deque
from collections.abc import Generator
from dataclasses import dataclass
from itertools import count
from typing import Any

import simpy

from serve_app.engines.probe import EngineLoad

SimulationProcess = Generator[simpy.Event, Any]
PROMPT_TOKENS_PER_STEP = 2048


@dataclass(frozen=True, slots=True)
class EngineRates:
    """The defaults are the reference fleet's: 15 ms per step, and 0.1 ms per prompt token."""

    # Prompt tokens per second per replica.
    prefill: float = 10_000
    # Output tokens per second per request, in steps with no prefill.
    decode: float = 1 / 0.015
    kv_tokens: int = 400_000

    def compute_idle_ttft(self, prompt_tokens: int) -> float:
        return (
            prompt_tokens / self.prefill
            + math.ceil(prompt_tokens / PROMPT_TOKENS_PER_STEP) / self.decode
        )


@dataclass(eq=False, slots=True)
class SimulatedSequence:
    prompt_tokens: int
    output_tokens: int
    first_token_event: simpy.Event
    done_event: simpy.Event
    prefilled_tokens: int = 0


class EngineSimulator:
    def __init__(self, env: simpy.Environment, rates: EngineRates) -> None:
        self._env, self._rates = env, rates
        self._prefill_queue: deque[SimulatedSequence] = deque()
        # Ordered by the step at which each sequence finishes.
        self._decode_heap: list[tuple[int, int, SimulatedSequence]] = []
        self._sequence_numbers = count()
        self._step_count = self._kv_reserved_tokens = self._kv_used_tokens = 0
        self._decode_started_at: float | None = None
        self._arrival_event = env.event()
        env.process(self._run_steps())

    def submit_request(self, prompt_tokens: int, output_tokens: int) -> SimulatedSequence:
        """The value of `first_token_event` is the simulation time of the first token."""
        request = SimulatedSequence(
            max(1, prompt_tokens), max(1, output_tokens), self._env.event(), self._env.event()
        )
        self._prefill_queue.append(request)
        if not self._arrival_event.triggered:
            self._arrival_event.succeed()
        return request

    def get_load(self) -> EngineLoad:
        """Returns the load that vLLM's metrics would report."""
        is_prefilling = bool(self._prefill_queue and self._prefill_queue[0].prefilled_tokens)
        kv_used_tokens = self._kv_used_tokens
        if self._decode_started_at is not None:
            step_count = int((self._env.now - self._decode_started_at) * self._rates.decode)
            kv_used_tokens += step_count * len(self._decode_heap)
        running_count = len(self._decode_heap) + is_prefilling
        waiting_count = len(self._prefill_queue) - is_prefilling
        return EngineLoad(running_count, waiting_count, kv_used_tokens, self._rates.kv_tokens)

    def _run_steps(self) -> SimulationProcess:
        while True:
            prefill_tokens, prefilled_requests = self._schedule_prefill()
            if prefill_tokens:
                for request in prefilled_requests:
                    heapq.heappush(
                        self._decode_heap,
                        (
                            self._step_count + request.output_tokens,
                            next(self._sequence_numbers),
                            request,
                        ),
                    )
                yield self._env.timeout(
                    1 / self._rates.decode + prefill_tokens / self._rates.prefill
                )
                for request in prefilled_requests:
                    request.first_token_event.succeed(self._env.now)
                self._advance_decode(1)
            elif self._decode_heap:
                yield from self._run_decode_steps()
            else:
                self._arrival_event = self._env.event()
                yield self._arrival_event

    def _schedule_prefill(self) -> tuple[int, list[SimulatedSequence]]:
        token_budget, prefilled_requests = PROMPT_TOKENS_PER_STEP, []
        while token_budget and self._prefill_queue:
            request = self._prefill_queue[0]
            if not request.prefilled_tokens:
                # An idle replica admits any request, or one above `kv_tokens` would never finish.
                if (
                    self._kv_reserved_tokens
                    and self._kv_reserved_tokens + request.prompt_tokens + request.output_tokens
                    > self._rates.kv_tokens
                ):
                    break
                self._kv_reserved_tokens += request.prompt_tokens + request.output_tokens
            chunk_tokens = min(token_budget, request.prompt_tokens - request.prefilled_tokens)
            request.prefilled_tokens += chunk_tokens
            self._kv_used_tokens += chunk_tokens
            token_budget -= chunk_tokens
            if request.prefilled_tokens == request.prompt_tokens:
                prefilled_requests.append(self._prefill_queue.popleft())
        return PROMPT_TOKENS_PER_STEP - token_budget, prefilled_requests

    def _run_decode_steps(self) -> SimulationProcess:
        """Simulates all steps until the next completion or arrival as a single event."""
        env, decode_rate = self._env, self._rates.decode
        step_count = self._decode_heap[0][0] - self._step_count
        self._decode_started_at, self._arrival_event = env.now, env.event()
        yield env.timeout(step_count / decode_rate) | self._arrival_event
        if self._arrival_event.triggered:
            elapsed_s = env.now - self._decode_started_at
            step_count = min(step_count, math.ceil(elapsed_s * decode_rate))
            yield env.timeout(max(0, step_count / decode_rate - elapsed_s))
        self._decode_started_at = None
        self._advance_decode(step_count)

    def _advance_decode(self, step_count: int) -> None:
        self._step_count += step_count
        self._kv_used_tokens += step_count * len(self._decode_heap)
        while self._decode_heap and self._decode_heap[0][0] <= self._step_count:
            request = heapq.heappop(self._decode_heap)[2]
            self._kv_reserved_tokens -= request.prompt_tokens + request.output_tokens
            self._kv_used_tokens -= request.prompt_tokens + request.output_tokens
            request.done_event.succeed()
