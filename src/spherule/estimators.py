"""The engine as scikit-learn estimators."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
    clone,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from spherule.engine.arrays import Floats, Labels, Matrix
from spherule.engine.centroids import Centroids
from spherule.engine.fit import driver, streaming
from spherule.engine.geometry import GEOMETRIES
from spherule.engine.insights import Lineage, refit
from spherule.engine.matrices import is_sparse
from spherule.engine.monitor import Listener
from spherule.engine.options import Algorithm, FitOptions, Init, Metric
from spherule.engine.rows.inputs import MatrixLike
from spherule.engine.rows.sharded.shards import RowsLike, is_sharded
from spherule.errors import InvalidOptionError

MAX_DENSE_CENTRES = 2**27  # Values; past this, sparse centroids stay sparse.


@dataclass(repr=False, eq=False)
class _KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    n_clusters: int | Literal["auto"] = 8
    _: KW_ONLY
    metric: Metric = "cosine"
    init: Init | MatrixLike = "auto"
    chain_length: int | None = None
    epsilon: float | None = None
    alpha: float = 1.0
    algorithm: Algorithm = "auto"
    batch_size: int | None = None
    coreset_size: int | None = None
    decay: float | None = None
    max_iter: int = 300
    tol: float | Literal["auto"] = "auto"
    n_init: int | Literal["auto"] = "auto"
    max_cluster_size: int | None = None
    random_state: int | np.random.RandomState | None = None
    n_threads: int | None = None

    _unit_rows: ClassVar[bool]

    def fit(
        self,
        X: RowsLike,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        on_progress: Listener | None = None,
    ) -> Self:
        """Cluster the rows of an array, a sparse matrix, a data frame or shards.

        `on_progress` is called several times a second, and may raise to cancel.
        """
        options, start = self._options()
        fresh = type(self)()  # Records the columns, so that a failed fit leaves `self` as it was.
        rows = fresh._rows(X, reset=True)
        fit = driver.fit(
            rows,
            options,
            weights=sample_weight,
            start=start,
            on_progress=on_progress,
            n_threads=self.n_threads,
        )
        self.__dict__.pop("feature_names_in_", None)
        columns = {name: value for name, value in vars(fresh).items() if name.endswith("_in_")}
        self.__dict__.update(columns)
        return self._adopt(fit, Lineage.first(len(fit.centroids)))

    def refit(
        self,
        X: RowsLike,
        sample_weight: ArrayLike | None = None,
        columns: ArrayLike | None = None,
        on_progress: Listener | None = None,
        **params: object,
    ) -> Self:
        """A new estimator, fitted from these centroids, whose lasting clusters keep their ids.

        It has this one's number of clusters and other parameters, except for those in `params`.
        If the columns have changed, `columns` has each previous column's new index, or -1.
        """
        inherited = {"n_clusters": len(self._fitted), "init": "auto"}
        successor = clone(self).set_params(**inherited | params)
        fit, lineage = refit(
            successor._rows(X, reset=True),
            successor._options()[0],
            self._fitted,
            self.lineage_,
            columns=None if columns is None else np.asarray(columns),
            weights=sample_weight,
            n_threads=successor.n_threads,
            on_progress=on_progress,
        )
        return successor._adopt(fit, lineage)

    def partial_fit(
        self, X: RowsLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit the first batch of a stream, and move the centroids with each later one.

        Clusters keep their numbers. With `decay` below 1 they forget, and so follow a drift. The
        attributes that describe rows then describe the latest batch.
        """
        if self.max_cluster_size:
            raise InvalidOptionError("A stream has no sizes to cap. Leave max_cluster_size out.")
        if not hasattr(self, "centroids_"):
            return self.fit(X, sample_weight=sample_weight)
        rows = self._rows(X)
        self.centroids_: Centroids = streaming.update(
            self._fitted,
            rows,
            weights=sample_weight,
            decay=self.decay,
            n_clusters=0 if self.n_clusters == "auto" else self.n_clusters,
            n_threads=self.n_threads,
        )
        self.n_clusters_ = len(self.centroids_)
        self.lineage_: Lineage = self.lineage_.grown_to(self.n_clusters_)
        self.labels_, self.similarities_ = assigned = self.centroids_.assign(rows, self.n_threads)
        self.moved_ = np.zeros(len(self.labels_), np.bool_)
        self.inertia_, self.mean_similarity_ = self.centroids_.summarise(assigned, sample_weight)
        return self

    def predict(self, X: RowsLike) -> Labels:
        """Each row's nearest cluster."""
        return self._fitted.assign(self._rows(X), self.n_threads).labels

    def transform(self, X: RowsLike) -> Floats:
        """The cost of each row at each centroid: 1 minus the cosine, or the divergence."""
        return self._fitted.costs(self._rows(X))

    def coordinates(self, X: RowsLike) -> Floats:
        """Each row's least-squares coordinates in the centroids (the concept decomposition)."""
        return self._fitted.coordinates(self._rows(X))

    def score(self, X: RowsLike, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """Minus the total cost of the rows at their nearest centroids."""
        assigned = self._fitted.assign(self._rows(X), self.n_threads)
        return -self._fitted.summarise(assigned, sample_weight)[0]

    @property
    def cluster_centers_(self) -> Matrix:
        """A copy of the centroids, one a row. `centroids_.vectors` has sparse ones as CSR."""
        vectors = self._fitted.vectors
        if is_sparse(vectors) and np.prod(vectors.shape) <= MAX_DENSE_CENTRES:
            return vectors.toarray()
        return vectors.copy()

    @property
    def _fitted(self) -> Centroids:
        check_is_fitted(self)
        return self.centroids_

    @property
    def _n_features_out(self) -> int:
        return len(self._fitted)

    def _adopt(self, fit: driver.Fit, lineage: Lineage) -> Self:
        self.lineage_, self.moved_ = lineage, fit.moved
        self.n_clusters_, self.n_clusters_scores_ = len(fit.centroids), fit.n_clusters_scores
        self.centroids_, self.options_ = fit.centroids, fit.options
        self.labels_, self.similarities_ = fit.labels, fit.similarities
        self.inertia_, self.mean_similarity_ = fit.cost, fit.mean_similarity
        self.n_iter_, self.history_ = fit.n_iter, fit.history
        self.statistics_, self.timings_ = fit.statistics, fit.timings
        for warning in fit.warnings:
            warnings.warn(warning, ConvergenceWarning, stacklevel=3)
        if fit.labels.min() < 0:
            zeros = np.flatnonzero(fit.labels < 0)
            text = f"{len(zeros)} row(s) are all zeros and get the label -1, first row {zeros[0]}."
            warnings.warn(text, stacklevel=3)
        return self

    def _options(self) -> tuple[FitOptions, MatrixLike | None]:
        given = {name: getattr(self, name) for name in FitOptions.model_fields}
        start = None if isinstance(self.init, str) else given.pop("init")
        if not isinstance(self.random_state, int | np.integer):
            given["random_state"] = check_random_state(self.random_state).randint(2**31)
        options = FitOptions.of(**given)
        if GEOMETRIES[options.metric].unit_rows != self._unit_rows:
            other = "BregmanKMeans" if self._unit_rows else "SphericalKMeans"
            raise InvalidOptionError(
                f"metric={options.metric!r} belongs to {other}. Use that class."
            )
        return options, start

    def _rows(self, X: RowsLike, *, reset: bool = False) -> RowsLike:
        # The engine finds rows that are not finite by itself, in a pass that it makes anyway.
        if is_sharded(X):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        return validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        restricted = [name for name, geometry in GEOMETRIES.items() if geometry.domain]
        tags.input_tags.positive_only = not self._unit_rows and self.metric in restricted
        tags.transformer_tags.preserves_dtype = ["float64"] + ["float32"] * self._unit_rows
        return tags


@dataclass(repr=False, eq=False)
class SphericalKMeans(_KMeans):
    """K-means by cosine, on dense or sparse rows. Rows need not have unit length.

    The options are those of `engine.options.FitOptions`; `init` also takes an array of centroids,
    and `n_threads` defaults to every core. After `fit`:

    - `labels_`: each row's cluster, or -1 for a row of zeros. It equals `predict` on those rows,
      except where `moved_` says that `max_cluster_size` has moved one.
    - `n_clusters_`, `n_clusters_scores_`: how many there are, and the evidence if `auto` chose.
    - `lineage_`: each cluster's lasting id (`ids`), and those that `refit` kept, made and retired.
    - `similarities_`, `mean_similarity_`, `inertia_`: each row's cosine to its centroid, their
      weighted mean, and the weighted sum of 1 minus each.
    - `cluster_centers_`: the centroids, at unit length.
    - `options_`: what each `auto` became. `n_iter_`, `history_`, `timings_`: how the fit went.
    """

    _unit_rows = True


@dataclass(repr=False, eq=False)
class BregmanKMeans(_KMeans):
    """K-means by a Bregman divergence, with the options and attributes of `SphericalKMeans`.

    `metric` is `squared_euclidean`, `kl` (rows are scaled to sum to 1), `generalized_i`,
    `itakura_saito` or `logistic`. A similarity is minus the divergence.
    """

    _: KW_ONLY
    metric: Metric = "squared_euclidean"

    _unit_rows = False
