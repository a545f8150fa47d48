"""Refusals and large uploads, by an API that the system holds to little memory and CPU time."""

import gzip
import io
import math
import sys
from itertools import chain, repeat

import numpy as np
import orjson
import psutil
import pytest
from bench.service import Service
from tests.service.support import NPY, TICKETS, assert_problem, npy, random_rows

from spherule.service.settings import Settings

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It limits another process.")

SPARE_BYTES, SPARE_SECONDS = 256 << 20, 5


def header(shape):
    described = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), described)
    return file.getvalue()


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    # Arrow's own allocator reserves a gigabyte at a time, which the cap would count.
    with Service(tmp_path_factory.mktemp("capped"), ARROW_DEFAULT_MEMORY_POOL="system") as service:
        service.model = service.fit(documents=TICKETS, n_clusters=2)
        service.post(f"{service.model}/search", queries=["card"])
        yield service


@pytest.fixture
def capped(running):
    api = running.api_process()
    seconds = math.ceil(sum(api.cpu_times()[:2])) + SPARE_SECONDS
    api.rlimit(psutil.RLIMIT_DATA, (api.memory_info().data + SPARE_BYTES, psutil.RLIM_INFINITY))
    api.rlimit(psutil.RLIMIT_CPU, (seconds, psutil.RLIM_INFINITY))
    yield running
    assert running.api_process() == api


UPLOADS = {
    "a huge shape": (lambda: header((10**9, 10**3)) + bytes(64), "unreadable_file", ""),
    "a bomb": (lambda: gzip.compress(bytes(1 << 24)) * 40, "limit_exceeded", "unpacks"),
    "deep nesting": (lambda: b'[{"text":"a","b":' + b"[" * 10**6, "limit_exceeded", "nest"),
    "long vectors": (lambda: npy(np.ones((1, 70_000), "f4")), "limit_exceeded", "max_columns"),
    "a huge matrix": (
        lambda: b"%%MatrixMarket matrix coordinate real general\n2000000000 9 2000000000\n1 1 1\n",
        None,
        "",
    ),
}


@pytest.mark.parametrize("case", UPLOADS)
def test_an_upload_past_a_limit_is_refused(capped, case):
    make, code, mentioning = UPLOADS[case]
    response = capped.http.post("/v1/corpora", content=make())
    assert_problem(response, 422, code or response.json()["code"], mentioning)
    assert "allocate" not in response.text


@pytest.mark.parametrize(
    ("path", "body", "setting"),
    [
        ("{model}/search", {"queries": ["card"], "top_k": 10**9}, "max_top_k"),
        ("{model}/assign", {"documents": ["a"] * 100_001}, "max_queries"),
        ("{model}/assign", {"documents": [[0]] * 10_000_000}, "max_queries"),
        ("/v1/jobs", {"documents": TICKETS, "n_clusters": 10**9}, "max_clusters"),
    ],
)
def test_a_request_past_a_limit_is_refused(capped, path, body, setting):
    response = capped.http.post(path.format(model=capped.model), content=orjson.dumps(body))
    assert_problem(response, 422, "limit_exceeded", setting)


@pytest.mark.parametrize("in_form", [False, True])
def test_an_upload_larger_than_the_memory_is_stored(capped, in_form):
    rows, n_copies = random_rows(256, 1024), 320
    parts = chain([header((256 * n_copies, 1024))], repeat(rows.tobytes(), n_copies))
    opening = b'--edge\r\nContent-Disposition: form-data; name="file"; filename="a.npy"\r\n\r\n'
    form = chain([opening], parts, [b"\r\n--edge--\r\n"]), "multipart/form-data; boundary=edge"
    corpus = f"/v1/corpora/{capped.upload(*(form if in_form else (parts, NPY)))['id']}"
    assert n_copies * rows.nbytes > SPARE_BYTES
    assert np.array_equal(np.float32(capped.get(f"{corpus}/documents/81919")["vector"]), rows[-1])
    assert capped.http.delete(corpus).is_success


def test_fields_that_few_documents_have_take_no_memory_and_are_limited(capped):
    def add(first):
        metadata = {f"field {number}": number for number in range(first, first + 600)}
        return capped.http.post(path, json={"documents": [{"vector": [1], "metadata": metadata}]})

    path = f"/v1/corpora/{capped.upload(npy(random_rows(200_000, 1)), NPY)['id']}/documents"
    assert add(0).is_success
    assert_problem(add(600), 422, "limit_exceeded", "1,200 metadata fields")
    assert capped.get(f"{path}/200000")["metadata"]["field 599"] == 599


def test_by_default_a_fit_may_use_less_than_the_machine_has():
    assert 0 < Settings().max_fit_bytes < psutil.virtual_memory().total
