"""The options of a model: the engine's, and those that say how documents become rows."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field

from spherule.engine.options import FitOptions
from spherule.errors import InvalidOptionError

MAX_SAMPLE_QUERIES = 10_000

OutlierRate = Annotated[float, Field(ge=0, lt=1)]


class ModelOptions(FitOptions):
    """How to cluster. Every `auto` is resolved by the fit, which reports what it became."""

    features: Literal["tfidf", "embedding"] | None = "tfidf"
    """How texts become rows. A model of vectors reports null."""
    language: str = Field("auto", max_length=8)
    """The ISO 639-1 code of the texts' language, which chooses stop words and stems."""
    outlier_rate: OutlierRate = 0.05
    """The share of ordinary new documents that `assign` flags as outliers."""
    from_model: str | None = Field(None, max_length=100)
    """Refit this model or alias: inherit its options, and keep its clusters' ids and names."""
    sample_queries: list[Any] | None = Field(
        None, min_length=1, max_length=MAX_SAMPLE_QUERIES, exclude=True
    )
    """Typical queries to calibrate search on, where they differ from the documents."""

    def for_corpus(self, kind: str) -> Self:
        """These options, with `features` resolved for a corpus of this kind."""
        if kind == "text":
            return self.model_copy(update={"features": self.features or "tfidf"})
        if self.features == "embedding":
            raise InvalidOptionError(
                "features='embedding' makes vectors from texts, but this corpus has vectors of its "
                "own. Leave features out."
            )
        return self.model_copy(update={"features": None})

    def for_engine(self) -> FitOptions:
        return FitOptions(**self.model_dump(include=set(FitOptions.model_fields)))
