"""The metrics of a whole installation, as Prometheus reads them."""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client.core import GaugeMetricFamily, Metric

from spherule.service import metrics
from spherule.service.storage import jobs
from spherule.service.storage.store import Store


@dataclass
class Collector:
    store: Store

    def collect(self) -> Iterator[Metric]:
        self.store.send_metrics()
        yield from metrics.families(self.store.metric_totals())
        for name, description, value in [
            ("queue_depth", "Jobs that wait for a worker.", len(jobs.queued(self.store))),
            ("unfinished_jobs", "Jobs that wait or run.", jobs.count_unfinished(self.store)),
            ("workers", "Workers with a heartbeat.", jobs.count_workers(self.store)),
            ("disk_free_bytes", "Room in the data directory.", self.store.free_bytes),
        ]:
            yield GaugeMetricFamily(f"spherule_{name}", description, value)
