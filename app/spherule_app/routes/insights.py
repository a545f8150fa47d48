"""What a model says about its corpus: who is where, what is alike, and what has changed."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from spherule import formats, replies
from spherule.engine.arrays import RowNumbers
from spherule.engine.insights import Duplicates
from spherule.service.corpus.blocks import NO_ROWS
from spherule.service.jobs import duplicates
from spherule.service.records import Comparison, Job
from spherule.service.serving import clusters, exports, model_cache
from spherule.service.serving.loaded_model import LoadedModel
from spherule_app.bodies import read_json, takes
from spherule_app.idempotency import NEW_JOB
from spherule_app.replies import Json, also_as, model_file, page, preferred
from spherule_app.schemas import requests
from spherule_app.schemas.responses import ModelPage
from spherule_app.state import ModelDep, Service, ServiceDep

router = APIRouter(prefix="/v1/models/{model}", tags=["insights"])

TABLES = tuple(formats.WRITERS)
QUEUED: dict[int | str, dict[str, Any]] = {
    202: {"model": Job, "description": "The duplicates are not known yet. Ask again when it ends."}
}


@router.get("/clusters", response_model=ModelPage[replies.Cluster])
def list_clusters(loaded: ModelDep, query: Annotated[requests.PositionQuery, Query()]) -> Json:
    """What each cluster is about, and how large it is in the corpus as it stands."""
    return page(*clusters.page(loaded, query.cursor, query.limit), model=loaded.id)


@router.get("/clusters/{cluster}", response_model=replies.OneCluster)
def get_cluster(loaded: ModelDep, cluster: int) -> Json:
    [item], _ = clusters.page(loaded, loaded.position_of(cluster), 1)
    return Json({"model": loaded.id} | item)


@router.patch(
    "/clusters/{cluster}",
    response_model=replies.OneCluster,
    openapi_extra=takes(requests.RenameRequest),
)
async def rename_cluster(
    loaded: ModelDep, cluster: int, request: Request, service: ServiceDep
) -> Json:
    """Give a cluster a label of your own, which it keeps through updates and refits."""
    body = await read_json(request, requests.RenameRequest)
    await run_in_threadpool(model_cache.rename_cluster, service.store, loaded, cluster, body.label)
    return await run_in_threadpool(get_cluster, await service.models.get(loaded.id), cluster)


@router.get(
    "/assignments", response_model=ModelPage[replies.Member], responses=also_as(TABLES) | QUEUED
)
def list_assignments(
    loaded: ModelDep,
    query: Annotated[requests.AssignmentsQuery, Query()],
    request: Request,
    service: ServiceDep,
) -> Response:
    """Each document's cluster: a page of JSON or, by `Accept`, the whole table as a file."""
    choose = partial(exports.listed_rows, loaded, query.cluster)
    return _members(service, loaded, query, request, choose)


@router.get("/sample", response_model=ModelPage[replies.Member], responses=also_as(TABLES) | QUEUED)
def draw_sample(
    loaded: ModelDep,
    query: Annotated[requests.SampleQuery, Query()],
    request: Request,
    service: ServiceDep,
) -> Response:
    """A seeded sample across the clusters, in the form of `assignments`."""
    choose = partial(exports.sampled_rows, loaded, query.n, query.balance, query.random_state)
    return _members(service, loaded, query, request, choose)


def _members(
    service: Service,
    loaded: LoadedModel,
    query: requests.MembersQuery,
    request: Request,
    choose: Callable[[RowNumbers], RowNumbers],
) -> Response:
    """`choose` picks the rows to list, given the duplicates that `dedup` leaves out."""
    dropped = NO_ROWS
    if query.dedup is not None:
        asked = Comparison(threshold=query.dedup)
        found = duplicates.result_or_job(service.store, loaded, asked, query.revision)
        if isinstance(found, Job):
            return NEW_JOB.reply(found)
        dropped = Duplicates(*found).dropped
    rows = choose(dropped)
    if (media_type := preferred(request, TABLES)) in TABLES:
        table = exports.table(loaded, rows, query.include)
        return model_file(loaded.id, table, media_type, exports.style(loaded))
    listed = exports.page(loaded, rows, query.include, query.cursor, query.limit)
    return page(*listed, model=loaded.id)


@router.get("/duplicates", response_model=ModelPage[replies.Group | replies.Pair], responses=QUEUED)
def list_duplicates(
    loaded: ModelDep, query: Annotated[requests.DuplicatesQuery, Query()], service: ServiceDep
) -> Json:
    """Groups of near-duplicates around the earliest of each, or their pairs."""
    asked = Comparison(threshold=query.threshold, pairs=query.pairs)
    found = duplicates.result_or_job(service.store, loaded, asked, query.revision)
    if isinstance(found, Job):
        return NEW_JOB.reply(found)
    listed = exports.duplicates_page(loaded, found, query.include, query.cursor, query.limit)
    return page(*listed, model=loaded.id)


@router.get("/drift", response_model=replies.Drift)
def get_drift(loaded: ModelDep, query: Annotated[requests.DriftQuery, Query()]) -> Json:
    """Whether the documents that were added since the fit look like those before."""
    return Json(clusters.drift(loaded, query.last))


@router.get("/agreement", response_model=replies.Agreement)
def get_agreement(loaded: ModelDep, query: Annotated[requests.AgreementQuery, Query()]) -> Json:
    """NMI and purity against a metadata field, over the documents that have it."""
    return Json(clusters.agreement(loaded, query.field))


@router.get("/hierarchy", response_model=replies.Hierarchy)
def get_hierarchy(loaded: ModelDep, query: Annotated[requests.HierarchyQuery, Query()]) -> Json:
    """Ward's merge tree of the clusters and, with `n_clusters`, its cut into that many groups."""
    return Json(clusters.hierarchy(loaded, query.n_clusters))


@router.get("/map", response_model=replies.Map)
def get_map(loaded: ModelDep, query: Annotated[requests.MapQuery, Query()]) -> Json:
    """Positions in the square from -1 to 1, of the clusters and of a sample of documents."""
    return Json(clusters.cluster_map(loaded, query.n, query.include))
