import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from tests.engine.oracles import costs, documents, mixture

from spherule import BregmanKMeans, SphericalKMeans
from spherule.engine.options import FitOptions
from spherule.errors import InvalidOptionError, InvalidRowsError

RANDOM_START = "a weight and a copy lead to different seeds, as in scikit-learn's own KMeans"


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks(
    [SphericalKMeans(), BregmanKMeans()],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": RANDOM_START
        for kind in ("dense", "sparse")
    },
)
def test_scikit_learns_conventions(estimator, check):
    check(estimator)


def test_the_estimators_take_every_fit_option_with_its_default():
    parameters = SphericalKMeans().get_params()
    differing = {name for name, value in FitOptions() if parameters[name] != value}
    assert differing == {"n_clusters", "random_state"}


@pytest.mark.parametrize(
    "matrix", [mixture(500, 12, 4)[0], documents(500)[0]], ids=["dense", "sparse"]
)
def test_attributes_and_methods_agree_with_each_other(matrix):
    model = pickle.loads(pickle.dumps(SphericalKMeans(4, random_state=0).fit(matrix)))
    assert isinstance(model.cluster_centers_, np.ndarray)
    assert_array_equal(model.predict(matrix), model.labels_)
    assert_allclose(model.transform(matrix), costs(matrix, model.cluster_centers_), atol=1e-6)
    assert model.score(matrix) == pytest.approx(-model.inertia_, rel=1e-5)


def test_zero_rows_and_missing_clusters_are_warned_of():
    with pytest.warns(UserWarning, match="first row 1"):
        SphericalKMeans(2).fit([[1, 0], [0, 0], [0, 1]])
    with pytest.warns(ConvergenceWarning, match="2 distinct"):
        SphericalKMeans(3).fit([[1, 0], [2, 0], [3, 0], [0, 1]])


def test_a_metric_of_the_other_estimator_is_refused_by_name():
    with pytest.raises(InvalidOptionError, match="BregmanKMeans"):
        SphericalKMeans(1, metric="kl").fit([[1.0]])


def test_a_refused_fit_leaves_the_model_as_it_was():
    matrix, _ = mixture(50, 6, 3)
    model = SphericalKMeans(3).fit(matrix)
    with pytest.raises(ValueError, match="only 2"):
        model.fit(matrix[:2, :4])
    assert_array_equal(model.predict(matrix), model.labels_)


def test_partial_fit_keeps_the_cluster_numbers():
    matrix, _ = mixture(900, 12, 4)
    model = SphericalKMeans(4, decay=0.5, random_state=0).partial_fit(matrix[:300])
    labels, before = model.predict(matrix), model.cluster_centers_
    model.partial_fit(matrix[300:])
    assert_array_equal(model.labels_, labels[300:])
    assert not np.allclose(model.cluster_centers_, before)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_a_stream_gains_the_clusters_that_its_first_batch_lacked(kind):
    axes, model = np.eye(5), SphericalKMeans(4, random_state=0)
    with pytest.warns(ConvergenceWarning, match="only 1 distinct"):
        model.partial_fit(kind(axes[[0] * 9]))
    for batch, n_clusters in (([0, 0], 1), ([1, 1, 0, 1], 2), ([2, 3, 4], 4)):
        assert model.partial_fit(kind(axes[batch])).n_clusters_ == n_clusters
    assert model.predict(kind(axes[:2])).tolist() == [0, 1]
    assert model.lineage_.ids.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("metric", ["generalized_i", "logistic"])
def test_values_too_small_for_a_metric_are_refused(metric):
    with pytest.raises(InvalidRowsError, match="Scale the rows up"):
        BregmanKMeans(2, metric=metric).fit(1e-13 * (1 + np.eye(3)))


def test_a_grid_search_tunes_a_pipeline_on_a_data_frame():
    frame = pd.DataFrame(mixture(300, 6, 5)[0], columns=list("abcdef"))
    pipeline = make_pipeline(StandardScaler(), SphericalKMeans(random_state=0))
    search = GridSearchCV(pipeline, {"sphericalkmeans__n_clusters": [2, 5]}, cv=2).fit(frame)
    assert search.best_params_ == {"sphericalkmeans__n_clusters": 5}


def test_the_library_loads_no_server():
    program = "import sys, spherule; spherule.SphericalKMeans; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"fastapi", "redis", "rq"} & set(loaded)
