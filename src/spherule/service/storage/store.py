"""Redis and the data directory, as one store.

A write lands on disk first. One transaction then makes it visible, by changing the records.
"""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from redis import ConnectionError as RedisConnectionError
from redis import Redis, RedisError, WatchError
from redis.backoff import NoBackoff
from redis.client import Pipeline
from redis.exceptions import ExecAbortError
from redis.retry import Retry

from spherule.errors import NotFoundError
from spherule.service.records import Corpus, Job, Record
from spherule.service.settings import Settings
from spherule.service.storage import disk, receipts
from spherule.service.storage.installation import INSTALLATION, Pairing

R = TypeVar("R", bound=Record)
T = TypeVar("T")

PREFIX = "spherule:"
EPOCH = "spherule:epoch"  # Moves on whenever a corpus, model or alias changes.
# A reader trusts the epoch for this long after asking for it, and a write that moves it waits this
# long before it returns. So no query misses an acknowledged write, and most need no Redis.
EPOCH_SECONDS = 0.005
TRASH = "spherule:trash"
REDIS_TIMEOUT_SECONDS = 10
CHUNK_BYTES = 2 << 20  # Redis serves no one else while it handles a value.


class InDoubtError(RedisConnectionError):
    """A transaction was sent and got no proper reply, so it may have committed."""


def _key(kind: type[Record], id_: str) -> str:
    return f"spherule:{kind.noun}:{id_}"


def _index(kind: type[Record]) -> str:
    return f"spherule:index:{kind.noun}"


class Reader:
    def __init__(self, redis: Any) -> None:
        self.redis = redis

    def find(self, kind: type[R], id_: str) -> R | None:
        stored = self.redis.get(self._reading(_key(kind, id_)))
        return stored and kind.model_validate(disk.unversioned(stored, id_))

    def get(self, kind: type[R], id_: str) -> R:
        if record := self.find(kind, id_):
            return record
        raise NotFoundError(f"There is no {kind.noun} {id_!r}. It may have been deleted.")

    def page(
        self, kind: type[R], cursor: str | None = None, limit: int | None = None
    ) -> tuple[list[R], str | None]:
        """The records after a cursor in order of id, and the cursor of the next page."""
        ids = self.redis.zrangebylex(
            self._reading(_index(kind)), f"({cursor or ''}", "+", 0, limit + 1 if limit else -1
        )
        ids, rest = [id_.decode() for id_ in ids[:limit]], ids[limit:] if limit else []
        records = self.glance(kind, ids, watched=True)
        return records, ids[-1] if rest else None

    def glance(
        self, kind: type[R], ids: list[str], mentioning: str = "", *, watched: bool = False
    ) -> list[R]:
        """Those of these records that exist. Unless `watched`, a transaction lets them change."""
        keys = [_key(kind, id_) for id_ in ids]
        if keys and watched:
            self._watch(*keys)
        return [
            kind.model_validate(disk.unversioned(content, id_))
            for id_, content in zip(ids, self.redis.mget(keys) if keys else [], strict=True)
            if content and mentioning.encode() in content
        ]

    def every(self, kind: type[R]) -> list[R]:
        return self.page(kind)[0]

    def ids_at_version(self, kind: type[Record], version: int) -> list[str]:
        """Of the records that are stored in this format version."""
        ids = [id_.decode() for id_ in self.redis.zrange(_index(kind), 0, -1)]
        stored = self.redis.mget([_key(kind, id_) for id_ in ids]) if ids else []
        versions = (content and disk.version_of(content) for content in stored)
        return [id_ for id_, found in zip(ids, versions, strict=True) if found == version]

    def installation(self) -> str:
        return (self.redis.get(self._reading(INSTALLATION)) or b"").decode()

    def is_empty(self) -> bool:
        """Models and aliases cannot be without a corpus."""
        return not any(self.page(kind, limit=1)[0] for kind in (Corpus, Job))

    def members(self, key: str) -> list[str]:
        return sorted(member.decode() for member in self.redis.smembers(self._reading(key)))

    def _reading(self, key: str) -> str:
        self._watch(key)
        return key

    def _watch(self, *keys: str) -> None:
        pass


class Transaction(Reader):
    """Reads come first. The writes then happen all at once, if nothing read has changed."""

    def __init__(self, redis: Pipeline, data_dir: Path) -> None:
        super().__init__(redis)
        self._data_dir = data_dir
        self._receipt = receipts.owed.get()
        self._claimant = self._receipt and redis.hget(self._reading(self._receipt.key), "owner")

    def _watch(self, *keys: str) -> None:
        self.redis.watch(*keys)

    @property
    def writes(self) -> Pipeline:
        if not self.redis.explicit_transaction:
            self.redis.multi()
        return self.redis

    def put(self, record: R) -> R:
        kind = type(record)
        self.writes.set(_key(kind, record.id), disk.versioned(record.model_dump(mode="json")))
        self.writes.zadd(_index(kind), {record.id: 0})
        if self._receipt and kind is self._receipt.kind:
            self._receipt.store(self.writes, record, self._claimant)
        if kind is not Job:
            self.writes.incr(EPOCH)
        return record

    def delete(self, record: Record) -> None:
        kind = type(record)
        self.writes.delete(_key(kind, record.id))
        self.writes.zrem(_index(kind), record.id)
        if kind is not Job:
            self.writes.incr(EPOCH)

    def discard(self, folder: Path) -> None:
        """Leave a folder for `Store.sweep` to remove."""
        self.writes.sadd(TRASH, str(folder.relative_to(self._data_dir)))

    def put_blob(self, key: str, blob: memoryview) -> None:
        for start in range(0, len(blob), CHUNK_BYTES):
            self.writes.rpush(key, blob[start : start + CHUNK_BYTES])


class Store(Reader):
    def __init__(self, settings: Settings) -> None:
        # A retried command might run twice. The caller is told instead.
        redis = Redis.from_url(
            settings.redis_address,
            retry=Retry(NoBackoff(), 0),
            socket_timeout=REDIS_TIMEOUT_SECONDS,
        )
        super().__init__(redis)
        self.settings = settings
        self.data_dir = settings.data_dir.resolve()
        self._pairing = Pairing(self.data_dir)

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
            self.require_ready()
            raise

    def transact(self, change: Callable[[Transaction], T]) -> T:
        """Run `change`, again if need be, until it commits without a rival's write in between."""
        # redis-py's own loop would also run it again after a lost reply, and so commit twice.
        with self.redis.pipeline() as pipeline:
            while True:
                try:
                    transaction = Transaction(pipeline, self.data_dir)
                    self._pairing.require(transaction.installation())
                    result = change(transaction)
                except WatchError as error:  # Its name for a connection that broke.
                    raise RedisConnectionError(error) from error
                moves_epoch = any(words[1:2] == (EPOCH,) for words, _ in pipeline.command_stack)
                if _commits(pipeline):
                    break
        if moves_epoch:
            time.sleep(EPOCH_SECONDS)
        return result

    @contextmanager
    def withdrawing(self, *folders: Path) -> Iterator[None]:
        """Remove these folders if the transaction that was to name them surely has not."""
        try:
            yield
        except InDoubtError:
            raise
        except Exception:
            for folder in folders:
                shutil.rmtree(folder, ignore_errors=True)
            raise

    @contextmanager
    def reading(self, record: Record) -> Iterator[None]:
        """Report files that were deleted under a reader as their record's absence."""
        try:
            yield
        except FileNotFoundError:
            self.get(type(record), record.id)
            raise

    def get_blob(self, key: str) -> bytes:
        return b"".join(self.redis.lindex(key, n) or b"" for n in range(self.redis.llen(key)))

    def sweep(self, *, wait: bool = False) -> None:
        """Remove recorded deletions and abandoned staging folders, and nothing else.

        While a backup runs, deletions are left for later, unless told to `wait` for it.
        """
        with suppress(BlockingIOError), disk.locked(self._pairing.folder, shared=True, wait=wait):
            for folder in self.members(TRASH):
                shutil.rmtree(self.data_dir / folder, ignore_errors=True)
                if not (self.data_dir / folder).exists():
                    self.redis.srem(TRASH, folder)
        disk.sweep_staging(self.data_dir)

    def keeping_files(self) -> AbstractContextManager[None]:
        """Leave what is deleted meanwhile for a later sweep."""
        return disk.locked(self._pairing.folder)

    def require_ready(self) -> None:
        self._pairing.require(self.installation())

    def check_installation(self) -> None:
        self._pairing.establish(self.redis)


def _commits(pipeline: Pipeline) -> bool:
    """False if a rival's write came in between."""
    try:
        pipeline.execute()
    except RedisError as error:
        if isinstance(error, WatchError) and not isinstance(error.__context__, RedisError):
            return False
        if any(isinstance(one, ExecAbortError) for one in (error, error.__context__)):
            raise  # Redis refused it whole, as when its memory is full.
        raise InDoubtError(error) from error
    return True
