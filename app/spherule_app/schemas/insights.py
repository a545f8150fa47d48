"""The requests and replies that explain a model."""

from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints

from spherule.engine.insights import DUPLICATE_THRESHOLD, N_MAPPED_ROWS, Balance
from spherule.engine.options import Count
from spherule.service.records import Described
from spherule_app.schemas.requests import Include, Limit, PositionQuery, Strict
from spherule_app.schemas.responses import Details, ModelReply

Cosine = Annotated[float, Field(gt=0, le=1)]
Label = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]


class RenameRequest(Strict):
    label: Label | None
    """Null brings back the label that was made from its terms."""


class DocumentsQuery(PositionQuery):
    include: Include = Field([])
    revision: int | None = Field(None, ge=0)
    """Accept duplicates as of this revision. While writes go on, give that of their job."""


class DuplicatesQuery(DocumentsQuery):
    threshold: Cosine = DUPLICATE_THRESHOLD
    pairs: bool = False
    """List every pair that reaches the threshold, instead of groups."""


class MembersQuery(DocumentsQuery):
    dedup: Cosine | None = None
    """Leave out the duplicates at this similarity, and keep the earliest of each group."""


class AssignmentsQuery(MembersQuery):
    cluster: int | None = Field(None, ge=0)


class SampleQuery(MembersQuery):
    n: Count = 100
    balance: Balance = "equal"
    """Take as many from each cluster, or in proportion to its size."""
    random_state: int = Field(0, ge=0, lt=2**63)
    limit: Limit = 10_000


class DriftQuery(Strict):
    last: Count | None = None
    """Judge only this many of the latest documents."""


class AgreementQuery(Strict):
    field: str
    """The metadata field that holds each document's known class."""


class HierarchyQuery(Strict):
    n_clusters: Count | None = None
    """Also cut the tree into this many groups."""


class MapQuery(Strict):
    n: int = Field(N_MAPPED_ROWS, ge=0, le=20_000)
    """How many documents to place."""
    include: Include = Field([])


class Copy(Details):
    similarity: float
    """Its cosine to the kept document."""


class Group(Described):
    keep: str
    text: str | None = None
    metadata: dict[str, Any] | None = None
    columns: dict[str, Any] | None = None
    duplicates: list[Copy]


class Pair(Described):
    ids: tuple[str, str]
    """The earlier document, and the later."""
    similarity: float


class Named(Described):
    cluster: int
    label: str


class Share(Named):
    share: float
    expected_share: float
    grown: bool
    """Whether its share has clearly risen."""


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
    value: str | float | bool | None
    """The most common value of the field."""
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


class Merge(Described):
    node: int
    children: tuple[int, int]
    """The two nodes that it joins."""
    cost: float
    """What it adds to the model's cost."""
    size: int


class Branch(Described):
    clusters: list[int]
    label: str
    """The label of its largest cluster."""
    size: int


class Hierarchy(ModelReply):
    clusters: list[Leaf]
    merges: list[Merge]
    groups: list[Branch] | None


class Disc(Named):
    size: int
    x: float
    y: float
    radius: float
    """Its area follows the cluster's size at the fit."""


class Point(Details):
    cluster: int
    x: float
    y: float


class Map(ModelReply):
    clusters: list[Disc]
    documents: list[Point]
