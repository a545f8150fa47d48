"""What a fitted estimator's clusters mean, and whether later rows still fit them."""

from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_is_fitted

from spherule import copies
from spherule.engine import insights
from spherule.engine.arrays import Mask, Matrix
from spherule.engine.centroids import Assignment
from spherule.engine.insights import DUPLICATE_THRESHOLD, N_MAPPED_ROWS, OUTLIER_RATE
from spherule.engine.insights.members import require_one_each
from spherule.engine.rows.inputs import check_matrix
from spherule.engine.rows.sharded.shards import Shards, check_rows, per_row
from spherule.engine.simd.threads import Threads
from spherule.errors import InvalidOptionError, NoTermsError
from spherule.estimators import BregmanKMeans, SphericalKMeans
from spherule.text import Texts, Vocabulary
from spherule.text.topics import Topic, describe_topics
from spherule.text.words import as_arrow
from spherule.vectorizer import TextVectorizer


class Cluster(NamedTuple):
    id: int  # Lasts through refits. It equals the value in `labels_` until one retires a cluster.
    size: int
    label: str
    terms: list[str]
    phrases: list[str]
    exemplars: list[int]  # Row numbers, the most typical first.
    cohesion: float  # The mean similarity of its rows to its centroid.
    silhouette: float
    nearest: dict[int, float]  # The ids of the nearest clusters, and their similarity.


@dataclass(eq=False)
class Insights:
    """A fitted estimator together with the rows that it was fitted on.

    `texts` give the clusters their labels, and decide what is a duplicate. If a `TextVectorizer`
    made the rows, pass it as well: the words that it does not know then count against a new text
    in `outliers` and `drift`. Each result is computed when it is first asked for.
    """

    model: SphericalKMeans | BregmanKMeans
    rows: Matrix
    _: KW_ONLY
    texts: Texts | None = None
    vectorizer: TextVectorizer | None = None
    sample_weight: ArrayLike | None = None

    def __post_init__(self) -> None:
        check_is_fitted(self.model)
        self.rows = check_matrix(self.rows)
        require_one_each(self.model.labels_, self.rows.shape[0])
        if self.texts is not None:
            self.texts = texts = as_arrow(self.texts)
            require_one_each(self.model.labels_, len(texts))

    @property
    def ids(self) -> NDArray[np.int64]:
        """The lasting id of each row's cluster, or -1."""
        return np.append(self.model.lineage_.ids, -1)[self.model.labels_]

    @cached_property
    def clusters(self) -> list[Cluster]:
        """One for each centroid, in their order."""
        model, centroids, ids = self.model, self.model.centroids_, self.model.lineage_.ids
        sizes = insights.cluster_sizes(model.labels_, len(ids))
        cohesions = insights.cohesions(model.labels_, model.similarities_, len(ids))
        exemplars = insights.exemplars(centroids, self.rows, model.labels_, model.similarities_)
        nearest, scores = insights.nearest_clusters(centroids)
        return [
            Cluster(
                id=int(ids[at]),
                size=int(sizes[at]),
                label=topic.label or f"cluster {ids[at]}",
                terms=topic.terms,
                phrases=topic.phrases,
                exemplars=exemplars[at].tolist(),
                cohesion=float(cohesions[at]),
                silhouette=float(self.silhouette.by_cluster[at]),
                nearest=dict(zip(ids[nearest[at]].tolist(), scores[at].tolist(), strict=True)),
            )
            for at, topic in enumerate(self._topics())
        ]

    @cached_property
    def silhouette(self) -> insights.Silhouette:
        """The exact silhouette, by the cosine whatever the model's metric."""
        model = self.model
        return insights.silhouette(self.rows, model.labels_, model.n_clusters_, model.n_threads)

    def agreement(self, classes: ArrayLike) -> insights.Agreement:
        """NMI and purity against each row's known class. None and NaN stand for unknown."""
        coded = pa.array(classes, from_pandas=True).dictionary_encode()
        numbers = coded.indices.fill_null(-1).to_numpy()
        found = insights.agreement(self.model.labels_, numbers, self.model.n_clusters_)
        names = np.array([*coded.dictionary.to_pylist(), None], object)
        return found._replace(top_classes=names[found.top_classes])

    @cached_property
    def baseline(self) -> insights.Baseline:
        """What ordinary new rows look like. With the model, it is all that serving needs."""
        return insights.calibrate(
            self.model.centroids_,
            self.rows,
            self.model.labels_,
            weights=self.sample_weight,
            learned_columns=self.vectorizer is not None,
            unknown=self._unknown(self.rows),
            n_threads=self.model.n_threads,
        )

    def outliers(self, new_rows: Matrix | Shards, outlier_rate: float = OUTLIER_RATE) -> Mask:
        """Which new rows fit no cluster. About `outlier_rate` of ordinary ones are flagged too."""
        return self.baseline.outliers(*self._assign(new_rows), outlier_rate)

    def drift(
        self, new_rows: Matrix | Shards, outlier_rate: float = OUTLIER_RATE
    ) -> insights.Drift:
        """How later rows compare with the fitted ones in similarity, outliers and shares."""
        baseline, n_clusters = self.baseline, self.model.n_clusters_
        return insights.measure_drift(baseline, *self._assign(new_rows), n_clusters, outlier_rate)

    def refit(
        self,
        rows: Matrix,
        *,
        texts: Texts | None = None,
        vectorizer: TextVectorizer | None = None,
        sample_weight: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Refit the model on new rows and return its insights. Terms move to their new columns."""
        columns = None
        if self.vectorizer is not None:
            if vectorizer is None:
                raise InvalidOptionError("Pass the vectorizer that made the new rows, too.")
            places = {stem: column for column, stem in enumerate(vectorizer.vocabulary_.stems)}
            columns = [places.get(stem, -1) for stem in self.vectorizer.vocabulary_.stems]
            columns += [-1] * (self.rows.shape[1] - len(columns))  # The unknown words' column.
        model = self.model.refit(rows, sample_weight, columns, **params)
        return type(self)(
            model, rows, texts=texts, vectorizer=vectorizer, sample_weight=sample_weight
        )

    def duplicates(self, threshold: float = DUPLICATE_THRESHOLD) -> insights.Duplicates:
        """The rows this similar to an earlier, kept row: by their `texts`, or else by cosine."""
        if self.texts is not None:
            return copies.text_duplicates([as_arrow(self.texts)], threshold)
        return insights.duplicate_groups(self.rows, threshold, n_threads=self.model.n_threads)

    def pairs(self, threshold: float = DUPLICATE_THRESHOLD) -> insights.Pairs:
        """The pairs of rows that are this similar: by their `texts`, or else by cosine."""
        if self.texts is not None:
            return copies.text_pairs([as_arrow(self.texts)], threshold)
        return insights.similar_pairs(self.rows, threshold, n_threads=self.model.n_threads)

    def sample(
        self,
        n_rows: int,
        balance: insights.Balance = "equal",
        *,
        dedup: float | None = None,
        random_state: int = 0,
    ) -> NDArray[np.int64]:
        """Row numbers from across the clusters, without the duplicates at the threshold `dedup`."""
        labels = self.model.labels_.copy()
        if dedup is not None:
            labels[self.duplicates(dedup).dropped] = -1
        return insights.draw_sample(labels, n_rows, balance, random_state)

    @cached_property
    def hierarchy(self) -> NDArray[np.float64]:
        """The merge tree of the clusters, which `scipy.cluster.hierarchy.dendrogram` can draw."""
        sizes = insights.cluster_sizes(self.model.labels_, self.model.n_clusters_)
        return insights.merge_tree(self.model.centroids_, sizes)

    def cut(self, n_groups: int) -> NDArray[np.int64]:
        """Each cluster's group, when the hierarchy is cut into this many."""
        return insights.cut_tree(self.hierarchy, n_groups)

    def map(self, n_rows: int = N_MAPPED_ROWS, random_state: int = 0) -> insights.ClusterMap:
        """2-d positions of the clusters and of a sample of the rows."""
        model = self.model
        return insights.draw_map(model.centroids_, self.rows, model.labels_, n_rows, random_state)

    def _unknown(self, rows: Matrix | Shards) -> insights.UnknownWords | None:
        if self.vectorizer is None:
            return None
        vectorizer, threads = self.vectorizer, Threads(self.model.n_threads)
        rows = check_rows(rows, threads)
        [shares] = per_row(rows, lambda part: vectorizer.split(part)[1:], threads.heartbeat)
        return insights.UnknownWords(shares, vectorizer.vocabulary_.unknown_weight)

    def _assign(self, new_rows: Matrix | Shards) -> Assignment:
        centroids = self.model.centroids_
        labels, similarities = centroids.assign(new_rows, self.model.n_threads)
        if unknown := self._unknown(new_rows):
            similarities = unknown.discount(centroids, similarities)
        return Assignment(labels, similarities)

    def _topics(self) -> list[Topic]:
        labels, n_clusters = self.model.labels_, self.model.n_clusters_
        if self.vectorizer is not None:
            vocabulary, rows = self.vectorizer.vocabulary_, self.vectorizer.split(self.rows)[0]
            return describe_topics(rows, labels, n_clusters, vocabulary, self.texts)
        if self.texts is not None:
            with suppress(NoTermsError):
                vocabulary, rows = Vocabulary.fit(self.texts)
                return describe_topics(rows, labels, n_clusters, vocabulary, self.texts)
        return [Topic("", [], []) for _ in range(n_clusters)]
