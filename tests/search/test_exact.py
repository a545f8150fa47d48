import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy.sparse import csr_array
from tests.search.oracles import best_rows

from spherule.engine.search import Index, cells, dense, search_exactly
from spherule.engine.simd.codes import multiply, multiply_scalar
from spherule.engine.simd.threads import Threads
from spherule.errors import InvalidOptionError, InvalidRowsError

LAYOUTS = [np.asarray, csr_array]


def floats(rows):
    return np.array(rows, np.float32)


@settings(deadline=None, derandomize=True, max_examples=80)
@given(
    seed=st.integers(0, 999),
    n_rows=st.sampled_from([1, 60, 700, 9000]),
    n_columns=st.sampled_from([1, 4, 17, 70]),
    n_queries=st.sampled_from([1, 7, 70]),
    top_k=st.integers(1, 70),
    layout=st.sampled_from(LAYOUTS),
)
def test_it_agrees_with_a_stable_sort(seed, n_rows, n_columns, n_queries, top_k, layout):
    rng = np.random.default_rng(seed)
    # Small whole numbers are exact and tie often, so the order must be the very same.
    rows, queries = (floats(rng.integers(-2, 3, (n, n_columns))) for n in (n_rows, n_queries))
    rows *= rng.random(rows.shape) < rng.choice([0.002, 0.2, 1])
    filters = {
        "mask": rng.random(n_rows) < rng.choice([0.1, 0.9, 1]),
        "exclude": [rng.integers(n_rows, size=rng.integers(50)) for _ in queries],
    }
    expected = best_rows(rows, queries, top_k, **filters)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dense, "MAX_CODED_VALUES", 2**16)
        assert_equal(search_exactly(layout(rows), layout(queries), top_k, **filters), expected)
    assert_equal(Index.build(layout(rows)).search(layout(queries), top_k, **filters), expected)


HARD_ROWS = {
    "one-hot": lambda rng: np.eye(64)[rng.integers(64, size=3000)] * rng.random((3000, 1)),
    "signs": lambda rng: rng.choice([-1, 1], (1000, 1024)),
    "narrow cone": lambda rng: 5 + 0.01 * rng.normal(size=(3000, 33)),
    "all lengths": lambda rng: rng.normal(size=(3000, 9)) * 10 ** rng.uniform(-15, 15, (3000, 1)),
    "too wide to code": lambda rng: rng.normal(size=(120, 2**14 + 1)),
}


@pytest.mark.parametrize("cosine", [False, True])
@pytest.mark.parametrize("kind", HARD_ROWS)
def test_bounds_lose_no_row(kind, cosine):
    rows = floats(HARD_ROWS[kind](np.random.default_rng(0)))
    scores, found = search_exactly(rows, rows[:20], 5, cosine=cosine)
    assert_allclose(scores, best_rows(rows, rows[:20], 5, cosine=cosine)[0], rtol=2e-7)
    for query in range(20):  # One query is searched without codes.
        assert_array_equal(
            search_exactly(rows, rows[[query]], 5, cosine=cosine)[1][0], found[query]
        )


def test_processors_without_a_tile_get_the_same_bounds():
    rng = np.random.default_rng(0)
    panels = cells.code_rows(floats(rng.normal(size=(64, 21))), np.arange(64), Threads(1)).panels
    codes, terms = rng.integers(120, 136, (6, 32), np.uint8), floats(rng.random((6, 2)))

    def bounds(function):
        out = np.zeros((6, len(panels.units)), np.float32)
        numba.njit(lambda *arguments: function(*arguments))(codes, terms, 6, panels, out)
        return out

    assert_allclose(bounds(multiply_scalar), bounds(multiply), atol=1e-5)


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
    rows = csr_array((floats([1, 2]), [5, 2**31 - 3], [0, 1, 2]), (2, 2**31 - 2))
    scores, found = search_exactly(rows, rows[1:], 2)
    assert (scores.tolist(), found.tolist()) == ([[4, 0]], [[1, 0]])


def test_shapes_that_do_not_fit_are_refused():
    rows = floats([[1, 0]])
    with pytest.raises(InvalidRowsError, match="3 columns"):
        search_exactly(rows, floats([[1, 0, 0]]), 1)
    with pytest.raises(InvalidOptionError, match="mask"):
        search_exactly(rows, rows, 1, mask=np.ones(2, bool))
