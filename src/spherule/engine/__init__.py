"""The clustering engine: arrays in, arrays out."""

from spherule.engine.centroids import Assignment, Centroids
from spherule.engine.fitting import Fit, choose_seeds, fit, warm_up
from spherule.engine.matrices import Matrix
from spherule.engine.monitor import Progress
from spherule.engine.options import FitOptions
from spherule.engine.plan import check_fit
from spherule.engine.sharded.shards import Shards
from spherule.engine.streaming import update

__all__ = [
    "Assignment",
    "Centroids",
    "Fit",
    "FitOptions",
    "Matrix",
    "Progress",
    "Shards",
    "check_fit",
    "choose_seeds",
    "fit",
    "update",
    "warm_up",
]
