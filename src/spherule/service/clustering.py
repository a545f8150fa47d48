"""Documents and options in, described clusters out. Nothing here needs Redis or a disk."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from spherule import engine, text
from spherule.engine.options import FitOptions
from spherule.errors import NoTermsError
from spherule.formats import Documents

N_LABEL_TERMS = 3
N_EXEMPLARS = 3
N_NAMED_DOCUMENTS = 10


@dataclass(frozen=True)
class Clustering:
    fit: engine.Fit
    rows: engine.Matrix
    vocabulary: text.Vocabulary | None
    """What made the rows, if they came from texts."""
    terms: list[list[str]]
    timings: dict[str, float]
    warnings: list[str]

    @property
    def cluster_labels(self) -> list[str]:
        return [
            ", ".join(terms[:N_LABEL_TERMS]) or f"cluster {cluster}"
            for cluster, terms in enumerate(self.terms)
        ]


def cluster_documents(
    documents: Documents,
    options: FitOptions,
    on_progress: Callable[[engine.Progress], None] = lambda progress: None,
) -> Clustering:
    """Fit the vectors, or failing those the texts. Texts, where there are any, give the terms."""
    timings: dict[str, float] = {}

    @contextmanager
    def stage(name: str, fraction: float) -> Iterator[None]:
        on_progress(engine.Progress(stage=name, fraction=fraction, iteration=0, cost=None))
        started = time.perf_counter()
        yield
        timings[name] = time.perf_counter() - started

    vocabulary = None
    if documents.texts is not None:
        # Vectors can be clustered even when their texts have no words.
        tolerated = () if documents.vectors is None else (NoTermsError,)
        with stage("features", 0), suppress(*tolerated):
            vocabulary, term_rows = text.Vocabulary.fit(documents.texts)
    rows = term_rows if documents.vectors is None else documents.vectors
    fit = engine.fit(rows, options, weights=documents.weights, on_progress=on_progress)
    terms: list[list[str]] = [[] for _ in range(len(fit.centroids))]
    if vocabulary is not None:
        with stage("terms", 1):
            terms = text.top_terms(term_rows, fit.labels, len(fit.centroids), vocabulary)
    return Clustering(
        fit=fit,
        rows=rows,
        vocabulary=vocabulary if documents.vectors is None else None,
        terms=terms,
        timings=timings | fit.timings,
        warnings=[*fit.warnings, *_name_unassigned(documents, fit.labels)],
    )


def _name_unassigned(documents: Documents, labels: NDArray[np.int32]) -> Iterator[str]:
    rows = np.flatnonzero(labels < 0)
    if len(rows):
        cause = "no usable term" if documents.vectors is None else "a vector of zeros"
        first = rows[:N_NAMED_DOCUMENTS]
        named = zip(first, documents.ids.take(first).to_pylist(), strict=True)
        names = ", ".join(f"row {row}" if id_ is None else repr(id_) for row, id_ in named)
        more = ", and more" if len(rows) > len(first) else ""
        yield f"Documents left unassigned for having {cause} ({len(rows)}): {names}{more}."


@dataclass(frozen=True)
class Membership:
    """Which rows are in which cluster. A row labelled -1 is in none."""

    labels: NDArray[np.int32]
    similarities: NDArray[np.float32]
    n_clusters: int

    @cached_property
    def sizes(self) -> NDArray[np.int64]:
        return np.bincount(self.labels + 1, minlength=self.n_clusters + 1)[1:]

    @cached_property
    def _grouped(self) -> list[NDArray[np.int64]]:
        # NumPy sorts keys of up to 16 bits in linear time.
        keys = (self.labels + 1).astype(np.min_scalar_type(self.n_clusters))
        assigned = np.argsort(keys, kind="stable")[len(keys) - self.sizes.sum() :]
        return np.split(assigned, np.cumsum(self.sizes)[:-1])

    def members(self, cluster: int) -> NDArray[np.int64]:
        return self._grouped[cluster]

    def cohesion(self, cluster: int) -> float | None:
        """The mean similarity of its rows to its centroid."""
        similarities = self.similarities[self.members(cluster)]
        return float(similarities.mean(dtype=np.float64)) if len(similarities) else None

    def exemplars(self, cluster: int) -> NDArray[np.int64]:
        """Its rows that are nearest its centroid, nearest first."""
        rows = self.members(cluster)
        distances = -self.similarities[rows]
        if len(rows) > N_EXEMPLARS:
            near = distances <= np.partition(distances, N_EXEMPLARS - 1)[N_EXEMPLARS - 1]
            rows, distances = rows[near], distances[near]
        return rows[np.argsort(distances, kind="stable")[:N_EXEMPLARS]]
