"""Refits that keep the ids of the clusters that persist."""

from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import optimize, sparse

from spherule.engine.arrays import Integers, Matrix, PerCluster
from spherule.engine.centroids import Centroids
from spherule.engine.fit.driver import Fit, fit
from spherule.engine.fit.labelling import Labelling
from spherule.engine.fit.sampling import weigh_clusters
from spherule.engine.insights.hierarchy import require_few_clusters
from spherule.engine.matrices import of_same_kind, row_products, stack
from spherule.engine.merging import merge_all, separations
from spherule.engine.monitor import Listener, Monitor
from spherule.engine.options import FitOptions
from spherule.engine.rows.inputs import check_matrix, check_weights
from spherule.engine.rows.sharded.shards import check_rows, sample_of
from spherule.engine.simd.threads import Threads
from spherule.engine.space import Space
from spherule.errors import InvalidOptionError, InvalidRowsError

Ids = NDArray[np.int64]
ColumnMap = Integers | Literal["same"]

MAX_MOVE = 0.7  # A centroid keeps its id if it moves less than this share of the way to the next.
MAX_COSINE_COST = 0.6  # Under the cosine, a move that costs more than this never keeps the id.
CLEARLY_BETTER = 0.9  # A fresh fit wins with less than this share of the warm start's cost.
GOOD_ENOUGH = 0.9  # `auto` keeps the number of clusters if it gets this share of the best score.


class Lineage(NamedTuple):
    """The lasting ids of a model's clusters, and how they differ from the previous model's."""

    ids: Ids  # The id of the cluster at each position among the centroids.
    next_id: int  # Above every id that this model or an ancestor has used.
    kept: Ids
    new: Ids
    gone: Ids

    @classmethod
    def first(cls, n_clusters: int) -> Self:
        """The lineage of a model that has no ancestor."""
        ids = np.arange(n_clusters)
        return cls(ids, n_clusters, kept=ids[:0], new=ids, gone=ids[:0])

    def grown_to(self, n_clusters: int) -> Self:
        added = self.next_id + np.arange(n_clusters - len(self.ids))
        ids, new = np.append(self.ids, added), np.append(self.new, added)
        return self._replace(ids=ids, next_id=self.next_id + len(added), new=new)


def refit(
    matrix: Matrix,
    options: FitOptions,
    previous: Centroids,
    lineage: Lineage,
    *,
    columns: ColumnMap | None = None,
    weights: ArrayLike | None = None,
    n_threads: int | None = None,
    on_progress: Listener | None = None,
) -> tuple[Fit, Lineage]:
    """Fit from the previous centroids, and give each cluster that persists its previous id.

    If the columns have changed, `columns` has the new place of each previous one, or else -1.
    Sparse rows that have only gained or lost columns at their end can say "same".
    """
    require_few_clusters(len(previous), "refit")
    if options.metric != previous.space.metric:
        raise InvalidOptionError(
            f"A refit keeps its metric, {previous.space.metric!r}. Fit a new model to change it."
        )
    matrix = check_rows(matrix, threads := Threads(n_threads, Monitor(on_progress).heartbeat))
    vectors = of_same_kind(_in_new_columns(previous, columns, matrix.shape[1]), sample_of(matrix))
    has_direction = row_products(vectors, vectors) > 0
    alive = np.flatnonzero(has_direction | (not previous.space.geometry.unit_rows))
    vectors = check_matrix(vectors[alive])
    fit_rows = partial(fit, matrix, weights=weights, n_threads=n_threads, on_progress=on_progress)

    def run(n_clusters: int | Literal["auto"], start: Matrix | None = None) -> Fit:
        return fit_rows(options.model_copy(update={"n_clusters": n_clusters}), start=start)

    fresh, start = None, vectors
    if options.n_clusters != len(alive):
        fresh = run(options.n_clusters)
        require_few_clusters(len(fresh.centroids), "refit")
        within_cap = len(alive) * (options.max_cluster_size or np.inf) >= matrix.shape[0]
        keeps_count = within_cap and fresh.n_clusters_scores.get(len(alive), 0) >= GOOD_ENOUGH
        if alive.size and not keeps_count:
            start = _resized(vectors, fresh, matrix, weights, threads)
    result = run(start.shape[0], start) if alive.size else fresh
    assert result

    sources, matched = _match(vectors, result)
    if len(matched) < len(result.centroids):
        # A centroid whose rows have gone may have settled anywhere, and left a new group without a
        # centroid. If most clusters persist, only a clearly better fit is worth losing their ids.
        candidate = fresh or run(options.n_clusters)
        needed = 1.0 if 2 * len(matched) < len(result.centroids) else CLEARLY_BETTER
        if candidate.cost < needed * result.cost:
            result = candidate
            sources, matched = _match(vectors, result)
    if fresh:
        result = replace(result, n_clusters_scores=fresh.n_clusters_scores)

    ids = np.full(len(result.centroids), -1)
    ids[matched] = kept = lineage.ids[alive[sources]]
    ids[ids < 0] = new = lineage.next_id + np.arange(len(ids) - len(kept))
    gone = np.setdiff1d(lineage.ids, kept)
    return result, Lineage(ids, lineage.next_id + len(new), np.sort(kept), new, gone)


def _as_documents(centroids: Centroids) -> Matrix:
    """The centroids at the scale of the caller's rows, so that a fit can start from them."""
    return centroids.vectors * (centroids.space.scale or 1)


def _in_new_columns(previous: Centroids, columns: ColumnMap | None, n_columns: int) -> Matrix:
    vectors = _as_documents(previous)
    if isinstance(columns, str):
        vectors = sparse.csr_array(vectors)
        vectors.resize(vectors.shape[0], n_columns)
        return vectors
    if columns is None:
        if vectors.shape[1] != n_columns:
            raise InvalidRowsError(
                f"The rows have {n_columns} columns, but the model had {vectors.shape[1]}. "
                "Say in `columns` where each has gone."
            )
        return vectors
    if len(columns) != vectors.shape[1] or columns.max() >= n_columns:
        raise InvalidOptionError(
            f"`columns` must give each of the {vectors.shape[1]} previous columns a place "
            f"below {n_columns}, or -1."
        )
    entries = sparse.coo_array(vectors)
    stays = columns[entries.col] >= 0
    places = entries.row[stays], columns[entries.col[stays]]
    return sparse.csr_array((entries.data[stays], places), (vectors.shape[0], n_columns))


def _resized(
    vectors: Matrix, fresh: Fit, matrix: Matrix, weights: ArrayLike | None, threads: Threads
) -> Matrix:
    """Drop the centroids that are cheapest to merge, or add the fresh ones that gain most."""
    space = Space.around(matrix, fresh.options.metric, threads, vectors)
    inner, n_previous = space.rows(vectors, threads).vectors(), vectors.shape[0]
    rows = space.rows(matrix, threads, check_weights(weights, matrix.shape[0]))
    nearest = rows.nearest(inner)
    if (n_clusters := len(fresh.centroids)) >= n_previous:

        def gains_in(span: slice) -> PerCluster:
            gains = fresh.similarities[span] - space.geometry.similarities(nearest.costs[span])
            return weigh_clusters(n_clusters, fresh.labels[span], rows.weights[span], gains)[1]

        best = np.argsort(-sum(map(gains_in, rows.spans)), kind="stable")
        return stack([vectors, _as_documents(fresh.centroids)[best[: n_clusters - n_previous]]])
    loads = Labelling.of(rows, inner, nearest).weights
    heaviest_first = np.argsort(-loads, kind="stable")  # A merge keeps the earlier of the two.
    merges = merge_all(inner[heaviest_first], loads[heaviest_first], space.geometry)
    return vectors[np.sort(np.delete(heaviest_first, merges.gone[: n_previous - n_clusters]))]


def _match(vectors: Matrix, result: Fit) -> tuple[Ids, Ids]:
    """Match previous centroids one-to-one with new ones, and return the positions on each side.

    A match must be near, compared with the gaps between the previous centroids.
    """
    centroids, n_previous = result.centroids, vectors.shape[0]
    if not n_previous:
        return np.arange(0), np.arange(0)
    geometry = centroids.space.geometry
    table = separations(stack([centroids.rows(vectors).vectors(), centroids.inner]), geometry)
    np.fill_diagonal(table, np.inf)
    gaps, moves = table[:n_previous, :n_previous].min(axis=1), table[:n_previous, n_previous:]
    max_moves = MAX_MOVE * np.maximum(gaps, np.median(gaps))[:, None] + geometry.resolution
    if geometry.unit_rows:
        max_moves = max_moves.clip(max=MAX_COSINE_COST)
    sources, matched = optimize.linear_sum_assignment((moves / max_moves).clip(max=1))
    near = (moves < max_moves)[sources, matched]
    return sources[near], matched[near]
