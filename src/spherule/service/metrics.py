"""Prometheus metrics for a whole installation.

A process counts in memory, which costs a request about a microsecond, and now and then adds its
counts to the store's totals. So any API process can report for all the others, and for the workers.
"""

import threading
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate

import orjson
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric

Labels = tuple[str, ...]
Cells = dict[Labels, dict[int, float]]
"""For each set of labels, the total of each of its cells."""

_unsent: defaultdict[tuple[str, Labels, int], float] = defaultdict(float)
_lock = threading.Lock()


@dataclass(frozen=True)
class Counter:
    name: str
    description: str
    label_names: Labels = ()

    def add(self, *labels: str) -> None:
        with _lock:
            _unsent[self.name, labels, 0] += 1

    def family(self, cells: Cells) -> Metric:
        family = CounterMetricFamily(self.name, self.description, labels=self.label_names)
        for labels, totals in cells.items():
            family.add_metric(labels, totals[0])
        return family


@dataclass(frozen=True)
class Histogram:
    """Has a cell for each bucket, and cell -1 for the sum."""

    name: str
    description: str
    label_names: Labels
    bounds: tuple[float, ...]

    def observe(self, value: float, *labels: str) -> None:
        with _lock:
            _unsent[self.name, labels, bisect_left(self.bounds, value)] += 1
            _unsent[self.name, labels, -1] += value

    def family(self, cells: Cells) -> Metric:
        family = HistogramMetricFamily(self.name, self.description, labels=self.label_names)
        bounds = [*map(str, map(float, self.bounds)), "+Inf"]
        for labels, totals in cells.items():
            counts = accumulate(totals.get(cell, 0) for cell in range(len(bounds)))
            family.add_metric(labels, list(zip(bounds, counts, strict=True)), totals[-1])
        return family


REQUESTS = Counter("spherule_requests", "Requests answered.", ("method", "route", "status"))
REQUEST_SECONDS = Histogram(
    "spherule_request_seconds",
    "Time from a request's headers to the end of its reply.",
    ("method", "route"),
    (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60),
)
JOB_SECONDS = Histogram(
    "spherule_job_seconds",
    "Time that a worker spent on a job, by the status that it left the job in.",
    ("status",),
    (0.1, 0.5, 1, 5, 15, 60, 300, 1800, 7200),
)
CACHE_EVENTS = Counter(
    "spherule_cache_events", "Hits, loads and evictions of models and corpora.", ("event",)
)
METRICS: list[Counter | Histogram] = [REQUESTS, REQUEST_SECONDS, JOB_SECONDS, CACHE_EVENTS]


@contextmanager
def unsent() -> Iterator[dict[bytes, float]]:
    """Take this process's counts, by the name of their cell. If the block fails, put them back."""
    with _lock:
        counts = _unsent.copy()
        _unsent.clear()
    try:
        yield {orjson.dumps(cell): amount for cell, amount in counts.items()}
    except Exception:
        with _lock:
            for cell, amount in counts.items():
                _unsent[cell] += amount
        raise


def families(totals: dict[bytes, float]) -> Iterator[Metric]:
    """Prometheus's view of the totals of the cells that `unsent` named."""
    cells: defaultdict[str, Cells] = defaultdict(dict)
    for field, total in sorted(totals.items()):
        name, labels, cell = orjson.loads(field)
        cells[name].setdefault(tuple(labels), {})[cell] = total
    return (metric.family(cells[metric.name]) for metric in METRICS)
