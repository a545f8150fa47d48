"""Listing, deleting and updating models, and downloading their centroids."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from spherule import formats
from spherule.service.jobs import submitting
from spherule.service.records import Job, Model
from spherule.service.serving import exports, model_cache
from spherule.service.storage import catalog
from spherule.service.storage.receipts import Receipt
from spherule_app.bodies import FILES, holds_file, read_batch, read_query, read_upload, takes
from spherule_app.idempotency import IDEMPOTENT, NEW_JOB, run_once
from spherule_app.replies import NPY, PARQUET, Json, also_as, model_file, page, preferred
from spherule_app.schemas.requests import CascadeQuery, ListQuery, UpdateOptions, UpdateRequest
from spherule_app.schemas.responses import Centroids, ModelColumns, ModelState, Page
from spherule_app.state import ModelDep, ModelName, ServiceDep

router = APIRouter(prefix="/v1/models", tags=["models"])

NPZ = "application/x-npz"
CENTROID_FILES = NPY, NPZ, PARQUET


@router.get("", response_model=Page[ModelState])
def list_models(query: Annotated[ListQuery, Query()], service: ServiceDep) -> Json:
    found, cursor = service.store.page(Model, query.cursor, query.limit)
    return page([model_cache.describe(service.store, model) for model in found], cursor)


@router.get("/{model}", response_model=ModelState)
def get_model(model: ModelName, service: ServiceDep) -> Json:
    return Json(model_cache.describe(service.store, catalog.find_model(service.store, model)))


@router.delete("/{model}", status_code=204)
def delete_model(
    model: ModelName, query: Annotated[CascadeQuery, Query()], service: ServiceDep
) -> None:
    """Delete a model, but not its corpus. While an alias or a job uses it, that takes `cascade`."""
    service.models.forget([catalog.delete_model(service.store, model, cascade=query.cascade)])


@router.post(
    "/{model}/updates",
    status_code=202,
    response_model=Job,
    openapi_extra=takes(UpdateRequest, NPY, *FILES) | IDEMPOTENT,
)
async def submit_update(model: ModelName, request: Request, service: ServiceDep) -> Response:
    """Add documents to the corpus, and queue a successor whose centroids have moved to them."""

    async def work(request: Request, receipt: Receipt | None) -> Json:
        loaded = await service.models.get(model)
        submit = partial(submitting.submit_update, service.corpora, loaded)
        if holds_file(request):
            options = read_query(request, UpdateOptions)
            async with read_upload(request, options, loaded.snapshot.schema) as upload:
                job = await run_in_threadpool(submit, upload.batches, upload.options.decay, receipt)
        else:
            body, batch = await read_batch(
                request, UpdateRequest, "documents", formats.from_objects
            )
            job = await run_in_threadpool(submit, [batch], body.decay, receipt)
        return NEW_JOB.reply(job)

    return await run_once(request, NEW_JOB, work)


@router.get("/{model}/assign", response_model=ModelColumns)
def get_columns(loaded: ModelDep) -> Json:
    """Which columns of a table to send to `assign` and `search`: those of the model's corpus."""
    schema = loaded.snapshot.schema
    return Json({"model": loaded.id, "columns": schema.columns if schema.layout else None})


@router.get("/{model}/centroids", response_model=Centroids, responses=also_as(CENTROID_FILES))
def get_centroids(loaded: ModelDep, request: Request, service: ServiceDep) -> Response:
    """One unit vector for each cluster, as JSON or, by `Accept`, as `.npy`, `.npz` or Parquet.

    All but `.npy` have the clusters' ids.
    """
    media_type, limit = preferred(request, CENTROID_FILES), service.settings.max_reply_values
    if media_type == NPY:
        return model_file(loaded.id, exports.centroids_npy(loaded, limit), NPY)
    if media_type == NPZ:
        return model_file(loaded.id, exports.centroids_npz(loaded), NPZ)
    if media_type == PARQUET:
        return model_file(loaded.id, exports.centroids_table(loaded), PARQUET)
    return Json(exports.centroids_json(loaded, limit))
