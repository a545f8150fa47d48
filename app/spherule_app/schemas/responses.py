"""The replies that wrap records or the types of `spherule.replies`, for the OpenAPI file."""

from typing import Any, Generic, Literal, TypeVar

from spherule.formats import Columns
from spherule.replies import Assignment, Candidates, Hit, ModelReply
from spherule.service.records import Described, Job, Model
from spherule_app.schemas.requests import SparseVector

T = TypeVar("T")


class Page(Described, Generic[T]):
    items: list[T]
    next: str | None
    """The `cursor` of the next page, if there is one."""


class ModelPage(Page[T], Generic[T]):
    model: str
    """Ask this id for the next page, since an alias may move."""


class Patched(Described):
    n_changed: int


class ModelState(Model):
    """The result of one fit."""

    index: Literal["building", "ready"]
    """Documents that are not indexed yet are searched exactly."""
    curve: list[dict[str, Any]] | None
    """The recall that the index measured. Null or empty where every search is exact."""


class ModelColumns(ModelReply):
    columns: Columns | None
    """Null until the corpus has been given a table."""


class Coordinates(ModelReply):
    coordinates: list[list[float]]


class Deleted(Described):
    n_deleted: int


class Purging(Job, Deleted):
    """The job that erases the documents, which have already left every reply."""


class Centroids(ModelReply):
    clusters: list[int]
    """The id of each centroid."""
    centroids: list[list[float]] | list[SparseVector]
    terms: list[str] | None
    """The term of each column, for a model of texts. Blank if only deleted texts use it."""


class Assignments(ModelReply):
    assignments: list[Assignment]


class SearchResults(ModelReply):
    results: list[list[Hit]]


class CandidatesResults(ModelReply):
    results: list[Candidates]


class Health(Described):
    status: Literal["ok"]
