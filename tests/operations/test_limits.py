import asyncio
import gzip
import io
import json
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tests.service.support import NPY, TICKETS, assert_problem

from spherule import formats
from spherule.errors import LimitExceededError
from spherule_app.shortcut import Turns

NDJSON = "application/x-ndjson"


def nested(depth):
    return "[" * depth + "]" * depth


@pytest.mark.parametrize("depth", [21, 300, 2_000, 200_000])
@pytest.mark.parametrize(
    ("path", "media_type", "template"),
    [
        ("/v1/corpora", NDJSON, '{"text": "a", "notes": %s}'),
        ("/v1/corpora", "application/json", '{"documents": [{"text": "a", "notes": %s}]}'),
        ("/v1/jobs", "application/json", '{"documents": [{"text": "a", "metadata": {"a": %s}}]}'),
    ],
)
def test_deep_nesting_is_refused_by_name(service, path, media_type, template, depth):
    body, headers = template % nested(depth), {"Content-Type": media_type}
    response = service.http.post(path, content=body, headers=headers)
    assert_problem(response, 422, "limit_exceeded", "max_nesting")


def test_nesting_up_to_the_limit_is_stored_and_a_patch_cannot_pass_it(service):
    def changes(depth):
        return [{"id": "a", "metadata": {"notes": json.loads(nested(depth))}}]

    corpus = service.post("/v1/corpora", documents=[changes(20)[0] | {"text": "a"}])["id"]
    path = f"/v1/corpora/{corpus}/documents"
    response = service.http.patch(path, json={"documents": changes(21)})
    assert_problem(response, 422, "limit_exceeded", "max_nesting")
    assert service.get(f"{path}/a")["metadata"] == {"notes": nested(20)}


@pytest.mark.parametrize("is_declared", [True, False])
def test_a_large_body_is_refused_by_name(service, is_declared):
    chunks = [b" " * (1 << 19)] * 3
    response = service.http.post("/v1/jobs", content=chunks[0] * 3 if is_declared else iter(chunks))
    assert_problem(response, 413, "body_too_large", "max_json_bytes")


def test_included_texts_count_towards_the_size_of_a_reply(service):
    model = service.fit(documents=[f"{ticket['text']} " * 1000 for ticket in TICKETS], n_clusters=2)
    request = {"queries": ["card"] * 100, "top_k": 3}
    assert len(service.post(f"{model}/search", **request)["results"]) == 100
    response = service.http.post(f"{model}/search", json=request | {"include": ["text"]})
    assert_problem(response, 422, "limit_exceeded", "max_reply_values")


@settings(deadline=None, derandomize=True)
@given(
    items=st.lists(
        st.recursive(st.text('"\\,[]{}a'), lambda inner: st.lists(inner, max_size=3)), min_size=1
    ),
    step=st.integers(1, 9),
)
def test_items_are_counted_across_any_cut(items, step):
    with mock.patch("spherule.formats.readers.json.COUNTED_BYTES", step):
        body = json.dumps({"top_k": 1, "queries": items}).encode()
        assert formats.count_items(body, len(items)) == len(items) - 1


def test_a_small_file_cannot_declare_or_unpack_to_a_huge_one(service):
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**9, 10**3)}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    response = service.http.post(
        "/v1/corpora", content=file.getvalue() + bytes(64), headers={"Content-Type": NPY}
    )
    assert_problem(response, 422, "unreadable_file")
    bomb = gzip.compress(b"a\n" * (1 << 23)) * 20
    assert_problem(service.http.post("/v1/corpora", content=bomb), 422, "limit_exceeded", "unpacks")


def test_the_unpacked_size_can_be_limited(tmp_path):
    (path := tmp_path / "lines.txt.gz").write_bytes(gzip.compress(b"a line\n" * 100))
    assert sum(map(len, formats.read(path, max_unpacked_bytes=700))) == 100
    with pytest.raises(LimitExceededError, match="699"):
        list(formats.read(path, max_unpacked_bytes=699))


def test_a_crowd_of_queries_keeps_its_order_but_lets_a_health_check_by():
    served, queries = [], [f"/v1/models/{n}/assign" for n in range(20)]

    async def app(scope, receive, send):
        served.append(scope["path"])

    async def crowd(turns):
        await asyncio.gather(*(turns({"path": p}, None, None) for p in [*queries, "/healthz"]))

    asyncio.run(crowd(Turns(app)))
    assert served == [queries[0], "/healthz", *queries[1:]]
