"""Decides what each `auto` option becomes. `make_plan` is the way in."""

from typing import NamedTuple

from spherule.engine.fit.auto.n_clusters import choose_n_clusters
from spherule.engine.fit.auto.resolve import resolve
from spherule.engine.fit.seeding import SEEDERS
from spherule.engine.monitor import Monitor
from spherule.engine.options import FitOptions
from spherule.engine.rows.interface import Rows

MAX_PARALLEL_VALUES = 2**21  # A pass over fewer values is too short to share among threads.


class Plan(NamedTuple):
    options: FitOptions  # With every `auto` resolved.
    fallback: FitOptions | None  # What to try next if `overlooks_a_group` finds fault with the fit.
    n_clusters_scores: dict[int, float]  # Empty unless `auto` compared numbers of clusters.
    parallel_starts: bool  # Whether each start gets one thread, instead of all threads in turn.


def make_plan(rows: Rows, asked: FitOptions, monitor: Monitor, *, has_start: bool) -> Plan:
    """How to fit these rows. `has_start` says that the caller gave the first centroids."""
    n_clusters, scores = choose_n_clusters(rows, asked, monitor)
    options = resolve(
        asked.model_copy(update={"n_clusters": n_clusters}), rows, has_start=has_start
    )
    left_to_auto = asked.init == asked.algorithm == "auto" and not (asked.chain_length or has_start)
    fallback = None
    if left_to_auto and not SEEDERS[options.init].finds_small_groups:
        fallback = options.model_copy(update={"init": "greedy", "chain_length": None, "n_init": 2})
    is_small = rows.kind != "sharded" and rows.n_values <= MAX_PARALLEL_VALUES
    return Plan(options, fallback, scores, parallel_starts=is_small)
