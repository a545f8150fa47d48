"""What the service replies, as plain dictionaries. A test holds them to the OpenAPI file."""

from typing import Any, Literal, NotRequired, TypedDict


class CorpusInfo(TypedDict):
    id: str
    created_at: str
    name: str | None
    kind: Literal["text", "dense", "sparse"]
    n_documents: int
    n_columns: int | None
    columns: dict[str, Any]
    fields: dict[str, str]
    warnings: list[str]
    revision: int


class JobInfo(TypedDict):
    id: str
    created_at: str
    kind: str
    status: Literal["queued", "running", "succeeded", "failed", "canceled"]
    corpus: str
    revision: int
    options: dict[str, Any] | None
    parent: str | None
    comparison: dict[str, Any] | None
    progress: dict[str, Any]
    model: str | None
    error: dict[str, str] | None
    n_attempts: int
    started_at: str | None
    finished_at: str | None


class ModelInfo(TypedDict):
    id: str
    created_at: str
    corpus: str
    revision: int
    parent: str | None
    changes: dict[str, list[int]] | None
    n_clusters: int
    n_clusters_scores: dict[str, float]
    silhouette: float | None
    mean_similarity: float
    cost: float
    n_iter: int
    history: list[float]
    statistics: dict[str, float]
    options: dict[str, Any]
    timings: dict[str, float]
    warnings: list[str]
    index: Literal["building", "ready"]
    curve: list[dict[str, Any]] | None


class Alias(TypedDict):
    id: str
    created_at: str
    model: str


class Added(TypedDict):
    ids: list[str]
    n_added: int
    n_replaced: int
    warnings: list[str]


class Exemplar(TypedDict):
    id: str
    similarity: float
    text: str | None


class Near(TypedDict):
    cluster: int | None
    label: str | None
    similarity: float | None


class Cluster(TypedDict):
    cluster: int
    size: int
    label: str
    terms: list[str]
    phrases: list[str]
    cohesion: float | None
    silhouette: float | None
    nearest: list[Near]
    exemplars: list[Exemplar]


class OneCluster(Cluster):
    model: str


class Details(TypedDict, total=False):
    """The parts of a document that `include` asks for."""

    text: str | None
    metadata: dict[str, Any]
    columns: dict[str, Any]


class Member(Details):
    id: str
    cluster: int | None
    label: str | None
    similarity: float | None
    moved: NotRequired[bool]


class Hit(Details):
    id: str
    score: float
    cluster: int | None


class Assignment(Near):
    outlier: bool
    nearest: NotRequired[list[Near]]


class Candidates(TypedDict):
    clusters: list[int]
    ids: list[str]


class Copy(Details):
    id: str
    similarity: float


class Group(Details):
    keep: str
    duplicates: list[Copy]


class Pair(TypedDict):
    ids: list[str]
    similarity: float


class Drift(TypedDict):
    model: str
    drifted: bool
    signs: list[str]
    n_documents: int
    mean_similarity: float | None
    expected_similarity: float
    outlier_share: float | None
    expected_outlier_share: float
    clusters: list[dict[str, Any]]


class Agreement(TypedDict):
    model: str
    field: str
    n_documents: int
    nmi: float
    purity: float
    clusters: list[dict[str, Any]]


class Hierarchy(TypedDict):
    model: str
    clusters: list[dict[str, Any]]
    merges: list[dict[str, Any]]
    groups: list[dict[str, Any]] | None


class Map(TypedDict):
    model: str
    clusters: list[dict[str, Any]]
    documents: list[dict[str, Any]]
