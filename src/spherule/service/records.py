"""The records that Redis holds. Whatever grows with the rows is on disk instead."""

import re
import secrets
import time
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema

from spherule.errors import SpheruleError
from spherule.formats import Columns, Kind, Schema
from spherule.formats.schema import Layout
from spherule.formats.times import DateOrder
from spherule.options import ModelOptions

Status = Literal["queued", "running", "succeeded", "failed", "canceled"]
# Marks a field that is stored, but left out of replies.
PRIVATE: Any = SkipJsonSchema()  # type: ignore[type-arg]


def now() -> datetime:
    return datetime.now(UTC)


def new_id(prefix: str) -> str:
    """A unique id that sorts by age, so that it can serve as a list's cursor."""
    return f"{prefix}_{time.time_ns() // 1000:014x}{secrets.token_hex(4)}"


def is_id(name: str) -> bool:
    """Whether a name is an id that `new_id` made, rather than an alias."""
    return re.fullmatch(r"[a-z]+_[0-9a-f]{22}", name) is not None


class Described(BaseModel):
    """Its fields' docstrings become their descriptions in the OpenAPI file."""

    model_config = ConfigDict(use_attribute_docstrings=True)


class Changeable(Described):
    def but(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return self.model_copy(update=changes)


class Record(Changeable):
    noun: ClassVar[str]

    id: str
    created_at: datetime = Field(default_factory=now)

    def public(self) -> dict[str, Any]:
        fields = type(self).model_fields
        private = {name for name, field in fields.items() if PRIVATE in field.metadata}
        return self.model_dump(mode="json", exclude=private)


class StoredSegment(Changeable):
    name: str
    revision: int
    """The revision of the last write that it holds."""
    n_entries: int
    n_bytes: int
    stale_since: float | None = None
    """When it deleted or replaced a document whose old content may still be on disk."""
    is_in_place: bool = False
    """Whether its vectors are a file under an import root."""


class FeatureSet(Changeable):
    """One way of making a corpus's rows, which its models share. The names are of folders."""

    encoder: str | None = None
    recipe: str | None = None
    """How the encoder made the rows, as JSON. Without one, it was the basic recipe."""
    vocabulary: str | None = None
    blocks: list[str] = []
    """The rows that were made from texts. Uploaded vectors are in the segments instead."""
    n_stored: int = 0
    """`blocks` reaches up to this row."""
    indexes: dict[str, str] = {}
    """The search index of each block or segment that has one."""
    n_tended: int = 0
    """Upkeep has seen the rows up to here, and indexed the blocks that are large enough."""
    sample_queries: str | None = None
    curve: Any = None

    @property
    def is_of_texts(self) -> bool:
        return bool(self.encoder or self.vocabulary)

    @property
    def folders(self) -> set[str]:
        named = [self.vocabulary, self.sample_queries, *self.blocks, *self.indexes.values()]
        return set(filter(None, named))


class Corpus(Record):
    """A set of documents."""

    noun = "corpus"

    name: str | None = None
    kind: Kind
    """What its rows are made from."""
    n_documents: int = 0
    n_columns: int | None = None
    """The length of its vectors."""
    columns: Columns = Columns()
    """Which columns of its files play which role."""
    fields: dict[str, str] = {}
    """The type of each metadata field."""
    warnings: list[str] = []
    """What its first upload warned of."""
    revision: int = 0
    """How many writes it has had."""
    n_rows: Annotated[int, PRIVATE] = 0
    segments: Annotated[list[StoredSegment], PRIVATE] = []
    features: Annotated[dict[str, FeatureSet], PRIVATE] = {}
    next_id: Annotated[int, PRIVATE] = 0
    layout: Annotated[Layout | None, PRIVATE] = None
    date_orders: Annotated[dict[str, DateOrder], PRIVATE] = {}

    def to_schema(self) -> Schema:
        return Schema(self.columns, self.layout, self.fields, self.date_orders)

    def with_schema(self, schema: Schema) -> Self:
        return self.but(**vars(schema))

    @property
    def folders(self) -> set[str]:
        named = (features.folders for features in self.features.values())
        return {segment.name for segment in self.segments}.union(*named)


class Progress(Described):
    stage: str
    fraction: float
    """How much of the work is done, from 0 to 1."""
    iteration: int = 0
    cost: float | None = None
    history: list[float] = []
    """The cost at intervals so far. At the end, the model's `history`."""


class Failure(Described):
    code: str
    """Stable, so a program can branch on it."""
    detail: str
    """The cause, and the way out."""

    @classmethod
    def of(cls, error: SpheruleError) -> Self:
        return cls(code=error.code, detail=str(error))


class Comparison(Described):
    """A search for near-duplicates."""

    threshold: float
    pairs: bool = False


class StoredComparison(Changeable):
    asked: Comparison
    revision: int
    n_rows: int
    """It covers the corpus up to this row."""
    n_live: int
    name: str
    """Its folder, within the model's."""
    refusal: str | None = None
    """The error that stopped the search, in which case there is no folder."""


class Job(Record):
    """Queued work."""

    noun = "job"

    kind: str = "fit"  # A key of `jobs.runner.KINDS`.
    """The service queues `upkeep` itself, to build search indexes and compact the corpus."""
    status: Status = "queued"
    corpus: str
    revision: int
    """The revision of the corpus that it works on."""
    options: ModelOptions | None = None
    parent: str | None = None
    """The model that it starts from, or whose documents it compares."""
    comparison: Comparison | None = None
    progress: Progress = Progress(stage="queued", fraction=0)
    model: str | None = None
    """The model that it made, once it has succeeded."""
    error: Failure | None = None
    """Why it failed."""
    n_attempts: int = 0
    started_at: datetime | None = None
    finished_at: datetime | None = None
    first_row: Annotated[int, PRIVATE] = 0
    sample_queries: Annotated[str | None, PRIVATE] = None
    token: Annotated[str, PRIVATE] = ""

    @classmethod
    def on(cls, corpus: Corpus, **fields: Any) -> Self:
        """A new job on a corpus as it stands."""
        return cls(id=new_id("job"), corpus=corpus.id, revision=corpus.revision, **fields)

    @property
    def has_ended(self) -> bool:
        return self.status not in ("queued", "running")

    @property
    def is_automatic(self) -> bool:
        """Whether the service queued it, so that it counts against no limit and blocks nothing."""
        return self.kind == "upkeep"


class Changes(Described):
    """The ids of a refit's clusters, against those of the model that it came from."""

    kept: list[int]
    new: list[int]
    gone: list[int]


class Model(Record):
    """The result of one fit."""

    noun = "model"

    corpus: str
    revision: int
    """The revision of the corpus that it was fitted on."""
    parent: str | None = None
    """The model that it is an update or a refit of."""
    changes: Changes | None = None
    n_clusters: int
    n_clusters_scores: dict[int, float]
    """The evidence for `auto`: a score for each number that it tried. The best scores 1."""
    silhouette: float | None
    """The mean by cosine: exact, but from a sample for a sharded fit. Null with one cluster."""
    mean_similarity: float
    """The mean cosine of a fitted row to its centroid, or minus the mean divergence."""
    cost: float
    n_iter: int
    history: list[float]
    """The cost after each pass."""
    statistics: dict[str, float]
    """What the algorithm counted, such as Elkan's `skipped_products`."""
    options: ModelOptions
    """The options of the fit, with what each `auto` became."""
    timings: dict[str, float]
    """Seconds spent in each stage."""
    warnings: list[str]
    features: Annotated[str, PRIVATE]
    asked: Annotated[ModelOptions, PRIVATE]
    """The options before the fit resolved them, which a refit inherits."""
    names: Annotated[dict[int, str], PRIVATE] = {}
    """The labels that users gave, by cluster id."""
    comparisons: Annotated[list[StoredComparison], PRIVATE] = []
    n_purges: Annotated[int, PRIVATE] = 0
    """Each purge rewrites the topics in its folder, so a loaded model must read them again."""


class Alias(Record):
    """A name that stands for a model wherever a path takes an id."""

    noun = "alias"

    model: str
