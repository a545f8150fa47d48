from collections.abc import Iterator
from dataclasses import dataclass

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from rq import Worker

from spherule.service import metrics
from spherule.service.storage import jobs
from spherule.service.storage.store import Store
from spherule_app.replies import Json
from spherule_app.schemas.responses import Health
from spherule_app.state import ServiceDep

router = APIRouter(tags=["health"])

PROMETHEUS = "text/plain; version=0.0.4"


@router.get("/healthz", response_model=Health)
async def check_health() -> Json:
    """The API process is up."""
    return Json({"status": "ok"})


@router.get("/readyz", response_model=Health)
def check_readiness(service: ServiceDep) -> Json:
    """Requests can be served: Redis answers too, and still has its data."""
    service.store.require_ready()
    return Json({"status": "ok"})


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(service: ServiceDep) -> PlainTextResponse:
    """The whole installation's metrics, for Prometheus."""
    return PlainTextResponse(generate_latest(_Collector(service.store)), media_type=PROMETHEUS)


@dataclass
class _Collector:
    store: Store

    def collect(self) -> Iterator[Metric]:
        queue, redis = jobs.open_queue(self.store), self.store.redis
        yield from metrics.totals(redis)
        for name, description, value in [
            ("queue_depth", "Jobs that wait for a worker.", len(jobs.queued(self.store))),
            ("unfinished_jobs", "Jobs that wait or run.", redis.scard(jobs.UNFINISHED)),
            ("workers", "Workers with a heartbeat.", len(Worker.all(queue=queue))),
            ("disk_free_bytes", "Room in the data directory.", self.store.free_bytes),
        ]:
            yield GaugeMetricFamily(f"spherule_{name}", description, value)
