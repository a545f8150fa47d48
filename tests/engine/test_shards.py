"""Rows in shards, read here a block at a time or kept on the workers of a real Dask cluster."""

import math
import os
import signal
import tracemalloc
from functools import partial
from itertools import pairwise

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score
from tests.engine import oracles
from tests.engine.oracles import KINDS, assert_nearest, mixture

from spherule import BregmanKMeans, Shards, SphericalKMeans, choose_seeds
from spherule.engine.fit.driver import fit
from spherule.engine.fit.sampling import draw_by_cost
from spherule.engine.geometry import Totals
from spherule.engine.options import FitOptions
from spherule.engine.rows.parts import add_up
from spherule.engine.rows.sharded.cluster import CompensatedSum
from spherule.engine.simd.threads import Threads
from spherule.engine.space import Space
from spherule.errors import InvalidOptionError, InvalidRowsError

MATRIX, GROUPS = mixture(6000, 24, 8, noise=0.6)
CUTS = [0, 1000, 1000, 1001, 4500, 6000]  # One shard is empty, and one has a single row.
kinds = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


@pytest.fixture(scope="module")
def client():
    on_loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        **on_loopback,
    )
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(params=["here", "on Dask"])
def shard(request):
    client = request.getfixturevalue("client") if request.param == "on Dask" else None
    return lambda matrix: Shards.of([matrix[a:b] for a, b in pairwise(CUTS)], client)


@kinds
@pytest.mark.parametrize("metric", ["cosine", "inner_product", "squared_euclidean"])
def test_lloyd_gives_the_model_of_the_whole_matrix(shard, kind, metric):
    matrix, weights = MATRIX.copy(), np.random.default_rng(0).integers(3, size=6000)
    matrix[[1000, 5000]] = 0
    options = FitOptions(metric=metric, algorithm="lloyd", max_iter=8)
    start = matrix[[0, *range(9)]]  # One cluster starts empty.
    whole, sharded = (
        fit(rows, options, weights=weights, start=start)
        for rows in (kind(matrix), shard(kind(matrix)))
    )
    assert_array_equal(sharded.labels, whole.labels)
    assert_allclose(
        oracles.dense(sharded.centroids.vectors), oracles.dense(whole.centroids.vectors), atol=1e-6
    )
    assert (sharded.n_iter, sharded.cost) == (whole.n_iter, pytest.approx(whole.cost))


@kinds
@pytest.mark.parametrize(
    "options",
    [{}, {"coreset_size": 1500}, {"algorithm": "minibatch"}, {"n_clusters": "auto"}],
    ids=str,
)
def test_the_sampling_algorithms_come_near_the_whole_fit(shard, kind, options):
    model = SphericalKMeans(**{"n_clusters": 8, "n_init": 2} | options, random_state=0)
    rows = shard(kind(MATRIX))
    assert adjusted_rand_score(GROUPS, model.fit(rows).labels_) > 0.75
    assert_nearest(MATRIX, model.cluster_centers_, model.labels_)
    assert_array_equal(model.predict(rows), model.labels_)


def test_draws_across_shards_have_the_chances_that_they_report(shard):
    weights = np.linspace(0.1, 3, 6000)
    rows = Space("cosine", 24).rows(shard(MATRIX), Threads(), weights)
    centroid = oracles.unit(MATRIX[:1])
    numbers, chances = draw_by_cost(rows, centroid, np.ones_like, 40_000, np.random.default_rng(0))
    costs = oracles.costs(MATRIX, centroid)[:, 0]
    expected = costs / (2 * weights @ costs) + 1 / (2 * weights.sum())
    assert_allclose(chances, expected[numbers], rtol=1e-4)
    assert_allclose(
        np.bincount(numbers // 500) / 40_000, (weights * expected).reshape(12, -1).sum(1), atol=0.01
    )


def test_faults_name_the_row_among_all_rows(shard):
    matrix = np.abs(MATRIX)
    matrix[4700, 3] = np.nan
    with pytest.raises(InvalidRowsError, match="Row 4700"):
        SphericalKMeans().fit(shard(matrix))
    matrix[4700, 3] = -1
    with pytest.raises(InvalidRowsError, match="starts at row 4500: Row 200"):
        BregmanKMeans(metric="kl").fit(shard(matrix))
    with pytest.raises(InvalidOptionError, match="sharded"):
        SphericalKMeans(algorithm="elkan").fit(shard(MATRIX))


def test_shards_of_different_widths_are_refused():
    with pytest.raises(InvalidRowsError, match="dense with 2 columns, dense with 3"):
        Shards.of([np.eye(2), np.eye(3)])


def test_a_large_mapped_file_is_fitted_within_the_budget(tmp_path, monkeypatch):
    monkeypatch.setattr("spherule.engine.rows.sharded.shards.MEMORY_BUDGET", 2**24)
    matrix, groups = mixture(200_000, 200, 10, noise=0.5)
    np.save(tmp_path / "rows.npy", matrix.astype(np.float16))
    model = SphericalKMeans(10, random_state=0).fit(matrix[:3000])
    tracemalloc.start()
    model.fit(np.load(tmp_path / "rows.npy", mmap_mode="r"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**24 < matrix.nbytes / 8
    assert model.options_.algorithm == "coreset"
    assert adjusted_rand_score(groups, model.labels_) > 0.99


def test_memory_does_not_grow_with_the_rows():
    def read(number):
        block = np.roll(MATRIX[:, :4], number, axis=0)
        block[number] = 0
        return block

    def peak_of(n_shards):
        shards = Shards.of([partial(read, number) for number in range(n_shards)])
        tracemalloc.start()
        result = fit(shards, FitOptions(n_clusters=4, coreset_size=2000))
        predicted = result.centroids.assign(shards).labels
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert_array_equal(predicted, result.labels)
        assert_array_equal(np.flatnonzero(predicted < 0), 6001 * np.arange(n_shards))
        return peak

    peak_of(2)  # Loads the kernels.
    assert peak_of(330) - peak_of(30) < 300 * len(MATRIX)  # Less than a byte for each more row.


@kinds
@pytest.mark.parametrize("n_clusters", [6, 8, 10])
def test_a_refit_of_shards_keeps_the_ids_of_lasting_clusters(shard, kind, n_clusters):
    model = SphericalKMeans(8, init=MATRIX[np.unique(GROUPS, return_index=True)[1]]).fit(MATRIX)
    heir = model.refit(shard(kind(MATRIX)), n_clusters=n_clusters, random_state=0)
    assert heir.n_clusters_ == n_clusters
    assert len(heir.lineage_.kept) >= min(n_clusters, 8) - 2
    assert_nearest(MATRIX, heir.cluster_centers_, heir.labels_)
    if n_clusters == 8:
        assert np.mean(heir.lineage_.ids[heir.labels_] == model.labels_) > 0.99


@kinds
def test_streams_coordinates_and_seeds_take_shards(shard, kind):
    shards, models = shard(kind(MATRIX)), []
    for batch in (kind(MATRIX), shards):
        model = SphericalKMeans(8, random_state=0).fit(kind(MATRIX[:500]))
        models.append(model.partial_fit(batch))
    whole, sharded = models
    assert_allclose(sharded.cluster_centers_, whole.cluster_centers_, atol=1e-6)
    assert sharded.inertia_ == pytest.approx(whole.inertia_)
    assert_allclose(whole.coordinates(shards), whole.coordinates(kind(MATRIX)), atol=1e-9)
    weights = np.zeros(6000)
    weights[counted := [3, 1000, 4499, 4500, 5999]] = 1
    assert sorted(choose_seeds(shards, 5, sample_weight=weights, random_state=0)) == counted
    with pytest.raises(InvalidOptionError, match="mcmc"):
        choose_seeds(shards, 5, init="k-means++")


@kinds
def test_sums_are_exact_in_any_order(kind):
    rng = np.random.default_rng(0)
    terms = rng.normal(size=(200, 3, 5)) * 10.0 ** rng.integers(-4, 4, size=(200, 3, 5))
    terms[rng.random(terms.shape) < 0.3] = 0
    exact = np.apply_along_axis(math.fsum, 0, terms)
    for _ in range(3):
        each = [CompensatedSum.of(Totals(kind(one), one[:, :3])) for one in rng.permutation(terms)]
        total = (add_up(each[:70]) + add_up(each[70:])).rounded()
        assert_array_equal(oracles.dense(total.sums), exact)
        assert_array_equal(total.tallies, exact[:, :3])


def test_a_pass_brings_back_as_much_from_many_shards_as_from_few(client):
    def bytes_sent():
        return sum(
            client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values()
        )

    def sent_in_a_pass(n_shards):
        rows = Space("cosine", 24).rows(Shards.of(np.split(MATRIX, n_shards), client), Threads())
        rows.tally_nearest(centroids := oracles.unit(MATRIX[:1000]))
        before = bytes_sent()
        assert rows.tally_nearest(centroids).sizes.sum() == 6000
        return bytes_sent() - before

    assert 0 < sent_in_a_pass(60) < 3 * sent_in_a_pass(4)


def test_a_dask_array_gives_one_model_with_or_without_a_cluster(client):
    array = da.from_array(MATRIX, chunks=(1700, 10))
    here = SphericalKMeans(8, coreset_size=900, random_state=0).fit(array)
    with client.as_current():
        there = SphericalKMeans(8, coreset_size=900, random_state=0).fit(array)
    assert_array_equal(there.cluster_centers_, here.cluster_centers_)


def test_raising_from_progress_cancels_a_fit_on_the_cluster(client, monkeypatch):
    monkeypatch.setattr("spherule.engine.monitor.REPORT_SECONDS", 0)

    def cancel(report):
        if report.iteration == 2:
            raise TimeoutError

    model = SphericalKMeans(40, algorithm="lloyd", random_state=0)
    with pytest.raises(TimeoutError):
        model.fit(Shards.of(np.split(MATRIX, 4), client), on_progress=cancel)


def test_killing_a_worker_in_mid_fit_gives_the_same_model(client, monkeypatch):
    monkeypatch.setattr("spherule.engine.monitor.REPORT_SECONDS", 0)
    options, victims = (
        FitOptions(n_clusters=30, algorithm="lloyd", max_iter=6),
        [min(client.run(os.getpid).values())],
    )

    def kill(report):
        if report.iteration == 2 and victims:
            os.kill(victims.pop(), signal.SIGKILL)

    calm, disturbed = (
        fit(Shards.of(np.split(MATRIX, 6), client), options, on_progress=listener)
        for listener in (None, kill)
    )
    assert not victims
    assert_array_equal(disturbed.centroids.vectors, calm.centroids.vectors)
    assert_array_equal(disturbed.labels, calm.labels)
