"""HTTP requests with retries, errors raised as `spherule.errors`, and paging."""

import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Generic, NotRequired, TypedDict, TypeVar
from urllib.parse import quote

import httpx
import orjson

from spherule.errors import (
    InternalError,
    InvalidDocumentError,
    SpheruleError,
    UnavailableError,
)

FIRST_PAUSE_SECONDS = 0.25
LONGEST_PAUSE_SECONDS = 10
TRANSIENT_STATUSES = {429, 502, 503, 504}
PAGE_SIZE = 10_000

T = TypeVar("T")

Param = str | float | Sequence[str] | None
"""A value in a query string. None leaves the parameter out."""
Body = Callable[[], dict[str, Any]]
"""Returns httpx's keywords for a request's body. Each attempt calls it again."""


class Page(TypedDict, Generic[T]):
    items: list[T]
    next: str | None
    model: NotRequired[str]


def path_of(*parts: str | int) -> str:
    """A route under /v1. A part stays one segment, whatever it holds: a slash, or just dots."""
    return "/v1/" + "/".join(quote(str(part), safe="").replace(".", "%2E") for part in parts)


def given(**options: T | None) -> dict[str, T]:
    """Leave out what is None, so that the service's own defaults hold."""
    return {name: value for name, value in options.items() if value is not None}


def to_list(values: Iterable[T]) -> list[T]:
    """NumPy and pandas give Python's own numbers only through `tolist`."""
    return values.tolist() if hasattr(values, "tolist") else list(values)


def to_json(content: object) -> bytes:
    try:
        return orjson.dumps(content, default=to_list, option=orjson.OPT_SERIALIZE_NUMPY)
    except orjson.JSONEncodeError as error:
        raise InvalidDocumentError(f"This cannot be sent as JSON. {error}.") from None


def raw(content: bytes, media_type: str = "application/json") -> Body:
    return lambda: {"content": content, "headers": {"Content-Type": media_type}}


def pages(get_page: Callable[..., Page[T]]) -> Iterator[Page[T]]:
    cursor = None
    while True:
        yield (page := get_page(limit=PAGE_SIZE, cursor=cursor))
        if (cursor := page["next"]) is None:
            return


def error_from(failure: Mapping[str, str]) -> SpheruleError:
    """Rebuild the error that the service raised, from an error reply or a failed job."""
    kinds = [SpheruleError]
    for kind in kinds:
        if vars(kind).get("code") == failure["code"]:
            return kind(failure["detail"])
        kinds += kind.__subclasses__()
    return InternalError(f"{failure['code']}: {failure['detail']}")


class Connection:
    def __init__(self, http: httpx.Client, n_retries: int, shows_progress: bool) -> None:
        self.http, self.n_retries, self.shows_progress = http, n_retries, shows_progress

    def get(self, path: str, **query: Param) -> Any:
        return self.call("GET", path, **query)

    def send(self, method: str, path: str, **content: object) -> Any:
        return self.call(method, path, raw(to_json(content)))

    def call(self, method: str, path: str, body: Body = dict, /, **query: Param) -> Any:
        return orjson.loads(self.request(method, path, body, query).content or b"null")

    def items(self, path: str, **query: Param) -> Iterator[Any]:
        return (item for page in pages(partial(self.get, path, **query)) for item in page["items"])

    def request(
        self,
        method: str,
        path: str,
        body: Body = dict,
        query: Mapping[str, Param] | None = None,
        accept: str = "application/json",
    ) -> httpx.Response:
        """Every attempt carries one idempotency key, so a write takes effect only once."""
        headers = {"Accept": accept, "Idempotency-Key": uuid.uuid4().hex}
        params, attempt, may_have_arrived = given(**query or {}), 0, False
        while True:
            keywords, pause = body(), FIRST_PAUSE_SECONDS * 2**attempt
            keywords["headers"] = headers | keywords.get("headers", {})
            try:
                response = self.http.request(method, path, params=params, **keywords)
            except httpx.TransportError as error:
                may_have_arrived |= not isinstance(error, httpx.ConnectError)
                if attempt >= self.n_retries:
                    raise UnavailableError(
                        f"{self.http.base_url} does not answer ({str(error) or 'timed out'}). "
                        "Check the URL, or start a service with `spherule serve`."
                    ) from error
            else:
                if response.is_success:
                    return response
                if may_have_arrived and (method, response.status_code) == ("DELETE", 404):
                    return httpx.Response(204)  # An earlier attempt deleted it.
                if response.status_code not in TRANSIENT_STATUSES or attempt >= self.n_retries:
                    raise _error(response)
                with suppress(KeyError, ValueError):
                    pause = float(response.headers["Retry-After"])
            time.sleep(min(pause, LONGEST_PAUSE_SECONDS))
            attempt += 1


def _error(response: httpx.Response) -> SpheruleError:
    if response.headers.get("Content-Type") == "application/problem+json":
        return error_from(response.json())
    kind = UnavailableError if response.status_code in TRANSIENT_STATUSES else InternalError
    return kind(
        f"{response.url} answered {response.status_code} {response.reason_phrase}, but not as "
        "spherule does. Check the URL, and any proxy before it."
    )
