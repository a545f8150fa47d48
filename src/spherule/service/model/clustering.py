"""Documents and options in, described clusters out. Nothing here needs Redis or a disk.

`local.LocalModel` builds on this to give the JSON of the HTTP replies without a service:

    model = LocalModel.fit(formats.read(path), ModelOptions.of(n_clusters=20))
    model.summary(), model.clusters(), model.map()
    model.assignments(dedup=0.95), model.sample(100), model.duplicates(0.95)
"""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from spherule import engine, text
from spherule.engine import insights
from spherule.engine.insights import Lineage
from spherule.engine.monitor import Listener
from spherule.errors import NoTermsError
from spherule.formats import Documents
from spherule.options import ModelOptions
from spherule.service.model import fitters, membership
from spherule.service.model.fitters import Fitter, Inputs, Names
from spherule.text.topics import N_LABEL_PARTS, Topic, describe_topics

N_NAMED_DOCUMENTS = 10
N_READ_TEXTS, N_READ_PER_CLUSTER = 20_000, 50


@dataclass(frozen=True)
class Clustering:
    fit: engine.Fit
    lineage: Lineage
    options: ModelOptions
    """With what each `auto` became."""
    rows: engine.Matrix
    vocabulary: text.Vocabulary | None
    """What made the rows, if they are the whole rows of texts."""
    topics: list[Topic]
    silhouette: insights.Silhouette
    baseline: insights.Baseline
    timings: dict[str, float]
    warnings: list[str]


def cluster_documents(
    documents: Documents,
    options: ModelOptions,
    on_progress: Listener,
    fitter: Fitter = fitters.afresh,
    *,
    vocabulary: text.Vocabulary | None = None,
    is_sample: bool = False,
) -> Clustering:
    """Fit the vectors, or failing those the texts. Texts, where there are any, give the terms.

    Give the `vocabulary` if it made the vectors, and set `is_sample` if it was learned from many
    more texts than these.
    """
    timings: dict[str, float] = {}

    @contextmanager
    def stage(name: str, fraction: float) -> Iterator[None]:
        on_progress(engine.Progress(stage=name, fraction=fraction, iteration=0, cost=None))
        started = time.perf_counter()
        yield
        timings[name] = time.perf_counter() - started

    whole = documents.vectors
    if whole is None:
        assert documents.texts is not None
        with stage("features", 0):
            vocabulary, whole = text.Vocabulary.fit(documents.texts, options.language, whole=True)
    rows, unknown = membership.split(whole, vocabulary)
    names = vocabulary.stems if vocabulary else documents.terms
    fit, lineage = fitter(Inputs(rows, documents.weights, names, options, on_progress))
    if unknown:
        similarities = unknown.discount(fit.centroids, fit.similarities)
        fit = with_similarities(fit, similarities, documents.weights)
    n_clusters = len(fit.centroids)
    with stage("terms", 1):
        if vocabulary and documents.vectors is None:
            topics = describe_topics(rows, fit.labels, n_clusters, vocabulary, documents.texts)
            language = vocabulary.language.code
        else:
            topics, language = _topics(documents, fit.labels, n_clusters, options.language)
    with stage("silhouette", 1):
        silhouette = insights.silhouette(rows, fit.labels, n_clusters)
    with stage("calibration", 1):
        baseline = _calibrate(fit, rows, documents.weights, unknown, is_sample=is_sample)
    return Clustering(
        fit=fit,
        lineage=lineage,
        options=options.model_copy(update=dict(fit.options) | {"language": language}),
        rows=whole,
        vocabulary=vocabulary,
        topics=topics,
        silhouette=silhouette,
        baseline=baseline,
        timings=timings | fit.timings,
        warnings=[*fit.warnings, *name_unassigned(fit.labels, documents.ids.take, vocabulary)],
    )


def with_similarities(
    fit: engine.Fit, similarities: NDArray[np.floating], weights: NDArray[np.floating] | None
) -> engine.Fit:
    """With other similarities, and their mean. The cost stays what the fit minimised."""
    _, mean = fit.centroids.summarise(engine.Assignment(fit.labels, similarities), weights)
    return replace(fit, similarities=similarities, mean_similarity=mean)


def _calibrate(
    fit: engine.Fit,
    rows: engine.Matrix,
    weights: Any,
    unknown: insights.UnknownWords | None,
    *,
    is_sample: bool,
) -> insights.Baseline:
    rows, labels = membership.within(rows, fit.centroids.space.n_columns), fit.labels
    if fit.options.metric != "cosine" and (labels < 0).any():  # The metric cannot read those.
        kept = np.flatnonzero(labels >= 0)
        rows, labels, weights = rows[kept], labels[kept], None if weights is None else weights[kept]
        unknown = unknown and unknown.take(kept)
    # Most of a sample's terms owe their place in the vocabulary to other documents.
    is_learned = unknown is not None and not is_sample
    return insights.calibrate(
        fit.centroids, rows, labels, weights=weights, learned_columns=is_learned, unknown=unknown
    )


def _topics(
    documents: Documents, labels: Any, n_clusters: int, language: str
) -> tuple[list[Topic], str]:
    """With the language. A sample of the texts is enough where they only name the clusters."""
    if documents.texts is not None:
        read = insights.draw_sample(labels, max(N_READ_TEXTS, N_READ_PER_CLUSTER * n_clusters))
        texts = documents.texts.take(read)
        with suppress(NoTermsError):
            vocabulary, rows = text.Vocabulary.fit(texts, language)
            topics = describe_topics(rows, labels[read], n_clusters, vocabulary, texts)
            return topics, vocabulary.language.code
    names = documents.terms if len(documents) else None
    return _column_topics(documents.vectors, names, labels, n_clusters), language


def _column_topics(rows: Any, names: Names, labels: Any, n_clusters: int) -> list[Topic]:
    """The topics of a bag of words, whose columns have names."""
    if not names:
        return [Topic("", [], [])] * n_clusters
    counts = membership.within(sparse.csr_array(rows), len(names))
    every = text.top_terms(counts, labels, n_clusters, names)
    return [Topic(", ".join(terms[:N_LABEL_PARTS]), terms, []) for terms in every]


def name_unassigned(
    labels: NDArray[np.int32],
    ids_at: Callable[[NDArray[np.int64]], pa.Array],
    vocabulary: text.Vocabulary | None,
) -> Iterator[str]:
    rows = np.flatnonzero(labels < 0)
    if len(rows):
        cause = "no usable term" if vocabulary else "a vector of zeros"
        first = rows[:N_NAMED_DOCUMENTS]
        named = zip(first, ids_at(first).to_pylist(), strict=True)
        names = ", ".join(f"row {row}" if id_ is None else repr(id_) for row, id_ in named)
        more = ", and more" if len(rows) > len(first) else ""
        yield f"Documents left unassigned for having {cause} ({len(rows)}): {names}{more}."


def without_ids(warning: str) -> str:
    """Take the names out of what `name_unassigned` says."""
    return re.sub(r"(?s)^(Documents left unassigned .*?\)): .*", r"\1.", warning)
