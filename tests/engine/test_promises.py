"""What holds for every algorithm, on dense and sparse rows."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from typing import get_args

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from tests.engine import oracles
from tests.engine.oracles import KINDS, assert_nearest, dense, documents, mixture

from spherule.engine.centroids import Centroids
from spherule.engine.fit.driver import fit
from spherule.engine.fit.refinement import REFINEMENTS
from spherule.engine.fit.seeding import SEEDERS
from spherule.engine.geometry import GEOMETRIES
from spherule.engine.options import Algorithm, FitOptions, Init, Metric
from spherule.engine.simd.threads import Threads
from spherule.errors import (
    InvalidOptionError,
    InvalidRowsError,
    LimitExceededError,
    TooFewRowsError,
)

SHARED = ["lloyd", "elkan", "hartigan", "minibatch", "coreset"]


@pytest.fixture(
    params=[("dense", "progressive"), *((k, a) for k in KINDS for a in SHARED)], ids="-".join
)
def cluster(request):
    kind, algorithm = request.param

    def run(matrix, n_clusters, weights=None, start=None, n_threads=None, **options):
        if algorithm == "coreset":
            options["coreset_size"] = 2000
        options = FitOptions(n_clusters=n_clusters, algorithm=algorithm, **options)
        rows = KINDS[kind](np.asarray(matrix, np.float32))
        return fit(rows, options, weights=weights, start=start, n_threads=n_threads)

    return run


def test_labels_similarities_and_cost_are_those_of_the_returned_centroids(cluster):
    matrix, weights = mixture(6000, 30, 12, noise=1.5)[0], np.random.default_rng(0).random(6000)
    model = cluster(matrix, 17, weights)
    table = oracles.costs(matrix, model.centroids.vectors)
    assert_nearest(matrix, model.centroids.vectors, model.labels)
    assert_array_equal(model.labels, model.centroids.assign(matrix).labels)
    assert_allclose(model.similarities, 1 - table.min(axis=1), atol=1e-6)
    assert model.cost == pytest.approx(weights @ table.min(axis=1), rel=1e-6)
    assert_allclose(np.linalg.norm(dense(model.centroids.vectors), axis=1), 1, atol=1e-6)


def test_any_number_of_threads_gives_the_same_model_despite_ties(cluster, monkeypatch):
    # At the real threshold, most batches of so small a fit would stay on one thread.
    monkeypatch.setattr("spherule.engine.simd.threads.LEAST_WORK", 2**12)
    useful, n_used = Threads.useful, []

    def recorded(threads, work):
        n_threads = useful(threads, work)
        if threads.limit == 8:
            n_used.append(n_threads)
        return n_threads

    monkeypatch.setattr(Threads, "useful", recorded)
    matrix = np.random.default_rng(0).integers(0, 3, (20_000, 24))
    one, *others = (cluster(matrix, 40, n_threads=n, max_iter=25) for n in (1, 2, 8))
    assert np.median(n_used) == 8
    for other in others:
        assert_array_equal(other.labels, one.labels)
        assert_array_equal(dense(other.centroids.vectors), dense(one.centroids.vectors))


def test_a_zero_row_is_left_out_and_harms_no_other(cluster):
    model = cluster([[1, 0], [0, 0], [0, 1]], 2)
    assert model.labels[1] == -1
    assert sorted(model.labels[[0, 2]]) == [0, 1]
    assert model.mean_similarity == 1


def test_too_few_directions_give_fewer_clusters_and_a_warning(cluster):
    matrix = [[1, 0], [2, 0], [3, 0], [0, 1]]
    model = cluster(matrix, 3)
    assert len(model.centroids) == model.options.n_clusters == 2
    assert "only 2 distinct directions" in model.warnings[0]
    with pytest.raises(TooFewRowsError, match="only 4"):
        cluster(matrix, 5)


@pytest.mark.parametrize("n_clusters", [7, 12, 15, 16])
def test_no_cluster_is_empty_among_many_copies(cluster, n_clusters):
    matrix = np.repeat(np.eye(16), np.arange(1, 17) ** 2, axis=0)
    model = cluster(matrix, n_clusters, init="random")
    assert set(model.labels) == set(range(n_clusters))
    assert not model.warnings


def test_two_equal_centroids_come_apart_in_one_iteration(cluster):
    matrix, _ = mixture(200, 5, 2)
    model = cluster(matrix, 2, start=matrix[[0, 0]], max_iter=1)
    reloaded = Centroids.from_arrays(model.centroids.to_arrays())
    assert set(model.labels) == {0, 1}
    assert model.n_iter == 1
    assert_array_equal(reloaded.assign(matrix).labels, model.labels)


def test_a_centroid_depends_on_directions_alone_and_is_always_a_unit(cluster):
    assert_allclose(dense(cluster([[100, 0], [0, 1]], 1).centroids.vectors), [[0.5**0.5] * 2])
    assert np.linalg.norm(dense(cluster([[1, 0], [-1, 0]], 1).centroids.vectors)) == 1


def test_rows_without_weight_are_labelled_but_move_nothing(cluster):
    model = cluster([[1, 0], [0, 1], [1, 0.5]], 2, weights=[1, 1, 0])
    assert model.labels[2] == model.labels[0]
    assert model.cost == 0


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_scale_of_the_weights_does_not_matter(cluster, scale):
    matrix, _ = mixture(500, 20, 4, noise=0.1)
    model = cluster(matrix, 4, weights=np.full(500, scale), init="k-means++")
    assert model.mean_similarity > 0.99


def test_a_million_rows_are_summed_without_drift():
    matrix = np.tile(np.float32([[1, 0], [0.6, 0.8]]), (500_000, 1))
    model, centroid = fit(matrix, FitOptions(n_clusters=1)), oracles.unit([[1.6, 0.8]])
    assert_allclose(model.centroids.vectors, centroid, atol=1e-6)
    assert model.cost == pytest.approx(oracles.costs(matrix, centroid).sum(), rel=1e-6)


def untidy_csr(matrix):
    """Each value split in two, with the columns in falling order and 64-bit indices."""
    tidy = sparse.csr_array(matrix[:, ::-1])
    columns = np.repeat(matrix.shape[1] - 1 - tidy.indices, 2).astype(np.int64)
    return sparse.csr_array(
        (np.repeat(tidy.data / 2, 2), columns, 2 * tidy.indptr.astype(np.int64))
    )


def read_only(matrix):
    return np.broadcast_to(matrix, matrix.shape)


@pytest.mark.parametrize(
    "change",
    [np.asfortranarray, read_only, np.float16, np.float64, np.int64, np.ndarray.tolist, untidy_csr],
)
def test_every_form_of_the_rows_gives_the_same_model_and_stays_as_it_was(change):
    matrix = np.random.default_rng(0).integers(0, 5, (300, 19)).astype(np.float32)
    given = change(matrix)
    stored = np.array(given.data if sparse.issparse(given) else given)
    matrix = matrix.astype(np.promote_types(stored.dtype, np.float32))
    tidy = sparse.csr_array(matrix) if sparse.issparse(given) else matrix
    model, expected = (fit(rows, FitOptions(n_clusters=6)) for rows in (given, tidy))
    assert_array_equal(dense(model.centroids.vectors), dense(expected.centroids.vectors))
    assert_array_equal(given.data if sparse.issparse(given) else given, stored)


def peak_bytes(matrix, **options):
    fit(matrix[:50], FitOptions(n_clusters=2))  # Compiling allocates too.
    tracemalloc.start()
    try:
        return fit(matrix, FitOptions(**options)), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("n_columns", [2**20, 2**31 - 2])
def test_memory_follows_the_columns_in_use(n_columns):
    columns = np.random.default_rng(0).integers(n_columns, size=20_000)
    matrix = sparse.csr_array(
        (np.ones(20_000), columns, np.arange(0, 20_001, 10)), (2000, n_columns)
    )
    model, peak = peak_bytes(matrix, n_clusters=1000)
    assert peak < 20e6
    assert model.centroids.vectors.shape == (1000, n_columns)
    assert set(model.centroids.vectors.indices) == set(columns)
    assert_array_equal(model.centroids.assign(matrix).labels, model.labels)


def test_values_in_columns_that_no_fitted_row_used_still_count_towards_the_length():
    def wide(*values):
        return sparse.csr_array((values, [5, 70_000, 80_000], [0, 3]), (1, 10**6))

    fitted = wide(1.0, 0.0, 0.0)
    fitted.eliminate_zeros()
    centroids = fit(fitted, FitOptions(n_clusters=1)).centroids
    assert centroids.assign(wide(1.0, 2.0, 2.0)).similarities == pytest.approx([1 / 3])


def test_many_centroids_need_no_table_of_all_pairs():
    model, peak = peak_bytes(mixture(24_000, 8, 50, noise=2)[0], n_clusters=20_000)
    assert peak < 100e6  # One float32 for each pair would be 1.6 GB.
    assert len(set(model.labels)) == 20_000


def test_a_fit_that_cannot_fit_in_memory_is_refused_before_it_starts(tmp_path):
    matrix = np.lib.format.open_memmap(tmp_path / "rows.npy", "w+", np.float32, (2**20, 2**18))
    with pytest.raises(LimitExceededError, match="GB"):
        fit(matrix, FitOptions(n_clusters=2**20))


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_row_that_is_not_finite_is_refused_by_number(kind, value):
    matrix = np.ones((9, 3), np.float32)
    centroids = fit(kind(matrix), FitOptions(n_clusters=1)).centroids
    matrix[7, 1] = value
    for use in (
        lambda rows: fit(rows, FitOptions(n_clusters=2)),
        centroids.assign,
        centroids.costs,
    ):
        with pytest.raises(InvalidRowsError, match="Row 7"):
            use(kind(matrix))


@pytest.mark.parametrize(
    ("matrix", "weights", "cause"),
    [
        ([[1, 2], [3]], None, "differ in length"),
        ([1, 2], None, "2-d"),
        ([["a"]], None, "real numbers"),
        ([[0, 0]], None, "all zeros"),
        ([[1], [2]], [1, -1], "Row 1 has the weight"),
        ([[1], [2]], [1], "2 weights"),
        (sparse.csr_array(([1.0], [9], [0, 1]), (1, 3)), None, "malformed"),
    ],
)
def test_bad_rows_are_refused_with_the_cause(matrix, weights, cause):
    with pytest.raises(ValueError, match=cause):
        fit(matrix, FitOptions(n_clusters=1), weights=weights)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"algorithm": "hartigan", "metric": "kl"}, "cosine"),
        ({"algorithm": "elkan", "metric": "kl"}, "triangle inequality"),
        ({"algorithm": "lloyd", "batch_size": 10}, "no part"),
        ({"init": "random", "chain_length": 5}, "mcmc"),
        ({"coreset_size": 1}, "less than n_clusters"),
        ({"algorithm": "fast"}, "'lloyd'"),
        ({"max_iter": 0}, "max_iter=0"),
    ],
)
def test_options_that_cannot_work_are_refused_with_the_cause(options, cause):
    with pytest.raises(InvalidOptionError, match=cause):
        fit(np.eye(3), FitOptions.of(n_clusters=2, **options))


@pytest.mark.parametrize("matrix", [mixture(8000, 20, 5)[0], documents(3000)[0]], ids=KINDS)
def test_the_reported_options_repeat_the_fit(matrix):
    model = fit(matrix, FitOptions())
    assert "auto" not in model.options.model_dump().values()
    assert_array_equal(fit(matrix, model.options).labels, model.labels)


@pytest.mark.parametrize("matrix", [mixture(8000, 20, 5)[0], documents(3000)[0]], ids=KINDS)
def test_progress_never_falls_and_raising_from_it_cancels(matrix, monkeypatch):
    monkeypatch.setattr("spherule.engine.monitor.REPORT_SECONDS", 0)
    reports = []
    fit(matrix, FitOptions(n_clusters=9), on_progress=reports.append)
    fractions = [report.fraction for report in reports]
    assert fractions == sorted(fractions)
    assert {"refining", "labelling"} <= {report.stage for report in reports}

    def cancel(report):
        if report.iteration == 2:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        fit(matrix, FitOptions(n_clusters=9), on_progress=cancel)


def test_fits_on_several_threads_at_once_do_not_disturb_each_other():
    matrix, _ = mixture(20_000, 64, 30, noise=1)
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: fit(matrix, FitOptions(n_clusters=50)).labels, range(4))
    for labels in others:
        assert_array_equal(labels, first)


@pytest.mark.parametrize(
    ("option", "table"), [(Metric, GEOMETRIES), (Init, SEEDERS), (Algorithm, REFINEMENTS)]
)
def test_the_options_name_every_entry_of_their_tables(option, table):
    assert set(get_args(option)) - {"auto"} == set(table)
