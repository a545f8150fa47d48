"""Fast spherical k-means and top-K inner-product search."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spherule.client import Client as Client
    from spherule.engine.fit.driver import choose_seeds as choose_seeds
    from spherule.engine.rows.sharded.shards import Shards as Shards
    from spherule.engine.search import Index as Index
    from spherule.estimators import BregmanKMeans as BregmanKMeans
    from spherule.estimators import SphericalKMeans as SphericalKMeans
    from spherule.vectorizer import TextVectorizer as TextVectorizer

# Each name loads on first use, so that the command line starts without Numba or scikit-learn.
_HOMES = {
    "BregmanKMeans": "estimators",
    "Client": "client",
    "Index": "engine.search",
    "Shards": "engine.rows.sharded.shards",
    "SphericalKMeans": "estimators",
    "TextVectorizer": "vectorizer",
    "choose_seeds": "engine.fit.driver",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'spherule' has no attribute {name!r}")
    return getattr(import_module(f"spherule.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
