"""The connection to Redis, and the errors that the rest of the service sees when Redis fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import redis

from spherule.errors import UnavailableError

REDIS_TIMEOUT_SECONDS = 10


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
