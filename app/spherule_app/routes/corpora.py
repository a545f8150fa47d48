from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from spherule.replies import Added
from spherule.service.corpus.importing import register
from spherule.service.corpus.reading import no_document
from spherule.service.records import Corpus
from spherule.service.storage import catalog
from spherule.service.storage.receipts import Receipt
from spherule_app.bodies import FILES, named_source, read_json, read_upload, takes
from spherule_app.idempotency import CHANGED_CORPUS, IDEMPOTENT, NEW_CORPUS, run_once
from spherule_app.replies import NPY, Json, page
from spherule_app.schemas import requests
from spherule_app.schemas.responses import Deleted, Page, Patched, Purging
from spherule_app.state import CorpusName, ServiceDep

router = APIRouter(prefix="/v1/corpora", tags=["corpora"])

UPLOAD = takes(requests.DocumentsRequest, NPY, *FILES) | IDEMPOTENT
UPLOAD_OR_SOURCE = (
    takes(requests.DocumentsRequest, NPY, *FILES, or_else=requests.SourceRequest) | IDEMPOTENT
)


@router.post("", status_code=201, response_model=Corpus, openapi_extra=UPLOAD_OR_SOURCE)
async def create_corpus(
    query: Annotated[requests.NewCorpusOptions, Query()], request: Request, service: ServiceDep
) -> Response:
    """Store documents, sent as JSON or as a file, or register a `source` on the server.

    A form's fields may hold the options too.
    """

    async def work(request: Request, receipt: Receipt | None) -> Json:
        async with read_upload(request, query) as upload:
            if named := named_source(upload):
                source = named.paths, named.to_fields(), named.name
                create = partial(register, service.corpora, *source)
            else:
                create = partial(service.corpora.create, upload.batches, upload.options.name)
            return NEW_CORPUS.reply(await run_in_threadpool(create, receipt))

    return await run_once(request, NEW_CORPUS, work)


@router.get("", response_model=Page[Corpus])
def list_corpora(query: Annotated[requests.ListQuery, Query()], service: ServiceDep) -> Json:
    return page(*service.store.page(Corpus, query.cursor, query.limit))


@router.get("/{corpus}", response_model=Corpus)
def get_corpus(corpus: CorpusName, service: ServiceDep) -> Json:
    return Json(catalog.find_corpus(service.store, corpus))


@router.delete("/{corpus}", status_code=204)
def delete_corpus(
    corpus: CorpusName, query: Annotated[requests.CascadeQuery, Query()], service: ServiceDep
) -> None:
    """Delete a corpus and its files. While a model or a job uses it, that takes `cascade`."""
    service.models.forget(service.corpora.delete(corpus, cascade=query.cascade))


@router.post("/{corpus}/documents", response_model=Added, openapi_extra=UPLOAD)
async def add_documents(
    corpus: CorpusName,
    query: Annotated[requests.UploadOptions, Query()],
    request: Request,
    service: ServiceDep,
) -> Response:
    """Add documents, or replace them by id. The corpus's models take them in at once."""

    async def work(request: Request, receipt: Receipt | None) -> Json:
        found = await run_in_threadpool(catalog.find_corpus, service.store, corpus)
        async with read_upload(request, query, found.to_schema()) as upload:
            added = await run_in_threadpool(service.corpora.add, found.id, upload.batches, receipt)
        return await run_in_threadpool(Json, added)

    return await run_once(request, CHANGED_CORPUS, work)


@router.patch(
    "/{corpus}/documents", response_model=Patched, openapi_extra=takes(requests.PatchRequest)
)
async def change_metadata(corpus: CorpusName, request: Request, service: ServiceDep) -> Json:
    """Merge fields into the metadata of stored documents. Their texts and vectors stay."""
    body = await read_json(request, requests.PatchRequest)
    changes = ((change.id, change.metadata) for change in body.documents)
    return Json({"n_changed": await run_in_threadpool(service.corpora.patch, corpus, changes)})


@router.get("/{corpus}/documents/{document:path}", response_model=requests.Document)
def get_document(corpus: CorpusName, document: str, service: ServiceDep) -> Json:
    return Json(service.snapshots.document(corpus, document))


@router.delete("/{corpus}/documents/{document:path}", status_code=204)
def delete_document(corpus: CorpusName, document: str, service: ServiceDep) -> None:
    n_deleted, _ = service.corpora.remove(corpus, [document])
    if not n_deleted:
        raise no_document(corpus, document)


@router.post(
    "/{corpus}/delete",
    response_model=Deleted,
    responses={202: {"model": Purging}},
    openapi_extra=takes(requests.DeleteRequest) | IDEMPOTENT,
)
async def delete_documents(corpus: CorpusName, request: Request, service: ServiceDep) -> Response:
    """Delete documents by id or by filter. An id that the corpus does not have is passed over."""

    async def work(request: Request, receipt: Receipt | None) -> Json:
        body = await read_json(request, requests.DeleteRequest)
        which = body.filter or body.ids or []
        remove = partial(service.corpora.remove, corpus, which, receipt, purge=body.purge)
        n_deleted, job = await run_in_threadpool(remove)
        if job is None:
            return Json({"n_deleted": n_deleted})
        location = {"Location": f"/v1/jobs/{job.id}"}
        return Json(job.public() | {"n_deleted": n_deleted}, 202, location)

    return await run_once(request, CHANGED_CORPUS, work)
