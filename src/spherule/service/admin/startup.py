"""What every process does before it uses the store."""

import sys
import time
from contextlib import suppress

from redis import BusyLoadingError, RedisError, ResponseError
from redis import ConnectionError as RedisConnectionError

from spherule.errors import SpheruleError
from spherule.service.admin.migration import migrate
from spherule.service.logs import log
from spherule.service.settings import Settings
from spherule.service.storage.store import Store

# Redis may have been started at the same moment as we were.
REDIS_PATIENCE_SECONDS = 10
DURABLE_REDIS = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}


def open_store(settings: Settings) -> Store:
    """Wait for Redis and check the installation, or exit with the reason."""
    deadline = time.monotonic() + REDIS_PATIENCE_SECONDS
    while True:
        try:
            store = Store(settings)
            store.check_installation()
            _warn_if_forgetful(store)
            migrate(store)
            return store
        except BusyLoadingError:
            pass
        except RedisConnectionError as error:
            if time.monotonic() > deadline:
                log.error("Redis does not answer. Check --redis-url. %s", error)
                sys.exit(1)
        except (SpheruleError, RedisError, OSError, ValueError) as error:
            log.error("%s", error)
            sys.exit(1)
        time.sleep(0.05)


def _warn_if_forgetful(store: Store) -> None:
    with suppress(ResponseError):  # A hosted Redis may keep its configuration to itself.
        for name, value in DURABLE_REDIS.items():
            if store.redis.config_get(name).get(name, value) != value:
                log.warning("This Redis can lose acknowledged writes. Set `%s %s`.", name, value)
