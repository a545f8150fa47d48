"""Each file format over HTTP. tests/formats has the readers' finer points."""

import gzip
import io
import lzma
import zipfile

import numpy as np
import orjson
import pandas as pd
import pytest
from scipy import io as matrix_market
from scipy import sparse
from tests.service.support import TICKETS, assert_problem, npy

TABLE = pd.DataFrame(TICKETS)[["id", "text"]]
COUNTS = np.array([[3, 1, 0], [0, 1, 4], [2, 1, 0]], np.float32)
UCI = "3\n3\n6\n1 1 3\n1 2 1\n2 2 1\n2 3 4\n3 1 2\n3 2 1\n"


def written(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


TEXT_FILES = {
    "t.csv": TABLE.to_csv(index=False).encode(),
    "t.tsv": TABLE.to_csv(index=False, sep="\t").encode("utf-16"),
    "t.xlsx": written(lambda file: TABLE.to_excel(file, index=False)),
    "t.json": orjson.dumps(TICKETS),
    "t.jsonl.gz": gzip.compress(b"\n".join(map(orjson.dumps, TICKETS))),
    "t.txt.xz": lzma.compress("\n".join(TABLE["text"]).encode()),
    "t.zip": zipped({f"{ticket['id']}.txt": ticket["text"] for ticket in TICKETS}),
    "t.parquet": written(TABLE.to_parquet),
    "t.arrow": written(TABLE.to_feather),
}
MATRIX_FILES = {
    "m.npy": npy(COUNTS),
    "m.npz": written(lambda file: sparse.save_npz(file, sparse.csr_array(COUNTS))),
    "m.mtx": written(lambda file: matrix_market.mmwrite(file, sparse.coo_array(COUNTS))),
    "docword.m.txt": UCI.encode(),
    "m.svm": b"1 0:3 1:1\n1 1:1 2:4\n1 0:2 1:1\n",
    "m.fvecs": b"".join(np.int32(3).tobytes() + row.tobytes() for row in COUNTS),
}


@pytest.mark.parametrize("name", [*TEXT_FILES, *MATRIX_FILES])
def test_a_file_is_read_as_a_bare_body_and_from_a_form(service, name):
    content = (TEXT_FILES | MATRIX_FILES)[name]
    for request in ({"content": content}, {"files": {"file": (name, content)}}):
        corpus = service.http.post("/v1/corpora", **request).json()
        assert corpus["n_documents"] == (3 if name in MATRIX_FILES else 6)
        added = service.http.post(f"/v1/corpora/{corpus['id']}/documents", **request).json()
        document = service.get(f"/v1/corpora/{corpus['id']}/documents/{added['ids'][1]}")
        if name in TEXT_FILES:
            assert document["text"] == TICKETS[1]["text"]
        else:
            expected = {"indices": [1, 2], "values": [1, 4]}
            assert document.get("vector") == [0, 1, 4] or document["sparse"] == expected


def test_a_bag_of_words_keeps_its_vocabulary_and_takes_no_other(service):
    def bag(terms):
        return zipped({"docword.m.txt": UCI, "vocab.m.txt": "\n".join(terms)})

    corpus = service.upload(bag(["tide", "water", "river"]), "application/zip")["id"]
    model = service.fit(corpus=corpus, n_clusters=2)
    first_terms = {one["size"]: one["terms"][0] for one in service.items(f"{model}/clusters")}
    assert first_terms == {2: "tide", 1: "river"}
    assert service.get(f"{model}/centroids")["terms"] == ["tide", "water", "river"]
    response = service.http.post(f"/v1/corpora/{corpus}/documents", content=bag(["a", "b", "c"]))
    assert_problem(response, 422, "invalid_document", "vocabulary")
