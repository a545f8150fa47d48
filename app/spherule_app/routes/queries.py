"""The routes whose latency matters. Each takes just a model and a request, for `Shortcut`."""

import asyncio

from fastapi import APIRouter, Request

from spherule import formats
from spherule.errors import ForbiddenError
from spherule.formats import Documents
from spherule.service.limits import require_within
from spherule.service.serving import queries
from spherule.service.serving.asking import Queries
from spherule.service.serving.loaded import LoadedModel
from spherule.service.serving.neighbours import Goal
from spherule_app.bodies import SMALL_BODY_BYTES, off_loop, read_batch, takes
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

# Work of up to about a millisecond stays on the event loop, as a hop to a thread would double it.
SMALL_N_PRODUCTS = 4096  # Of a document and a centroid.
SMALL_TOP_K = 100
SMALL_N_ROWS = 2_000_000


def _is_slow_to_read(model: LoadedModel, documents: Documents | None) -> bool:
    texts = None if documents is None else documents.texts
    return texts is not None and (
        model.features.record.encoder is not None or texts.nbytes > SMALL_BODY_BYTES
    )


@router.post("/assign", response_model=Assignments, openapi_extra=takes(AssignRequest, NPY))
async def assign(model: ModelName, request: Request) -> Json:
    """Find the cluster of new documents, without storing them."""
    service = await get_service(request)
    body, documents = await read_batch(request, AssignRequest, "documents", formats.from_queries)
    loaded, limit = await service.models.get(model), service.settings.max_reply_values

    def answer() -> Json:
        assignments = queries.assign(
            loaded,
            documents,
            body.n_nearest,
            body.outlier_rate,
            limit,
            hides_text=request.state.query_only,
        )
        return Json({"model": loaded.id, "assignments": assignments})

    is_large = len(documents) * loaded.membership.n_clusters > SMALL_N_PRODUCTS
    return await off_loop(is_large or _is_slow_to_read(loaded, documents), answer)


@router.post("/search", response_model=SearchResults, openapi_extra=takes(SearchRequest, NPY))
async def search(model: ModelName, request: Request) -> Json:
    """Find each query's top K documents by inner product or cosine, best first."""
    service = await get_service(request)
    body, given = await read_batch(request, SearchRequest, "queries", Queries.from_objects)
    asked = given if isinstance(given, Queries) else Queries(given)
    reads_stored = bool(body.include or body.filter or asked.filters)
    if reads_stored and request.state.query_only:
        raise ForbiddenError(
            "This key sees no stored text or metadata, so it can use neither include nor a filter."
        )
    require_within(body.top_k, service.settings.max_top_k, "max_top_k", "top_k")
    loaded = await service.models.get(model)

    def answer() -> Json:
        results = queries.search(
            loaded,
            asked,
            Goal(body.top_k, body.score, body.recall),
            condition=body.filter or {},
            n_probes=body.n_probes,
            include=body.include,
            limit=service.settings.max_reply_values,
        )
        return Json({"model": loaded.id, "results": results})

    is_plain = not (reads_stored or body.n_probes or asked.stored or asked.excluded)
    is_small = len(asked) == 1 and body.top_k <= SMALL_TOP_K and body.recall < 1
    is_indexed = loaded.features.is_indexed and loaded.snapshot.n_rows <= SMALL_N_ROWS
    is_quick = is_plain and is_small and is_indexed
    return await off_loop(not is_quick or _is_slow_to_read(loaded, asked.documents), answer)


@router.post(
    "/candidates", response_model=CandidatesResults, openapi_extra=takes(CandidatesRequest, NPY)
)
async def find_candidates(model: ModelName, request: Request) -> Json:
    """List the documents of each query's nearest clusters, unranked."""
    service = await get_service(request)
    body, given = await read_batch(request, CandidatesRequest, "queries", Queries.from_objects)
    asked = given if isinstance(given, Queries) else Queries(given)
    loaded, limit = await service.models.get(model), service.settings.max_reply_values

    def answer() -> Json:
        results = queries.candidates(loaded, asked, body.n_probes, limit)
        return Json({"model": loaded.id, "results": results})

    return await asyncio.to_thread(answer)


@router.post("/transform", response_model=Coordinates, openapi_extra=takes(DocumentsRequest, NPY))
async def transform(model: ModelName, request: Request) -> Json:
    """Give each document as the combination of centroids that is closest, by least squares."""
    service = await get_service(request)
    _, documents = await read_batch(request, DocumentsRequest, "documents", formats.from_queries)
    loaded, limit = await service.models.get(model), service.settings.max_reply_values

    def answer() -> Json:
        coordinates = queries.transform(loaded, documents, limit)
        return Json({"model": loaded.id, "coordinates": coordinates})

    return await asyncio.to_thread(answer)
