"""The clustering engine: arrays in, arrays out."""

from typing import TYPE_CHECKING

from spherule.lazy import lazy_attributes

if TYPE_CHECKING:
    from spherule.engine.centroids import Assignment as Assignment
    from spherule.engine.centroids import Centroids as Centroids
    from spherule.engine.fitting import Fit as Fit
    from spherule.engine.fitting import choose_seeds as choose_seeds
    from spherule.engine.fitting import fit as fit
    from spherule.engine.fitting import warm_up as warm_up
    from spherule.engine.matrices import Matrix as Matrix
    from spherule.engine.monitor import Progress as Progress
    from spherule.engine.options import FitOptions as FitOptions
    from spherule.engine.plan import check_fit as check_fit
    from spherule.engine.sharded.shards import Shards as Shards
    from spherule.engine.streaming import update as update

# The command line reads `options` on every start, and must not wait for Numba to load.
_HOMES = {
    "Assignment": "centroids",
    "Centroids": "centroids",
    "Fit": "fitting",
    "FitOptions": "options",
    "Matrix": "matrices",
    "Progress": "monitor",
    "Shards": "sharded.shards",
    "check_fit": "plan",
    "choose_seeds": "fitting",
    "fit": "fitting",
    "update": "streaming",
    "warm_up": "fitting",
}
__all__ = list(_HOMES)
__getattr__ = lazy_attributes(__name__, _HOMES)
