"""Whether the API asks for a key, and which."""

import ipaddress
import os
import secrets
import shlex

from pydantic import SecretStr

from spherule.service.logs import log
from spherule.service.settings import Settings

KEY_FILE = "api-key"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def with_api_key(settings: Settings) -> Settings:
    """The same settings, with a generated key if they need one and have none.

    A query key needs one too: it would limit nothing if callers without any could do everything.
    """
    if settings.api_key or (is_loopback(settings.host) and not settings.query_key):
        return settings
    path = settings.data_dir.resolve() / KEY_FILE
    with open(path, "a+", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        path.chmod(0o600)
        file.seek(0)
        if not file.read().strip():
            print(secrets.token_urlsafe(32), file=file)
    log.warning(
        "Requests need the header `Authorization: Bearer KEY`. Read the key with `cat %s`; under "
        "compose, put `docker compose exec api` before that.",
        shlex.quote(str(path)),
    )
    # Of two processes that both found it empty, the first line is the key of both.
    return settings.model_copy(update={"api_key": SecretStr(path.read_text().split()[0])})
