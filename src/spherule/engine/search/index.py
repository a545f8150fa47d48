"""An index over rows. It scores every row, so it meets any recall."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy import sparse

from spherule.engine.inputs import tidy
from spherule.engine.search.exact import search_exactly


@dataclass(frozen=True, eq=False)
class Index:
    rows: Any
    nbytes = 0

    @classmethod
    def build(
        cls,
        rows: Any,
        *,
        sample_queries: Any = None,
        random_state: int = 0,
        n_threads: int | None = None,
        on_progress: Any = None,
    ) -> Self:
        return cls(tidy(rows))

    @property
    def curve(self) -> list[dict[str, Any]]:
        return [{"score": "inner_product", "top_k": 10, "recall": 1.0, "scanned": 1.0}]

    def search(
        self,
        queries: Any,
        top_k: int = 10,
        *,
        recall: float = 0.95,
        score: str = "inner_product",
        mask: Any = None,
        exclude: Any = None,
        n_threads: int | None = None,
    ) -> tuple[Any, Any]:
        cosine = score == "cosine"
        return search_exactly(
            self.rows, tidy(queries), top_k, cosine=cosine, mask=mask, exclude=exclude
        )

    def save(self, path: str | Path, *, with_rows: bool = True) -> None:
        Path(path).mkdir(parents=True, exist_ok=True)
        if with_rows and sparse.issparse(self.rows):
            sparse.save_npz(Path(path, "rows.npz"), self.rows)
        elif with_rows:
            np.save(Path(path, "rows.npy"), self.rows)

    @classmethod
    def load(cls, path: str | Path, *, rows: Any = None) -> Self:
        if rows is None and Path(path, "rows.npz").exists():
            rows = sparse.load_npz(Path(path, "rows.npz"))
        return cls(tidy(np.load(Path(path, "rows.npy"), "r") if rows is None else rows))


def warm_up() -> None:
    Index.build(np.eye(2)).search(np.eye(2))
