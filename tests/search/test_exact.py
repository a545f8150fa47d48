import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from spherule.engine.search import exact, search_exactly
from spherule.errors import InvalidOptionError, InvalidRowsError

LAYOUTS = [np.asarray, csr_array]


def floats(rows):
    return np.array(rows, np.float32)


@settings(deadline=None, derandomize=True, max_examples=60)
@given(seed=st.integers(0, 999), top_k=st.integers(1, 70), layout=st.sampled_from(LAYOUTS))
def test_it_agrees_with_a_stable_sort_across_blocks(seed, top_k, layout):
    rng = np.random.default_rng(seed)
    # Small whole numbers are exact and tie often, so the order must be the very same.
    rows, queries = floats(rng.integers(-2, 3, (60, 4))), floats(rng.integers(-2, 3, (7, 4)))
    mask = rng.random(60) < rng.random()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(exact, "QUERIES_PER_BLOCK", 3)
        patch.setattr(exact, "SCORES_PER_BLOCK", 20)
        scores, found = search_exactly(layout(rows), layout(queries), top_k, mask=mask)
    products = queries @ rows[mask].T
    order = np.argsort(-products, kind="stable")[:, :top_k]
    assert_array_equal(found, np.flatnonzero(mask)[order])
    assert_array_equal(scores, np.take_along_axis(products, order, 1))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_cosine_depends_on_direction_alone(layout):
    rows, query = layout(floats([[1, 1], [1e-30, 0], [0, 0]])), layout(floats([[1e20, 1e20]]))
    scores, found = search_exactly(rows, query, 500, cosine=True)
    assert_allclose(scores, [[1, 0.5**0.5, 0]], rtol=1e-6)
    assert found.tolist() == [[0, 1, 2]]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("query", "cosine", "cause"),
    [([1e20, 1e20], False, "overflows"), ([0, 0], True, "zeros"), ([np.nan, 1], False, "NaN")],
)
def test_a_query_without_a_score_is_refused_by_number(layout, query, cosine, cause):
    with pytest.raises(InvalidRowsError, match=f"(?i)query 1 .*{cause}"):
        search_exactly(layout(floats([[1e20, 1]])), floats([[1, 0], query]), 1, cosine=cosine)


def test_equal_rows_come_in_order_for_a_query_alone_and_in_a_batch():
    rng = np.random.default_rng(0)
    rows = np.tile(rng.standard_normal(383, np.float32), (21, 1))
    queries = rng.standard_normal((9, 383), np.float32)
    assert_array_equal(search_exactly(rows, queries, 10)[1], np.tile(range(10), (9, 1)))
    assert search_exactly(rows, queries[:1], 5)[1].tolist() == [list(range(5))]


def test_memory_follows_the_columns_in_use():
    rows = csr_array((floats([1, 2]), [5, 2**31 - 2], [0, 1, 2]), (2, 2**31 - 1))
    scores, found = search_exactly(rows, rows[1:], 2)
    assert (scores.tolist(), found.tolist()) == ([[4, 0]], [[1, 0]])


def test_shapes_that_do_not_fit_are_refused():
    rows = floats([[1, 0]])
    with pytest.raises(InvalidRowsError, match="3 columns"):
        search_exactly(rows, floats([[1, 0, 0]]), 1)
    with pytest.raises(InvalidOptionError, match="mask"):
        search_exactly(rows, rows, 1, mask=np.ones(2, bool))
