"""The records that Redis holds. Whatever grows with the rows is on disk instead."""

import re
import secrets
import time
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema

from spherule.engine.options import FitOptions
from spherule.errors import SpheruleError
from spherule.formats import Kind

Status = Literal["queued", "running", "succeeded", "failed", "canceled"]
# Marks a field that is stored, but left out of replies.
PRIVATE: Any = SkipJsonSchema()  # type: ignore[type-arg]


def now() -> datetime:
    return datetime.now(UTC)


def new_id(prefix: str) -> str:
    """A unique id that sorts by age, so that it can serve as a list's cursor."""
    return f"{prefix}_{time.time_ns() // 1000:014x}{secrets.token_hex(4)}"


def is_id(name: str) -> bool:
    """Tell an id of ours from an alias."""
    return re.fullmatch(r"[a-z]+_[0-9a-f]{22}", name) is not None


class Described(BaseModel):
    """Its fields' docstrings become their descriptions in the OpenAPI file."""

    model_config = ConfigDict(use_attribute_docstrings=True)


class Record(Described):
    noun: ClassVar[str]

    id: str
    created_at: datetime = Field(default_factory=now)

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def public(self) -> dict[str, Any]:
        fields = type(self).model_fields
        private = {name for name, field in fields.items() if PRIVATE in field.metadata}
        return self.model_dump(mode="json", exclude=private)


class Corpus(Record):
    """A set of documents."""

    noun = "corpus"

    name: str | None = None
    kind: Kind
    """What its rows are made from."""
    n_documents: int = 0
    n_columns: int | None = None
    """The length of its vectors."""
    fields: dict[str, str] = {}
    """The type of each metadata field."""
    warnings: list[str] = []
    """What its first upload warned of."""
    revision: int = 0
    """How many writes it has had."""
    segments: Annotated[list[str], PRIVATE] = []
    next_id: Annotated[int, PRIVATE] = 0


class Progress(Described):
    stage: str
    fraction: float
    """How much of the work is done, from 0 to 1."""
    iteration: int = 0
    cost: float | None = None


class Failure(Described):
    code: str
    """Stable, so a program can branch on it."""
    detail: str
    """The cause, and the way out."""

    @classmethod
    def of(cls, error: SpheruleError) -> Self:
        return cls(code=error.code, detail=str(error))


class Job(Record):
    """Queued work."""

    noun = "job"

    status: Status = "queued"
    corpus: str
    revision: int
    """The revision of the corpus that it fits."""
    options: FitOptions
    progress: Progress = Progress(stage="queued", fraction=0)
    model: str | None = None
    """The model that it made, once it has succeeded."""
    error: Failure | None = None
    """Why it failed."""
    n_attempts: int = 0
    started_at: datetime | None = None
    finished_at: datetime | None = None
    token: Annotated[str, PRIVATE] = ""

    @property
    def has_ended(self) -> bool:
        return self.status not in ("queued", "running")


class Model(Record):
    """The result of one fit."""

    noun = "model"

    corpus: str
    revision: int
    """The revision of the corpus that it was fitted on."""
    n_clusters: int
    mean_similarity: float
    """The mean cosine of a fitted row to its centroid."""
    cost: float
    n_iter: int
    history: list[float]
    """The cost after each pass."""
    options: FitOptions
    """The options of the fit, with what each `auto` became."""
    timings: dict[str, float]
    """Seconds spent in each stage."""
    warnings: list[str]


class Alias(Record):
    """A name that stands for a model wherever a path takes an id."""

    noun = "alias"

    model: str
