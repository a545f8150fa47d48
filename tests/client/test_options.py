"""Each argument is honoured or refused, and each answer says which model gave it."""

import io
import json

import httpx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pyarrow import parquet
from scipy import sparse
from tests.service.support import NPY, mixture, random_rows

from spherule import Client
from spherule.errors import InputError, InvalidOptionError

ROWS = random_rows(60, 8)
PARQUET = "application/vnd.apache.parquet"


@pytest.fixture(scope="module")
def dense(client):
    return client.cluster(ROWS, 3, metadata={"odd": np.arange(60) % 2})


def ids_of(results):
    return [[hit["id"] for hit in hits] for hits in results]


def best_but(query, excluded):
    return [str(row) for row in np.argsort(-ROWS @ query) if row not in excluded][:3]


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, pd.DataFrame])
def test_excluded_ids_are_left_out_across_batches(dense, form, monkeypatch):
    monkeypatch.setattr("spherule.client.batches.BATCH_SIZE", 3)
    queries = ROWS[:7]
    seen = np.argsort(-queries @ ROWS.T)[:, :2]
    for each in (seen, seen.astype(str).tolist(), map(set, seen), pa.array(seen.tolist())):
        found = dense.search(form(queries), 3, exclude=each)
        assert ids_of(found) == list(map(best_but, queries, seen))
    for shared in (seen[:, 0], set(map(str, seen[:, 0])), pd.Series(seen[:, 0])):
        found = dense.search(form(queries), 3, exclude=shared)
        assert ids_of(found) == [best_but(query, seen[:, 0]) for query in queries]


def test_texts_sparse_rows_and_objects_exclude_too(client, dense, tickets):
    [[best, *rest]] = ids_of(tickets.search("reset my password", 3))
    assert ids_of(tickets.search("reset my password", 2, exclude=best)) == [rest]
    assert best not in tickets.candidates("reset my password", exclude=[best])[0]["ids"]
    model = client.cluster(rows := sparse.csr_array(ROWS), 2)
    first, second, _ = map(int, best_but(ROWS[0], []))
    assert ids_of(model.search(rows[:1], 3, exclude=[first])) == [best_but(ROWS[0], [first])]
    both = dense.search([{"id": "0", "exclude": [first]}], 3, exclude=[second])
    assert ids_of(both) == [best_but(ROWS[0], [first, second])]


def test_a_long_exclusion_for_many_queries_stays_within_the_limit_on_a_body(dense):
    excluded = range(3, 5000)
    found = dense.search(ROWS, 3, exclude=excluded)
    assert ids_of(found) == [best_but(query, excluded) for query in ROWS]


@pytest.mark.parametrize(
    "exclude", [[["1"]], [[], [], []], ["1", ["2"]], [1.0], [{"id": "1"}] * 2, {"1": 1}, [None]]
)
def test_an_exclusion_that_does_not_fit_is_refused(dense, exclude):
    with pytest.raises(InvalidOptionError, match="exclude"):
        dense.search(ROWS[:2], exclude=exclude)


@pytest.mark.parametrize("option", [{"filters": {"odd": 1}}, {"k": 3}, {"k": None}])
@pytest.mark.parametrize("documents", [ROWS[:3], pd.DataFrame(ROWS[:3])], ids=["array", "frame"])
def test_an_unknown_keyword_is_refused_by_name(client, dense, documents, option):
    corpus, [name] = client.corpus(dense.info()["corpus"]), option
    asking = [dense.search, dense.assign, dense.candidates, dense.transform, dense.update]
    for method in (*asking, client.upload, client.cluster, corpus.add):
        with pytest.raises(InvalidOptionError, match=f"'{name}'"):
            method(documents, **option)
    for method, first in ((corpus.fit, 2), (dense.refit, 2), (client.register, "shards")):
        with pytest.raises(InvalidOptionError, match=f"'{name}'"):
            method(first, **option)


@pytest.mark.parametrize("name", ["text_field", "id_field", "vector_field", "metadata_fields"])
@pytest.mark.parametrize("documents", [ROWS[:3], ["late parcel"], sparse.csr_array(ROWS)])
def test_a_column_option_needs_columns(client, dense, documents, name):
    for method in (dense.search, dense.assign, dense.candidates, dense.update, client.upload):
        with pytest.raises(InvalidOptionError, match=name):
            method(documents, **{name: "body"})


def test_a_file_that_is_a_bare_matrix_has_no_columns(client, dense, tmp_path):
    np.save(path := tmp_path / "rows.npy", ROWS)
    for method in (dense.search, client.upload):
        with pytest.raises(InvalidOptionError, match="id_field"):
            method(path, id_field="sku")


def test_columns_are_named_wherever_there_are_some(client, tickets):
    records = [{"subject": "reset my password", "body": "my parcel is late"}]
    found = tickets.candidates(pd.DataFrame(records), text_field="body")
    assert found == tickets.candidates("my parcel is late", text_field=None)
    assert client.upload(records, text_field="body").document(0)["text"] == "my parcel is late"
    with pytest.raises(InvalidOptionError, match="'ids'"):
        tickets.update(["my parcel is late"], ids=["new"])


def test_none_is_the_default_and_clears_what_a_refit_inherits(client):
    capped = client.cluster(ROWS, 3, max_cluster_size=20, algorithm=None)
    assert capped.refit().info()["options"]["max_cluster_size"] == 20
    assert capped.refit(max_cluster_size=None).info()["options"]["max_cluster_size"] is None


class Moving(httpx.HTTPTransport):
    """Calls `move` after each reply."""

    def __init__(self, move):
        super().__init__()
        self.move = move

    def handle_request(self, request):
        (response := super().handle_request(request)).read()
        self.move()
        return response


def test_one_model_answers_all_of_a_call_and_is_named(client, service, dense, monkeypatch):
    monkeypatch.setattr("spherule.client.connection.PAGE_SIZE", 2)
    monkeypatch.setattr("spherule.client.batches.BATCH_SIZE", 2)
    other = client.cluster(random_rows(9, 8, seed=1), 2)
    moving = Client(service.url, transport=Moving(lambda: client.set_alias("moving", other)))

    def through_the_alias(method, *arguments):
        client.set_alias("moving", dense)
        return getattr(moving.model("moving"), method)(*arguments)

    lists = [("clusters",), ("sample", 5), ("duplicates", 0.8), ("pairs", 0.8), ("assignments",)]
    asked = [(method, ROWS[:5]) for method in ("assign", "search", "candidates", "transform")]
    for method, *arguments in (*lists, *asked, ("centroids",)):
        answer = through_the_alias(method, *arguments)
        assert answer.model == dense.id, method
        assert_array_equal(list(answer), list(getattr(dense, method)(*arguments)))
    objects = [("cluster", 0), ("rename", 0, None), ("agreement", "odd"), ("drift",), ("map", 3)]
    for call in (*objects, ("hierarchy",)):
        assert through_the_alias(*call)["model"] == dense.id
    assert through_the_alias("table").schema.metadata[b"model"] == dense.id.encode()
    for route, media_type in (("assignments", "text/csv"), ("centroids", NPY)):
        response = service.http.get(f"/v1/models/moving/{route}", headers={"Accept": media_type})
        assert response.headers["Spherule-Model"] == other.id


def test_answers_are_still_lists_and_arrays(dense):
    assert json.loads(json.dumps(dense.clusters())) == dense.clusters()
    assert next(dense.assignments())["id"] == "0"
    centroids = dense.centroids()
    assert (type(centroids.sum()), type(ROWS @ centroids.T)) == (np.float32, np.ndarray)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_centroids_come_with_ids_that_have_gaps(client, service, form):
    model = client.cluster(form(mixture(range(3), 10)), 3)
    corpus = client.corpus(model.info()["corpus"])
    corpus.remove([member["id"] for member in model.assignments(0)])
    heir = model.refit(2)
    centroids = heir.centroids()
    assert sorted(centroids.clusters) == [1, 2]
    assert [one["cluster"] for one in heir.assign(centroids)] == centroids.clusters

    def download(media_type):
        path = f"/v1/models/{heir.id}/centroids"
        return io.BytesIO(service.http.get(path, headers={"Accept": media_type}).content)

    assert np.load(download("application/x-npz"))["clusters"].tolist() == centroids.clusters
    table = parquet.read_table(download(PARQUET))
    assert table.column_names == ["cluster", "vector"]
    assert table["cluster"].to_pylist() == centroids.clusters
    assert_array_equal(heir.transform(table.select(["vector"])), heir.transform(centroids))


@pytest.mark.parametrize("options", [{}, {"exclude": ["0"]}])
@pytest.mark.parametrize(("value", "message"), [(np.nan, "in row 7 "), (0, "Query 7 ")])
def test_an_error_counts_rows_across_batches(dense, options, value, message, monkeypatch):
    monkeypatch.setattr("spherule.client.batches.BATCH_SIZE", 3)
    queries = ROWS[:9].copy()
    queries[7] = value
    with pytest.raises(InputError, match=message):
        dense.search(queries, score="cosine", **options)
