"""Documents and options in, described clusters out. Nothing here needs Redis or a disk."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from spherule import engine, text
from spherule.engine.devices import Device
from spherule.errors import NoTermsError
from spherule.formats import Documents
from spherule.service import membership
from spherule.service.options import ModelOptions

N_LABEL_TERMS = 3
N_NAMED_DOCUMENTS = 10

Listener = Callable[[engine.Progress], None]


@dataclass(frozen=True)
class Clustering:
    fit: engine.Fit
    options: ModelOptions
    """With what each `auto` became."""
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
    options: ModelOptions,
    on_progress: Listener = lambda progress: None,
    device: Device = "cpu",
) -> Clustering:
    """Fit the vectors, or failing those the texts. Texts, where there are any, give the terms."""

    def fit(rows: engine.Matrix) -> engine.Fit:
        plain = options.for_engine()
        return engine.fit(
            rows, plain, weights=documents.weights, device=device, on_progress=on_progress
        )

    return _described(documents, options, fit, on_progress)


def update_clusters(
    documents: Documents,
    n_earlier: int,
    centroids: engine.Centroids,
    options: ModelOptions,
    on_progress: Listener = lambda progress: None,
) -> Clustering:
    """Move centroids towards the vectors that follow the first `n_earlier`, then label them all."""

    def update(rows: engine.Matrix) -> engine.Fit:
        started, warnings = time.perf_counter(), []
        weights = np.ones(len(documents)) if documents.weights is None else documents.weights
        batch = membership.within(rows[n_earlier:], centroids.space.n_columns)
        if batch.size < rows[n_earlier:].size:
            warnings.append("Columns that the model was not fitted on moved no centroid. Refit.")
        moved = engine.update(centroids, batch, weights=weights[n_earlier:], decay=options.decay)
        labels, similarities = membership.place(moved, rows)
        weights = np.where(labels >= 0, weights, 0)
        # A similarity is that of no cost, less the cost.
        cost = float(weights @ (moved.space.geometry.similarities(0.0) - similarities))
        return engine.Fit(
            centroids=moved,
            labels=labels,
            similarities=similarities,
            cost=cost,
            mean_similarity=float(weights @ similarities / weights.sum()),
            options=options.for_engine(),
            history=[cost],
            statistics={},
            timings={"updating": time.perf_counter() - started},
            warnings=warnings,
            n_clusters_scores={},
            moved=np.zeros(len(labels), bool),
        )

    return _described(documents, options, update, on_progress)


def _described(
    documents: Documents,
    options: ModelOptions,
    fit_rows: Callable[[engine.Matrix], engine.Fit],
    on_progress: Listener,
) -> Clustering:
    timings: dict[str, float] = {}

    @contextmanager
    def stage(name: str, fraction: float) -> Iterator[None]:
        on_progress(engine.Progress(stage=name, fraction=fraction, iteration=0, cost=None))
        started = time.perf_counter()
        yield
        timings[name] = time.perf_counter() - started

    vocabulary, language = None, options.language
    if documents.texts is not None:
        # Vectors can be clustered even when their texts have no words.
        tolerated = () if documents.vectors is None else (NoTermsError,)
        with stage("features", 0), suppress(*tolerated):
            vocabulary, term_rows = text.Vocabulary.fit(documents.texts, language)
            language = vocabulary.language.code
    rows = term_rows if documents.vectors is None else documents.vectors
    fit = fit_rows(rows)
    with stage("terms", 1):
        if vocabulary is not None:
            terms = text.top_terms(term_rows, fit.labels, len(fit.centroids), vocabulary)
        else:
            terms = _column_terms(rows, documents.terms, fit)
    return Clustering(
        fit=fit,
        options=options.model_copy(update=dict(fit.options) | {"language": language}),
        rows=rows,
        vocabulary=vocabulary if documents.vectors is None else None,
        terms=terms,
        timings=timings | fit.timings,
        warnings=[*fit.warnings, *_name_unassigned(documents, fit.labels)],
    )


def _column_terms(rows: Any, names: Sequence[str] | None, fit: engine.Fit) -> list[list[str]]:
    """The terms of a bag of words, whose columns have names."""
    if not names:
        return [[] for _ in range(len(fit.centroids))]
    counts = membership.within(sparse.csr_array(rows), len(names))
    return text.top_terms(counts, fit.labels, len(fit.centroids), names)


def _name_unassigned(documents: Documents, labels: NDArray[np.int32]) -> Iterator[str]:
    rows = np.flatnonzero(labels < 0)
    if len(rows):
        cause = "no usable term" if documents.vectors is None else "a vector of zeros"
        first = rows[:N_NAMED_DOCUMENTS]
        named = zip(first, documents.ids.take(first).to_pylist(), strict=True)
        names = ", ".join(f"row {row}" if id_ is None else repr(id_) for row, id_ in named)
        more = ", and more" if len(rows) > len(first) else ""
        yield f"Documents left unassigned for having {cause} ({len(rows)}): {names}{more}."
