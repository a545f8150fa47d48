"""The queries of a search: each a text, a vector or a stored id, with its own restrictions."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from spherule import formats
from spherule.engine.arrays import Matrix, RowNumbers
from spherule.errors import InvalidDocumentError, InvalidFilterError
from spherule.formats import Documents
from spherule.service.corpus import blocks
from spherule.service.corpus.filters import Filter
from spherule.service.corpus.reading import no_document
from spherule.service.corpus.snapshot import Snapshot
from spherule.service.model.features import Features

CONTENTS = ("text", "vector", "sparse")
KEYS = frozenset({"id", "exclude", "filter", *CONTENTS})


@dataclass(frozen=True)
class Queries:
    """The keys of the mappings are positions among the queries."""

    documents: Documents | None
    """The texts or vectors, one for each query. None if every query is a stored id."""
    stored: dict[int, str] = field(default_factory=dict)
    excluded: dict[int, list[str]] = field(default_factory=dict)
    filters: dict[int, Filter] = field(default_factory=dict)

    @classmethod
    def from_objects(cls, items: list[Any]) -> Self:
        if dict not in map(type, items):
            return cls(formats.from_queries(items))
        filters: dict[int, Filter] = {}
        stored, excluded, contents = {}, {}, list(items)
        for position, item in enumerate(items):
            if type(item) is not dict:
                continue
            if unknown := item.keys() - KEYS:
                raise InvalidDocumentError(
                    f"Query {position} has {min(unknown)!a:.60}. Use {', '.join(sorted(KEYS))}."
                )
            contents[position] = {key: item[key] for key in CONTENTS if item.get(key) is not None}
            if not contents[position] and "id" in item:
                [stored[position]] = _ids([item["id"]], position)
            if item.get("exclude") not in (None, []):
                excluded[position] = _ids(item["exclude"], position)
            if item.get("filter") is not None:
                if type(item["filter"]) is not dict:
                    raise InvalidFilterError(f"The filter of query {position} must be an object.")
                filters[position] = item["filter"]
        if len(stored) == len(items):
            return cls(None, stored, excluded, filters)
        # Stored-id queries get a placeholder, so that errors report the caller's positions.
        placeholder = next(one for n, one in enumerate(contents) if n not in stored)
        contents = [placeholder if n in stored else one for n, one in enumerate(contents)]
        return cls(formats.from_queries(contents), stored, excluded, filters)

    def __len__(self) -> int:
        return len(self.documents or self.stored)

    def rows(self, features: Features) -> Matrix:
        parts = [] if self.documents is None else [features.rows_for(self.documents)]
        if not self.stored:
            return parts[0]
        numbers = features.snapshot.find(ids := list(self.stored.values()))
        if (numbers < 0).any():
            raise no_document("The corpus", ids[np.argmin(numbers)])
        distinct, inverse = np.unique(numbers, return_inverse=True)
        order = np.arange(len(self))
        order[list(self.stored)] = inverse + len(self.documents or ())
        return blocks.stacked([*parts, blocks.take(features.blocks, distinct)])[order]

    def excluded_rows(self, snapshot: Snapshot) -> list[RowNumbers] | None:
        """For each query, the rows of the ids that it excludes. None if no query excludes any."""
        if not self.excluded:
            return None
        lists = [self.excluded.get(position, []) for position in range(len(self))]
        rows = snapshot.find([id_ for ids in lists for id_ in ids])
        return [part[part >= 0] for part in np.split(rows, np.cumsum(list(map(len, lists)))[:-1])]


def _ids(given: object, position: int) -> list[str]:
    if type(given) is not list or not all(type(id_) in (str, int) for id_ in given):
        raise InvalidDocumentError(
            f'In query {position}, "id" must be a string or a whole number, and "exclude" a list '
            "of those."
        )
    return [str(id_).encode(errors="replace").decode() for id_ in given]
