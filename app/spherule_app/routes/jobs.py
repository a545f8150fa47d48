import asyncio
import time
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from spherule import formats
from spherule.service.jobs.submitting import submit_documents, submit_fit
from spherule.service.records import Job
from spherule.service.storage import jobs
from spherule.service.storage.receipts import Receipt
from spherule_app.bodies import read_json, takes
from spherule_app.idempotency import IDEMPOTENT, NEW_JOB, run_once
from spherule_app.replies import Json, page
from spherule_app.schemas.requests import FitRequest, ListQuery, WaitQuery
from spherule_app.schemas.responses import Page
from spherule_app.state import ServiceDep

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])

POLL_SECONDS = 0.025


@router.post("", status_code=202, response_model=Job, openapi_extra=takes(FitRequest) | IDEMPOTENT)
async def submit_job(request: Request, service: ServiceDep) -> Response:
    """Queue a fit. The job names the new model once it succeeds."""

    def submit(body: FitRequest, receipt: Receipt | None) -> Job:
        if body.documents is None:
            return submit_fit(service.store, body.corpus, body.to_options(), receipt)
        documents, options = formats.from_objects(body.documents), body.to_options()
        return submit_documents(service.corpora, documents, options, receipt)

    async def work(request: Request, receipt: Receipt | None) -> Json:
        body = await read_json(request, FitRequest)
        return NEW_JOB.reply(await run_in_threadpool(submit, body, receipt))

    return await run_once(request, NEW_JOB, work)


@router.get("", response_model=Page[Job])
def list_jobs(query: Annotated[ListQuery, Query()], service: ServiceDep) -> Json:
    return page(*service.store.page(Job, query.cursor, query.limit))


@router.get("/{job}", response_model=Job)
async def get_job(job: str, query: Annotated[WaitQuery, Query()], service: ServiceDep) -> Json:
    deadline = time.monotonic() + query.wait
    while True:
        found = await run_in_threadpool(service.store.get, Job, job)
        if found.has_ended or service.is_stopping or time.monotonic() >= deadline:
            return Json(found)
        await asyncio.sleep(POLL_SECONDS)


@router.post("/{job}/cancel", response_model=Job)
def cancel_job(job: str, service: ServiceDep) -> Json:
    """Stop a job, which then makes no model. One that has already ended stays as it is."""
    return Json(jobs.cancel(service.store, job))
