"""Copies that no record leads to: folders that a crash left, kept replies, and Redis's history."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from redis import Redis, ResponseError

from spherule.errors import InstallationError
from spherule.service.records import Corpus, Model
from spherule.service.storage import disk
from spherule.service.storage.receipts import RECEIPTS
from spherule.service.storage.store import TRASH, Store, Transaction

POLL_SECONDS = 0.05
BUSY = ("aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress")


def discard_unnamed(store: Store, corpus_id: str) -> None:
    """The caller keeps out the corpus's writers and jobs, which publish before they commit."""
    # A fit's sample queries are not documents, and are published with no lock.
    found = [
        path for path in store.corpus_folder(corpus_id).glob("*_*") if not path.match("samples_*")
    ]
    abandoned = [*_unnamed_models(store, corpus_id), *_unnamed_corpora(store)]

    def change(transaction: Transaction) -> None:
        corpus = transaction.get(Corpus, corpus_id)
        for folder in (*abandoned, *(path for path in found if path.name not in corpus.folders)):
            transaction.discard(folder)
        transaction.put(corpus)  # So that a write that gave up on Redis cannot commit after all.

    store.transact(change)


def _unnamed_models(store: Store, corpus_id: str) -> Iterator[Path]:
    for folder in store.data_dir.glob("models/*"):
        with suppress(FileNotFoundError):
            if (
                not store.find(Model, folder.name)
                and disk.read_manifest(folder)["corpus"] == corpus_id
            ):
                yield folder


def _unnamed_corpora(store: Store) -> Iterator[Path]:
    """An upload that died just before its commit was usually sent again, so it is a copy."""
    for folder in store.data_dir.glob("corpora/*"):
        with suppress(FileNotFoundError, BlockingIOError), disk.locked(folder, wait=False):
            if any(folder.iterdir()) and not store.find(Corpus, folder.name):
                yield folder


def require_swept(store: Store, corpus_id: str) -> None:
    if left := [folder for folder in store.members(TRASH) if corpus_id in Path(folder).parts]:
        raise InstallationError(
            f"{left[0]} in the data directory could not be removed. Check who may write there, "
            "and purge again."
        )


def forget_replies(store: Store, corpus_id: str) -> None:
    """They list ids and warnings. The rest of a receipt stays, so a retry still has no effect."""
    for key in store.redis.scan_iter(f"{RECEIPTS}*", count=1000):
        if store.redis.hget(key, "record") == corpus_id.encode():
            store.redis.hdel(key, "body")


def rewrite_redis_files(redis: Redis) -> None:
    """Redis's files hold every value that a key has had since they were last written whole."""
    try:
        rewrites = {}
        if _when_idle(redis)["aof_enabled"]:  # One that was under way began too early.
            rewrites["aof_last_bgrewrite_status"] = redis.bgrewriteaof
        if redis.config_get("save").get("save"):
            rewrites["rdb_last_bgsave_status"] = redis.bgsave
        for status, start in rewrites.items():
            try:
                start()
            except ResponseError as error:
                if "already in progress" not in str(error):
                    raise
            if _when_idle(redis)[status] != "ok":
                raise ResponseError("its log has the cause")
    except ResponseError as error:
        raise InstallationError(
            "The documents are gone from the data directory and from Redis's keys, but Redis did "
            f"not rewrite its own files ({error}). Have its operator run BGREWRITEAOF."
        ) from None


def _when_idle(redis: Redis) -> dict[str, object]:
    while any(map((state := redis.info("persistence")).get, BUSY)):
        time.sleep(POLL_SECONDS)
    return state
