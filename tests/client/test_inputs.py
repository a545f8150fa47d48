"""Whatever form documents come in, the service stores the same ones."""

import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import io, sparse
from tests.service.support import random_rows, unit

from spherule import errors

ROWS = np.float32([[1, 0, 0.5], [0, 2, 0], [3, 0, 0]])
TEXTS = ["red apples", "green pears", "late parcels"]
IDS = ["a/b", "..", "007"]
METADATA = [{"note": "a long sentence that is not the text", "weight": "heavy"}, {}, {"n": 3}]


def stored(corpus, ids):
    return [corpus.document(id_) for id_ in ids]


@pytest.mark.parametrize("form", [list, tuple, iter, np.array, pd.Series, pa.array])
def test_texts_in_any_sequence(client, form):
    corpus = client.upload(form(TEXTS))
    assert [one["text"] for one in stored(corpus, range(3))] == TEXTS


@pytest.mark.parametrize(
    "rows",
    [ROWS, ROWS.tolist(), list(ROWS), np.asfortranarray(ROWS, "f8"), pd.Series(list(ROWS))],
    ids=["array", "lists", "arrays", "fortran", "series"],
)
@pytest.mark.parametrize("beside", [{}, {"ids": np.arange(3)}], ids=["alone", "with ids"])
def test_vectors_in_any_form(client, rows, beside):
    corpus = client.upload(rows, **beside)
    assert [one["vector"] for one in stored(corpus, range(3))] == ROWS.tolist()


@pytest.mark.parametrize("documents", [TEXTS, ROWS, sparse.coo_matrix(ROWS)])
def test_ids_weights_and_metadata_go_beside(client, documents):
    corpus = client.upload(documents, ids=IDS, metadata=METADATA, weights=[1, 2, 3], name="fruit")
    found = stored(corpus, IDS)
    assert [one["metadata"] for one in found] == METADATA
    assert [one["weight"] for one in found] == [1, 2, 3]
    assert [one.get("text") for one in found] == (TEXTS if documents is TEXTS else [None] * 3)
    assert corpus.info()["name"] == "fruit"


def test_sparse_rows_stay_sparse(client):
    for beside in ({}, {"texts": TEXTS}):
        corpus = client.upload(sparse.csc_array(ROWS), **beside)
        assert corpus.document(0)["sparse"] == {"indices": [0, 2], "values": [1, 0.5]}


def test_a_data_frame_with_its_named_index(client):
    frame = pd.DataFrame({"subject": TEXTS, "body": ["x", "y", "z"], "n": [1, 2, 3], "key": IDS})
    options = {"text_field": ["subject", "body"], "id_field": "key"}
    for table in (frame, frame.set_index("key"), pa.table(frame)):
        found = client.upload(table, **options).document("007")
        assert (found["text"], found["metadata"]) == ("late parcels\nz", {"n": 3})
    assert client.upload(frame, **options, metadata_fields=[]).info()["fields"] == {}
    assert client.upload(pd.DataFrame(ROWS)).document(1)["vector"] == [0, 2, 0]


def test_a_file_is_known_by_its_name(client, tmp_path):
    (path := tmp_path / "tête.csv.gz").write_bytes(gzip.compress(b"body;n\nred apples;1\n"))
    assert client.upload(str(path)).document(0)["metadata"] == {"n": 1}


def test_a_folder_goes_without_its_hidden_files(client, tmp_path):
    for name in ("a.txt", "b.txt", ".env"):
        (tmp_path / name).write_text("red apples")
    corpus = client.upload(tmp_path)
    assert corpus.info()["n_documents"] == 2
    assert corpus.document("b.txt")["text"] == "red apples"


def test_a_matrix_takes_along_the_vocabulary_beside_it(client, tmp_path):
    counts = np.kron(np.eye(2), np.ones((3, 1)))
    io.mmwrite(tmp_path / "news.mtx", sparse.coo_array(counts))
    (tmp_path / "news.terms").write_text("apple\nparcel\n")
    clusters = client.cluster(tmp_path / "news.mtx", 2).clusters()
    assert {cluster["label"] for cluster in clusters} == {"apple", "parcel"}


@pytest.mark.parametrize(
    ("documents", "beside", "error", "words"),
    [
        (ROWS, {"ids": ["a"]}, errors.InvalidDocumentError, "3 documents, but 1"),
        ([[1, 2], [3]], {}, errors.InvalidRowsError, "row 1"),
        ([[1, 2], [3]], {"ids": "ab"}, errors.InvalidRowsError, "row 1"),
        (np.array([[1, 2], [3, 1e39]]), {}, errors.InvalidRowsError, "row 1"),
        ([{"vector": [1, np.nan]}], {}, errors.InvalidRowsError, "row 0"),
        (TEXTS, {"metadata": [{"n": 1}, {"n": "x"}, {}]}, errors.InvalidDocumentError, "one type"),
        (pd.DataFrame({"text": TEXTS}), {"ids": IDS}, errors.InvalidOptionError, "id_field"),
        (TEXTS, {"idz": IDS}, errors.InvalidOptionError, "idz"),
        ([], {}, errors.InputError, "documents"),
    ],
)
def test_bad_input_is_named_and_not_stored(client, documents, beside, error, words):
    before = len(client.corpora())
    with pytest.raises(error, match=words):
        client.upload(documents, **beside)
    assert len(client.corpora()) == before


def test_queries_in_any_form_agree_with_numpy(client, tmp_path):
    rows, queries = random_rows(300, 16), random_rows(2500, 16, seed=1)
    model = client.cluster(
        rows, 5, metadata={"odd": np.arange(300) % 2}, sample_queries=queries[:9]
    )
    nearest = (unit(queries) @ model.centroids().T).argmax(axis=1).tolist()
    np.save(tmp_path / "queries.npy", queries)
    for form in (queries, queries.tolist(), pd.DataFrame(queries), tmp_path / "queries.npy"):
        assert [one["cluster"] for one in model.assign(form)] == nearest
    [hits] = model.search(queries[0], 3, filter={"odd": 1}, include=["metadata"], recall=1)
    assert [int(hit["id"]) for hit in hits] == list(
        2 * np.argsort(-rows[1::2] @ queries[0])[:3] + 1
    )
    assert model.transform(queries[:2]).shape == (2, 5)
    assert model.candidates(queries[:1])[0]["clusters"] == nearest[:1]
    assert model.assign([]) == []


def test_sparse_queries_and_centroids(client):
    rows = sparse.csr_array(ROWS)
    model = client.cluster(rows, 2)
    assert sparse.issparse(model.centroids())
    fitted = [one["cluster"] for one in model.assignments()]
    assert [one["cluster"] for one in model.assign(rows)] == fitted
