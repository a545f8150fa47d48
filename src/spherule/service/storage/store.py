"""Redis and the data directory, as one store.

A write puts its files on disk first. One transaction then makes them visible, by changing the
records that name them.
"""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import orjson
from redis import Redis, RedisError, WatchError
from redis.backoff import NoBackoff
from redis.client import Pipeline
from redis.exceptions import ExecAbortError
from redis.retry import Retry

from spherule.errors import NotFoundError
from spherule.service import metrics
from spherule.service.records import Job, Record
from spherule.service.settings import Settings
from spherule.service.storage import connection, disk
from spherule.service.storage.connection import InDoubtError, translated_errors
from spherule.service.storage.installation import INSTALLATION, Installation

R = TypeVar("R", bound=Record)
T = TypeVar("T")

PREFIX = "spherule:"
TRASH = "spherule:trash"  # The folders that transactions have discarded, for `sweep` to remove.
METRIC_TOTALS = "spherule:metrics"
CHUNK_BYTES = 2 << 20  # Blobs are split, since Redis serves no one else while it handles a value.


def _key(kind: type[Record], id_: str) -> str:
    return f"spherule:{kind.noun}:{id_}"


def _index(kind: type[Record]) -> str:
    return f"spherule:index:{kind.noun}"


class Reader:
    """The reads that a store and a transaction have in common."""

    def __init__(self, redis: Any) -> None:  # redis-py's types mix its sync and async replies.
        self.redis = redis

    def find(self, kind: type[R], id_: str) -> R | None:
        stored = self.redis.get(self.watched(_key(kind, id_)))
        return stored and kind.model_validate(disk.unversioned(stored, id_))

    def get(self, kind: type[R], id_: str) -> R:
        if record := self.find(kind, id_):
            return record
        raise NotFoundError(f"There is no {kind.noun} {id_!r}. It may have been deleted.")

    def find_many(
        self, kind: type[R], ids: list[str], containing: str = "", *, watch: bool = True
    ) -> list[R]:
        """The records that exist. To save parsing, JSON not `containing` a text is skipped."""
        keys = [_key(kind, id_) for id_ in ids]
        if keys and watch:
            self.watched(*keys)
        return [
            kind.model_validate(disk.unversioned(content, id_))
            for id_, content in zip(ids, self.redis.mget(keys) if keys else [], strict=True)
            if content and containing.encode() in content
        ]

    def page(
        self, kind: type[R], cursor: str | None = None, limit: int | None = None
    ) -> tuple[list[R], str | None]:
        """The records after a cursor in order of id, and the cursor of the next page."""
        found = self.redis.zrangebylex(
            self.watched(_index(kind)), f"({cursor or ''}", "+", 0, limit + 1 if limit else -1
        )
        ids = [id_.decode() for id_ in found[:limit]]
        return self.find_many(kind, ids), ids[-1] if len(found) > len(ids) else None

    def every(self, kind: type[R]) -> list[R]:
        return self.page(kind)[0]

    def ids_at_version(self, kind: type[Record], version: int) -> list[str]:
        """The ids of the records that are stored in a given format version."""
        ids = [id_.decode() for id_ in self.redis.zrange(_index(kind), 0, -1)]
        stored = self.redis.mget([_key(kind, id_) for id_ in ids]) if ids else []
        versions = (content and orjson.loads(content).get("format_version") for content in stored)
        return [id_ for id_, found in zip(ids, versions, strict=True) if found == version]

    def members(self, key: str) -> list[str]:
        return sorted(member.decode() for member in self.redis.smembers(self.watched(key)))

    def watched(self, key: str, *others: str) -> str:
        """Return a key that is about to be read. A transaction starts over if any key changes."""
        return key


class Transaction(Reader):
    """All reads come first. The writes then happen at once, if nothing read has changed."""

    def __init__(self, store: "Store", redis: Pipeline) -> None:
        super().__init__(redis)
        self.store = store
        self.advances_epoch = False

    def watched(self, key: str, *others: str) -> str:
        self.redis.watch(key, *others)
        return key

    @property
    def writes(self) -> Pipeline:
        if not self.redis.explicit_transaction:
            self.redis.multi()
        return self.redis

    def put(self, record: R) -> R:
        kind = type(record)
        self.writes.set(_key(kind, record.id), disk.versioned(record.model_dump(mode="json")))
        self.writes.zadd(_index(kind), {record.id: 0})
        if kind is not Job:
            self.advance_epoch()
        return record

    def delete(self, record: Record) -> None:
        kind = type(record)
        self.writes.delete(_key(kind, record.id))
        self.writes.zrem(_index(kind), record.id)
        if kind is not Job:
            self.advance_epoch()

    def advance_epoch(self) -> None:
        self.writes.incr(connection.EPOCH)
        self.advances_epoch = True

    def discard(self, folder: Path) -> None:
        """Leave a folder for `Store.sweep` to remove."""
        self.writes.sadd(TRASH, str(folder.relative_to(self.store.data_dir)))

    def put_blob(self, key: str, blob: memoryview) -> None:
        for start in range(0, len(blob), CHUNK_BYTES):
            self.writes.rpush(key, blob[start : start + CHUNK_BYTES])


class Store(Reader):
    def __init__(self, settings: Settings) -> None:
        # Nothing is retried, since a command whose reply was lost would run twice.
        redis = connection.Connection.from_url(
            settings.redis_address,
            retry=Retry(NoBackoff(), 0),
            socket_timeout=connection.REDIS_TIMEOUT_SECONDS,
        )
        super().__init__(redis)
        # RQ handles the errors of redis-py itself, so it needs them untranslated.
        self.redis_for_rq = Redis(connection_pool=redis.connection_pool)
        self.settings = settings
        self.data_dir = settings.data_dir.resolve()
        self.installation = Installation(self.data_dir, redis)

    @property
    def free_bytes(self) -> int:
        return shutil.disk_usage(self.data_dir).free

    def corpus_folder(self, corpus_id: str) -> Path:
        return self.data_dir / "corpora" / corpus_id

    def model_folder(self, model_id: str) -> Path:
        return self.data_dir / "models" / model_id

    def get(self, kind: type[R], id_: str) -> R:
        try:
            return super().get(kind, id_)
        except NotFoundError:
            self.require_ready()  # A Redis that has lost its data must not look like a deletion.
            raise

    def epoch(self) -> connection.Epoch:
        return self.redis.get(connection.EPOCH)

    def get_blob(self, key: str) -> bytes:
        return b"".join(self.redis.lindex(key, n) or b"" for n in range(self.redis.llen(key)))

    def transact(self, change: Callable[[Transaction], T]) -> T:
        """Run `change` and commit its writes. It runs again if what it read changes first."""
        # redis-py's own loop would also run it again after a lost reply, and so commit twice.
        with translated_errors(), self.redis.pipeline() as pipeline:
            while True:
                transaction = Transaction(self, pipeline)
                self.installation.require_same(pipeline.get(transaction.watched(INSTALLATION)))
                result = change(transaction)
                if _try_commit(pipeline):
                    break
        if transaction.advances_epoch:
            time.sleep(connection.EPOCH_SECONDS)
        return result

    @contextmanager
    def removing_on_failure(self, *folders: Path) -> Iterator[None]:
        """Remove published folders if the transaction that was to name them surely failed."""
        try:
            yield
        except InDoubtError:
            raise
        except Exception:
            for folder in folders:
                shutil.rmtree(folder, ignore_errors=True)
            raise

    @contextmanager
    def reading(self, kind: type[Record], id_: str) -> Iterator[None]:
        """Raise `NotFoundError` for a file that is missing because its record was deleted."""
        try:
            yield
        except FileNotFoundError:
            self.get(kind, id_)
            raise

    def sweep(self, *, wait: bool = False) -> None:
        """Remove discarded folders and abandoned staging folders.

        While a backup runs, discarded folders are left for later, unless told to `wait` for it.
        """
        lock = disk.locked(self.installation.folder, shared=True, wait=wait)
        with suppress(BlockingIOError), lock:
            for folder in self.members(TRASH):
                shutil.rmtree(self.data_dir / folder, ignore_errors=True)
                if not (self.data_dir / folder).exists():
                    self.redis.srem(TRASH, folder)
        disk.sweep_staging(self.data_dir)

    def keeping_files(self) -> AbstractContextManager[None]:
        """Keep `sweep` from removing discarded folders."""
        return disk.locked(self.installation.folder)

    def require_ready(self) -> None:
        self.installation.require_same(self.redis.get(INSTALLATION))

    def send_metrics(self) -> None:
        """Add this process's counts to the totals. If Redis fails, they wait for the next call."""
        with suppress(RedisError), metrics.unsent() as counts, self.redis.pipeline() as pipeline:
            for cell, amount in counts.items():
                pipeline.hincrbyfloat(METRIC_TOTALS, cell, amount)
            pipeline.execute()

    def metric_totals(self) -> dict[bytes, float]:
        return {cell: float(total) for cell, total in self.redis.hgetall(METRIC_TOTALS).items()}


def _try_commit(pipeline: Pipeline) -> bool:
    """Return False if another write changed a watched key."""
    try:
        pipeline.execute()
    except RedisError as error:
        if isinstance(error, WatchError) and not isinstance(error.__context__, RedisError):
            return False
        if any(isinstance(one, ExecAbortError) for one in (error, error.__context__)):
            raise  # Redis refused the whole transaction, as it does when its memory is full.
        raise InDoubtError from error
    return True
