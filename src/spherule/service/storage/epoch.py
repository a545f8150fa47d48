"""The epoch tells an API process, in one read, whether what it has cached may be stale."""

import time

from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from spherule.service.storage.connection import REDIS_TIMEOUT_SECONDS, translated_errors
from spherule.service.storage.store import EPOCH, EPOCH_SECONDS, Store

Epoch = bytes | str | None
"""A value that changes whenever a corpus, a model or an alias does."""


class EpochReader:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._epoch: Epoch = None
        self._trusted_until = 0.0
        self._redis = Redis.from_url(
            store.settings.redis_address,
            retry=Retry(NoBackoff(), 1),  # Reads are safe to repeat after a stale connection.
            socket_timeout=REDIS_TIMEOUT_SECONDS,
            max_connections=2**16,  # One for each request in flight.
        )

    def read(self) -> Epoch:
        return self._store.redis.get(EPOCH)

    async def read_cached(self) -> Epoch:
        """At most `EPOCH_SECONDS` old, which is how long a write waits before it returns."""
        if (asked_at := time.monotonic()) >= self._trusted_until:
            with translated_errors():
                self._epoch = await self._redis.get(EPOCH)
            self._trusted_until = asked_at + EPOCH_SECONDS
        return self._epoch
