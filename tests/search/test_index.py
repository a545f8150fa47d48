import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy import sparse
from tests.search.oracles import best_rows, recall_of, topical

from spherule import Index
from spherule.engine.search import cells
from spherule.engine.simd.tile import INSTRUCTION_SETS
from spherule.errors import (
    InvalidOptionError,
    InvalidRowsError,
    UnknownVersionError,
    UnreadableFileError,
)

ROWS, QUERIES = topical(20_000, seed=1), topical(400, seed=2)
RANDOM_QUERIES = np.random.default_rng(3).normal(size=QUERIES.shape)


@pytest.fixture(scope="module")
def index():
    return Index.build(ROWS)


@pytest.mark.parametrize("score", ["inner_product", "cosine"])
@pytest.mark.parametrize("queries", [QUERIES, RANDOM_QUERIES], ids=["like the rows", "unlike them"])
def test_unseen_queries_get_the_recall_that_they_ask_for(index, queries, score):
    scores, truth = best_rows(ROWS, queries, 300, cosine=score == "cosine")
    for top_k in (5, 10, 50, 300):
        for recall in (0.8, 0.9, 0.95, 0.99):
            found = index.search(queries, top_k, recall=recall, score=score)[1]
            assert recall_of(found, truth[:, :top_k]) >= recall, (top_k, recall)
    exact = index.search(queries, 300, recall=1, score=score)
    assert_allclose(exact[0], scores, rtol=2e-7)
    assert recall_of(exact[1], truth) == 1


def test_the_curve_tells_what_a_search_gets_for_how_little_work(index):
    curve = json.loads(json.dumps(index.curve, allow_nan=False))
    points = {p["asked"]: p for p in curve if (p["score"], p["top_k"]) == ("inner_product", 10)}
    truth = best_rows(ROWS, QUERIES, 10)[1]
    for asked in (0.8, 0.95):
        got = recall_of(index.search(QUERIES, recall=asked)[1], truth)
        assert got == pytest.approx(points[asked]["recall"], abs=0.02)
    assert points[0.8]["scanned"] < points[0.95]["scanned"] < 0.2
    assert index.nbytes < 0.6 * ROWS.nbytes


def test_sample_queries_are_what_the_curve_is_measured_on():
    index = Index.build(ROWS, sample_queries=np.random.default_rng(4).normal(size=(600, 40)))
    point = next(p for p in index.curve if (p["top_k"], p["asked"]) == (10, 0.8))
    got = recall_of(
        index.search(RANDOM_QUERIES, recall=0.8)[1], best_rows(ROWS, RANDOM_QUERIES, 10)[1]
    )
    assert got >= 0.8
    assert got == pytest.approx(point["recall"], abs=0.03)


def test_scores_are_exact_and_sorted(index):
    scores, found = index.search(QUERIES, recall=0.5)
    products = np.einsum("qd,qkd->qk", QUERIES.astype(float), ROWS[found].astype(float))
    assert_array_equal(scores, products.astype(np.float32))
    assert (np.diff(scores) <= 0).all()


@pytest.mark.parametrize("share", [0.0003, 0.01, 0.1, 0.3, 0.9])
@pytest.mark.parametrize("by_direction", [False, True])
def test_a_mask_keeps_the_recall(index, share, by_direction):
    merit = ROWS[:, 0] if by_direction else np.random.default_rng(0).random(len(ROWS))
    mask = merit < np.quantile(merit, share)
    found, truth = index.search(QUERIES, mask=mask)[1], best_rows(ROWS, QUERIES, 10, mask=mask)[1]
    assert found.shape == truth.shape
    assert found.min() >= 0
    assert mask[found].all()
    assert recall_of(found, truth) >= 0.95


@pytest.mark.parametrize("n_seen", [1, 30, 2000])
def test_excluding_a_querys_best_rows_keeps_the_recall(index, n_seen):
    seen, truth = np.hsplit(best_rows(ROWS, QUERIES, n_seen + 10)[1], [n_seen])
    found = index.search(QUERIES, exclude=seen)[1]
    assert recall_of(found, seen) == 0
    assert recall_of(found, truth) >= 0.95


def test_a_query_left_short_ends_in_no_row(index):
    scores, found = index.search(QUERIES[:2], 3, exclude=[range(1, len(ROWS)), set()])
    assert found[0].tolist() == [0, -1, -1]
    assert scores[0, 1:].tolist() == [-np.inf] * 2
    assert found[1].min() >= 0


def test_no_queries_no_matches_and_no_rows_give_empty_arrays(index):
    assert index.search(QUERIES[:0])[1].shape == (0, 10)
    assert index.search(QUERIES[:2], mask=np.zeros(len(ROWS), bool))[1].shape == (2, 0)
    assert Index.build(ROWS[:0]).search(QUERIES[:2])[1].shape == (2, 0)


def test_hits_depend_on_neither_the_batch_nor_the_threads(index):
    together = index.search(QUERIES, n_threads=1)
    assert_equal(Index.build(ROWS, n_threads=1).search(QUERIES, n_threads=3), together)
    with ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(lambda query: index.search(query[None])[1][0], QUERIES))
    assert_array_equal(alone, together[1])


@pytest.mark.parametrize("n_distinct", [1, 400])
def test_copies_come_in_the_order_of_their_rows(n_distinct):
    rows = np.tile(ROWS[:n_distinct, :8], (10_400 // n_distinct, 1))
    rows[-1] = 0
    found = Index.build(rows).search(rows[:n_distinct], score="cosine")[1]
    assert_array_equal(found, found[:, :1] % n_distinct + n_distinct * np.arange(10))
    assert np.mean(found[:, 0] == np.arange(n_distinct)) >= 0.95


def test_a_query_of_zeros_ties_everywhere(index):
    assert index.search(np.zeros((1, 40)), 3)[1].tolist() == [[0, 1, 2]]


def test_progress_can_cancel_a_build():
    def cancel(_progress):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        Index.build(ROWS, on_progress=cancel)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"top_k": 0}, "top_k"),
        ({"top_k": 2.5}, "top_k"),
        ({"recall": 95}, "recall"),
        ({"recall": float("nan")}, "recall"),
        ({"score": "l2"}, "inner_product, cosine"),
        ({"mask": np.arange(len(ROWS))}, "booleans"),
        ({"exclude": [[1]]}, "each of the 2 queries"),
        ({"exclude": [1, 2]}, r"exclude\[0\]"),
        ({"exclude": [[], [20_000]]}, r"exclude\[1\] names row 20000"),
    ],
)
def test_a_bad_option_is_named(index, options, cause):
    with pytest.raises(InvalidOptionError, match=cause):
        index.search(QUERIES[:2], **options)


def test_bad_rows_and_samples_are_named():
    with pytest.raises(InvalidRowsError, match="Row 1 holds NaN"):
        Index.build([[1.0, 0], [np.nan, 0]])
    with pytest.raises(InvalidRowsError, match=r"sample_queries.* 3 columns"):
        Index.build(ROWS, sample_queries=np.ones((5, 3)))


def test_a_saved_index_is_mapped_and_gives_the_same_hits(index, tmp_path):
    index.save(tmp_path)
    loaded = Index.load(tmp_path)
    loaded.save(tmp_path)  # Over the very files that it maps.
    for same in (loaded, Index.load(tmp_path)):
        assert_equal(same.search(QUERIES), index.search(QUERIES))
        assert (same.curve, same.nbytes) == (index.curve, index.nbytes)
        assert isinstance(same.structure.cells.coded.panels.codes.base, np.memmap)


def test_a_sparse_index_round_trips(tmp_path):
    rows = sparse.random_array((5000, 300), density=0.02, dtype=np.float32, rng=0).tocsr()
    Index.build(rows).save(tmp_path)
    scores, _ = Index.load(tmp_path).search(rows[rows.sum(axis=1) > 0][:9], score="cosine")
    dense = rows.toarray()
    assert_allclose(scores, best_rows(dense, dense[dense.any(1)][:9], 10, cosine=True)[0], 1e-6)


def test_mapped_rows_are_not_copied_and_must_be_the_same_ones(index, tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)
    rows, folder = np.load(tmp_path / "rows.npy", mmap_mode="r"), tmp_path / "index"
    Index.build(rows).save(folder, with_rows=False)
    loaded = Index.load(folder, rows=rows)
    assert np.shares_memory(loaded.rows, rows)
    assert_equal(loaded.search(QUERIES), index.search(QUERIES))
    for others, cause in [(None, "without its rows"), (ROWS[1:], "not the"), (-ROWS, "not the")]:
        with pytest.raises(InvalidRowsError, match=cause):
            Index.load(folder, rows=others)


@pytest.mark.parametrize("writer", INSTRUCTION_SETS)
def test_an_index_from_another_processor_loads(index, writer, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cells, "LAYOUT", INSTRUCTION_SETS[writer])
        starts = index.structure.cells.coded.for_this_processor().panels.starts
    index.save(tmp_path)
    np.save(tmp_path / "index.structure.cells.coded.panels.starts.npy", starts)
    manifest = tmp_path / "index.json"
    manifest.write_text(manifest.read_text().replace(cells.LAYOUT.feature, "another"))
    assert_equal(Index.load(tmp_path).search(QUERIES), index.search(QUERIES))


def test_a_broken_or_newer_folder_is_refused(index, tmp_path):
    with pytest.raises(UnreadableFileError, match="no whole index"):
        Index.load(tmp_path)
    index.save(tmp_path)
    (tmp_path / "index.rows.npy").write_bytes((tmp_path / "index.rows.npy").read_bytes()[:999])
    with pytest.raises(UnreadableFileError, match="no whole index"):
        Index.load(tmp_path)
    (tmp_path / "index.json").write_text('{"version": 99}')
    with pytest.raises(UnknownVersionError, match="version 99"):
        Index.load(tmp_path)


def test_warming_up_starts_no_thread_and_leaves_nothing_to_compile():
    script = """
import threading, numpy as np
from spherule.engine.search import Index, scan, search_exactly, top_k, warm_up
warm_up()
assert threading.active_count() == 1
kernels = scan._scan_nearby, scan._scan_everything, top_k.score_all
assert [len(kernel.signatures) for kernel in kernels] == [1, 1, 1]
rows = np.random.default_rng(0).random((11_000, 8), np.float32)
index = Index.build(rows)
index.search(rows[:1], mask=rows[:, 0] > 0.1, exclude=[[0]], score="cosine")
index.search(rows[:50], recall=1), search_exactly(rows, rows[:50], 5)
search_exactly(rows, rows[:1], 5)
assert [len(kernel.signatures) for kernel in kernels] == [1, 1, 1]
"""
    subprocess.run([sys.executable, "-c", script], check=True)
