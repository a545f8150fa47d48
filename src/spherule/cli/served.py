"""A service's model, in the form of `LocalModel`, so that one command serves both."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from spherule.client import Client, Model
from spherule.formats import Fields


@dataclass(frozen=True)
class ServedModel:
    model: Model
    warnings: list[str]
    """What the documents' reader warned of."""
    _columns: dict[str, Any]

    @classmethod
    def fit(cls, url: str, file: Path, fields: Fields, options: dict[str, Any]) -> Self:
        client = Client(url)
        columns = {name: value for name, value in vars(fields).items() if value is not None}
        model = client.cluster(file, name=file.resolve().name[:200], **columns, **options)
        corpus = client.corpus(model.info()["corpus"]).info()
        return cls(model, corpus["warnings"], corpus["columns"])

    def columns(self) -> dict[str, Any]:
        return self._columns

    def summary(self) -> dict[str, Any]:
        return dict(self.model.info())

    def clusters(self) -> list[dict[str, Any]]:
        return [dict(cluster) for cluster in self.model.clusters()]

    def map(self) -> dict[str, Any]:
        return dict(self.model.map())

    def assignments(self, include: Sequence[Any] = (), dedup: float | None = None) -> pa.Table:
        return self.model.table(include=include, dedup=dedup)

    def sample(self, n: int, dedup: float | None = None) -> pa.Table:
        return pa.Table.from_pylist(self.model.sample(n, dedup=dedup))

    def export(self, path: Path, *, sample: int | None, dedup: float | None) -> None:
        self.model.export(path, sample=sample, dedup=dedup)
