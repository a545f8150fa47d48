"""The shapes of replies, for the OpenAPI file."""

from typing import Any, Generic, Literal, TypeVar

from spherule.formats import Columns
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


class ModelReply(Described):
    model: str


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


class Details(Described):
    id: str
    text: str | None = None
    metadata: dict[str, Any] | None = None
    columns: dict[str, Any] | None = None
    """Its row of the input, under the input's own names."""


class Exemplar(Described):
    id: str
    similarity: float
    text: str | None
    """The start of its text."""


class Near(Described):
    cluster: int | None
    """Null for a text with no known term, or a vector of zeros."""
    label: str | None
    similarity: float | None


class Cluster(Described):
    cluster: int
    """Its id, which lasts through refits. The id of a cluster that is gone is never used again."""
    size: int
    label: str
    terms: list[str]
    phrases: list[str]
    cohesion: float | None
    """The mean cosine of its documents to its centroid."""
    exemplars: list[Exemplar]
    """The documents nearest its centroid that are not copies of each other."""
    silhouette: float | None
    """The mean silhouette of its documents at the fit."""
    nearest: list[Near]
    """The clusters that are most like it."""


class OneCluster(Cluster):
    model: str


class Member(Details):
    cluster: int | None
    label: str | None
    similarity: float | None
    moved: bool | None = None
    """Under `max_cluster_size`: whether the cap keeps it from its nearest cluster."""


class Centroids(ModelReply):
    clusters: list[int]
    """The id of each centroid."""
    centroids: list[list[float]] | list[SparseVector]
    terms: list[str] | None
    """The term of each column, for a model of texts. Blank if only deleted texts use it."""


class Assignment(Near):
    outlier: bool
    """Whether it fits no cluster."""
    nearest: list[Near] | None = None


class Assignments(ModelReply):
    assignments: list[Assignment]


class Hit(Details):
    score: float
    cluster: int | None


class SearchResults(ModelReply):
    results: list[list[Hit]]


class Candidates(Described):
    clusters: list[int]
    ids: list[str]


class CandidatesResults(ModelReply):
    results: list[Candidates]


class Health(Described):
    status: Literal["ok"]
