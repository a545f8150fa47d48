from typing import Annotated

from fastapi import APIRouter, Path, Query, Request
from fastapi.concurrency import run_in_threadpool

from spherule.service.records import Alias
from spherule.service.storage import catalog
from spherule_app.bodies import read_json, takes
from spherule_app.replies import Json, page
from spherule_app.schemas.requests import AliasRequest, ListQuery
from spherule_app.schemas.responses import Page
from spherule_app.state import ServiceDep

router = APIRouter(prefix="/v1/aliases", tags=["aliases"])

NewName = Annotated[str, Path(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$")]


@router.put("/{name}", response_model=Alias, openapi_extra=takes(AliasRequest))
async def set_alias(name: NewName, request: Request, service: ServiceDep) -> Json:
    """Point a name at a model. Requests move from the old one to the new in one step."""
    body = await read_json(request, AliasRequest)
    return Json(await run_in_threadpool(catalog.set_alias, service.store, name, body.model))


@router.get("", response_model=Page[Alias])
def list_aliases(query: Annotated[ListQuery, Query()], service: ServiceDep) -> Json:
    return page(*service.store.page(Alias, query.cursor, query.limit))


@router.get("/{name}", response_model=Alias)
def get_alias(name: str, service: ServiceDep) -> Json:
    return Json(service.store.get(Alias, name))


@router.delete("/{name}", status_code=204)
def delete_alias(name: str, service: ServiceDep) -> None:
    """Forget the name. Its model stays."""
    catalog.delete_alias(service.store, name)
