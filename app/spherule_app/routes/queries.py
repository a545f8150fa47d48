"""The routes whose latency matters. They skip FastAPI's dependencies, which cost time."""

import asyncio

from fastapi import APIRouter, Request

from spherule.service import queries
from spherule_app.bodies import SMALL_BODY_BYTES, off_loop, read_batch, takes
from spherule_app.replies import NPY, Json
from spherule_app.schemas.requests import AssignRequest, CandidatesRequest, SearchRequest
from spherule_app.schemas.responses import Assignments, CandidatesResults, SearchResults
from spherule_app.state import ModelName, get_service

router = APIRouter(prefix="/v1/models/{model}", tags=["queries"])

SMALL_N_PRODUCTS = 4096  # Of a document and a centroid. So many take about a millisecond.


@router.post("/assign", response_model=Assignments, openapi_extra=takes(AssignRequest, NPY))
async def assign(model: ModelName, request: Request) -> Json:
    """Find the cluster of new documents, without storing them."""
    service = await get_service(request)
    body, documents = await read_batch(request, AssignRequest, "documents")
    loaded, limit = await service.models.get(model), service.settings.max_reply_values

    def answer() -> Json:
        assignments = queries.assign(loaded, documents, body.n_nearest, limit)
        return Json({"model": loaded.id, "assignments": assignments})

    n_text_bytes = 0 if documents.texts is None else documents.texts.nbytes
    n_products = len(documents) * loaded.membership.n_clusters
    return await off_loop(n_products > SMALL_N_PRODUCTS or n_text_bytes > SMALL_BODY_BYTES, answer)


@router.post("/search", response_model=SearchResults, openapi_extra=takes(SearchRequest, NPY))
async def search(model: ModelName, request: Request) -> Json:
    """Find each query's top K documents by inner product or cosine, best first."""
    service = await get_service(request)
    body, documents = await read_batch(request, SearchRequest, "queries")
    loaded = await service.models.get(model)

    def answer() -> Json:
        results = queries.search(
            loaded,
            documents,
            top_k=body.top_k,
            score=body.score,
            n_probes=body.n_probes,
            include=body.include,
            limit=service.settings.max_reply_values,
        )
        return Json({"model": loaded.id, "results": results})

    return await asyncio.to_thread(answer)


@router.post(
    "/candidates", response_model=CandidatesResults, openapi_extra=takes(CandidatesRequest, NPY)
)
async def find_candidates(model: ModelName, request: Request) -> Json:
    """List the documents of each query's nearest clusters, unranked."""
    service = await get_service(request)
    body, documents = await read_batch(request, CandidatesRequest, "queries")
    loaded, limit = await service.models.get(model), service.settings.max_reply_values

    def answer() -> Json:
        results = queries.candidates(loaded, documents, body.n_probes, limit)
        return Json({"model": loaded.id, "results": results})

    return await asyncio.to_thread(answer)
