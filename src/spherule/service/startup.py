"""What the API and the worker both do first."""

import sys
import time

from redis import BusyLoadingError
from redis import ConnectionError as RedisConnectionError

from spherule.errors import SpheruleError
from spherule.service.settings import Settings
from spherule.service.store import Store

# Redis may have been started at the same moment as we were.
REDIS_PATIENCE_SECONDS = 10


def announce(message: str) -> None:
    print(f"spherule: {message}", file=sys.stderr, flush=True)


def open_store(settings: Settings) -> Store:
    """Wait for Redis and check the installation, or exit with the reason."""
    deadline = time.monotonic() + REDIS_PATIENCE_SECONDS
    while True:
        try:
            store = Store(settings)
            store.check_installation()
            return store
        except BusyLoadingError:
            pass
        except RedisConnectionError as error:
            if time.monotonic() > deadline:
                sys.exit(f"spherule: Redis does not answer. Check --redis-url. {error}")
        except (SpheruleError, OSError, ValueError) as error:
            sys.exit(f"spherule: {error}")
        time.sleep(0.05)
