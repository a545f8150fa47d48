"""A cache of loaded corpora or models, bounded in bytes."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from spherule.service.metrics import CACHE_EVENTS


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


T = TypeVar("T", bound=Sized)

MAX_ENTRIES = 64  # Each may hold some files open.


class Cache(Generic[T]):
    """Forgets what was used longest ago, but always keeps the latest entry, whatever its size."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._entries: OrderedDict[str, T] = OrderedDict()
        self._lock = threading.Lock()
        self._loading = [threading.Lock() for _ in range(MAX_ENTRIES)]

    def peek(self, key: str) -> T | None:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
                CACHE_EVENTS.add("hit")
            return self._entries.get(key)

    def update(self, key: str, refresh: Callable[[T | None], T]) -> T:
        """Replace an entry by `refresh` of it. Callers take turns, so that only one loads it."""
        with self._loading[hash(key) % MAX_ENTRIES]:
            entry = refresh(known := self.peek(key))
            if entry is not known:
                CACHE_EVENTS.add("load")
            with self._lock:
                self._entries[key] = entry
                while len(self._entries) > 1 and self._is_over():
                    self._entries.popitem(last=False)
                    CACHE_EVENTS.add("eviction")
            return entry

    def names(self) -> list[str]:
        with self._lock:
            return list(self._entries)

    def values(self) -> list[T]:
        with self._lock:
            return list(self._entries.values())

    def drop(self, key: str) -> None:
        with self._lock:
            self._entries.pop(key, None)

    def _is_over(self) -> bool:
        n_bytes = sum(entry.nbytes for entry in self._entries.values())
        return n_bytes > self._max_bytes or len(self._entries) > MAX_ENTRIES
