from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from spherule import formats
from spherule.service import catalog, models, overviews, results, submitting
from spherule.service.blocks import NO_ROWS
from spherule.service.records import Job, Model
from spherule_app.bodies import read_batch, read_json, takes
from spherule_app.replies import NPY, Json, also_as, page, preferred
from spherule_app.routes.jobs import accepted
from spherule_app.schemas.insights import Map, MapQuery, RenameRequest
from spherule_app.schemas.requests import (
    AssignmentsQuery,
    CascadeQuery,
    ListQuery,
    PositionQuery,
    UpdateRequest,
)
from spherule_app.schemas.responses import Centroids, Cluster, Member, ModelState, Page
from spherule_app.state import ModelDep, ModelName, ServiceDep

router = APIRouter(prefix="/v1/models", tags=["models"])

NPZ = "application/x-npz"
TABLES = ("text/csv", "application/x-ndjson", "application/vnd.apache.parquet")


@router.get("", response_model=Page[ModelState])
def list_models(query: Annotated[ListQuery, Query()], service: ServiceDep) -> Json:
    found, cursor = service.store.page(Model, query.cursor, query.limit)
    return page([models.describe(service.store, model) for model in found], cursor)


@router.get("/{model}", response_model=ModelState)
def get_model(model: ModelName, service: ServiceDep) -> Json:
    return Json(models.describe(service.store, catalog.find_model(service.store, model)))


@router.delete("/{model}", status_code=204)
def delete_model(
    model: ModelName, query: Annotated[CascadeQuery, Query()], service: ServiceDep
) -> None:
    """Delete a model, but not its corpus. While an alias points at it, that takes `cascade`."""
    service.models.forget([catalog.delete_model(service.store, model, cascade=query.cascade)])


@router.post(
    "/{model}/updates", status_code=202, response_model=Job, openapi_extra=takes(UpdateRequest, NPY)
)
async def submit_update(loaded: ModelDep, request: Request, service: ServiceDep) -> Json:
    """Add documents to the corpus, and queue a successor whose centroids have moved to them."""
    body, documents = await read_batch(request, UpdateRequest, "documents", formats.from_objects)
    arguments = service.store, service.corpora, loaded, documents, body.decay
    return accepted(await run_in_threadpool(submitting.submit_update, *arguments))


@router.get("/{model}/clusters", response_model=Page[Cluster])
def list_clusters(loaded: ModelDep, query: Annotated[PositionQuery, Query()]) -> Json:
    """What each cluster is about, and how large it is in the corpus as it stands."""
    return page(*results.clusters(loaded, query.cursor, query.limit))


@router.patch(
    "/{model}/clusters/{cluster}", response_model=Cluster, openapi_extra=takes(RenameRequest)
)
async def rename_cluster(
    loaded: ModelDep, cluster: int, request: Request, service: ServiceDep
) -> Json:
    """Give a cluster a label of your own, which it keeps through updates and refits."""
    body, position = await read_json(request, RenameRequest), loaded.position_of(cluster)
    await run_in_threadpool(models.rename_cluster, service.store, loaded.id, cluster, body.label)
    renamed = await service.models.get(loaded.id)
    [item], _ = await run_in_threadpool(results.clusters, renamed, position, 1)
    return Json(item)


@router.get("/{model}/map", response_model=Map)
def get_map(loaded: ModelDep, query: Annotated[MapQuery, Query()]) -> Json:
    """Positions in the square from -1 to 1, of the clusters and of a sample of documents."""
    return Json(overviews.cluster_map(loaded, query.n, query.include))


@router.get("/{model}/assignments", response_model=Page[Member], responses=also_as(TABLES))
def list_assignments(
    loaded: ModelDep, query: Annotated[AssignmentsQuery, Query()], request: Request
) -> Response:
    """Each document's cluster: a page of JSON or, by `Accept`, the whole table as a file."""
    rows = results.listed_rows(loaded, query.cluster, NO_ROWS)
    if (media_type := preferred(request, TABLES)) in TABLES:
        table = results.assignments_table(loaded, rows, query.include)
        return StreamingResponse(formats.write_table(table, media_type), media_type=media_type)
    return page(*results.assignments(loaded, rows, query.include, query.cursor, query.limit))


@router.get("/{model}/centroids", response_model=Centroids, responses=also_as((NPY, NPZ)))
def get_centroids(loaded: ModelDep, request: Request, service: ServiceDep) -> Response:
    """One unit vector for each cluster, as JSON or, by `Accept`, as `.npy` or `.npz`."""
    media_type, limit = preferred(request, (NPY, NPZ)), service.settings.max_reply_values
    if media_type == NPY:
        return Response(results.centroids_npy(loaded, limit), media_type=NPY)
    if media_type == NPZ:
        return Response(results.centroids_npz(loaded), media_type=NPZ)
    return Json(results.centroids_json(loaded, limit))
