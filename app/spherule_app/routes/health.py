from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest

from spherule.service.admin.monitoring import Collector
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
    return PlainTextResponse(generate_latest(Collector(service.store)), media_type=PROMETHEUS)
