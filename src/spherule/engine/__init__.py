"""The clustering engine: arrays in, arrays out."""

from typing import TYPE_CHECKING

from spherule.lazy import lazy_attributes

if TYPE_CHECKING:
    from spherule.engine.centroids import Assignment as Assignment
    from spherule.engine.centroids import Centroids as Centroids
    from spherule.engine.fit.checks import check_fit as check_fit
    from spherule.engine.fit.driver import Fit as Fit
    from spherule.engine.fit.driver import choose_seeds as choose_seeds
    from spherule.engine.fit.driver import warm_up as warm_up
    from spherule.engine.fit.streaming import update as update
    from spherule.engine.monitor import Progress as Progress
    from spherule.engine.options import FitOptions as FitOptions
    from spherule.engine.rows.sharded.shards import Shards as Shards

# The command line reads `options` on every start, and must not wait for Numba to load.
_HOMES = {
    "Assignment": "centroids",
    "Centroids": "centroids",
    "Fit": "fit.driver",
    "FitOptions": "options",
    "Progress": "monitor",
    "Shards": "rows.sharded.shards",
    "check_fit": "fit.checks",
    "choose_seeds": "fit.driver",
    "update": "fit.streaming",
    "warm_up": "fit.driver",
}
__all__ = list(_HOMES)
__getattr__ = lazy_attributes(__name__, _HOMES)
