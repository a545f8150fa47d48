import re
import tracemalloc

import numpy as np
import pytest
from tests.engine.oracles import KINDS, documents, mixture, unit

from spherule import SphericalKMeans
from spherule.engine.insights import duplicate_groups, duplicates, similar_pairs
from spherule.errors import InvalidOptionError, LimitExceededError
from spherule.insights import Insights


def exact_pairs(rows, threshold):
    rows = unit(rows).astype(np.float32)
    return {
        (row, row + 1 + later)
        for row in range(len(rows))
        for later in np.flatnonzero(rows[row + 1 :] @ rows[row] >= threshold).tolist()
    }


def as_set(pairs):
    return set(zip(pairs.earlier.tolist(), pairs.later.tolist(), strict=True))


@pytest.mark.parametrize("kind", KINDS)
def test_three_equal_rows_and_another_make_one_group(kind):
    rows = KINDS[kind](np.array([[0, 0, 0], [1, 2, 3], [3, 0, 0], [1, 2, 3], [2, 4, 6], [0, 0, 0]]))
    for threshold in (0.95, 1):
        found = duplicate_groups(rows, threshold)
        assert {kept: list(group) for kept, group in found.groups().items()} == {1: [3, 4]}
    assert found.survivors(6).tolist() == [True, True, True, False, False, True]
    assert duplicate_groups(rows, mask=np.arange(6) != 1).kept.tolist() == [3]
    assert duplicate_groups(rows, mask=np.zeros(6, bool)).groups() == {}


@pytest.mark.parametrize("threshold", [0.7, 0.9])
def test_sparse_pairs_are_all_found(threshold):
    rows = documents(1300, 400, length=8)[0]
    found = similar_pairs(rows, threshold)
    assert set() < exact_pairs(rows, threshold + 1e-5) <= as_set(found)
    cosines = np.vecdot(unit(rows)[found.earlier], unit(rows)[found.later])
    np.testing.assert_allclose(found.similarities, cosines, atol=1e-6)
    assert found.similarities.min() >= np.float32(threshold)


@pytest.mark.parametrize("threshold", [0.8, 0.95])
def test_dense_pairs_are_found_across_cells_even_at_the_threshold(threshold):
    rng = np.random.default_rng(0)
    origins = unit(rng.normal(size=(3000, 24)))
    offsets = unit(rng.normal(size=origins.shape)) * np.tan(np.arccos(threshold))
    rows = np.vstack([origins, origins + offsets])
    found, truth = similar_pairs(rows, threshold), exact_pairs(rows, threshold)
    assert len(as_set(found) & truth) >= 0.99 * len(truth) > 1000
    assert as_set(found) <= exact_pairs(rows, threshold - 1e-5)
    assert as_set(similar_pairs(rows, threshold, n_threads=1)) == as_set(found)
    np.testing.assert_equal(similar_pairs(rows, threshold, n_threads=1), found)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("pairs_at_once", [10**6, 0])
def test_groups_keep_the_earliest_and_form_no_chains(kind, pairs_at_once, monkeypatch):
    monkeypatch.setattr(duplicates, "PAIRS_AT_ONCE", pairs_at_once)
    rows = unit(mixture(600, 3, 2, noise=0.7)[0])
    kept = []
    for row, vector in enumerate(rows):
        if not (rows[kept] @ vector >= 0.95).any():
            kept.append(row)
    found = duplicate_groups(KINDS[kind](rows))
    assert np.flatnonzero(found.survivors(600)).tolist() == kept
    assert set(found.kept) <= set(kept)
    assert (found.kept < found.dropped).all()
    cosines = np.vecdot(rows[found.kept], rows[found.dropped])
    np.testing.assert_allclose(found.similarities, cosines, atol=1e-6)
    assert cosines.min() >= 0.95


@pytest.mark.parametrize("kind", KINDS)
def test_30_000_rows_that_are_all_alike_fit_in_little_memory(kind):
    rows = KINDS[kind](mixture(30_000, 16, 1, noise=0.01)[0])
    tracemalloc.start()
    found = duplicate_groups(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.kept.tolist() == [0] * 29_999
    assert peak < 256 * 2**20


def cone(n_rows, cosine, seed=0):
    """Unrelated rows that have about this cosine to each other."""
    own = unit(np.random.default_rng(seed).normal(size=(n_rows, 128)))
    return np.hstack([np.full((n_rows, 1), cosine**0.5), own * (1 - cosine) ** 0.5])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("cosine", "n_rows"), [(0.94, 500), (0.97, 2000), (0.99, 30)])
@pytest.mark.parametrize("n_copies", [0, 3000])
def test_a_usual_cosine_is_refused_with_a_threshold_that_works(kind, cosine, n_rows, n_copies):
    distinct = cone(n_rows, cosine)
    rows = KINDS[kind](np.vstack([distinct, distinct[np.arange(n_copies) % 25]]))
    with pytest.raises(LimitExceededError, match=f"is {cosine:.3f}") as refusal:
        duplicate_groups(rows)
    offered = float(re.findall(r"0\.\d+", str(refusal.value))[-1])
    assert sorted(duplicate_groups(rows, offered).dropped) == [*range(n_rows, n_rows + n_copies)]


@pytest.mark.parametrize(
    ("rows", "n_kept"),
    [
        (cone(5, 0.97), 1),
        (cone(500, 0.9995), 1),
        (np.vstack([cone(450, 0.98), cone(50, 0, seed=1)]), 51),
        (np.tile(cone(200, 0.9), (2, 1)), 200),
    ],
    ids=["tiny", "all copies", "mostly loose copies", "a cone that the threshold clears"],
)
def test_real_copies_are_not_taken_for_a_narrow_cone(rows, n_kept):
    assert duplicate_groups(rows).survivors(len(rows)).sum() == n_kept


def test_too_many_pairs_and_a_bad_threshold_are_refused():
    with pytest.raises(LimitExceededError, match="groups instead"):
        similar_pairs(np.ones((100, 2)), max_pairs=4949)
    with pytest.raises(InvalidOptionError, match="threshold"):
        similar_pairs(np.ones((100, 2)), 95)


def test_a_sample_can_leave_duplicates_out():
    rows = np.repeat(np.eye(4), 10, axis=0)
    found = Insights(SphericalKMeans(2, random_state=0).fit(rows), rows)
    assert found.sample(20, dedup=0.95).tolist() == [0, 10, 20, 30]


def test_texts_decide_where_there_are_any():
    rows, texts = np.eye(2)[[0, 0, 1]], ["cancel it", "do not cancel it", "Cancel it!"]
    found = Insights(SphericalKMeans(2, random_state=0).fit(rows), rows, texts=texts)
    assert found.sample(3, dedup=0.95).tolist() == [0, 1]
    assert as_set(found.pairs()) == {(0, 2)}
