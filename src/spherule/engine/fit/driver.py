"""A fit from end to end: check the rows, plan, try each start, and label every row exactly."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from spherule.engine.arrays import Labels, Mask, Matrix, PerRow, RowNumbers
from spherule.engine.centroids import Centroids
from spherule.engine.fit.auto import make_plan, overlooks_a_group
from spherule.engine.fit.auto.resolve import refine_sample
from spherule.engine.fit.capacity import cap_sizes
from spherule.engine.fit.checks import check_fit, check_room, check_shape, require_seedable
from spherule.engine.fit.labelling import Labelling, label_rows
from spherule.engine.fit.refinement import REFINEMENTS
from spherule.engine.fit.refinement.attempt import Attempt
from spherule.engine.fit.seeding import SEEDERS
from spherule.engine.matrices import is_sparse, of_same_kind
from spherule.engine.monitor import Listener, Monitor
from spherule.engine.options import FitOptions
from spherule.engine.rows.inputs import MatrixLike, check_matrix, check_weights, counted_rows
from spherule.engine.rows.interface import Rows
from spherule.engine.rows.sharded.shards import RowsLike, check_rows, sample_of
from spherule.engine.simd.threads import Threads
from spherule.engine.space import Space
from spherule.errors import InvalidOptionError


@dataclass(frozen=True)
class Fit:
    centroids: Centroids
    labels: Labels  # -1 for a row with no direction
    similarities: PerRow
    cost: float  # The weighted sum of 1 - cosine, or of the divergence.
    mean_similarity: float
    options: FitOptions  # What each `auto` became.
    history: list[float]  # The cost after each pass.
    statistics: dict[str, float]
    timings: dict[str, float]
    warnings: list[str]
    n_clusters_scores: dict[int, float]  # The evidence for `auto`: the best number scores 1.
    moved: Mask  # The rows that `max_cluster_size` keeps from their nearest centroid.

    @property
    def n_iter(self) -> int:
        return len(self.history)


class Outcome(NamedTuple):
    labelling: Labelling
    attempt: Attempt


def fit(
    matrix: RowsLike,
    options: FitOptions,
    *,
    weights: ArrayLike | None = None,
    start: MatrixLike | None = None,
    n_threads: int | None = None,
    on_progress: Listener | None = None,
) -> Fit:
    """Cluster the rows of a dense or sparse matrix, from the centroids `start` if they are given.

    `on_progress` is called from this thread several times a second, and may raise to cancel.
    """
    monitor = Monitor(on_progress)
    threads = Threads(n_threads, monitor.heartbeat)
    matrix = check_rows(matrix, threads)
    starts = [] if start is None else [of_same_kind(check_matrix(start), sample_of(matrix))]
    n_rows, n_columns = matrix.shape
    check_shape(n_rows, n_columns, options, matrix.size if is_sparse(sample_of(matrix)) else None)
    space = Space.around(matrix, options.metric, threads, *starts)
    all_rows = space.rows(matrix, threads, check_weights(weights, n_rows))
    rows, left_out = counted_rows(all_rows)
    if options.max_cluster_size:
        check_room(_n_labelled(all_rows, left_out), options)
    given = None
    if starts:
        options, given = _adopt_start(space.rows(starts[0], threads), options)
    plan = make_plan(rows, options, monitor, has_start=bool(starts))

    run = partial(_best_outcome, all_rows, rows, given, monitor, plan.parallel_starts)
    best = run(plan.options)
    if plan.fallback and overlooks_a_group(all_rows, best.labelling, options.random_state):
        best = min(best, run(plan.fallback), key=_cost)
    labelling, attempt = best
    moved = np.broadcast_to(False, len(all_rows))
    if cap := options.max_cluster_size:
        with monitor.stage("capping"):
            labelling, moved = cap_sizes(all_rows, labelling.centroids, attempt.n_clusters, cap)
    centroids = labelling.as_centroids(space)
    warnings = []
    if options.n_clusters != "auto" and len(centroids) < options.n_clusters:
        warnings.append(
            f"n_clusters is {options.n_clusters}, but the rows that count have only "
            f"{len(centroids)} distinct {'directions' if rows.geometry.unit_rows else 'values'}, "
            "so there are that many clusters."
        )
    return Fit(
        centroids,
        *centroids.assignment(all_rows, labelling.nearest),
        cost=labelling.cost,
        mean_similarity=rows.geometry.similarities(labelling.cost / float(labelling.weights.sum())),
        options=attempt.options.model_copy(update={"n_clusters": len(centroids)}),
        history=attempt.history,
        statistics=attempt.statistics,
        timings=dict(monitor.timings),
        warnings=warnings,
        n_clusters_scores=plan.n_clusters_scores,
        moved=moved,
    )


def choose_seeds(
    matrix: RowsLike,
    n_clusters: int,
    *,
    sample_weight: ArrayLike | None = None,
    n_threads: int | None = None,
    init: str = "mcmc",
    random_state: int | None = None,
    **options: object,
) -> RowNumbers:
    """The numbers of `n_clusters` distinct rows for a fit to start from.

    `init` is `random`, `k-means++`, `greedy` or `mcmc`. The options are `metric`, `alpha`,
    `chain_length` and `epsilon`.
    """
    init = "mcmc" if init == "auto" else init
    samplers = {name: seeder.row_numbers for name, seeder in SEEDERS.items() if seeder.row_numbers}
    if init not in samplers:
        names = ", ".join(samplers)
        raise InvalidOptionError(f"init={init!r} chooses no rows. Use one of: {names}.")
    asked = FitOptions.of(n_clusters=n_clusters, init=init, **options)
    if asked.n_clusters == "auto":
        raise InvalidOptionError("choose_seeds needs a number as n_clusters.")
    matrix = check_rows(matrix, threads := Threads(n_threads))
    weights = check_weights(sample_weight, matrix.shape[0])
    space = Space.around(matrix, asked.metric, threads)
    rows, left_out = counted_rows(space.rows(matrix, threads, weights))
    check_fit(len(rows), 1, asked)
    require_seedable(rows, init)
    seeds = samplers[init](rows, asked.n_clusters, asked, np.random.default_rng(random_state))
    # The seeds are numbered among the counted rows, so step over the rows that were left out.
    return seeds + np.searchsorted(left_out - np.arange(len(left_out)), seeds, "right")


def _n_labelled(rows: Rows, left_out: RowNumbers) -> int:
    """How many rows get a cluster. A row without weight gets one, and a row of zeros none."""
    n_zeros = np.count_nonzero(rows.take(left_out).lengths() == 0) if rows.geometry.unit_rows else 0
    return len(rows) - int(n_zeros)


def _adopt_start(start: Rows, options: FitOptions) -> tuple[FitOptions, Matrix]:
    if options.n_clusters not in ("auto", len(start)):
        raise InvalidOptionError(
            f"init has {len(start)} centroids, but n_clusters is {options.n_clusters}."
        )
    if counted_rows(start)[1].size:
        raise InvalidOptionError("A centroid in init is all zeros, so it has no direction.")
    return options.model_copy(update={"n_clusters": len(start)}), start.vectors()


def _best_outcome(
    all_rows: Rows,
    counted: Rows,
    start: Matrix | None,
    monitor: Monitor,
    parallel: bool,
    options: FitOptions,
) -> Outcome:
    """The best of `n_init` starts. Each refines on the counted rows, and then labels all rows."""
    n_clusters, n_starts = int(options.n_clusters), int(options.n_init)
    start = None if start is None else start[:n_clusters]

    def attempt_once(all_rows: Rows, counted: Rows, number: int) -> Outcome:
        rng = np.random.default_rng([options.random_state, number])
        span = 0.95 * number / n_starts, 0.95 * (number + 1) / n_starts
        attempt = Attempt(options, n_clusters, rng, monitor, refine_sample, start, span)
        with monitor.stage("refining"):
            centroids = REFINEMENTS[options.algorithm].refine(counted, attempt)
        with monitor.stage("labelling"):
            return Outcome(label_rows(all_rows, centroids), attempt)

    threads, numbers = counted.threads, range(n_starts)
    if n_starts > 1 and parallel:
        alone = partial(replace, threads=replace(threads, limit=1))
        outcomes = threads.map(partial(attempt_once, alone(all_rows), alone(counted)), numbers)
        return min(outcomes, key=_cost)
    return min((attempt_once(all_rows, counted, number) for number in numbers), key=_cost)


def _cost(outcome: Outcome) -> float:
    return outcome.labelling.cost


def warm_up() -> None:
    """Compile or load the kernels that float32 rows need under the cosine. Starts no thread."""
    matrix = np.random.default_rng(0).random((64, 8), np.float32)
    for rows in (matrix, sparse.csr_array(matrix)):
        fit(rows, FitOptions(), n_threads=1).centroids.rank(rows, 1)
    fit(matrix, FitOptions(n_clusters=4, algorithm="progressive"), n_threads=1)
