"""Fast spherical k-means and top-K inner-product search."""

from typing import TYPE_CHECKING

from spherule.lazy import lazy_attributes

if TYPE_CHECKING:
    from spherule.client import Client as Client
    from spherule.engine import Shards as Shards
    from spherule.engine import choose_seeds as choose_seeds
    from spherule.engine.search import Index as Index
    from spherule.estimators import BregmanKMeans as BregmanKMeans
    from spherule.estimators import SphericalKMeans as SphericalKMeans
    from spherule.vectorizer import TextVectorizer as TextVectorizer

# Each name loads on first use, so that the command line starts without Numba or scikit-learn.
_HOMES = {
    "BregmanKMeans": "estimators",
    "Client": "client",
    "Index": "engine.search",
    "Shards": "engine",
    "SphericalKMeans": "estimators",
    "TextVectorizer": "vectorizer",
    "choose_seeds": "engine",
}
__all__ = list(_HOMES)
__getattr__ = lazy_attributes(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
