"""Every error as an RFC 9457 problem. Only this module knows an error's HTTP status."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from spherule import errors
from spherule.service.logs import log
from spherule.service.records import Failure
from spherule.service.storage.connection import InDoubtError, RedisRefusedError
from spherule_app.replies import Json

MEDIA_TYPE = "application/problem+json"
STATUSES: dict[type, int] = {
    errors.UnauthorizedError: 401,
    errors.ForbiddenError: 403,
    errors.NotFoundError: 404,
    errors.InUseError: 409,
    errors.AlreadyAppliedError: 409,
    errors.UnknownVersionError: 409,
    errors.SourceChangedError: 409,
    errors.BodyTooLargeError: 413,
    errors.UnsupportedFormatError: 415,
    errors.InputError: 422,
    errors.QueueFullError: 429,
    errors.UnavailableError: 503,
    errors.DiskFullError: 507,
    errors.SpheruleError: 500,
}
HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "5"},
    503: {"Retry-After": "1"},
}


class Problem(Failure):
    title: str
    status: int


RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {
        "description": description,
        "content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
    }
    for status, description in {"4XX": "Refused.", "5XX": "The service is in trouble."}.items()
}


def invalid(problems: Sequence[Mapping[str, Any]]) -> errors.InvalidOptionError:
    """Pydantic's findings about the first bad field. Its value stays out, as it may be huge."""
    paths = [[p for p in problem["loc"] if p not in ("query", "path")] for problem in problems]
    field = paths[0][:1]
    if problems[0]["type"] == "extra_forbidden":
        return errors.InvalidOptionError(f"{field[0]!r} is not an option here. See /docs.")
    reasons = dict.fromkeys(
        problem["msg"].removeprefix("Value error, ")
        for problem, path in zip(problems, paths, strict=True)
        if path[:1] == field
    )
    return errors.InvalidOptionError(f"{field[0] if field else 'Body'}: {'; or '.join(reasons)}.")


def _problem(status: int, failure: Failure, headers: Mapping[str, str] | None = None) -> Response:
    problem = Problem(title=HTTPStatus(status).phrase, status=status, **failure.model_dump())
    return Json(problem.model_dump(), status, headers, MEDIA_TYPE)


def reply_to(error: Exception) -> Response:
    if isinstance(error, InDoubtError):
        log.error("Redis did not confirm a write: %s", error.__cause__)
    elif isinstance(error, RedisRefusedError):
        log.error("Redis refused a command.", exc_info=error.__cause__)
    ours = _as_ours(error)
    status = next(STATUSES[kind] for kind in type(ours).__mro__ if kind in STATUSES)
    return _problem(status, Failure.of(ours), HEADERS.get(status))


def _as_ours(error: Exception) -> errors.SpheruleError:
    match error:
        case errors.SpheruleError():
            return error
        case RequestValidationError():
            return invalid(error.errors())
        case ClientDisconnect():
            return errors.UnreadableFileError("The body was cut short.")
        case MemoryError():
            return errors.UnavailableError("The server is short of memory. Send less at a time.")
    return errors.InternalError("The server's log has the cause.")


async def _on_error(request: Request, error: Exception) -> Response:
    return reply_to(error)


async def _on_http(request: Request, error: HTTPException) -> Response:
    code = HTTPStatus(error.status_code).name.lower()
    detail = f"{request.method} {request.url.path}: {error.detail}. See /docs."
    return _problem(error.status_code, Failure(code=code, detail=detail), error.headers)


def install(app: FastAPI) -> None:
    expected = (errors.SpheruleError, RequestValidationError, ClientDisconnect)
    # Starlette logs only the errors that fall through to the handler for `Exception`.
    for kind in (*expected, Exception):
        app.add_exception_handler(kind, _on_error)
    app.exception_handler(HTTPException)(_on_http)
