"""Queries with the ids to leave out of their results. Only JSON can carry those."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import repeat
from numbers import Integral
from typing import TypeAlias

import orjson

from spherule.client.batches import BATCH_SIZE
from spherule.client.connection import to_json
from spherule.errors import InvalidOptionError

Ids: TypeAlias = Iterable[str | int]
Exclude: TypeAlias = str | Ids | Iterable[Ids]
"""Ids for every query, or a list of ids for each."""

BATCH_BYTES = 1_000_000  # Every query repeats its ids, so a count of rows is no bound.


def excluding(queries: Iterable[object], exclude: Exclude) -> Iterator[list[orjson.Fragment]]:
    """Batches of queries as JSON objects, each with its `exclude`."""
    batch: list[orjson.Fragment] = []
    n_bytes = 0
    for query, ids in _paired(queries, exclude):
        encoded = to_json(_as_object(query, ids))
        if len(batch) == BATCH_SIZE or (batch and n_bytes + len(encoded) > BATCH_BYTES):
            yield batch
            batch, n_bytes = [], 0
        batch.append(orjson.Fragment(encoded))
        n_bytes += len(encoded) + 1
    if batch:
        yield batch


def _paired(queries: Iterable[object], exclude: Exclude) -> Iterator[tuple[object, list[str]]]:
    entries = [exclude] if _is_id(exclude) else _listed(exclude)
    if all(map(_is_id, entries)):
        yield from zip(queries, repeat(_ids(entries)))
        return
    lists, n_queries = list(map(_ids, entries)), 0
    for n_queries, query in enumerate(queries, 1):
        if n_queries <= len(lists):
            yield query, lists[n_queries - 1]
    if n_queries != len(lists):
        raise InvalidOptionError(
            f"exclude has {len(lists)} lists of ids for {n_queries} queries. Give a list for each "
            "query, or just the ids to leave out of all."
        )


def _as_object(query: object, ids: list[str]) -> dict[str, object]:
    if not isinstance(query, Mapping):
        return {"text" if isinstance(query, str) else "vector": query, "exclude": ids}
    own = query.get("exclude")
    return {**query, "exclude": ids if own is None else _ids(own) + ids}


def _is_id(value: object) -> bool:
    return isinstance(value, str | Integral) and not isinstance(value, bool)


def _ids(given: object) -> list[str]:
    ids = _listed(given)
    for id_ in ids:
        if not _is_id(id_):
            raise _refusal(id_)
    return list(map(str, ids))


def _listed(given: object) -> list[object]:
    if hasattr(given, "to_pylist"):
        return given.to_pylist()
    # Iterating over these would give characters, keys or the names of columns.
    is_misleading = isinstance(given, str | bytes | Mapping) or hasattr(given, "columns")
    if is_misleading or not isinstance(given, Iterable):
        raise _refusal(given)
    return list(given)


def _refusal(value: object) -> InvalidOptionError:
    return InvalidOptionError(
        f"exclude takes a list of ids, or such a list for each query, but it has {value!r:.60}. "
        "An id is a string or a whole number."
    )
