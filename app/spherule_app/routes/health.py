from fastapi import APIRouter

from spherule_app.replies import Json
from spherule_app.schemas.responses import Health
from spherule_app.state import ServiceDep

router = APIRouter(tags=["health"])


@router.get("/healthz", response_model=Health)
async def check_health() -> Json:
    """The API process is up."""
    return Json({"status": "ok"})


@router.get("/readyz", response_model=Health)
def check_readiness(service: ServiceDep) -> Json:
    """Requests can be served: Redis answers too."""
    service.store.redis.ping()
    return Json({"status": "ok"})
