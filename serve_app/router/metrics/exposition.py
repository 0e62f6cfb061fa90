"""Metric families, and incremental rendering of Prometheus's text exposition format."""

import asyncio
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.utils import floatToGoString

# Each sample is (*label values, value). A sample whose value is None is omitted.
Samples = Iterable[tuple[Any, ...]]


def build_counter(name: str, help_text: str, labels: str, samples: Samples) -> Metric:
    """`labels` is the label names, separated by spaces."""
    family = CounterMetricFamily(f"weighbridge_{name}", help_text, labels=labels.split())
    return _add_samples(family, samples)


def build_gauge(name: str, help_text: str, labels: str, samples: Samples) -> Metric:
    family = GaugeMetricFamily(f"weighbridge_{name}", help_text, labels=labels.split())
    return _add_samples(family, samples)


def build_scalar_gauge(name: str, help_text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"weighbridge_{name}", help_text, value)


def build_histogram(
    name: str, help_text: str, label: str, histograms: Mapping[str, Histogram]
) -> Metric:
    family = HistogramMetricFamily(f"weighbridge_{name}", help_text, labels=[label])
    for label_value, histogram in histograms.items():
        histogram.add_to_family(family, label_value)
    return family


def _add_samples(family: CounterMetricFamily | GaugeMetricFamily, samples: Samples) -> Metric:
    for *label_values, value in samples:
        if value is not None:
            family.add_metric(list(map(str, label_values)), value)
    return family


class Histogram:
    """Single-threaded, to avoid the locking overhead of prometheus-client's histogram."""

    __slots__ = ("_bounds", "_counts", "_sum")

    def __init__(self, bounds: tuple[float, ...]) -> None:
        self._bounds = bounds
        self._counts = [0] * (len(bounds) + 1)
        self._sum = 0.0

    def observe(self, value: float) -> None:
        self._counts[bisect_left(self._bounds, value)] += 1
        self._sum += value

    def add_to_family(self, family: HistogramMetricFamily, label: str) -> None:
        upper_bounds = [*map(floatToGoString, self._bounds), "+Inf"]
        family.add_metric(
            [label], list(zip(upper_bounds, accumulate(self._counts), strict=True)), self._sum
        )


@dataclass(frozen=True, slots=True)
class _SingleFamilyCollector:
    family: Metric

    def collect(self) -> list[Metric]:
        return [self.family]


async def render_exposition(batches: Iterable[list[Metric]]) -> bytes:
    """Yields to the event loop after each batch.

    A family that spans batches is merged: the format allows one HELP and TYPE per family.
    """
    chunks_by_family: dict[str, list[bytes]] = {}
    for families in batches:
        for family in families:
            chunks = chunks_by_family.setdefault(family.name, [])
            if family.samples or not chunks:
                text = generate_latest(_SingleFamilyCollector(family))
                chunks.append(text.split(b"\n", 2)[2] if chunks else text)
        await asyncio.sleep(0)
    return b"".join(chunk for chunks in chunks_by_family.values() for chunk in chunks)
