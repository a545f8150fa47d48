"""Reading request bodies.

FastAPI would check every number of every vector in Python, and would read any size of body. So the
routes read their own, and `takes` tells the OpenAPI file what they expect.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sized
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from fastapi import Request
from pydantic import BaseModel, ValidationError
from pydantic.json_schema import models_json_schema

from spherule import formats
from spherule.errors import (
    BodyTooLargeError,
    InvalidOptionError,
    LimitExceededError,
    UnreadableFileError,
)
from spherule.formats.documents.metadata import MAX_FIELDS
from spherule.service.limits import require_within
from spherule.service.storage import disk
from spherule_app import spooling
from spherule_app.problems import Problem, invalid
from spherule_app.replies import JSON, NPY
from spherule_app.schemas.requests import SourceRequest, UploadOptions

S = TypeVar("S", bound=BaseModel)
T = TypeVar("T")
U = TypeVar("U", bound=UploadOptions)

FORM = "multipart/form-data"
FILES = (FORM, *formats.WRITERS, "application/zip", "application/vnd.apache.arrow.stream")
SMALL_BODY_BYTES = 64 << 10  # Parsed in less time than a hop to a thread and back takes.
SMALL_NPY_BYTES = 2 << 20
MAX_SOURCE_BYTES = 1 << 20
REFERENCE = "#/components/schemas/{model}"
BINARY = {"type": "string", "format": "binary"}

_body_schemas: list[type[BaseModel]] = [Problem]


class Upload(NamedTuple, Generic[U]):
    path: Path
    options: U
    batches: Iterator[formats.Documents]


def takes(
    schema: type[BaseModel], *file_types: str, or_else: type[BaseModel] | None = None
) -> dict[str, Any]:
    """The `openapi_extra` of a route whose body is JSON of a schema, or one of `file_types`."""
    _body_schemas.extend(schemas := [schema, or_else] if or_else else [schema])
    form = {"type": "object", "properties": {"file": BINARY}}
    content: dict[str, Any] = {kind: form if kind == FORM else BINARY for kind in file_types}
    references = [{"$ref": REFERENCE.format(model=one.__name__)} for one in schemas]
    content[JSON] = {"anyOf": references} if or_else else references[0]
    content = {kind: {"schema": described} for kind, described in content.items()}
    return {"requestBody": {"required": True, "content": content}}


def body_schemas() -> dict[str, Any]:
    schemas = [(schema, "validation") for schema in _body_schemas]
    return models_json_schema(schemas, ref_template=REFERENCE)[1]["$defs"]  # type: ignore[arg-type]


async def off_loop(is_slow: bool, work: Callable[[], T]) -> T:
    return await asyncio.to_thread(work) if is_slow else work()


async def read_json(request: Request, schema: type[S]) -> S:
    body = await _read(request)
    return await off_loop(len(body) > SMALL_BODY_BYTES, lambda: _from_json(body, schema))


async def read_batch(
    request: Request, schema: type[S], key: str, read_items: Callable[[list[Any]], T]
) -> tuple[S, T | formats.Documents]:
    """Options, and the items under `key`. A `.npy` body has its options in the query string."""
    body, limit = await _read(request), request.app.state.service.settings.max_queries
    given = request.query_params.multi_items() if request.scope["query_string"] else []
    options, is_npy = _options(given, schema), _media_type(request) == NPY
    max_items = limit + MAX_FIELDS  # `count_items` also counts a filter's fields.

    def require_few(items: Sized) -> None:
        require_within(len(items), limit, "max_queries", f"The count of {key}", "Send it in parts.")

    def parse() -> tuple[S, T | formats.Documents]:
        if is_npy:
            require_few(documents := formats.from_npy(body))
            return _validate(options | {key: [None]}, schema), documents
        if len(body) > SMALL_BODY_BYTES and formats.count_items(body, max_items) > max_items:
            raise LimitExceededError(
                f"There are more {key} than max_queries, which is {limit:,}. Send them in parts."
            )
        parsed = _from_json(body, schema, options)
        require_few(items := getattr(parsed, key))
        return parsed, read_items(items)

    return await off_loop(len(body) > (SMALL_NPY_BYTES if is_npy else SMALL_BODY_BYTES), parse)


@asynccontextmanager
async def read_upload(
    request: Request, options: U, known: formats.Schema | None = None
) -> AsyncIterator[Upload[U]]:
    """Save a file sent as the body or in a form, for the block. `known` is its corpus's schema."""
    settings, media_type = request.app.state.service.settings, _media_type(request)
    schema, name = type(options), None
    stream = _stream(request, "max_upload_bytes", settings.data_dir)
    with disk.staging(settings.data_dir) as folder:
        with disk.create_file(path := folder / "upload") as file:
            if media_type == FORM:
                part, fields = await spooling.save_form(request.headers, stream, file)
                name, media_type = part.filename, part.content_type or ""
                options = _validate(options.model_dump() | _options(fields, schema), schema)
            else:
                await spooling.save(stream, file)
        batches = formats.read(
            path,
            media_type or None,
            name,
            options.to_fields(),
            schema=known,
            scratch=folder,
            max_unpacked_bytes=settings.max_unpacked_bytes,
        )
        yield Upload(path, options, batches)


def holds_file(request: Request) -> bool:
    return _media_type(request) in FILES


def read_query(request: Request, schema: type[S]) -> S:
    return _validate(_options(request.query_params.multi_items(), schema), schema)


def named_source(upload: Upload[U]) -> SourceRequest | None:
    """Parse a body that names files on the server. For a body of documents, return None."""
    body = disk.read_file(upload.path, MAX_SOURCE_BYTES + 1)
    if len(body) > MAX_SOURCE_BYTES or b'"source"' not in body:
        return None
    try:
        parsed = formats.parse_json(body)
    except UnreadableFileError:
        return None
    # A lone document, or an object around a list of them, may have a field of that name too.
    keys = parsed.keys() if isinstance(parsed, dict) else set()
    if "source" not in keys or keys - SourceRequest.model_fields.keys():
        return None
    return _validate(upload.options.model_dump() | parsed, SourceRequest)


def _media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def _options(given: list[tuple[str, str]], schema: type[BaseModel]) -> dict[str, Any]:
    """A query string or form as a schema's input. A name may repeat if its field is a list."""
    options: dict[str, Any] = {}
    for name, value in given:
        field = schema.model_fields.get(name)
        is_list = field is not None and "list[" in str(field.annotation)
        options[name] = [*options.get(name, []), value] if is_list else value
    return options


def _from_json(body: bytes, schema: type[S], options: dict[str, Any] | None = None) -> S:
    parsed = formats.parse_json(body)
    if not isinstance(parsed, dict):
        raise InvalidOptionError("The body must be a JSON object. See /docs.")
    return _validate((options or {}) | parsed, schema)


def _validate(content: dict[str, Any], schema: type[S]) -> S:
    try:
        return schema.model_validate(content)
    except ValidationError as error:
        raise invalid(error.errors(include_input=False)) from None


async def _stream(
    request: Request, setting: str, folder: Path | None = None
) -> AsyncGenerator[bytes, None]:
    """A body that the `setting` limits, as does the room in the `folder` that it is saved to."""
    limit, n_bytes = getattr(request.app.state.service.settings, setting), 0
    declared = int(request.headers.get("content-length", 0))
    async for chunk in request.stream():
        n_bytes += len(chunk)
        if max(n_bytes, declared) > limit:
            raise BodyTooLargeError(
                f"The body is larger than {setting}, which is {limit:,}. Send it in parts."
            )
        if folder:
            disk.require_room(folder, len(chunk))
        yield chunk


async def _read(request: Request) -> bytes:
    return b"".join([chunk async for chunk in _stream(request, "max_json_bytes")])
