"""Corpora that are fitted as shards: a block at a time, or on a real Dask cluster."""

import io
import shutil

import numpy as np
import orjson
import pytest
from bench.service import Service, wait_until
from distributed import Client, LocalCluster
from scipy import sparse
from sklearn.metrics import adjusted_rand_score
from tests.engine.oracles import mixture
from tests.service.support import NPY, assert_problem, found_ids, npy, random_rows, settled, unit

from spherule.errors import LimitExceededError
from spherule.options import ModelOptions
from spherule.service.corpus import blocks
from spherule.service.model import sharding, sizing
from spherule.service.records import Corpus, StoredSegment
from spherule.service.settings import Settings
from spherule.service.storage import disk
from spherule.text import Vocabulary

ROWS, GROUPS = mixture(12_000, 48, 6, noise=0.3)
ROWS = ROWS.astype(np.float32)
SUBJECTS = ["card payment declined bank", "parcel delivery late courier", "login password reset"]


def texts_on_subjects(n_texts):
    rng = np.random.default_rng(0)
    words = [subject.split() for subject in SUBJECTS]
    return [" ".join([*rng.choice(words[n % 3], 12), f"Code{n % 700}"]) for n in range(n_texts)]


def in_three_segments(service):
    corpus = service.upload(npy(ROWS[:5000]), NPY)["id"]
    for part in (ROWS[5000:5001], ROWS[5001:]):
        service.upload(npy(part), NPY, f"/v1/corpora/{corpus}/documents")
    service.post(f"/v1/corpora/{corpus}/delete", ids=["7", "9000"])
    return corpus


def labels_of(service, model):
    return [item["cluster"] for item in service.items(f"{model}/assignments", limit=10_000)]


def test_large_segments_are_fitted_as_shards(large):
    model = large.fit(corpus=in_three_segments(large), n_clusters=6)
    assert large.get(model)["options"]["algorithm"] == "coreset"
    assert adjusted_rand_score(labels_of(large, model), np.delete(GROUPS, [7, 9000])) > 0.99
    assert found_ids(large, model, ROWS[9001].tolist(), top_k=1, score="cosine") == ["9001"]


def test_a_small_corpus_or_an_algorithm_that_needs_it_is_fitted_whole(large, service):
    small, whole = ({"documents": ROWS[:300].tolist(), "n_clusters": 6} for _ in range(2))
    assert labels_of(large, large.fit(**small)) == labels_of(service, service.fit(**whole))
    model = large.fit(corpus=in_three_segments(large), n_clusters=6, algorithm="hartigan")
    assert large.get(model)["options"]["algorithm"] == "hartigan"


def test_many_texts_are_vectorised_in_blocks(large):
    texts = [*texts_on_subjects(15_000), "!!!"]
    corpus = large.upload(orjson.dumps(texts), "application/json")["id"]
    model = large.fit(corpus=corpus, n_clusters=3)
    described = large.get(model)
    assert described["options"]["algorithm"] == "coreset"
    assert "'15000'" in described["warnings"][0]
    found = [set(one["terms"][:3]) for one in large.items(f"{model}/clusters")]
    assert all(any(terms <= set(subject.split()) for terms in found) for subject in SUBJECTS)
    assert found_ids(large, model, texts[4], top_k=1, recall=1) == ["4"]
    large.post(f"/v1/corpora/{corpus}/documents", documents=["zebra crossing", "zebra card"])
    assert large.get(large.fit(from_model=described["id"]))["changes"]["kept"] == [0, 1, 2]


def test_a_vocabulary_learned_in_batches_is_that_of_the_whole():
    texts = texts_on_subjects(2000)
    whole, _ = Vocabulary.fit(texts)
    assert Vocabulary.learn(lambda: (texts[:700], [], texts[700:])).to_bytes() == whole.to_bytes()


@pytest.fixture(scope="module")
def cluster():
    on_loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    scheduler = {"dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=2, threads_per_worker=1, scheduler_kwargs=scheduler, **on_loopback
    ) as running:
        yield running


@pytest.fixture(scope="module")
def on_dask(tmp_path_factory, cluster):
    settings = {
        "SPHERULE_DASK_SCHEDULER": cluster.scheduler_address,
        "SPHERULE_MAX_FIT_BYTES": 4_000_000,
    }
    with Service(tmp_path_factory.mktemp("dask"), **settings) as running:
        yield running


def test_dask_gives_the_model_of_local_shards(on_dask, large, cluster):
    options = {"n_clusters": 6, "algorithm": "lloyd"}
    before = cluster.scheduler.n_tasks
    there, here = (
        labels_of(one, one.fit(corpus=in_three_segments(one), **options))
        for one in (on_dask, large)
    )
    assert there == here
    assert cluster.scheduler.n_tasks > before


def test_a_fit_on_dask_reports_and_can_be_canceled(on_dask, cluster):
    with Client(cluster, set_as_default=False) as client:
        corpus = in_three_segments(on_dask)
        job = on_dask.post("/v1/jobs", corpus=corpus, n_clusters=99, algorithm="lloyd", n_init=99)
        path = f"/v1/jobs/{job['id']}"
        wait_until(lambda: on_dask.get(path)["progress"]["iteration"] > 0)
        assert any(client.has_what().values())
        assert on_dask.post(f"{path}/cancel")["status"] == "canceled"
        wait_until(lambda: not cluster.scheduler.tasks, 20)


@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_a_segment_too_large_for_one_index_gets_several(on_dask, kind):
    rows = random_rows(30_000, 12)
    if kind == "sparse":
        rows[:, 1:] *= abs(rows[:, 1:]) > 0.6
        sparse.save_npz(packed := io.BytesIO(), sparse.csr_array(rows))
    content = (npy(rows), NPY) if kind == "dense" else (packed.getvalue(), "application/x-npz")
    corpus = on_dask.upload(*content)["id"]
    settled(on_dask, model := on_dask.fit(corpus=corpus, n_clusters=6))
    assert len(list((on_dask.data_dir / "corpora" / corpus).glob("index_*/index*"))) > 1
    on_dask.post(f"/v1/corpora/{corpus}/delete", ids=["29999"])
    for row in (0, 17_000, 29_998):
        best = np.argsort(-(unit(rows[:-1]) @ rows[row]), kind="stable")[1:6]
        query = {"id": str(row), "exclude": [str(row)]}
        found = found_ids(on_dask, model, query, top_k=5, score="cosine", recall=1)
        assert found == list(map(str, best))


def test_a_fit_that_would_not_fit_in_memory_is_refused(on_dask):
    corpus = on_dask.upload(npy(ROWS), NPY)["id"]
    response = on_dask.http.post("/v1/jobs", json={"corpus": corpus, "n_clusters": 5000})
    assert_problem(response, 422, "limit_exceeded", "max_fit_bytes")


@pytest.mark.parametrize("where", ["large", "on_dask"])
def test_refits_and_updates_of_a_large_corpus_read_shards(request, where):
    service = request.getfixturevalue(where)
    model = service.fit(corpus=in_three_segments(service), n_clusters=6)
    labels, heir = labels_of(service, model), service.fit(from_model=service.get(model)["id"])
    assert service.get(heir)["options"]["algorithm"] == "coreset"
    assert labels_of(service, heir) == labels

    added = [{"vector": row, "weight": 1000} for row in (ROWS[:20] + 0.2).tolist()]
    job = service.wait(service.post(f"{heir}/updates", documents=added, decay=0.5))
    updated = f"/v1/models/{job['model']}"
    before, after = (
        np.array(service.get(f"{path}/centroids")["centroids"]) for path in (heir, updated)
    )
    assert not np.allclose(before, after, atol=1e-3)
    rows = np.vstack([np.delete(ROWS, [7, 9000], axis=0), ROWS[:20] + 0.2])
    cosines, weights = unit(rows) @ after.T, np.repeat([1, 1000], [11_998, 20])
    assert labels_of(service, updated) == cosines.argmax(axis=1).tolist()
    expected = np.average(cosines.max(axis=1), weights=weights)
    assert service.get(updated)["mean_similarity"] == pytest.approx(expected, abs=1e-5)


def test_an_update_passes_over_a_shard_that_the_metric_cannot_read(on_dask):
    corpus = on_dask.upload(npy(abs(ROWS)), NPY)["id"]
    model = on_dask.fit(corpus=corpus, n_clusters=6, metric="kl")
    on_dask.upload(npy(-abs(ROWS[:2000])), NPY, f"/v1/corpora/{corpus}/documents")
    job = on_dask.wait(on_dask.post(f"{model}/updates", documents=abs(ROWS[:1]).tolist()))
    is_unassigned = [label is None for label in labels_of(on_dask, f"/v1/models/{job['model']}")]
    assert np.flatnonzero(is_unassigned).tolist() == list(range(12_000, 14_000))


def test_short_texts_are_sized_by_their_embeddings():
    settings, segment = Settings(max_fit_bytes=100 << 20), {"name": "", "revision": 1}
    texts = Corpus(id="", kind="text", n_documents=100_000, n_rows=100_000)
    texts = texts.but(segments=[StoredSegment(n_entries=100_000, n_bytes=5 << 20, **segment)])
    as_terms, embedded = ModelOptions.of(features="tfidf"), ModelOptions.of(features="embedding")
    assert not sizing.is_sharded(settings, texts, as_terms)
    assert sizing.is_sharded(settings, texts, embedded)
    sizing.require_memory(settings, texts, embedded, 1000, sharded=True)
    with pytest.raises(LimitExceededError, match="max_fit_bytes"):
        sizing.require_memory(settings, texts, embedded, 1000, sharded=False)


def test_rows_for_dask_outlive_the_folder_that_they_came_from(tmp_path):
    home, live = tmp_path / "corpus", np.arange(12_000) != 7
    (folder := home / "rows").mkdir(parents=True)
    disk.write_manifest(
        folder, n_columns=blocks.write_live(folder, [blocks.Block(np.arange(12_000), ROWS)], live)
    )
    opened = blocks.Block.load(folder)
    for copy in ("linked", "written"):
        sharding.copy_block(opened, home, tmp_path / copy, live)
        shutil.rmtree(folder, ignore_errors=True)
        assert np.array_equal(blocks.Block.load(tmp_path / copy).rows, ROWS[live])
