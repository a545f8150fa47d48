"""Writing replies."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
from fastapi import Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import JsonValue

from spherule import formats
from spherule.service.records import Record

JSON = "application/json"
NPY = "application/x-npy"
PARQUET = "application/vnd.apache.parquet"


class Json(JSONResponse):
    """Routes return this, so their `response_model` describes the reply but costs no time."""

    def render(self, content: object) -> bytes:
        return orjson.dumps(content, _plain, orjson.OPT_SERIALIZE_NUMPY)


def _plain(value: object) -> JsonValue:
    """A value that orjson cannot write, in a form that it can."""
    if isinstance(value, Record):
        return value.public()
    return value.tolist() if isinstance(value, np.ndarray) else str(value)


def page(items: Sequence[object], cursor: str | None, **about: str) -> Json:
    return Json(about | {"items": items, "next": cursor})


def model_file(
    model_id: str, content: bytes | pa.Table, media_type: str, style: formats.Style | None = None
) -> Response:
    """A download. A header names its model, since not every format has room for that."""
    headers = {"Spherule-Model": model_id}
    if isinstance(content, bytes):
        return Response(content, headers=headers, media_type=media_type)
    table = content.replace_schema_metadata((content.schema.metadata or {}) | {"model": model_id})
    pieces = formats.write_table(table, media_type, style)
    return StreamingResponse(pieces, headers=headers, media_type=media_type)


def preferred(request: Request, offered: Sequence[str]) -> str:
    """The first media type in `Accept` that is on offer, or else JSON."""
    accepted = (part.partition(";")[0] for part in request.headers.get("accept", "").split(","))
    return next((kind for kind in map(str.strip, accepted) if kind in (JSON, *offered)), JSON)


def also_as(media_types: Sequence[str]) -> dict[int | str, dict[str, Any]]:
    return {200: {"content": {media_type: {} for media_type in media_types}}}
