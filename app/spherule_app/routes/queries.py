"""The routes whose latency matters.

Each takes only a model's name and the request, so that `Shortcut` can call it without FastAPI.
"""

from collections.abc import Callable
from functools import partial

from fastapi import APIRouter, Request

from spherule import formats
from spherule.formats import Documents
from spherule.service.serving import assign as assigning
from spherule.service.serving import search as searching
from spherule.service.serving.loaded_model import LoadedModel
from spherule.service.serving.queries import Queries
from spherule.service.serving.search import Search, TopK
from spherule_app.bodies import off_loop, read_batch, takes
from spherule_app.replies import NPY, Json
from spherule_app.schemas.requests import (
    AssignRequest,
    CandidatesRequest,
    DocumentsRequest,
    SearchRequest,
)
from spherule_app.schemas.responses import (
    Assignments,
    CandidatesResults,
    Coordinates,
    SearchResults,
)
from spherule_app.state import ModelName, get_service

router = APIRouter(prefix="/v1/models/{model}", tags=["queries"])


@router.post("/assign", response_model=Assignments, openapi_extra=takes(AssignRequest, NPY))
async def assign(model: ModelName, request: Request) -> Json:
    """Find the cluster of new documents, without storing them."""
    service = await get_service(request)
    body, documents = await read_batch(request, AssignRequest, "documents", formats.from_queries)
    loaded, limit = await service.models.get(model), service.settings.max_reply_values
    options = body.n_nearest, body.outlier_rate, request.state.role, limit
    work = partial(assigning.assign, loaded, documents, *options)
    return await _reply(loaded, "assignments", work, is_quick=assigning.is_quick(loaded, documents))


@router.post("/search", response_model=SearchResults, openapi_extra=takes(SearchRequest, NPY))
async def search(model: ModelName, request: Request) -> Json:
    """Find each query's top K documents by inner product or cosine, best first."""
    service = await get_service(request)
    body, given = await read_batch(request, SearchRequest, "queries", Queries.from_objects)
    top = TopK(body.top_k, body.score, body.recall)
    asked = Search(_as_queries(given), top, body.filter or {}, body.n_probes, body.include)
    asked.require_allowed(request.state.role, service.settings.max_top_k)
    loaded, limit = await service.models.get(model), service.settings.max_reply_values
    work = partial(searching.search, loaded, asked, limit)
    return await _reply(loaded, "results", work, is_quick=searching.is_quick(loaded, asked))


@router.post(
    "/candidates", response_model=CandidatesResults, openapi_extra=takes(CandidatesRequest, NPY)
)
async def find_candidates(model: ModelName, request: Request) -> Json:
    """List the documents of each query's nearest clusters, unranked."""
    service = await get_service(request)
    body, given = await read_batch(request, CandidatesRequest, "queries", Queries.from_objects)
    loaded, limit = await service.models.get(model), service.settings.max_reply_values
    work = partial(searching.candidates, loaded, _as_queries(given), body.n_probes, limit)
    return await _reply(loaded, "results", work)


@router.post("/transform", response_model=Coordinates, openapi_extra=takes(DocumentsRequest, NPY))
async def transform(model: ModelName, request: Request) -> Json:
    """Give each document as the combination of centroids that is closest, by least squares."""
    service = await get_service(request)
    _, documents = await read_batch(request, DocumentsRequest, "documents", formats.from_queries)
    loaded, limit = await service.models.get(model), service.settings.max_reply_values
    work = partial(assigning.transform, loaded, documents, limit)
    return await _reply(loaded, "coordinates", work)


async def _reply(
    model: LoadedModel, key: str, work: Callable[[], object], *, is_quick: bool = False
) -> Json:
    """Quick work stays on the event loop, because a hop to a thread would double its time."""
    return await off_loop(not is_quick, lambda: Json({"model": model.id, key: work()}))


def _as_queries(given: Queries | Documents) -> Queries:
    """A `.npy` body is read as plain documents."""
    return given if isinstance(given, Queries) else Queries(given)
