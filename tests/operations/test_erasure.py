"""After a purge, a search of every stored byte finds nothing of the documents."""

import shutil
import zlib

import pytest
from redis import Redis
from tests.service.support import NPY, found_ids, npy, random_rows, settled
from tests.service.test_uploads import UCI, zipped

from spherule.service.records import new_id
from spherule.service.settings import Settings

SECRETS = ["zebulon", "quixotry", "secret-id", "private-note", "4915112345678", "parcelled"]
KEPT = [
    {"id": f"kept-{n}", "text": f"{subject} number {n}", "metadata": {"owner": "other"}}
    for n in range(600)
    for subject in [["the card payment was declined", "my parcel came late"][n % 2]]
]
PRIVATE = [
    {"id": id_, "text": text, "metadata": {"owner": "her", "note": "private-note"}}
    for id_, text in [
        *((f"secret-id-{n}", "Zebulon Quixotry parcelled parcelled parcelled") for n in range(500)),
        ("4915112345678", "Zebulon"),
        ("secret-id-empty", ""),
    ]
]


def stored_bytes(service):
    """Every file, with Redis's own, and every value in Redis, unpacked."""
    for path in service.data_dir.rglob("*"):
        try:
            yield path.name, path.read_bytes()
        except (IsADirectoryError, FileNotFoundError):
            continue
    redis = Redis.from_url(Settings(data_dir=service.data_dir).redis_address)
    readers = {
        b"string": lambda key: [redis.get(key) or b""],
        b"list": lambda key: redis.lrange(key, 0, -1),
        b"hash": lambda key: [
            zlib.decompress(value) if name == b"body" else value
            for name, value in redis.hgetall(key).items()
        ],
    }
    for key in redis.scan_iter("spherule:*"):
        yield key.decode(), b"".join(readers.get(redis.type(key), lambda key: [])(key))


def places_with(service, needles):
    return {
        (name, needle)
        for name, content in stored_bytes(service)
        for needle in needles
        if (needle.encode() in content.lower() if isinstance(needle, str) else needle in content)
    }


def purge(service, corpus, **which):
    response = service.http.post(f"/v1/corpora/{corpus}/delete", json=which | {"purge": True})
    assert response.status_code == 202
    assert response.headers["location"] == f"/v1/jobs/{response.json()['id']}"
    assert service.wait(response.json())["status"] == "succeeded", service.log.read_text()
    return response.json()["n_deleted"]


@pytest.fixture
def service(large):
    """Its data directory holds little else, so the search is quick."""
    return large


def test_purged_texts_leave_no_byte_behind(service):
    corpus = service.post("/v1/corpora", documents=PRIVATE[-2:] + KEPT)["id"]
    path, keyed = f"/v1/corpora/{corpus}/documents", {"Idempotency-Key": corpus}
    assert service.http.post(path, json={"documents": PRIVATE[:-2]}, headers=keyed).is_success
    model = service.fit(corpus=corpus, n_clusters=3)
    settled(service, model)
    assert "zebulon" in str(service.get(f"{model}/clusters")).lower()
    # What crashes leave between publishing a folder and naming it.
    folder = service.data_dir / "corpora" / corpus
    shutil.copytree(max(folder.glob("segment_*")), folder / new_id("segment"))
    shutil.copytree(folder, folder.with_name(new_id("corpus")))
    saved = service.data_dir / model.removeprefix("/v1/")
    shutil.copytree(saved, saved.with_name(new_id("model")))
    found = places_with(service, SECRETS)
    assert {needle for _, needle in found} == set(SECRETS)
    for place in ("vocabulary", "aof", "receipt", "spherule:model", "manifest"):
        assert any(place in name for name, _ in found), place

    earlier = service.post("/v1/jobs", corpus=corpus, n_clusters=3)
    assert purge(service, corpus, filter={"owner": "her"}) == len(PRIVATE)
    assert service.wait(earlier)["status"] == "succeeded"
    assert places_with(service, SECRETS) == set()
    clusters = str(service.get(f"{model}/clusters")).lower()
    assert "parcel" in clusters
    assert not any(secret in clusters for secret in SECRETS)
    assert set(found_ids(service, model, "parcels", top_k=300)) == {d["id"] for d in KEPT[1::2]}
    [unknown] = service.post(f"{model}/assign", documents=["Zebulon"])["assignments"]
    assert unknown["cluster"] is None
    again = service.http.post(path, json={"documents": PRIVATE[:-2]}, headers=keyed)
    assert again.json()["code"] == "already_applied"


def test_purged_vectors_leave_no_byte_behind_even_if_deleted_earlier(service):
    rows = random_rows(1500, 16, seed=77)
    corpus = service.upload(npy(rows), NPY)["id"]
    settled(service, model := service.fit(corpus=corpus, n_clusters=4))
    [old_index] = (service.data_dir / "corpora" / corpus).glob("index_*")
    needles = [rows[3].tobytes(), rows[4].tobytes()]
    service.post(f"/v1/corpora/{corpus}/delete", ids=["3", "4"])
    assert len(places_with(service, needles)) == 2
    assert purge(service, corpus, ids=["3"]) == 0
    assert places_with(service, needles) == set()
    assert not old_index.exists()
    assert found_ids(service, model, rows[5].tolist(), top_k=1, score="cosine") == ["5"]


def test_a_change_of_metadata_keeps_nothing_of_the_next_document(service):
    documents = [*KEPT[:51], {"id": "hers", "text": "Xanthippe's card"}, *KEPT[51:]]
    corpus = service.post("/v1/corpora", documents=documents)["id"]
    changes = {"documents": [{"id": "kept-50", "metadata": {"owner": "another"}}]}
    service.http.patch(f"/v1/corpora/{corpus}/documents", json=changes).raise_for_status()
    holders = (service.data_dir / "corpora" / corpus).glob("segment_*/documents.arrows")
    assert sum(b"Xanthippe" in path.read_bytes() for path in holders) == 1
    purge(service, corpus, ids=["hers"])
    assert places_with(service, ["xanthippe"]) == set()


def test_a_bag_of_words_loses_the_terms_that_only_they_counted(service):
    bag = zipped({"docword.m.txt": UCI, "vocab.m.txt": "tide\nwater\nxylophagous"})
    corpus = service.upload(bag, "application/zip")["id"]
    model = service.fit(corpus=corpus, n_clusters=2)
    assert places_with(service, ["xylophagous"])
    purge(service, corpus, ids=["1"])
    assert places_with(service, ["xylophagous"]) == set()
    assert service.get(f"{model}/centroids")["terms"] == ["tide", "water", ""]
    assert service.upload(bag, "application/zip", f"/v1/corpora/{corpus}/documents")["n_added"] == 3


def test_every_document_can_be_purged(service):
    model = service.fit(documents=["aardwolf burrow", "aardwolf diet", "numbat"], n_clusters=2)
    purge(service, service.get(model)["corpus"], ids=["0", "1", "2"])
    assert places_with(service, ["aardwolf", "numbat"]) == set()
    assert [one["size"] for one in service.items(f"{model}/clusters")] == [0, 0]


def test_a_deletion_that_is_sent_again_spares_a_later_document(service):
    corpus = f"/v1/corpora/{service.post('/v1/corpora', documents=['one text'])['id']}"
    request = {"json": {"ids": ["later"]}, "headers": {"Idempotency-Key": corpus}}
    assert service.http.post(f"{corpus}/delete", **request).json() == {"n_deleted": 0}
    service.post(f"{corpus}/documents", documents=[{"id": "later", "text": "another"}])
    assert service.http.post(f"{corpus}/delete", **request).json() == {"n_deleted": 0}
    assert service.get(corpus)["n_documents"] == 2
