"""`Idempotency-Key`: a POST that is sent again has no second effect, and gets the first reply.

A route passes its work to `run_once`, and the work passes its `Receipt` on to the service's write.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

from fastapi import Request, Response
from python_multipart.multipart import parse_options_header
from starlette.types import Message, Receive

from spherule.errors import AlreadyAppliedError, KeyReusedError, UnavailableError
from spherule.service.logs import log
from spherule.service.records import Corpus, Job, Record
from spherule.service.storage import receipts
from spherule.service.storage.receipts import Receipt, Reply
from spherule.service.storage.store import Store
from spherule_app import problems
from spherule_app.replies import JSON, Json

KEY_HEADER = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "Any unique text. For a day, the same request with it has no second effect.",
    "schema": {"type": "string"},
}
IDEMPOTENT = {"parameters": [KEY_HEADER]}  # For the `openapi_extra` of such a route.
REPLY_POLLS, POLL_SECONDS = 10, 0.05


class Effect(NamedTuple):
    """The record that a request writes. For a new record, the rest says how to reply."""

    kind: type[Record]
    status: int = 200
    collection: str | None = None

    def reply(self, record: Record) -> Json:
        return Json(record, self.status, {"Location": f"{self.collection}/{record.id}"})


NEW_CORPUS = Effect(Corpus, 201, "/v1/corpora")
NEW_JOB = Effect(Job, 202, "/v1/jobs")
CHANGED_CORPUS = Effect(Corpus)


async def run_once(
    request: Request, effect: Effect, work: Callable[[Request, Receipt | None], Awaitable[Json]]
) -> Response:
    """`work` must read the body from the request that it is given, which computes its digest."""
    if not (key := request.headers.get("idempotency-key")):
        return await work(request, None)
    store, receipt = request.app.state.service.store, Receipt(key.encode("latin-1"), effect.kind)
    request = Request(request.scope, _digesting(request, receipt))
    if await asyncio.to_thread(receipts.find, store, receipt):
        async for _ in request.stream():
            pass
        return await _replay(store, receipt, effect)
    try:
        response: Response = await work(request, receipt)
    except Exception as error:  # The cause may be that a request with the same key came first.
        if (response := problems.reply_to(error)).status_code == 500:
            log.exception("The request failed.")
    with suppress(UnavailableError):  # The response is true even if it cannot be kept.
        stored = await asyncio.to_thread(receipts.find, store, receipt)
        if stored and stored.owner != receipt.owner:
            return await _replay(store, receipt, effect)
        if stored and response.status_code < 300:
            location = response.headers.get("location", "")
            reply = Reply(bytes(response.body), response.status_code, location)
            await asyncio.to_thread(receipts.keep_reply, store, receipt, reply)
    return response


async def _replay(store: Store, receipt: Receipt, effect: Effect) -> Response:
    for _ in range(REPLY_POLLS):  # The first request may be just about to keep its reply.
        stored = await asyncio.to_thread(receipts.find, store, receipt)
        if stored and stored.reply:
            break
        await asyncio.sleep(POLL_SECONDS)
    if not stored or stored.digest != receipt.digest.hexdigest():
        raise KeyReusedError("This Idempotency-Key was used for another request. Use a new one.")
    if stored.reply:
        body, status, location = stored.reply
        response = Response(body, status, {"Location": location} if location else {}, JSON)
    elif effect.collection:  # The first request died between its write and its reply.
        response = effect.reply(await asyncio.to_thread(store.get, effect.kind, stored.record_id))
    else:
        raise AlreadyAppliedError(
            "This request has had its effect, but its reply was lost. Do not send it again."
        )
    response.headers["Idempotent-Replayed"] = "true"
    return response


def _digesting(request: Request, receipt: Receipt) -> Receive:
    """Feed the body to the receipt's digest, except a form's boundary, which is random."""
    receipt.digest.update(b"%b?%b\n" % (request.scope["raw_path"], request.scope["query_string"]))
    boundary = parse_options_header(request.headers.get("content-type"))[1].get(b"boundary", b"")
    held = b""  # The end of the last chunk, which may be the start of a boundary.

    async def receive() -> Message:
        nonlocal held
        message = await request.receive()
        content = (held + message.get("body", b"")).replace(boundary, b"")
        cut = max(len(content) - len(boundary), 0) if message.get("more_body") else len(content)
        receipt.digest.update(content[:cut])
        held = content[cut:]
        return message

    return receive
