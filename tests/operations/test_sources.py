"""Corpora that are registered from files under an import root."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from tests.service.support import assert_problem, found_ids, random_rows, settled

ROWS = random_rows(6000, 200)


@pytest.fixture
def folder(import_root):
    return Path(tempfile.mkdtemp(dir=import_root))


def save_shards(folder, rows=ROWS, n_shards=3):
    for number, shard in enumerate(np.array_split(rows, n_shards)):
        np.save(folder / f"part-{number}.npy", shard)
    np.save(folder / "part-empty.npy", np.zeros((0, 200)))
    (folder / "_SUCCESS").touch()


def register(service, source):
    return service.http.post("/v1/corpora", json={"source": str(source)})


def test_float32_shards_are_fitted_and_searched_where_they_lie(large, folder):
    save_shards(folder)
    corpus = large.post("/v1/corpora", source=folder.name, name="in place")
    assert (corpus["name"], corpus["n_documents"], corpus["n_columns"]) == ("in place", 6000, 200)
    model = large.fit(corpus=corpus["id"], n_clusters=5)
    settled(large, model)
    for row in (0, 2000, 5999):
        assert found_ids(large, model, ROWS[row].tolist(), top_k=1, recall=1) == [str(row)]
    added = large.post(f"/v1/corpora/{corpus['id']}/documents", documents=[ROWS[0].tolist()])
    assert added["ids"] == ["6000"]
    stored = (large.data_dir / "corpora" / corpus["id"]).glob("segment_*/*")
    assert sum(file.stat().st_size for file in stored) < ROWS.nbytes / 10


def test_other_shards_are_copied_and_then_need_no_source(large, folder):
    for part in range(2):
        rows = ROWS[10 * part : 10 * part + 10]
        columns = {"key": [f"{part}-{n}" for n in range(10)], "embedding": list(rows)}
        parquet.write_table(pa.table(columns), folder / f"{part}.parquet")
    parquet.write_table(pa.table(columns)[:0], folder / "2.parquet")
    corpus = large.post("/v1/corpora", source=str(folder), id_field="key", vector_field="embedding")
    (folder / "1.parquet").unlink()
    document = large.get(f"/v1/corpora/{corpus['id']}/documents/1-3")
    assert np.array_equal(np.float32(document["vector"]), ROWS[13])


@pytest.mark.parametrize("change", ["overwrite", "truncate", "remove"])
def test_a_source_that_changes_gives_an_error_and_no_result(large, folder, change):
    save_shards(folder, n_shards=1)
    corpus = register(large, folder).json()["id"]
    model = large.fit(corpus=corpus, n_clusters=2)
    settled(large, model)
    assert found_ids(large, model, ROWS[0].tolist(), top_k=1) == ["0"]
    before = (shard := folder / "part-0.npy").stat()
    if change == "overwrite":
        np.save(shard, -ROWS)
        os.utime(shard, ns=(before.st_atime_ns, before.st_mtime_ns))
    else:
        os.truncate(shard, 128) if change == "truncate" else shard.unlink()
    for response in (
        large.http.post(f"{model}/search", json={"queries": [ROWS[0].tolist()]}),
        large.http.post(f"{model}/search", json={"queries": [{"id": "5"}], "n_probes": 1}),
        large.http.get(f"/v1/corpora/{corpus}/documents/5000"),
    ):
        assert_problem(response, 409, "source_changed", "part-0.npy")
    job = large.wait(large.post("/v1/jobs", corpus=corpus, n_clusters=2))
    assert job["error"]["code"] == "source_changed"
    assert large.http.delete(f"/v1/corpora/{corpus}?cascade=true").status_code == 204
    assert shard.exists() == (change != "remove")


def test_paths_and_links_that_lead_outside_are_refused(large, folder, tmp_path):
    save_shards(tmp_path, ROWS[:9])
    (folder / "link.npy").symlink_to(tmp_path / "part-0.npy")
    (inner := folder / "inner").mkdir()
    (inner / "away").symlink_to(tmp_path)
    climbing = os.path.relpath(tmp_path, folder.parent)
    for source in (tmp_path, tmp_path / "absent", climbing, folder, folder / "link.npy", inner):
        assert_problem(register(large, source), 403, "forbidden", "outside")


def test_nothing_can_be_imported_by_default(service, tmp_path):
    save_shards(tmp_path, ROWS[:9])
    assert_problem(register(service, tmp_path), 403, "forbidden", "SPHERULE_IMPORT_ROOTS")


def test_a_bad_shard_is_named_and_nothing_is_stored(large, folder):
    assert_problem(register(large, folder), 422, "invalid_option", "folder")
    save_shards(folder, ROWS[:9])
    np.save(folder / "part-1.npy", np.full((2, 200), np.nan, np.float32))
    before = list(large.items("/v1/corpora"))
    assert_problem(register(large, folder), 422, "invalid_rows", "part-1.npy")
    np.save(folder / "part-1.npy", ROWS[:2, :5].copy())
    assert_problem(register(large, folder), 422, "invalid_document", "5 numbers")
    assert list(large.items("/v1/corpora")) == before
