"""What every process does before it uses the store."""

import sys
import time

from spherule.errors import SpheruleError
from spherule.service.admin.migration import migrate
from spherule.service.logs import log
from spherule.service.settings import Settings
from spherule.service.storage.connection import RedisAwayError, RedisLoadingError, RedisRefusedError
from spherule.service.storage.store import Store

REDIS_WAIT_SECONDS = 10  # Redis may have been started at the same moment as this process.


def open_store(settings: Settings) -> Store:
    """Wait for Redis, check the installation and migrate its data, or exit with the reason."""
    deadline = time.monotonic() + REDIS_WAIT_SECONDS
    while True:
        try:
            store = Store(settings)
            store.installation.establish()
            store.installation.warn_unless_durable()
            migrate(store)
            return store
        except RedisLoadingError:
            pass
        except RedisAwayError as error:
            if time.monotonic() > deadline:
                log.error("Redis does not answer. Check --redis-url. %s", error.__cause__)
                sys.exit(1)
        except (SpheruleError, OSError, ValueError) as error:
            log.error("%s", error.__cause__ if isinstance(error, RedisRefusedError) else error)
            sys.exit(1)
        time.sleep(0.05)
