"""The GPU's kernels against NumPy, and its fits against the CPU's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score
from tests.engine import oracles
from tests.engine.oracles import DIVERGENCES, assert_nearest, documents, mixture, unit
from tests.engine.test_metrics import INSIDE
from tests.engine.test_tile import AWKWARD

from spherule import BregmanKMeans, SphericalKMeans
from spherule.engine.devices import require_device
from spherule.engine.geometry import COSINE, GEOMETRIES
from spherule.engine.inputs import rows_of, tidy
from spherule.engine.rows import Rule
from spherule.engine.threads import Threads
from spherule.errors import DeviceUnavailableError, InvalidRowsError


def why_no_gpu():
    try:
        require_device("cuda")
    except DeviceUnavailableError as error:
        return str(error)
    return None


@pytest.fixture
def torch():
    if why_no_gpu():
        pytest.skip("there is no NVIDIA GPU with PyTorch and Triton")
    import torch

    return torch


@pytest.fixture(params=["resident", "streamed"])
def gpu(request, torch, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr("spherule.engine.cuda.streamed._capacity", lambda *_: 1000)


def on_gpu(matrix, geometry=COSINE, weights=None):
    return rows_of(tidy(matrix), geometry, Threads(device="cuda"), weights)


@pytest.mark.skipif(not why_no_gpu(), reason="there is a GPU")
def test_asking_for_a_gpu_where_there_is_none_says_what_is_missing():
    with pytest.raises(DeviceUnavailableError, match="device='cuda' needs"):
        SphericalKMeans(2, device="cuda").fit(np.eye(3))


@pytest.mark.parametrize("matrix", AWKWARD.values(), ids=AWKWARD)
def test_awkward_rows_get_the_float_labels(torch, matrix):
    centroids = unit(matrix[::2])
    labels, costs, _ = on_gpu(matrix.astype(np.float32)).nearest(centroids)
    assert_nearest(matrix, centroids, labels.cpu().numpy())
    assert_allclose(costs.cpu(), oracles.costs(matrix, centroids).min(axis=1), atol=1e-6)


@pytest.mark.parametrize("tile", range(3))
@pytest.mark.parametrize(("n_columns", "offset"), [(3, 0), (384, 0), (384, 1)])
def test_every_tile_gives_the_float_labels_and_a_true_runner_up(
    torch, monkeypatch, tile, n_columns, offset
):
    from spherule.engine.cuda import coding

    monkeypatch.setattr(coding, "tile_for", lambda _: coding.TILES[tile])
    matrix = mixture(20_000, n_columns, 4, noise=2)[0] + np.float32(offset)
    centroids = unit(matrix[:700] + matrix[700:1400]).astype(np.float32)
    table = oracles.costs(matrix, centroids)
    exact, hasty = (on_gpu(matrix).nearest(centroids, Rule(hasty=h)) for h in (False, True))
    assert_array_equal(exact.labels.cpu(), table.argmin(axis=1))
    assert (exact.runners_up.cpu().numpy() <= np.sort(table)[:, 1] + 1e-9).all()
    assert_allclose(hasty.costs.cpu(), table.min(axis=1), atol=1e-3)


def test_ties_go_to_the_lowest_cluster_far_from_the_origin(gpu):
    matrix = 1000 + np.random.default_rng(0).integers(-2, 3, (5000, 5)).astype(np.float32)
    nearest = on_gpu(matrix, GEOMETRIES["squared_euclidean"]).nearest(matrix[:300].astype(float))
    table = oracles.costs(matrix, matrix[:300], "squared_euclidean")
    assert_array_equal(nearest.labels.cpu(), table.argmin(axis=1))
    assert_array_equal(nearest.costs.cpu(), table.min(axis=1))


def test_totals_are_the_weighted_sums_before_and_after_moves(gpu, torch):
    rng = np.random.default_rng(0)
    matrix, weights = mixture(5000, 200, 5)[0], rng.random(5000)
    before = rng.integers(12, size=5000, dtype=np.int32)
    after = np.where((rng.random(5000) < 0.5) | (np.arange(5000) < 77), before, 3).astype(np.int32)
    rows, (old, new) = (
        on_gpu(matrix, weights=weights),
        torch.tensor(np.stack([before, after])).cuda(),
    )
    totals = rows.retally(rows.tally(old, 13), new, slice(77, None), old[77:])
    members = (after == np.arange(13)[:, None]) * weights
    assert_allclose(totals.sums.cpu(), members @ unit(matrix), atol=1e-9)
    assert_allclose(totals.weights.cpu(), members.sum(axis=1), atol=1e-9)
    assert_array_equal(totals.sizes.cpu(), np.bincount(after, minlength=13))


@pytest.mark.parametrize("algorithm", ["lloyd", "elkan"])
def test_lloyd_gives_the_cpus_model(gpu, algorithm):
    matrix, _ = mixture(3000, 200, 20, noise=1)
    start = matrix[[0, *range(139)]]
    cpu, cuda = (
        SphericalKMeans(140, init=start, algorithm=algorithm, device=device).fit(matrix)
        for device in ("cpu", "cuda")
    )
    assert_array_equal(cuda.labels_, cpu.labels_)
    assert_allclose(cuda.cluster_centers_, cpu.cluster_centers_, atol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"init": "k-means++"},
        {"algorithm": "lloyd"},
        {"batch_size": 500},
        {"coreset_size": 900},
        {"metric": "inner_product"},
    ],
    ids=str,
)
def test_a_seed_repeats_and_the_labels_are_those_of_predict(gpu, options):
    matrix, weights = (
        mixture(3000, 200, 10, noise=1)[0],
        np.random.default_rng(0).integers(3, size=3000),
    )
    matrix[5] = 0
    first, second = (
        SphericalKMeans(12, random_state=0, device="cuda", **options).fit(
            matrix, sample_weight=weights
        )
        for _ in range(2)
    )
    assert_array_equal(first.cluster_centers_, second.cluster_centers_)
    assert_array_equal(first.labels_, first.predict(matrix))
    assert_array_equal(first.labels_, first.set_params(device="cpu").predict(matrix))
    assert set(first.labels_) - {-1} == set(range(12))


@pytest.mark.parametrize("metric", DIVERGENCES)
def test_each_divergence_gets_its_nearest_centroids(gpu, metric):
    model = BregmanKMeans(6, metric=metric, random_state=0, device="cuda").fit(INSIDE)
    assert_nearest(INSIDE, model.cluster_centers_, model.labels_, metric)
    assert (
        model.inertia_ < 1.01 * BregmanKMeans(6, metric=metric, random_state=0).fit(INSIDE).inertia_
    )


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float64"])
def test_a_cuda_tensor_is_fitted_where_it_lies_and_left_as_it_was(torch, dtype):
    matrix, groups = mixture(300_000, 200, 40, noise=0.5)
    tensor = torch.tensor(matrix).to("cuda", getattr(torch, dtype))
    before = tensor.clone()
    model = SphericalKMeans(40, random_state=0, device="cuda").fit(tensor)
    assert adjusted_rand_score(groups, model.labels_) > 0.99
    assert_array_equal(
        model.partial_fit(tensor[:99]).predict(tensor), model.transform(tensor).argmin(1)
    )
    assert torch.equal(tensor, before)


@pytest.mark.parametrize("n_clusters", [1, 256])
def test_a_single_row_gets_the_label_that_it_gets_among_others(torch, n_clusters):
    model = BregmanKMeans(n_clusters, random_state=0, device="cuda").fit(INSIDE)
    assert [model.predict(row[None])[0] for row in INSIDE[:9]] == model.labels_[:9].tolist()


def test_awkward_fits_end_as_on_the_cpu(gpu):
    with pytest.warns(UserWarning, match="2 distinct"):
        SphericalKMeans(3, device="cuda").fit([[1, 0], [2, 0], [3, 0], [0, 1]])
    assert_allclose(
        SphericalKMeans(1, device="cuda").fit([[100, 0], [0, 1]]).cluster_centers_, 0.5**0.5
    )
    with pytest.raises(InvalidRowsError, match="Row 1"):
        SphericalKMeans(1, device="cuda").fit([[1, 0], [np.nan, 1]])
    with pytest.raises(InvalidRowsError, match="Row 1"):
        SphericalKMeans(1, device="cuda").fit(np.eye(2)).predict([[1, 0], [np.inf, 1]])
    matrix, _ = documents(300)
    cpu, cuda = (SphericalKMeans(5, random_state=0, device=d).fit(matrix) for d in ("cpu", "cuda"))
    assert_array_equal(cuda.labels_, cpu.labels_)


def test_rows_larger_than_the_gpus_memory_stream_through_it(torch):
    matrix, groups = mixture(1_000_000, 200, 50, noise=0.5)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(0.75 * matrix.nbytes / torch.cuda.mem_get_info()[1])
    try:
        model = SphericalKMeans(50, random_state=0, device="cuda").fit(matrix)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert adjusted_rand_score(groups, model.labels_) > 0.99
