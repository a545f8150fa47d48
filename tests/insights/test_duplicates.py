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


def test_too_many_pairs_and_a_bad_threshold_are_refused():
    with pytest.raises(LimitExceededError, match="groups instead"):
        similar_pairs(np.ones((100, 2)), max_pairs=4949)
    with pytest.raises(InvalidOptionError, match="threshold"):
        similar_pairs(np.ones((100, 2)), 95)


def test_a_sample_can_leave_duplicates_out():
    rows = np.repeat(np.eye(4), 10, axis=0)
    found = Insights(SphericalKMeans(2, random_state=0).fit(rows), rows)
    assert found.sample(20, dedup=0.95).tolist() == [0, 10, 20, 30]
