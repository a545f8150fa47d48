"""The requests and replies that explain a model."""

from typing import Annotated

from pydantic import Field, StringConstraints

from spherule.engine.insights import N_MAPPED_ROWS
from spherule.service.records import Described
from spherule_app.schemas.requests import Include, Strict
from spherule_app.schemas.responses import Details


class Disc(Described):
    cluster: int
    label: str
    size: int
    x: float
    y: float
    radius: float
    """Its area follows the cluster's size at the fit."""


class Point(Details):
    cluster: int
    x: float
    y: float


class Map(Described):
    model: str
    clusters: list[Disc]
    documents: list[Point]


class MapQuery(Strict):
    n: int = Field(N_MAPPED_ROWS, ge=0, le=20_000)
    """How many documents to place."""
    include: Include = Field([])


class RenameRequest(Strict):
    label: (
        Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
        | None
    )
    """Null brings back the label that was made from its terms."""
