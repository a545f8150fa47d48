"""Every fit option over HTTP, and what a model offers besides search."""

from typing import get_args

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from tests.service.support import (
    NPY,
    TICKETS,
    assert_problem,
    corpus_of,
    found_ids,
    npy,
    random_rows,
    sparse_documents,
    unit,
)

from spherule.engine.fit import driver
from spherule.engine.options import FitOptions, Metric
from spherule.text import Vocabulary

RNG = np.random.default_rng(0)
ROWS = RNG.uniform(0.05, 0.95, (120, 6)).astype(np.float32)
WEIGHTS = RNG.integers(1, 5, len(ROWS)).astype(float)
WORDS = ["apple", "river", "engine", "violin", "planet", "garden", "salmon", "copper"]
TEXTS = [" ".join(RNG.choice(WORDS, 3)) for _ in ROWS]
CONTENTS = {
    "dense": [{"vector": row} for row in ROWS.tolist()],
    "sparse": sparse_documents(ROWS),
    "text": [{"text": text} for text in TEXTS],
}
OPTIONS = [
    *({"metric": metric} for metric in get_args(Metric)),
    {"algorithm": "lloyd", "init": "k-means++", "alpha": 1.5, "max_iter": 3, "tol": 0},
    {"algorithm": "elkan", "init": "mcmc", "chain_length": 5, "n_init": 2, "random_state": 7},
    {"algorithm": "minibatch", "batch_size": 32, "decay": 0.9, "init": "random"},
    {"algorithm": "coreset", "coreset_size": 50, "epsilon": 0.5},
]


@pytest.fixture(scope="module", params=CONTENTS)
def weighted(request, service):
    """A corpus, its documents, and the rows that the library would be given."""
    contents = CONTENTS[request.param]
    documents = [one | {"weight": weight} for one, weight in zip(contents, WEIGHTS, strict=True)]
    rows = {"dense": ROWS, "sparse": sparse.csr_array(ROWS), "text": Vocabulary.fit(TEXTS)[1]}
    return service.post("/v1/corpora", documents=documents)["id"], contents, rows[request.param]


@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: next(iter(options.values())))
def test_the_service_gives_the_librarys_model_or_its_refusal(service, weighted, options):
    corpus, documents, rows = weighted
    job = service.wait(service.post("/v1/jobs", corpus=corpus, n_clusters=4, **options))
    if options.get("metric") == "itakura_saito" and "text" in documents[0]:
        assert job["error"]["code"] == "invalid_rows"
        assert "above 0" in job["error"]["detail"]
        return
    fit = driver.fit(rows, FitOptions(n_clusters=4, **options), weights=WEIGHTS)
    model = service.get(path := f"/v1/models/{job['model']}")
    assert model["cost"] == pytest.approx(fit.cost)
    assert job["progress"]["history"] == model["history"] == pytest.approx(fit.history)
    assert model["statistics"] == pytest.approx(fit.statistics)
    assert ("skipped_products" in model["statistics"]) == (options.get("algorithm") == "elkan")
    assert model["options"].items() >= fit.options.model_dump().items()
    assigned = service.post(f"{path}/assign", documents=documents)["assignments"]
    assert [one["cluster"] for one in assigned] == fit.labels.tolist()


def test_inner_product_probes_as_for_a_query_and_finds_a_later_longer_row(service):
    rows = random_rows(400, 8) * RNG.uniform(0.1, 3, (400, 1)).astype(np.float32)
    model = service.fit(corpus=service.upload(npy(rows), NPY)["id"], metric="inner_product")
    assert service.get(model)["n_clusters"] == 20
    centroids = np.array(service.get(f"{model}/centroids")["centroids"])
    query = rows[0] / 100
    [found] = service.post(f"{model}/candidates", queries=[query.tolist()], n_probes=3)["results"]
    assert found["clusters"] == np.argsort(-centroids @ query)[:3].tolist()
    long = {"id": "long", "vector": (query * 1e4).tolist()}
    service.post(f"{corpus_of(service, model)}/documents", documents=[long])
    assert found_ids(service, model, query.tolist(), n_probes=1, top_k=1) == ["long"]


def test_transform_gives_least_squares_coordinates(service):
    model = service.fit(documents=ROWS.tolist(), n_clusters=3)
    centroids = np.array(service.get(f"{model}/centroids")["centroids"])
    reply = service.upload(npy(ROWS[:5]), NPY, f"{model}/transform")
    assert_allclose(reply["coordinates"], np.linalg.lstsq(centroids.T, ROWS[:5].T)[0].T, atol=1e-4)


@pytest.mark.parametrize(("decay", "expected"), [(None, [3, 1]), (0.5, [2, 1]), (0, [1, 1])])
def test_an_update_makes_a_successor_and_leaves_its_parent(service, decay, expected):
    model = service.fit(documents=[[1, 0], [1, 0], [-1, 0]], n_clusters=2)
    before = service.get(f"{model}/centroids")["centroids"]
    new = {"id": "new", "vector": [1, 1], "weight": 2**0.5}
    job = service.wait(service.post(f"{model}/updates", documents=[new], decay=decay))
    successor = f"/v1/models/{job['model']}"
    after, moved = service.get(f"{successor}/centroids")["centroids"], before.index([1, 0])
    assert_allclose(after[moved], unit([expected])[0], atol=1e-6)
    assert_allclose(after[1 - moved], [-1, 0], atol=1e-6)
    assert service.get(f"{model}/centroids")["centroids"] == before
    described = service.get(successor)
    assert (job["kind"], f"/v1/models/{described['parent']}") == ("update", model)
    cosines = unit(np.array([[1, 0], [1, 0], [1, 1]])) @ after[moved]
    assert described["cost"] == pytest.approx((1 - cosines) @ [1, 1, 2**0.5], abs=1e-5)
    assert found_ids(service, successor, [0, 1], top_k=1) == ["new"]


def test_an_update_of_texts_keeps_the_vocabulary_after_its_parent_is_deleted(service):
    model = service.fit(documents=TICKETS, n_clusters=2)
    [before] = service.post(f"{model}/assign", documents=["late"])["assignments"]
    job = service.wait(service.post(f"{model}/updates", documents=["late, late zebra"], decay=0.1))
    service.http.delete(model)
    [after] = service.post(f"/v1/models/{job['model']}/assign", documents=["late"])["assignments"]
    assert after["cluster"] == before["cluster"]
    assert after["similarity"] > before["similarity"] + 0.2


def test_an_update_outside_the_metric_stores_nothing(service):
    model = service.fit(documents=[[9, 1], [1, 9]], n_clusters=2, metric="kl")
    response = service.http.post(f"{model}/updates", json={"documents": [[1, 1], [-1, 1]]})
    assert_problem(response, 422, "invalid_rows", "row 1")
    assert service.get(corpus_of(service, model))["revision"] == 1


def test_the_language_is_found_or_given(service):
    texts = ["die Karte ist gesperrt", "das Paket ist nicht da", "die Karte und das Paket"]
    for given, chosen, has_article in (("auto", "de", False), ("fi", "fi", True)):
        model = service.fit(documents=texts, n_clusters=2, language=given)
        assert service.get(model)["options"]["language"] == chosen
        assert ("das" in service.get(f"{model}/centroids")["terms"]) == has_article


@pytest.mark.parametrize(
    ("options", "mentioning"),
    [
        ({"language": "xx"}, "language"),
        ({"features": "embedding"}, "vectors of its own"),
        ({"encoder": "any/name"}, "encoder"),
        ({"sample_queries": [[1, 2, 3]]}, "sample_queries"),
        ({"metric": "kl", "algorithm": "elkan"}, "triangle"),
    ],
)
def test_an_option_that_cannot_work_is_refused_at_once(service, options, mentioning):
    response = service.http.post("/v1/jobs", json={"documents": [[1, 2]], **options})
    assert_problem(response, 422, "invalid_option", mentioning)


def test_embeddings_are_made_once_and_serve_texts_that_share_no_word(service):
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")
    except OSError:
        pytest.skip("The model hub is out of reach.")
    model = service.fit(documents=TICKETS, n_clusters=2, features="embedding")
    corpus = service.get(model)["corpus"]
    stored = set((service.data_dir / "corpora" / corpus).iterdir())
    service.fit(corpus=corpus, n_clusters=3, features="embedding")
    assert set((service.data_dir / "corpora" / corpus).iterdir()) == stored

    known, blank = service.post(f"{model}/assign", documents=["Visa got rejected", " "])[
        "assignments"
    ]
    assert "card" in known["label"]
    assert blank["cluster"] is None
    assert found_ids(service, model, "where is the shipment", top_k=1)[0].startswith("parcel")
    service.post(f"/v1/corpora/{corpus}/documents", documents=[{"id": "new", "text": "a puppy"}])
    refit = service.fit(corpus=corpus, n_clusters=2, features="embedding")
    for path in (model, refit):
        assert found_ids(service, path, "dog", top_k=1) == ["new"]
