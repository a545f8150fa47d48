"""The options of a model: the engine's, and those that say how documents become rows."""

from typing import Any, Literal

from pydantic import Field

from spherule.engine.options import FitOptions

MAX_SAMPLE_QUERIES = 10_000


class ModelOptions(FitOptions):
    """How to cluster. Every `auto` is resolved by the fit, which reports what it became."""

    features: Literal["tfidf", "embedding"] | None = "tfidf"
    """How texts become rows. A model of vectors reports null."""
    language: str = Field("auto", max_length=8)
    """The ISO 639-1 code of the texts' language, which chooses stop words and stems."""
    sample_queries: list[Any] | None = Field(
        None, min_length=1, max_length=MAX_SAMPLE_QUERIES, exclude=True
    )
    """Typical queries to calibrate search on, where they differ from the documents."""

    def for_engine(self) -> FitOptions:
        return FitOptions(**self.model_dump(include=set(FitOptions.model_fields)))
