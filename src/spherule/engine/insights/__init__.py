"""What a fit means: functions of arrays and `Centroids` that give plain, storable data.

Everywhere, `labels` holds each row's position among the centroids, and -1 leaves a row out.
"""

from spherule.engine.insights.drift import Drift, measure_drift
from spherule.engine.insights.duplicates import Duplicates, duplicate_groups
from spherule.engine.insights.hierarchy import merge_tree
from spherule.engine.insights.layout import N_MAPPED_ROWS, ClusterMap, draw_map, place_discs
from spherule.engine.insights.lineage import Lineage, refit
from spherule.engine.insights.members import (
    Balance,
    cluster_sizes,
    cohesions,
    draw_sample,
    exemplars,
    members_of,
    nearest_clusters,
)
from spherule.engine.insights.outliers import OUTLIER_RATE, Baseline, calibrate
from spherule.engine.insights.pairs import DUPLICATE_THRESHOLD, Pairs, similar_pairs
from spherule.engine.insights.quality import Agreement, Silhouette, agreement, silhouette
from spherule.engine.insights.unknown import UnknownWords
from spherule.engine.merging import cut_tree

__all__ = [
    "DUPLICATE_THRESHOLD",
    "N_MAPPED_ROWS",
    "OUTLIER_RATE",
    "Agreement",
    "Balance",
    "Baseline",
    "ClusterMap",
    "Drift",
    "Duplicates",
    "Lineage",
    "Pairs",
    "Silhouette",
    "UnknownWords",
    "agreement",
    "calibrate",
    "cluster_sizes",
    "cohesions",
    "cut_tree",
    "draw_map",
    "draw_sample",
    "duplicate_groups",
    "exemplars",
    "measure_drift",
    "members_of",
    "merge_tree",
    "nearest_clusters",
    "place_discs",
    "refit",
    "silhouette",
    "similar_pairs",
]
