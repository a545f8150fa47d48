"""What a release saved or pickled still opens. scripts/make_library_fixture.py made it."""

import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from spherule import Index

FIXTURES = sorted(Path(__file__).with_name("stored").glob("library-*.zip"))


@pytest.fixture(scope="module", params=FIXTURES, ids=lambda path: path.stem)
def stored(request, tmp_path_factory):
    with zipfile.ZipFile(request.param) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("stored"))
    return folder, dict(np.load(folder / "answers.npz"))


@pytest.mark.parametrize("name", ["cells", "flat", "sparse"])
def test_a_saved_index_gives_its_hits_and_is_saved_under_the_same_names(stored, name, tmp_path):
    folder, answers = stored
    index = Index.load(folder / name)
    assert_allclose(index.search(answers["queries"], 5)[0], answers[name], rtol=1e-6)
    assert bool(index.curve) == (name == "cells")
    index.save(tmp_path)
    assert {one.name for one in tmp_path.iterdir()} == {
        one.name for one in (folder / name).iterdir()
    }


@pytest.mark.parametrize("name", ["cosine", "sparse", "bregman"])
def test_a_pickled_estimator_gives_its_costs_and_can_be_refitted(stored, name):
    folder, answers = stored
    model, queries = pickle.loads((folder / f"{name}.pickle").read_bytes()), answers["queries"]
    assert_allclose(model.transform(queries), answers[f"{name}.pickle"], atol=1e-6)
    assert list(model.predict(queries)) == list(answers[f"{name}.pickle"].argmin(axis=1))
    assert model.refit(queries).n_clusters_ == 3


def test_a_pickled_vectorizer_gives_its_rows(stored):
    folder, answers = stored
    vectorizer = pickle.loads((folder / "vectorizer.pickle").read_bytes())
    rows = vectorizer.transform(["a lost card and a dentist"])
    assert_allclose(rows.toarray(), answers["vectorizer.pickle"], rtol=1e-6)
