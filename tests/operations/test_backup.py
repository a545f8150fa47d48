import stat
import subprocess
import zipfile

import pytest
from bench.parts import redis_of
from bench.service import SPHERULE, Service
from tests.service.support import NPY, TICKETS, corpus_of, npy, random_rows

from spherule.errors import InUseError, UnknownVersionError, UnreadableFileError
from spherule.service.settings import Settings
from spherule.service.storage import backups
from spherule.service.storage.store import Store


def run(service, command, file):
    command = [*SPHERULE, command, file, "--data-dir", service.data_dir]
    as_under_cron = service.environment | {"TMPDIR": "/var/tmp"}
    return subprocess.run(command, env=as_under_cron, capture_output=True, text=True)


def store_of(service):
    return Store(Settings(data_dir=service.data_dir, redis_url=None))


@pytest.fixture(scope="module")
def empty(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("empty"), "--workers", "0") as service:
        yield service


def test_a_backup_of_a_running_service_moves_everything(tmp_path):
    def everything(service):
        reads = [f"{m}/{part}" for m in models for part in ("clusters", "assignments", "centroids")]
        return [
            *(service.get(f"/v1/{kind}") for kind in ("corpora", "aliases")),
            *map(service.get, reads),
            service.post("/v1/models/live/search", queries=["parcel"], include=["text"]),
        ]

    file, old, new = tmp_path / "backup.zip", tmp_path / "old", tmp_path / "new"
    old.mkdir(), new.mkdir()
    with Service(old) as service:
        dense = service.upload(npy(random_rows(300, 8)), NPY)["id"]
        models = [
            service.fit(documents=TICKETS, n_clusters=2),
            service.fit(corpus=dense, n_clusters=3),
        ]
        service.http.put("/v1/aliases/live", json={"model": service.get(models[0])["id"]})
        service.post(f"{corpus_of(service, models[0])}/documents", documents=["a late parcel"])
        before = everything(service)
        endless = service.post("/v1/jobs", corpus=dense, n_clusters=3, n_init=1_000_000)
        queued = service.post("/v1/jobs", corpus=dense, n_clusters=3)
        assert run(service, "backup", file).returncode == 0
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        assert "holds data" in run(service, "restore", file).stderr

    restored = Service(new)
    assert run(restored, "restore", file).returncode == 0
    with restored:
        restored.post(f"/v1/jobs/{endless['id']}/cancel")
        assert everything(restored) == before
        assert restored.wait(queued)["status"] == "succeeded"


def test_keys_and_folders_of_any_kind_are_carried(empty, tmp_path):
    store, redis = store_of(empty), redis_of(empty)
    file = store.data_dir / "maps" / "a" / "b" / "points.npy"
    file.parent.mkdir(parents=True)
    file.write_bytes(b"\xff\x00")
    redis.zadd("spherule:z", {"a": 2.5, "b": -1})
    redis.hset("spherule:h", mapping={"a": b"\xff", "b": ""})
    redis.rpush("spherule:l", b"\x00", b"\x01")
    redis.set("spherule:s", "soon gone", ex=1000)
    backups.back_up(store, tmp_path / "backup.zip")
    with pytest.raises(InUseError, match="exists"):
        backups.back_up(store, tmp_path / "backup.zip")

    file.unlink()
    redis.delete(*(f"spherule:{name}" for name in "zhls"))
    backups.restore(store, tmp_path / "backup.zip")
    assert file.read_bytes() == b"\xff\x00"
    assert redis.zrange("spherule:z", 0, -1, withscores=True) == [(b"b", -1), (b"a", 2.5)]
    assert redis.hgetall("spherule:h") == {b"a": b"\xff", b"b": b""}
    assert redis.lrange("spherule:l", 0, -1) == [b"\x00", b"\x01"]
    assert 0 < redis.ttl("spherule:s") <= 1000


def test_files_outlast_their_deletion_while_a_backup_reads_them(empty):
    store, corpus = store_of(empty), empty.post("/v1/corpora", documents=["text"])["id"]
    with store.keeping_files():
        assert empty.http.delete(f"/v1/corpora/{corpus}").is_success
        assert store.corpus_folder(corpus).exists()
    store.sweep()
    assert not store.corpus_folder(corpus).exists()


@pytest.mark.parametrize(
    ("members", "error"),
    [
        ({"data/../outside/file": ""}, UnreadableFileError),
        ({"data/installation/manifest.json": ""}, UnreadableFileError),
        ({"redis.jsonl": '["rq:queues", "set", -1, ["YQ=="]]'}, UnreadableFileError),
        ({"redis.jsonl": '["spherule:a", "string"'}, UnreadableFileError),
        ({"manifest.json": '{"format_version": 99}'}, UnknownVersionError),
        (None, UnreadableFileError),
    ],
)
def test_a_damaged_or_foreign_backup_changes_nothing(empty, tmp_path, members, error):
    sound = {"manifest.json": '{"format_version": 1}', "redis.jsonl": "", "data/new/file": "a"}
    with zipfile.ZipFile(file := tmp_path / "backup.zip", "w") as archive:
        for name, content in (sound | (members or {})).items():
            archive.writestr(name, content)
    if members is None:
        file.write_bytes(file.read_bytes()[:-30])
    before = sorted(empty.data_dir.parent.rglob("*"))
    with pytest.raises(error):
        backups.restore(store_of(empty), file)
    assert sorted(empty.data_dir.parent.rglob("*")) == before
