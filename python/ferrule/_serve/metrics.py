"""Prometheus' metrics."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

if TYPE_CHECKING:
    from .._engine import Engine

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_ENGINE_GAUGES = {
    "running": ("requests_running", "Sequences that hold part of the KV cache"),
    "waiting": ("requests_waiting", "Sequences that wait for their turn"),
    "cache_tokens": ("kv_cache_tokens", "Room in the KV cache"),
    "cache_live_tokens": ("kv_cache_live_tokens", "Cached tokens of running sequences"),
    "cache_free_tokens": ("kv_cache_free_tokens", "Room that holds nothing, not even a prefix for later"),
}
_ENGINE_COUNTERS = {
    "steps": ("steps", "Runs of the model"),
    "preemptions": ("preemptions", "Sequences that gave up their pages, and were computed again"),
    "guessed": ("draft_tokens", "Tokens that speculation guessed"),
    "accepted": ("accepted_draft_tokens", "Guesses that were right"),
}


class _EngineCollector(Collector):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def collect(self) -> Iterator[Metric]:
        figures = self._engine.figures()
        for table, family in ((_ENGINE_GAUGES, GaugeMetricFamily), (_ENGINE_COUNTERS, CounterMetricFamily)):
            for figure, (name, meaning) in table.items():
                yield family(f"ferrule_{name}", meaning, figures[figure])


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def seconds(name: str, meaning: str, *labels: str) -> Histogram:
            return Histogram(f"ferrule_{name}_seconds", meaning, labels, buckets=_SECONDS, registry=registry)

        meaning = "Requests that have ended. Status 499 is a client that left before any reply"
        self._requests = Counter("ferrule_requests", meaning, ["route", "status"], registry=registry)
        self._durations = seconds("request", "From a request's head to its end", "route")
        self.first_token = seconds("time_to_first_token", "From a sequence's submission to its first token")
        self.between_tokens = seconds("time_between_tokens", "The mean of each sequence")
        self.tokens = Counter("ferrule_tokens", "Of sequences that have ended", ["kind"], registry=registry)

    def note_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._durations.labels(route).observe(seconds)

    def watch(self, engine: Engine) -> None:
        self.registry.register(_EngineCollector(engine))
