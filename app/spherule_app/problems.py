"""Every error as an RFC 9457 problem. Only this module knows an error's HTTP status."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from redis import RedisError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from spherule import errors
from spherule.service.records import Failure
from spherule_app.replies import Json

MEDIA_TYPE = "application/problem+json"
STATUSES: dict[type, int] = {
    errors.UnauthorizedError: 401,
    errors.ForbiddenError: 403,
    errors.NotFoundError: 404,
    errors.InUseError: 409,
    errors.UnknownVersionError: 409,
    errors.BodyTooLargeError: 413,
    errors.UnsupportedFormatError: 415,
    errors.InputError: 422,
    errors.QueueFullError: 429,
    errors.UnavailableError: 503,
    errors.DiskFullError: 507,
    errors.SpheruleError: 500,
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


async def _on_ours(request: Request, error: errors.SpheruleError) -> Response:
    status = next(STATUSES[kind] for kind in type(error).__mro__ if kind in STATUSES)
    return _problem(
        status, Failure.of(error), {"Retry-After": "1"} if status in (429, 503) else None
    )


async def _on_invalid(request: Request, error: RequestValidationError) -> Response:
    return await _on_ours(request, invalid(error.errors()))


async def _on_redis(request: Request, error: RedisError) -> Response:
    return await _on_ours(request, errors.UnavailableError("Redis is away. Try again shortly."))


async def _on_http(request: Request, error: HTTPException) -> Response:
    code = HTTPStatus(error.status_code).name.lower()
    detail = f"{request.method} {request.url.path}: {error.detail}. See /docs."
    return _problem(error.status_code, Failure(code=code, detail=detail), error.headers)


async def _on_disconnect(request: Request, error: ClientDisconnect) -> Response:
    return _problem(400, Failure(code="bad_request", detail="The body was cut short."))


async def _on_bug(request: Request, error: Exception) -> Response:
    return await _on_ours(request, errors.InternalError("The server's log has the cause."))


def install(app: FastAPI) -> None:
    app.exception_handler(errors.SpheruleError)(_on_ours)
    app.exception_handler(RequestValidationError)(_on_invalid)
    app.exception_handler(RedisError)(_on_redis)
    app.exception_handler(HTTPException)(_on_http)
    app.exception_handler(ClientDisconnect)(_on_disconnect)
    app.exception_handler(Exception)(_on_bug)
