"""Fits a pool's prefill and decode rates to measured engine latencies.

Queueing and contention only add latency, so the fit targets a low quantile.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from serve_app.cli.planner.engine_simulator import PROMPT_TOKENS_PER_STEP

MIN_FIT_REQUESTS = 30
_FIT_QUANTILE, _COMPARISON_QUANTILE = 0.05, 0.15
# Prompt tokens prefilled in the time of one decode step, from CPU speeds to beyond any GPU.
_PREFILL_DECODE_RATIOS = np.geomspace(0.5, 50_000, 600)
# Shorter samples are dominated by network latency.
_MIN_PROMPT_TOKENS, _MIN_STEPS = 256, 8
_MAX_FIT_REQUESTS = 5000


@dataclass(frozen=True, slots=True)
class EngineTiming:
    """Measured from dispatch to the engine. Only streamed requests have `ttft_s`."""

    prompt_tokens: int
    output_tokens: int
    duration_s: float
    ttft_s: float | None = None


@dataclass(frozen=True, slots=True)
class RateFit:
    prefill_rate: float
    decode_rate: float
    request_count: int
    # Too few requests ran on an idle engine, so the rates may be underestimates.
    is_low_confidence: bool


class InsufficientDataError(Exception):
    pass


def fit_rates(timings: Sequence[EngineTiming]) -> RateFit:
    timings = timings[:: max(1, len(timings) // _MAX_FIT_REQUESTS)]
    request_samples = [samples for timing in timings if (samples := list(_extract_samples(timing)))]
    if len(request_samples) < MIN_FIT_REQUESTS:
        raise InsufficientDataError(
            f"{len(request_samples)} usable requests, and a fit requires {MIN_FIT_REQUESTS}"
        )
    token_counts, step_counts, durations_s = np.array(
        [sample for samples in request_samples for sample in samples]
    ).T

    def fit_quantile(quantile: float) -> tuple[float, float, bool]:
        """Quantile regression, on logarithms so that long requests do not outweigh the rest."""
        losses, step_times = [], []
        for ratio in _PREFILL_DECODE_RATIOS:
            log_times = np.log(durations_s / (step_counts + token_counts / ratio))
            log_quantile = np.quantile(log_times, quantile)
            losses.append(
                np.mean((log_times - log_quantile) * (quantile - (log_times < log_quantile)))
            )
            step_times.append(math.exp(log_quantile))
        best_index = int(np.argmin(losses))
        # The two rates are identifiable only if both extreme ratios fit worse than the best.
        is_identifiable = min(losses[0], losses[-1]) > 1.05 * losses[best_index] + 1e-4
        return (
            float(_PREFILL_DECODE_RATIOS[best_index] / step_times[best_index]),
            1 / step_times[best_index],
            is_identifiable,
        )

    prefill_rate, decode_rate, is_identifiable = fit_quantile(_FIT_QUANTILE)
    if not is_identifiable:
        raise InsufficientDataError("requests are too similar to separate prefill from decode")
    comparison_prefill_rate, comparison_decode_rate, _ = fit_quantile(_COMPARISON_QUANTILE)
    is_low_confidence = (
        comparison_prefill_rate < 0.8 * prefill_rate or comparison_decode_rate < 0.8 * decode_rate
    )
    return RateFit(prefill_rate, decode_rate, len(request_samples), is_low_confidence)


def _extract_samples(timing: EngineTiming) -> Iterator[tuple[int, int, float]]:
    """Yields (prefilled tokens, step count, duration in seconds) for each measured interval."""
    prefill_steps = math.ceil(timing.prompt_tokens / PROMPT_TOKENS_PER_STEP)
    decode_steps = timing.output_tokens - 1
    samples = [(timing.prompt_tokens, prefill_steps + decode_steps, timing.duration_s)]
    if (ttft_s := timing.ttft_s) is not None:
        samples = [
            (timing.prompt_tokens, prefill_steps, ttft_s),
            (0, decode_steps, timing.duration_s - ttft_s),
        ]
    for token_count, step_count, duration_s in samples:
        if duration_s > 0 and (token_count >= _MIN_PROMPT_TOKENS or step_count >= _MIN_STEPS):
            yield token_count, step_count, duration_s
