import asyncio
import time
from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.concurrency import run_in_threadpool

from spherule import formats
from spherule.service.jobs import submitting
from spherule.service.records import Job
from spherule.service.storage import jobs
from spherule_app.bodies import read_json, takes
from spherule_app.replies import Json, page
from spherule_app.schemas.requests import FitRequest, ListQuery, WaitQuery
from spherule_app.schemas.responses import Page
from spherule_app.state import ServiceDep

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])

POLL_SECONDS = 0.025


def accepted(job: Job) -> Json:
    return Json(job, 202, {"Location": f"{router.prefix}/{job.id}"})


@router.post("", status_code=202, response_model=Job, openapi_extra=takes(FitRequest))
async def submit_job(request: Request, service: ServiceDep) -> Json:
    """Queue a fit. The job names the new model once it succeeds."""
    body = await read_json(request, FitRequest)

    def submit() -> Job:
        if body.documents is None:
            return submitting.submit_fit(service.store, body.corpus, body.to_options())
        documents = formats.from_objects(body.documents)
        return submitting.submit_documents(
            service.store, service.corpora, documents, body.to_options()
        )

    return accepted(await run_in_threadpool(submit))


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
