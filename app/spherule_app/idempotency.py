"""`Idempotency-Key`: a POST that is sent again has no second effect, and gets the first reply."""

import asyncio
import re
import zlib
from contextlib import suppress

from fastapi import Request, Response
from python_multipart.multipart import parse_options_header
from redis import RedisError
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from spherule.errors import AlreadyAppliedError, KeyReusedError
from spherule.service.logs import log
from spherule.service.records import Corpus, Job, Record
from spherule.service.storage.receipts import Receipt, owed, receipt_key
from spherule.service.storage.store import Store
from spherule_app import problems
from spherule_app.replies import JSON, Json

# For each path, the kind of record whose write is its effect.
EFFECTS: dict[re.Pattern[str], type[Record]] = {
    re.compile(r"/v1/corpora(/[^/]+/(documents|delete))?"): Corpus,
    re.compile(r"/v1/jobs|/v1/models/[^/]+/updates"): Job,
}
KEY_PARAMETER = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "Any unique text. For a day, the same request with it has no second effect.",
    "schema": {"type": "string"},
}
MAX_KEPT_REPLY_BYTES = 2 << 20  # Packed: some million ids.
RIVAL_POLLS, POLL_SECONDS = 10, 0.05

Stored = dict[bytes, bytes]


def effect_of(method: str, path: str) -> type[Record] | None:
    kinds = (kind for pattern, kind in EFFECTS.items() if pattern.fullmatch(path))
    return next(kinds, None) if method == "POST" else None


class Idempotency:
    def __init__(self, app: ASGIApp, store: Store) -> None:
        self._app, self._store = app, store

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        key = dict(scope["headers"]).get(b"idempotency-key")
        if not key or not (kind := effect_of(scope["method"], scope["path"])):
            return await self._app(scope, receive, send)
        receipt = Receipt(receipt_key(key), kind)
        request = Request(scope, _digesting(Request(scope, receive), receipt))
        try:
            reply = await self._answer(request, receipt)
        except Exception as error:
            reply = problems.reply_to(error)
            if reply.status_code == 500:
                log.exception("The request failed.")
        return await reply(scope, receive, send)

    async def _answer(self, request: Request, receipt: Receipt) -> Response:
        if await self._read(receipt):
            async for _ in request.stream():
                pass
            return await self._replay(request, receipt)
        reply = await self._run(request, receipt)
        with suppress(RedisError):  # The reply is true even if it cannot be kept.
            owner = (await self._read(receipt)).get(b"owner")
            if owner not in (None, receipt.owner):
                return await self._replay(request, receipt)
            if owner and reply.status_code < 300:
                await asyncio.to_thread(self._keep, receipt, reply)
        return reply

    async def _run(self, request: Request, receipt: Receipt) -> Response:
        messages: list[Message] = []

        async def hold(message: Message) -> None:
            messages.append(message)

        token = owed.set(receipt)
        try:
            await self._app(request.scope, request.receive, hold)
        finally:
            owed.reset(token)
        start, *parts = messages
        reply = Response(b"".join(part["body"] for part in parts), start["status"])
        reply.raw_headers = start["headers"]
        return reply

    def _keep(self, receipt: Receipt, reply: Response) -> None:
        if len(body := zlib.compress(reply.body, 1)) <= MAX_KEPT_REPLY_BYTES:
            location = reply.headers.get("location", "")
            kept = {"status": reply.status_code, "location": location, "body": body}
            self._store.redis.hset(receipt.key, mapping=kept)

    async def _read(self, receipt: Receipt) -> Stored:
        return await asyncio.to_thread(self._store.redis.hgetall, receipt.key)

    async def _replay(self, request: Request, receipt: Receipt) -> Response:
        for _ in range(RIVAL_POLLS):  # The first request may be just about to keep its reply.
            if b"body" in (stored := await self._read(receipt)):
                break
            await asyncio.sleep(POLL_SECONDS)
        if stored.get(b"digest") != receipt.digest.hexdigest().encode():
            raise KeyReusedError(
                "This Idempotency-Key was used for another request. Use a new one."
            )
        if b"body" in stored:
            headers = {"Location": stored[b"location"].decode()} if stored[b"location"] else {}
            reply = Response(
                zlib.decompress(stored[b"body"]), int(stored[b"status"]), headers, JSON
            )
        else:
            path, record_id = request.scope["path"], stored[b"record"].decode()
            reply = await asyncio.to_thread(self._rebuild, path, record_id, receipt.kind)
        reply.headers["Idempotent-Replayed"] = "true"
        return reply

    def _rebuild(self, path: str, record_id: str, kind: type[Record]) -> Response:
        """The first request died between its write and its reply."""
        if kind is Corpus and path != "/v1/corpora":
            raise AlreadyAppliedError(
                "This request has had its effect, but its reply was lost. Do not send it again."
            )
        status, collection = (202, "/v1/jobs") if kind is Job else (201, path)
        return Json(
            self._store.get(kind, record_id), status, {"Location": f"{collection}/{record_id}"}
        )


def _digesting(request: Request, receipt: Receipt) -> Receive:
    """Receive a body into the receipt's digest, less a form's boundary, which clients draw anew."""
    receipt.digest.update(b"%b?%b\n" % (request.scope["raw_path"], request.scope["query_string"]))
    boundary = parse_options_header(request.headers.get("content-type"))[1].get(b"boundary", b"")
    held = b""  # What may be the start of a boundary.

    async def receive() -> Message:
        nonlocal held
        message = await request.receive()
        content = (held + message.get("body", b"")).replace(boundary, b"")
        cut = max(len(content) - len(boundary), 0) if message.get("more_body") else len(content)
        receipt.digest.update(content[:cut])
        held = content[cut:]
        return message

    return receive
