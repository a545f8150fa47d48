"""A thread-safe cache of loaded corpora or models, bounded in bytes."""

import threading
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

import cachetools

from spherule.service.metrics import CACHE_EVENTS


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


T = TypeVar("T", bound=Sized)

MAX_ENTRIES = 64  # Each may hold some files open.


class _CountingLRU(cachetools.LRUCache[str, T]):
    def popitem(self) -> tuple[str, T]:
        CACHE_EVENTS.add("eviction")
        return super().popitem()


class Cache(Generic[T]):
    """Evicts the least recently used entry, but keeps the latest one whatever its size."""

    def __init__(self, max_bytes: int) -> None:
        limit = max(max_bytes, 1)
        self._entries = _CountingLRU[T](limit, lambda entry: min(entry.nbytes, limit))
        self._lock = threading.Lock()
        self._loading = [threading.Lock() for _ in range(MAX_ENTRIES)]

    def peek(self, key: str) -> T | None:
        with self._lock:
            if (entry := self._entries.get(key)) is not None:
                CACHE_EVENTS.add("hit")
            return entry

    def update(self, key: str, refresh: Callable[[T | None], T]) -> T:
        """Replace an entry by `refresh` of it. Callers take turns, so that only one loads it."""
        with self._loading[hash(key) % MAX_ENTRIES]:
            entry = refresh(known := self.peek(key))
            if entry is not known:
                CACHE_EVENTS.add("load")
            with self._lock:
                self._entries[key] = entry
                if len(self._entries) > MAX_ENTRIES:
                    self._entries.popitem()
            return entry

    def items(self) -> list[tuple[str, T]]:
        """Every entry. This reads through the base class, so that it does not count as a use."""
        with self._lock:
            entries = self._entries
            return [(key, cachetools.Cache.__getitem__(entries, key)) for key in entries]

    def values(self) -> list[T]:
        return [entry for _, entry in self.items()]

    def drop(self, key: str) -> None:
        with self._lock:
            self._entries.pop(key, None)
