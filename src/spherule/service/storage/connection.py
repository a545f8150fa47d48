"""The connections to Redis, and the errors that the rest of the service sees when Redis fails."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import redis
from redis import asyncio as async_redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from spherule.errors import UnavailableError

REDIS_TIMEOUT_SECONDS = 10
EPOCH = "spherule:epoch"  # A counter that grows whenever a corpus, model or alias changes.
# A reader trusts the epoch for this long after reading it, and a write that advances it waits this
# long before it returns. So no query misses an acknowledged write, and most need no Redis.
EPOCH_SECONDS = 0.005

Epoch = bytes | str | None


class RedisFailureError(UnavailableError):
    """The message is fit for a client. Redis's own error, for the log, is the `__cause__`."""

    message: ClassVar[str]

    def __str__(self) -> str:
        return self.message


class RedisRefusedError(RedisFailureError):
    message = "Redis refused this. The server's log has the cause."


class RedisAwayError(RedisFailureError):
    message = "Redis is away. Try again shortly."


class RedisLoadingError(RedisAwayError):
    """Redis has started, and is still reading its files."""


class InDoubtError(RedisAwayError):
    message = (
        "Redis did not confirm this write, which may have happened. Sending it again is "
        "safe with the same Idempotency-Key."
    )


@contextmanager
def translated_errors() -> Iterator[None]:
    """Turn the errors of redis-py into those above."""
    try:
        yield
    except redis.BusyLoadingError as error:
        raise RedisLoadingError from error
    # Outside a commit, redis-py raises WatchError only for a connection that broke.
    except (redis.ConnectionError, redis.TimeoutError, redis.WatchError) as error:
        raise RedisAwayError from error
    except redis.RedisError as error:
        raise RedisRefusedError from error


class Connection(redis.Redis):
    """A client whose commands raise translated errors. Its pipelines do not translate theirs."""

    def execute_command(self, *args: Any, **options: Any) -> Any:
        with translated_errors():
            return super().execute_command(*args, **options)


class EpochReader:
    """Tells the event loop, in at most one read, whether what it has cached may be stale."""

    def __init__(self, address: str) -> None:
        self._epoch: Epoch = None
        self._trusted_until = 0.0
        self._redis = async_redis.Redis.from_url(
            address,
            retry=Retry(NoBackoff(), 1),  # Reads are safe to repeat after a stale connection.
            socket_timeout=REDIS_TIMEOUT_SECONDS,
            max_connections=2**16,  # One for each request in flight.
        )

    async def read(self) -> Epoch:
        if (asked_at := time.monotonic()) >= self._trusted_until:
            with translated_errors():
                self._epoch = await self._redis.get(EPOCH)
            self._trusted_until = asked_at + EPOCH_SECONDS
        return self._epoch
