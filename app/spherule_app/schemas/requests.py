"""Request bodies and query strings."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    SkipValidation,
    StringConstraints,
    model_validator,
)

from spherule import formats
from spherule.engine.insights import DUPLICATE_THRESHOLD, N_MAPPED_ROWS, Balance
from spherule.engine.options import Count
from spherule.engine.search.index import Score
from spherule.options import ModelOptions, OutlierRate
from spherule.service.records import Described


def _split_commas(values: object) -> object:
    if isinstance(values, list) and all(isinstance(value, str) for value in values):
        return [part for value in values for part in value.split(",") if part]
    return values


def _parse_text(value: object) -> object:
    return formats.parse_json(value.encode()) if isinstance(value, str) else value


Commas = BeforeValidator(_split_commas)
Include = Annotated[list[Literal["text", "metadata", "columns"]], Commas]
Id = Annotated[str, Field(coerce_numbers_to_str=True)]
Filter = Annotated[dict[str, Any], BeforeValidator(_parse_text)]  # A query string holds it as JSON.
Limit = Annotated[int, Field(ge=1, le=10_000)]
Threshold = Annotated[float, Field(gt=0, le=1)]
Label = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]


class Strict(Described):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, str_max_length=1 << 16)


class SparseVector(Described):
    indices: list[int]
    values: list[float]


class Document(Described):
    """With both a text and a vector, the vector is clustered and the text gives the terms."""

    id: str | int | None = None
    text: str | None = None
    vector: list[float] | None = None
    sparse: SparseVector | None = None
    weight: float | None = None
    metadata: dict[str, Any] | None = None


class Query(Described):
    """A text, a vector, or the `id` of a stored document."""

    id: str | int | None = None
    text: str | None = None
    vector: list[float] | None = None
    sparse: SparseVector | None = None
    exclude: list[str | int] | None = None
    """Documents to leave out of this query's results."""
    filter: dict[str, Any] | None = None


# Pydantic skips the items, because `formats` checks them far faster, a column at a time.
Batch = Annotated[list[SkipValidation[Document | str | list[float]]], Field(min_length=1)]
Queries = Annotated[list[SkipValidation[Query | str | list[float]]], Field(min_length=1)]


class DocumentsRequest(Strict):
    documents: Batch
    """A bare string is a text, and a bare list of numbers is a vector."""


class UploadOptions(Strict):
    text_field: list[str] = Field([])
    """The columns that hold the text."""
    id_field: str | None = None
    vector_field: str | None = None
    metadata_fields: Annotated[list[str] | None, Commas] = None
    """The columns to keep as metadata. By default, all the others."""
    weight_field: str | None = None
    """The column that says how much each document counts in a fit. It is never guessed."""

    def to_fields(self) -> formats.Fields:
        return formats.Fields(
            self.text_field or None,
            self.id_field,
            self.vector_field,
            self.metadata_fields,
            self.weight_field,
        )


class NewCorpusOptions(UploadOptions):
    name: str | None = Field(None, max_length=200)


class SourceRequest(NewCorpusOptions):
    source: Annotated[list[str], Field(min_length=1)] | str
    """Parquet or `.npy` shards, or folders of them, under one of SPHERULE_IMPORT_ROOTS."""

    @property
    def paths(self) -> list[str]:
        return [self.source] if isinstance(self.source, str) else self.source


class Change(Strict):
    id: Id
    metadata: dict[str, Any]
    """Fields to set. Null removes one."""


class PatchRequest(Strict):
    documents: list[Change] = Field(min_length=1)


class DeleteRequest(Strict):
    ids: list[Id] | None = None
    filter: Filter | None = Field(None, min_length=1)
    purge: bool = False
    """Also queue a job that erases them, and terms that only they used, from all that is stored."""

    @model_validator(mode="after")
    def _has_one_selector(self) -> Self:
        if (self.ids is None) == (self.filter is None):
            raise ValueError("Give either ids or filter")
        return self


class FitRequest(ModelOptions):
    """A corpus or some documents, and how to cluster them."""

    corpus: str | None = Field(None, max_length=100)
    """The id of a corpus, or an alias of one of its models. By default, that of `from_model`."""
    documents: Batch | None = None
    """Documents to make a new corpus of."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        n_sources = (self.corpus is not None) + (self.documents is not None)
        if n_sources > 1 or not (n_sources or self.from_model):
            raise ValueError("Give either corpus or documents")
        return self

    def to_options(self) -> ModelOptions:
        """Only the options that were given count as set, since a refit inherits the others."""
        given = self.model_fields_set & ModelOptions.model_fields.keys()
        return ModelOptions(**{name: getattr(self, name) for name in given})


class Decay(Strict):
    decay: float | None = Field(None, ge=0, le=1)
    """How much all earlier documents still count. By default the model's `decay`, or else 1."""


class UpdateRequest(Decay, DocumentsRequest):
    pass


class UpdateOptions(Decay, UploadOptions):
    pass


class AliasRequest(Strict):
    model: str


class AssignRequest(DocumentsRequest):
    n_nearest: Count | None = None
    """Also list this many nearest clusters for each document."""
    outlier_rate: OutlierRate | None = None
    """Flag this share of ordinary documents, instead of the model's `outlier_rate`."""


class CandidatesRequest(Strict):
    queries: Queries
    n_probes: Count = 1
    """How many of the nearest clusters to visit."""


class SearchRequest(Strict):
    queries: Queries
    top_k: Count = 10
    score: Score = "inner_product"
    recall: float = Field(0.95, gt=0, le=1)
    """The least share of the true top K to find, as a mean over queries. 1 is exact."""
    n_probes: Count | None = None
    """Search only this many nearest clusters, and further ones until `top_k` documents match."""
    filter: Filter | None = None
    """For each metadata field: a value, or any of `in`, `not_in`, `gt`, `gte`, `lt`, `lte`."""
    include: Include = Field([])
    """What to return with each hit."""


class ListQuery(Strict):
    limit: Limit = 100
    cursor: str | None = None
    """The `next` of the page before."""


class PositionQuery(Strict):
    limit: Limit = 1000
    cursor: int = Field(0, ge=0, lt=2**62)
    """The `next` of the page before."""


class WaitQuery(Strict):
    wait: float = Field(0, ge=0, le=3600)
    """Hold the reply for up to this many seconds, until the job ends."""


class CascadeQuery(Strict):
    cascade: bool = False
    """Also remove what depends on it."""


class RenameRequest(Strict):
    label: Label | None
    """Null brings back the label that was made from its terms."""


class DocumentsQuery(PositionQuery):
    include: Include = Field([])
    revision: int | None = Field(None, ge=0)
    """Accept duplicates as of this revision. While writes go on, give that of their job."""


class DuplicatesQuery(DocumentsQuery):
    threshold: Threshold = DUPLICATE_THRESHOLD
    pairs: bool = False
    """List every pair that reaches the threshold, instead of groups."""


class MembersQuery(DocumentsQuery):
    dedup: Threshold | None = None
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
