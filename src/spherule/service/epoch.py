"""The one read from Redis that every query makes, to learn whether what is loaded is current."""

from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from spherule.service.settings import Settings
from spherule.service.store import EPOCH, REDIS_TIMEOUT_SECONDS


class Epoch:
    def __init__(self, settings: Settings) -> None:
        self._redis = Redis.from_url(
            settings.redis_address,
            retry=Retry(NoBackoff(), 1),  # It only reads, so it can replace a stale connection.
            socket_timeout=REDIS_TIMEOUT_SECONDS,
            max_connections=2**16,  # One for each request in flight.
        )

    async def read(self) -> object:
        return await self._redis.get(EPOCH)
