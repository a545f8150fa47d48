"""Receipts, which make it safe to send a request again.

The transaction that makes a request's write visible also stores its receipt. So after any crash
either both are there or neither is, and of two requests with one key only the first can commit.
"""

import hashlib
import secrets
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from spherule.errors import KeyReusedError
from spherule.service.records import Record

RECEIPTS = "spherule:receipt:"
RECEIPT_SECONDS = 24 * 3600


def receipt_key(idempotency_key: bytes) -> str:
    return f"{RECEIPTS}{hashlib.sha256(idempotency_key).hexdigest()}"


@dataclass
class Receipt:
    key: str
    kind: type[Record]
    """The request has had its effect once it has written a record of this kind."""
    digest: Any = field(default_factory=hashlib.sha256)
    """Of the request. It is whole by the time that anything is written."""
    owner: bytes = field(default_factory=lambda: secrets.token_hex(8).encode())

    def store(self, writes: Any, record: Record, claimant: object) -> None:
        """`claimant` is the owner that Redis has for this key, if any."""
        if claimant not in (None, self.owner):
            raise KeyReusedError("Another request with this Idempotency-Key came first.")
        content = {"owner": self.owner, "digest": self.digest.hexdigest(), "record": record.id}
        writes.hset(self.key, mapping=content)
        writes.expire(self.key, RECEIPT_SECONDS)


owed: ContextVar[Receipt | None] = ContextVar("owed", default=None)
"""The receipt of the request that the running code serves."""
