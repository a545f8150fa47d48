"""What the service replies, as the client's types and as the OpenAPI file's schemas.

The first four types mirror the service's records, and a test holds them to those.
"""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict  # Pydantic needs this one before Python 3.12.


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


class ModelReply(TypedDict):
    model: str


class Included(TypedDict):
    """The parts of a document that `include` asks for."""

    text: NotRequired[str | None]
    metadata: NotRequired[dict[str, Any]]
    columns: NotRequired[
        Annotated[
            dict[str, Any], Field(description="Its row of the input, under the input's own names.")
        ]
    ]


class Details(Included):
    id: str


class Exemplar(TypedDict):
    id: str
    similarity: float
    text: Annotated[str | None, Field(description="The start of its text.")]


class Near(TypedDict):
    cluster: Annotated[
        int | None, Field(description="Null for a text with no known term, or a vector of zeros.")
    ]
    label: str | None
    similarity: float | None


class Cluster(TypedDict):
    cluster: Annotated[
        int, Field(description="Its id, which lasts through refits and is never reused.")
    ]
    size: int
    label: str
    terms: list[str]
    phrases: list[str]
    cohesion: Annotated[
        float | None, Field(description="The mean cosine of its documents to its centroid.")
    ]
    exemplars: Annotated[
        list[Exemplar],
        Field(description="The documents nearest its centroid that are not copies of each other."),
    ]
    silhouette: Annotated[
        float | None, Field(description="The mean silhouette of its documents at the fit.")
    ]
    nearest: Annotated[list[Near], Field(description="The clusters that are most like it.")]


class OneCluster(Cluster):
    model: str


class Member(Details):
    cluster: int | None
    label: str | None
    similarity: float | None
    moved: NotRequired[
        Annotated[
            bool,
            Field(description="Whether `max_cluster_size` keeps it from its nearest cluster."),
        ]
    ]


class Assignment(Near):
    outlier: Annotated[bool, Field(description="Whether it fits no cluster.")]
    nearest: NotRequired[list[Near]]


class Hit(Details):
    score: float
    cluster: int | None


class Candidates(TypedDict):
    clusters: list[int]
    ids: list[str]


class Copy(Details):
    similarity: Annotated[float, Field(description="Its similarity to the kept document.")]


class Group(Included):
    keep: str
    duplicates: list[Copy]


class Pair(TypedDict):
    ids: Annotated[list[str], Field(description="The earlier document, and the later.")]
    similarity: float


class Named(TypedDict):
    cluster: int
    label: str


class Share(Named):
    share: float
    expected_share: float
    grown: Annotated[bool, Field(description="Whether its share has clearly risen.")]


class Drift(ModelReply):
    """Each `expected_` figure was measured on documents that were held out at the fit."""

    drifted: bool
    signs: list[Literal["similarity", "outliers", "shares"]]
    n_documents: int
    mean_similarity: float | None
    expected_similarity: float
    outlier_share: float | None
    expected_outlier_share: float
    clusters: list[Share]


class Majority(Named):
    value: Annotated[
        str | float | bool | None, Field(description="The most common value of the field.")
    ]
    purity: float | None


class Agreement(ModelReply):
    field: str
    n_documents: int
    nmi: float
    purity: float
    clusters: list[Majority]


class Leaf(Named):
    node: int
    size: int


class Merge(TypedDict):
    node: int
    children: Annotated[list[int], Field(description="The two nodes that it joins.")]
    cost: Annotated[float, Field(description="What it adds to the model's cost.")]
    size: int


class Branch(TypedDict):
    clusters: list[int]
    label: Annotated[str, Field(description="The label of its largest cluster.")]
    size: int


class Hierarchy(ModelReply):
    clusters: list[Leaf]
    merges: list[Merge]
    groups: list[Branch] | None


class Disc(Named):
    size: int
    x: float
    y: float
    radius: Annotated[float, Field(description="Its area follows the cluster's size at the fit.")]


class Point(Details):
    cluster: int
    x: float
    y: float


class Map(ModelReply):
    clusters: list[Disc]
    documents: list[Point]
