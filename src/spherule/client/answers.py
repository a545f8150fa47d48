"""Ordinary lists, iterators and matrices that also say which model gave them."""

import io
from collections.abc import Iterator
from itertools import chain
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from spherule.client.connection import Page

T = TypeVar("T")


class Answers(list[T]):
    model: str | None = None
    """None only if there were no documents to ask about."""


class Items(Iterator[T]):
    """The items of a paged list. Each page after the first is fetched when it is reached."""

    def __init__(self, pages: Iterator[Page[T]]) -> None:
        first = next(pages)
        self.model = first["model"]
        self._items = chain(first["items"], (item for page in pages for item in page["items"]))

    def __next__(self) -> T:
        return next(self._items)

    def to_list(self) -> Answers[T]:
        items = Answers(self)
        items.model = self.model
        return items


class Array(np.ndarray):
    model: str | None

    def __array_wrap__(  # type: ignore[override]
        self, array: NDArray[np.generic], context: object = None, return_scalar: bool = False
    ) -> NDArray[np.generic] | np.generic:
        """Results of arithmetic on this array are plain arrays or numbers."""
        return array[()] if return_scalar else np.asarray(array)


class DenseCentroids(Array):
    clusters: list[int]
    """The id of each row's cluster."""


class SparseCentroids(sparse.csr_array):
    model: str
    clusters: list[int]


Centroids = DenseCentroids | SparseCentroids


def centroids_from(npz: bytes) -> Centroids:
    centroids: Centroids
    with np.load(io.BytesIO(npz)) as arrays:
        if "centroids" in arrays:
            centroids = arrays["centroids"].view(DenseCentroids)
        else:
            centroids = SparseCentroids(sparse.load_npz(io.BytesIO(npz)))
        centroids.model, centroids.clusters = arrays["model"].item(), arrays["clusters"].tolist()
    return centroids
