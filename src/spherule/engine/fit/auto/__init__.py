"""Decides what each `auto` option becomes. `make_plan` is the way in."""

from typing import NamedTuple

import numpy as np

from spherule.engine.arrays import PerRow
from spherule.engine.fit.auto.n_clusters import choose_n_clusters
from spherule.engine.fit.auto.resolve import resolve
from spherule.engine.fit.labelling import Labelling
from spherule.engine.fit.sampling import draw_from_spans
from spherule.engine.fit.seeding import SEEDERS
from spherule.engine.monitor import Monitor
from spherule.engine.options import FitOptions
from spherule.engine.rows.interface import UNASSIGNED, Rows

MAX_PARALLEL_VALUES = 2**21  # A pass over fewer values is too short to share among threads.
N_CANDIDATES = 16  # The rows that `overlooks_a_group` tries as an extra centroid.
MIN_SAVING = 0.5  # Of an average cluster's cost.
MAX_GREEDY_CLUSTERS = 1024  # With more, greedy seeding takes far longer than the fit.


class Plan(NamedTuple):
    options: FitOptions  # With every `auto` resolved.
    fallback: FitOptions | None  # What to try next if `overlooks_a_group` finds fault with the fit.
    n_clusters_scores: dict[int, float]  # Empty unless `auto` compared numbers of clusters.
    parallel_starts: bool  # Whether each start gets one thread, instead of all threads in turn.


def make_plan(rows: Rows, asked: FitOptions, monitor: Monitor, *, has_start: bool) -> Plan:
    """How to fit these rows. `has_start` says that the caller gave the first centroids."""
    n_clusters, scores = choose_n_clusters(rows, asked, monitor)
    with_count = asked.model_copy(update={"n_clusters": n_clusters})
    options = resolve(with_count, rows, has_start=has_start)
    left_to_auto = asked.init == asked.algorithm == "auto" and not (asked.chain_length or has_start)
    fallback = None
    if left_to_auto and not SEEDERS[options.init].finds_small_groups:
        fallback = options.model_copy(update={"init": "greedy", "chain_length": None, "n_init": 2})
    is_small = rows.kind != "sharded" and rows.n_values <= MAX_PARALLEL_VALUES
    return Plan(options, fallback, scores, parallel_starts=is_small)


def overlooks_a_group(rows: Rows, labelling: Labelling, seed: int) -> bool:
    """Whether an extra centroid at one of the rows would save much of a cluster's cost.

    Quick starts see few rows, and so can miss a small group that lies far from the others. Such a
    group holds much of the cost, so a sample drawn by cost shows it.
    """
    (labels, costs, _), n_clusters = labelling.nearest, len(labelling.weights)
    noise = rows.geometry.resolution * float(abs(rows.bases[:1000]).max())
    is_perfect = labelling.cost <= noise * labelling.weights.sum()
    if is_perfect or not 1 < n_clusters <= MAX_GREEDY_CLUSTERS:
        return False

    def masses(span: slice) -> PerRow:
        return rows.weights[span] * costs[span].clip(min=0) * (labels[span] != UNASSIGNED)

    n_draws, rng = min(max(256, 8 * n_clusters), 4 * len(rows)), np.random.default_rng(seed)
    numbers = draw_from_spans(rows.spans, masses, n_draws, rng)
    sample = rows.take(numbers)
    candidate_costs = sample.costs_at(sample.take(slice(N_CANDIDATES)).vectors())
    savings = (1 - candidate_costs / costs[numbers]).clip(0, 1).sum(axis=1)
    return bool((savings.max() - 1) / n_draws > MIN_SAVING / n_clusters)
