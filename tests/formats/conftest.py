from types import SimpleNamespace

import pytest
from scipy import sparse

from spherule import formats


@pytest.fixture
def read(tmp_path):
    """Read content as an upload, and join its batches into plain lists."""

    def read(content, name=None, media_type=None, **fields):
        path = tmp_path / "upload"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        batches = list(formats.read(path, media_type, name, formats.Fields(**fields)))

        def joined(column, as_list):
            parts = [getattr(batch, column) for batch in batches]
            return [item for part in parts if part is not None for item in as_list(part)]

        return SimpleNamespace(
            ids=joined("ids", lambda ids: ids.to_pylist()),
            texts=joined("texts", lambda texts: texts.to_pylist()),
            vectors=joined("vectors", lambda rows: sparse.csr_array(rows).toarray().tolist()),
            weights=joined("weights", list),
            metadata=joined("metadata", lambda table: table.to_pylist()),
            warnings=" ".join(joined("warnings", list)),
            columns=batches[-1].columns,
            terms=batches[0].terms,
            n_batches=len(batches),
        )

    return read


@pytest.fixture
def small_batches(monkeypatch):
    for module in (
        "tables.grids",
        "containers.source",
        *(f"readers.{name}" for name in ("json", "dense", "sparse", "arrow")),
    ):
        monkeypatch.setattr(f"spherule.formats.{module}.BATCH_BYTES", 40)
