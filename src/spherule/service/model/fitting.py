"""Fitting a snapshot: rows, then centroids, then what describes the clusters.

The fit and update jobs and `spherule cluster` all call `fit_snapshot`. It needs no Redis.
"""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from spherule.engine import insights
from spherule.engine.arrays import Labels, Mask, Matrix, PerRow
from spherule.engine.centroids import Assignment
from spherule.engine.fit.driver import Fit
from spherule.engine.insights import Lineage, UnknownWords
from spherule.engine.monitor import Listener, Progress
from spherule.engine.rows.sharded.shards import Shards
from spherule.engine.rows.sharded.spool import spool
from spherule.errors import NoTermsError
from spherule.formats import Documents
from spherule.options import ModelOptions
from spherule.service.corpus import blocks
from spherule.service.corpus.blocks import Block
from spherule.service.corpus.snapshot import BATCH_ROWS, Snapshot
from spherule.service.model import centroids, membership
from spherule.service.model.centroids import Fitter, Inputs
from spherule.service.model.sharding import Workspace
from spherule.service.records import Changes, Model, new_id
from spherule.service.storage.model_files import Fitted
from spherule.text import Vocabulary, top_terms
from spherule.text.topics import N_LABEL_PARTS, Topic, describe_topics

N_NAMED_DOCUMENTS = 10
# Where texts only name the clusters, the larger of these two counts of them is read.
N_TOPIC_TEXTS, N_TOPIC_TEXTS_PER_CLUSTER = 20_000, 50


@dataclass(frozen=True)
class Clustering:
    """The outcome of `fit_snapshot`. The arrays of its `fit` cover only the live rows."""

    snapshot: Snapshot
    fit: Fit
    lineage: Lineage
    options: ModelOptions
    """The options with each `auto` resolved."""
    vectors: Sequence[Block]
    vocabulary: Vocabulary | None
    """The vocabulary that made the vectors, if they are tf-idf rows."""
    topics: list[Topic]
    silhouette: insights.Silhouette
    baseline: insights.Baseline
    timings: dict[str, float]
    warnings: list[str]

    def to_fitted(self, scratch: Path | None = None) -> Fitted:
        """The model's arrays, indexed by the corpus's row numbers."""
        snapshot, labels, similarities = self.snapshot, self.fit.labels, self.fit.similarities
        if snapshot.n_live < snapshot.n_rows:
            labels, similarities = spool(_with_deleted_rows(self.fit, snapshot.live), scratch)
        return Fitted(
            centroids=self.fit.centroids,
            labels=labels,
            similarities=similarities,
            moved=snapshot.live_at(np.flatnonzero(self.fit.moved)),
            lineage=self.lineage,
            topics=self.topics,
            silhouettes=self.silhouette.by_cluster,
            baseline=self.baseline,
        )

    def to_record(
        self, asked: ModelOptions, *, corpus: str, revision: int, features: str, parent: str | None
    ) -> Model:
        changes = {name: getattr(self.lineage, name).tolist() for name in Changes.model_fields}
        return Model(
            id=new_id("model"),
            corpus=corpus,
            revision=revision,
            parent=parent,
            changes=Changes(**changes) if parent else None,
            features=features,
            n_clusters=len(self.fit.centroids),
            n_clusters_scores=self.fit.n_clusters_scores,
            silhouette=self.silhouette.mean,
            mean_similarity=self.fit.mean_similarity,
            cost=self.fit.cost,
            n_iter=self.fit.n_iter,
            history=self.fit.history,
            statistics=self.fit.statistics,
            asked=asked,
            options=self.options,
            timings=self.timings,
            warnings=self.warnings,
        )


class _Sample(NamedTuple):
    """The documents that describe the clusters: all the live ones, unless the fit is sharded."""

    documents: Documents
    rows: Matrix
    unknown: UnknownWords | None
    labels: Labels


@dataclass
class _Run:
    """The state that the stages of one fit share. A fit of texts fills in its tf-idf vectors."""

    snapshot: Snapshot
    vectors: Sequence[Block]
    vocabulary: Vocabulary | None
    options: ModelOptions
    on_progress: Listener
    timings: dict[str, float] = field(default_factory=dict)

    def report(self, stage: str, fraction: float) -> None:
        self.on_progress(Progress(stage, fraction, 0, None))

    @contextmanager
    def stage(self, name: str, fraction: float) -> Iterator[None]:
        self.report(name, fraction)
        started = time.perf_counter()
        yield
        self.timings[name] = time.perf_counter() - started

    def inputs(self, rows: Matrix | Shards, weights: PerRow | None) -> Inputs:
        names = self.vocabulary.stems if self.vocabulary else self.snapshot.terms
        return Inputs(rows, weights, names, self.options, self.on_progress)


def fit_snapshot(
    snapshot: Snapshot,
    vectors: Sequence[Block],
    options: ModelOptions,
    on_progress: Listener,
    fitter: Fitter = centroids.from_scratch,
    sharding: AbstractContextManager[Workspace] | None = None,
    vocabulary: Vocabulary | None = None,
) -> Clustering:
    """Cluster the live documents by these vectors or, if there are none, by their texts' tf-idf.

    Pass the `vocabulary` if it made the vectors. With `sharding`, which comes from
    `open_workspace`, the rows are never all in memory.
    """
    run = _Run(snapshot, vectors, vocabulary, options, on_progress)
    fit, lineage, sample = _fit_shards(run, fitter, sharding) if sharding else _fit(run, fitter)
    n_clusters = len(fit.centroids)
    with run.stage("terms", 1):
        topics, language = _find_topics(run, sample, n_clusters)
    with run.stage("silhouette", 1):
        silhouette = insights.silhouette(sample.rows, sample.labels, n_clusters)
    with run.stage("calibration", 1):
        baseline = _calibrate(fit, sample)
    return Clustering(
        snapshot=snapshot,
        fit=fit,
        lineage=lineage,
        options=options.model_copy(update=dict(fit.options) | {"language": language}),
        vectors=run.vectors,
        vocabulary=run.vocabulary,
        topics=topics,
        silhouette=silhouette,
        baseline=baseline,
        timings=run.timings | fit.timings,
        warnings=[*fit.warnings, *_warn_of_unassigned(run, fit.labels)],
    )


def without_ids(warning: str) -> str:
    """Remove the documents' ids from the warning about unassigned documents, for a purge."""
    return re.sub(r"(?s)^(Documents left unassigned .*?\)): .*", r"\1.", warning)


def _fit(run: _Run, fitter: Fitter) -> tuple[Fit, Lineage, _Sample]:
    live = run.snapshot.live_from(0)
    documents = run.snapshot.documents_at(live, run.vectors)
    if (matrix := documents.vectors) is None:
        with run.stage("features", 0):
            language = run.options.language
            run.vocabulary, matrix = Vocabulary.fit(documents.texts, language, whole=True)
        run.vectors = [Block(live, matrix)]
    rows, unknown = membership.split_unknown(matrix, run.vocabulary)
    fit, lineage = fitter(run.inputs(rows, documents.weights))
    if unknown:
        discounted = unknown.discount(fit.centroids, fit.similarities)
        fit = _with_similarities(fit, discounted, documents.weights)
    return fit, lineage, _Sample(documents, rows, unknown, fit.labels)


def _fit_shards(
    run: _Run, fitter: Fitter, sharding: AbstractContextManager[Workspace]
) -> tuple[Fit, Lineage, _Sample]:
    snapshot = run.snapshot
    with sharding as workspace:
        if run.vectors:
            run.vectors = workspace.share(run.vectors)
        else:
            with run.stage("features", 0):
                heartbeat = partial(run.report, "features", 0)
                run.vocabulary, run.vectors = workspace.vectorise(run.options.language, heartbeat)
            run.options = run.options.model_copy(update={"language": run.vocabulary.language.code})
        readers = workspace.readers(run.vectors)
        shards = workspace.shards(readers, run.vocabulary, partial(run.report, "reading", 0))
        weights = workspace.weights()
        fit, lineage = fitter(run.inputs(shards, weights))
        if run.vocabulary:
            heartbeat = partial(run.report, "labelling", 1)
            discounted = workspace.discount(fit, readers, run.vocabulary, heartbeat)
            fit = _with_similarities(fit, discounted, weights)

    chosen = snapshot.sample(run.vectors, workspace.budget)
    documents = snapshot.documents_at(snapshot.live_at(chosen), run.vectors)
    if not run.vocabulary:
        documents = replace(documents, vectors=blocks.widened(documents.vectors, shards.shape[1]))
    rows, unknown = membership.split_unknown(documents.vectors, run.vocabulary)
    return fit, lineage, _Sample(documents, rows, unknown, fit.labels[chosen])


def _with_similarities(fit: Fit, similarities: PerRow, weights: PerRow | None) -> Fit:
    """Replace the similarities and their mean. The cost stays the one that the fit minimised."""
    _, mean = fit.centroids.summarise(Assignment(fit.labels, similarities), weights)
    return replace(fit, similarities=similarities, mean_similarity=mean)


def _find_topics(run: _Run, sample: _Sample, n_clusters: int) -> tuple[list[Topic], str]:
    """Each cluster's topic, and the code of the texts' language."""
    documents, labels, vocabulary = sample.documents, sample.labels, run.vocabulary
    if vocabulary and documents.vectors is None:  # The rows were just made from these texts.
        topics = describe_topics(sample.rows, labels, n_clusters, vocabulary, documents.texts)
        return topics, vocabulary.language.code
    if documents.texts is not None:
        n_texts = max(N_TOPIC_TEXTS, N_TOPIC_TEXTS_PER_CLUSTER * n_clusters)
        texts = documents.texts.take(chosen := insights.draw_sample(labels, n_texts))
        with suppress(NoTermsError):
            vocabulary, rows = Vocabulary.fit(texts, run.options.language)
            topics = describe_topics(rows, labels[chosen], n_clusters, vocabulary, texts)
            return topics, vocabulary.language.code
    return _column_topics(documents, labels, n_clusters), run.options.language


def _column_topics(documents: Documents, labels: Labels, n_clusters: int) -> list[Topic]:
    """Topics from the names of a bag of words's columns. Other vectors get empty topics."""
    if not (names := documents.terms) or not len(documents):
        return [Topic("", [], [])] * n_clusters
    counts = membership.with_n_columns(csr_array(documents.vectors), len(names))
    every = top_terms(counts, labels, n_clusters, names)
    return [Topic(", ".join(terms[:N_LABEL_PARTS]), terms, []) for terms in every]


def _calibrate(fit: Fit, sample: _Sample) -> insights.Baseline:
    """Measure how similar an ordinary new document is to its centroid, for outliers and drift."""
    documents, rows, unknown, labels = sample
    rows = membership.with_n_columns(rows, fit.centroids.space.n_columns)
    weights = documents.weights
    # The terms of a small sample are in the vocabulary mostly because of other documents.
    is_learned = unknown is not None and len(labels) == len(fit.labels)
    if fit.options.metric != "cosine" and (labels < 0).any():
        kept = np.flatnonzero(labels >= 0)  # Unassigned rows are outside the metric's domain.
        rows, labels, weights = rows[kept], labels[kept], None if weights is None else weights[kept]
        unknown = unknown and unknown.take(kept)
    return insights.calibrate(
        fit.centroids, rows, labels, weights=weights, learned_columns=is_learned, unknown=unknown
    )


def _warn_of_unassigned(run: _Run, labels: Labels) -> list[str]:
    if not len(unassigned := np.flatnonzero(labels < 0)):
        return []
    cause = "no usable term" if run.vocabulary else "a vector of zeros"
    ids = run.snapshot.read_ids(run.snapshot.live_at(unassigned[:N_NAMED_DOCUMENTS])).to_pylist()
    names = ", ".join(map(repr, ids)) + (", and more" if len(unassigned) > len(ids) else "")
    return [f"Documents left unassigned for having {cause} ({len(unassigned)}): {names}."]


def _with_deleted_rows(fit: Fit, live: Mask) -> Iterator[tuple[Labels, PerRow]]:
    """The fit's labels and similarities in batches, with -1 and 0 for each row that is not live."""
    n_before = 0
    for is_live in np.split(live, range(BATCH_ROWS, len(live), BATCH_ROWS)):
        span = slice(n_before, n_before := n_before + int(np.count_nonzero(is_live)))
        labels = np.full(len(is_live), -1, fit.labels.dtype)
        similarities = np.zeros(len(is_live), fit.similarities.dtype)
        labels[is_live], similarities[is_live] = fit.labels[span], fit.similarities[span]
        yield labels, similarities
