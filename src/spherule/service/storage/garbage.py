"""Removing the copies that a purge must not leave: folders of crashes, and Redis's own files."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from spherule.errors import InstallationError
from spherule.service.records import Corpus, Model
from spherule.service.storage import disk
from spherule.service.storage.connection import RedisRefusedError
from spherule.service.storage.store import TRASH, Store, Transaction

POLL_SECONDS = 0.05
BUSY = ("aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress")
NOT_REWRITTEN = (
    "The documents are gone from the data directory and from Redis's keys, but Redis did "
    "not rewrite its own files ({}). Have its operator run BGREWRITEAOF."
)


def discard_unnamed(store: Store, corpus_id: str) -> None:
    """Discard the folders that no record names.

    Writers and jobs publish folders before they commit, so the caller must have locked them out.
    """
    # A fit's sample queries are published with no lock. They are not documents, so they can stay.
    found = [
        path for path in store.corpus_folder(corpus_id).glob("*_*") if not path.match("samples_*")
    ]
    abandoned = [*_unnamed_models(store, corpus_id), *_unnamed_corpora(store)]

    def change(transaction: Transaction) -> None:
        corpus = transaction.get(Corpus, corpus_id)
        for folder in (*abandoned, *(path for path in found if path.name not in corpus.folders)):
            transaction.discard(folder)
        transaction.put(corpus)  # This aborts any commit that a timed-out writer left in flight.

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
    """Uploads that died before their commit. One that was sent again copies a live corpus."""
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


def rewrite_redis_files(store: Store) -> None:
    """Redis's files hold every value that a key has had since they were last rewritten."""
    try:
        # A rewrite that is already under way began too early, so wait for it and start another.
        if _wait_until_idle(store)["aof_enabled"]:
            _rewrite(store, store.redis.bgrewriteaof, "aof_last_bgrewrite_status")
        if store.redis.config_get("save").get("save"):
            _rewrite(store, store.redis.bgsave, "rdb_last_bgsave_status")
    except RedisRefusedError as error:
        raise InstallationError(NOT_REWRITTEN.format(error.__cause__)) from None


def _rewrite(store: Store, start: Callable[[], object], status: str) -> None:
    try:
        start()
    except RedisRefusedError as error:
        if "already in progress" not in str(error.__cause__):
            raise
    if _wait_until_idle(store)[status] != "ok":
        raise InstallationError(NOT_REWRITTEN.format("its log has the cause"))


def _wait_until_idle(store: Store) -> dict[str, int | str]:
    while any(map((state := store.redis.info("persistence")).get, BUSY)):
        time.sleep(POLL_SECONDS)
    return state
