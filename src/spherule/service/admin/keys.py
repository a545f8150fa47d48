"""Whether the API asks for a key, and which."""

import ipaddress
import shlex

from pydantic import SecretStr

from spherule.service.logs import log
from spherule.service.settings import Settings
from spherule.service.storage import api_key


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def with_api_key(settings: Settings) -> Settings:
    """The same settings, with a generated key if they need one and have none.

    A query key calls for a full key too, or else a caller with no key could do everything.
    """
    if settings.api_key or (is_loopback(settings.host) and not settings.query_key):
        return settings
    path = settings.data_dir.resolve() / api_key.KEY_FILE
    key = api_key.read_or_generate(path)
    log.warning(
        "Requests need the header `Authorization: Bearer KEY`. Read the key with `cat %s`; under "
        "compose, put `docker compose exec api` before that.",
        shlex.quote(str(path)),
    )
    return settings.model_copy(update={"api_key": SecretStr(key)})
