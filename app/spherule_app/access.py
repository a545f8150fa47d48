"""Who may ask for what. Any path that is not named here takes the full key."""

import re
from hmac import compare_digest

from pydantic import SecretStr
from starlette.types import ASGIApp, Receive, Scope, Send

from spherule.errors import ForbiddenError, UnauthorizedError
from spherule.service.admin.keys import is_loopback
from spherule.service.settings import Settings
from spherule_app import problems

# These hold no one's data, and a browser or a health check asks for them without a key.
PUBLIC = re.compile(r"/(|healthz|readyz|docs|openapi\.json|static(-offline-docs)?/.+)")
QUERIES = re.compile(r"/v1/models/[^/]+/(assign|search)")
HOST = re.compile(r"\[(.+)\](?::\d+)?|([^:]+)(?::\d+)?")

Headers = dict[bytes, bytes]


class Access:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._api_key, self._query_key = _bytes(settings.api_key), _bytes(settings.query_key)
        self._checked_host: bytes | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, query_only = dict(scope["headers"]), False
        try:
            if not self._api_key:
                self._require_loopback_host(headers.get(b"host", b""))
                _require_same_origin(headers, scope["path"])
            elif not PUBLIC.fullmatch(scope["path"]):
                query_only = self._is_query_only(headers, scope["path"])
        except (UnauthorizedError, ForbiddenError) as error:
            return await problems.reply_to(error)(scope, receive, send)
        scope["state"]["query_only"] = query_only
        return await self._app(scope, receive, send)

    def _is_query_only(self, headers: Headers, path: str) -> bool:
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer" and (key := key.strip()):
            if compare_digest(key, self._api_key):
                return False
            if compare_digest(key, self._query_key):
                if not QUERIES.fullmatch(path):
                    raise ForbiddenError("This key can only assign and search.")
                return True
        raise UnauthorizedError("Send this service's key as `Authorization: Bearer KEY`.")

    def _require_loopback_host(self, host: bytes) -> None:
        """A page that points its own domain at 127.0.0.1 still has that domain in `Host`."""
        if host == self._checked_host:
            return
        parts = HOST.fullmatch(host.decode("latin-1"))
        if not parts or not is_loopback(parts[1] or parts[2]):
            raise ForbiddenError(
                "Without a key, the Host header must be localhost or a loopback address. To serve "
                "under another name, set SPHERULE_API_KEY."
            )
        self._checked_host = host


def _require_same_origin(headers: Headers, path: str) -> None:
    origin, site = headers.get(b"origin"), headers.get(b"sec-fetch-site", b"none")
    if origin in (None, b"http://" + headers[b"host"]) and site in (b"none", b"same-origin"):
        return
    is_link = headers.get(b"sec-fetch-dest") == b"document" and PUBLIC.fullmatch(path)
    if not is_link:
        raise ForbiddenError("Without a key, requests from other sites' pages are refused.")


def _bytes(key: SecretStr | None) -> bytes:
    return key.get_secret_value().encode() if key else b""
