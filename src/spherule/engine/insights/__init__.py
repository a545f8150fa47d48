"""What a fit means: functions of arrays and `Centroids` that return plain, storable data.

Everywhere, `labels` holds each row's position among the centroids, and -1 leaves a row out.
"""

from spherule.engine.insights.drift import Drift as Drift
from spherule.engine.insights.drift import measure_drift as measure_drift
from spherule.engine.insights.duplicates import Duplicates as Duplicates
from spherule.engine.insights.duplicates import duplicate_groups as duplicate_groups
from spherule.engine.insights.hierarchy import merge_tree as merge_tree
from spherule.engine.insights.layout import N_MAPPED_ROWS as N_MAPPED_ROWS
from spherule.engine.insights.layout import ClusterMap as ClusterMap
from spherule.engine.insights.layout import draw_map as draw_map
from spherule.engine.insights.layout import place_discs as place_discs
from spherule.engine.insights.lineage import Lineage as Lineage
from spherule.engine.insights.lineage import refit as refit
from spherule.engine.insights.members import Balance as Balance
from spherule.engine.insights.members import cluster_sizes as cluster_sizes
from spherule.engine.insights.members import cohesions as cohesions
from spherule.engine.insights.members import draw_sample as draw_sample
from spherule.engine.insights.members import exemplars as exemplars
from spherule.engine.insights.members import nearest_clusters as nearest_clusters
from spherule.engine.insights.outliers import OUTLIER_RATE as OUTLIER_RATE
from spherule.engine.insights.outliers import Baseline as Baseline
from spherule.engine.insights.outliers import UnknownWords as UnknownWords
from spherule.engine.insights.outliers import calibrate as calibrate
from spherule.engine.insights.quality import Agreement as Agreement
from spherule.engine.insights.quality import Silhouette as Silhouette
from spherule.engine.insights.quality import agreement as agreement
from spherule.engine.insights.quality import silhouette as silhouette
from spherule.engine.merging import cut_tree as cut_tree
from spherule.engine.neighbours.cells import members_of as members_of
from spherule.engine.neighbours.pairs import DUPLICATE_THRESHOLD as DUPLICATE_THRESHOLD
from spherule.engine.neighbours.pairs import Pairs as Pairs
from spherule.engine.neighbours.pairs import similar_pairs as similar_pairs
