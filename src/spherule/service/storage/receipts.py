"""Receipts, which make it safe to send a request again under the same `Idempotency-Key`.

The transaction that commits a request's write also stores its receipt. So after a crash either both
exist or neither does, and of two requests with one key only the first can commit.
"""

import hashlib
import secrets
import zlib
from typing import NamedTuple

from spherule.errors import KeyReusedError
from spherule.service.records import Record
from spherule.service.storage.store import Store, Transaction

RECEIPTS = "spherule:receipt:"
RECEIPT_SECONDS = 24 * 3600
MAX_KEPT_REPLY_BYTES = 2 << 20  # Compressed, this holds about a million ids.


def receipt_key(idempotency_key: bytes) -> str:
    return f"{RECEIPTS}{hashlib.sha256(idempotency_key).hexdigest()}"


class Receipt:
    """What one request will store with its write, which creates or changes a record of `kind`."""

    def __init__(self, idempotency_key: bytes, kind: type[Record]) -> None:
        self.key, self.kind = receipt_key(idempotency_key), kind
        self.owner = secrets.token_hex(8).encode()  # Tells apart requests that share a key.
        self.digest = hashlib.sha256()  # Of the request, which is read whole before any commit.


class Reply(NamedTuple):
    body: bytes
    status: int
    location: str


class StoredReceipt(NamedTuple):
    owner: bytes
    digest: str
    record_id: str
    reply: Reply | None


def claim(transaction: Transaction, receipt: Receipt | None, *written: Record | None) -> None:
    """Store a receipt, if there is one, that names the record of its kind among those `written`.

    This reads and then writes, so call it between the transaction's other reads and writes.
    """
    if receipt is None:
        return
    if transaction.redis.hget(transaction.watched(receipt.key), "owner"):
        raise KeyReusedError("Another request with this Idempotency-Key came first.")
    [record_id] = (record.id for record in written if isinstance(record, receipt.kind))
    digest = receipt.digest.hexdigest()
    transaction.writes.hset(
        receipt.key, mapping={"owner": receipt.owner, "digest": digest, "record": record_id}
    )
    transaction.writes.expire(receipt.key, RECEIPT_SECONDS)


def find(store: Store, receipt: Receipt) -> StoredReceipt | None:
    """What the first request with the same key has stored."""
    stored, reply = store.redis.hgetall(receipt.key), None
    if b"owner" not in stored:
        return None
    if b"body" in stored:
        body = zlib.decompress(stored[b"body"])
        reply = Reply(body, int(stored[b"status"]), stored[b"location"].decode())
    digest, record_id = stored[b"digest"].decode(), stored[b"record"].decode()
    return StoredReceipt(stored[b"owner"], digest, record_id, reply)


def keep_reply(store: Store, receipt: Receipt, reply: Reply) -> None:
    if len(body := zlib.compress(reply.body, 1)) <= MAX_KEPT_REPLY_BYTES:
        kept = {"status": reply.status, "location": reply.location, "body": body}
        store.redis.hset(receipt.key, mapping=kept)


def forget_replies(store: Store, corpus_id: str) -> None:
    """Erase kept replies, which quote ids. The receipts stay, so a retry still has no effect."""
    for key in store.redis.scan_iter(f"{RECEIPTS}*", count=1000):
        if store.redis.hget(key, "record") == corpus_id.encode():
            store.redis.hdel(key, "body")
