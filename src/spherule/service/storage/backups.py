"""A whole installation as one zip file, taken while it runs.

A backup knows nothing of corpora or models. It copies our Redis keys and the data directory.
"""

import base64
import os
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from tempfile import NamedTemporaryFile
from typing import NamedTuple

import orjson

from spherule.errors import InUseError, UnreadableFileError
from spherule.service.records import Corpus, Job
from spherule.service.storage import disk
from spherule.service.storage.api_key import KEY_FILE
from spherule.service.storage.connection import EPOCH
from spherule.service.storage.installation import INSTALLATION
from spherule.service.storage.store import METRIC_TOTALS, PREFIX, TRASH, Store, Transaction

MANIFEST, KEYS, FILES = "manifest.json", "redis.jsonl", "data/"
# These belong to one installation rather than to its data, so a backup leaves them out.
LOCAL_KEYS = {INSTALLATION, EPOCH, TRASH, METRIC_TOTALS}
LOCAL_FILES = {"installation", "staging", "redis", "lock", KEY_FILE}
WRITE_COMMANDS = {"string": "SET", "list": "RPUSH", "set": "SADD", "zset": "ZADD", "hash": "HSET"}

# A script reads all keys at one instant. A list is a large blob that never changes, so the script
# gives only its length. Redis's own DUMP would not load into an older Redis, or into Valkey.
READ_KEYS = """
local read = {
    string = function(key) return {redis.call('GET', key)} end,
    list = function(key) return {redis.call('LLEN', key)} end,
    set = function(key) return redis.call('SMEMBERS', key) end,
    zset = function(key) return redis.call('ZREVRANGE', key, 0, -1, 'WITHSCORES') end,
    hash = function(key) return redis.call('HGETALL', key) end,
}
local entries = {}
for _, key in ipairs(redis.call('KEYS', ARGV[1])) do
    local kind = redis.call('TYPE', key).ok
    entries[#entries + 1] = {key, kind, redis.call('PTTL', key), read[kind](key)}
end
return entries
"""


class Entry(NamedTuple):
    key: str
    kind: str
    milliseconds_left: int
    values: list[bytes]


def back_up(store: Store, path: Path) -> None:
    """Write a file that only its owner can read. It appears whole or not at all."""
    if path.exists():
        raise InUseError(f"{path} exists. Remove it, or name another file.")
    with NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", delete=False) as file:
        try:
            with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
                _fill(archive, store, Path(file.name).resolve())
            file.flush()
            os.fsync(file.fileno())
            Path(file.name).rename(path)
        finally:
            Path(file.name).unlink(missing_ok=True)
    disk.sync(path.parent)


def _fill(archive: zipfile.ZipFile, store: Store, own_path: Path) -> None:
    archive.writestr(MANIFEST, disk.versioned({}))
    with store.keeping_files():
        # Files land before the keys that name them, so the keys are read first.
        entries = _read_keys(store)
        trash = [Path(os.fsdecode(v)) for e in entries if e.key == TRASH for v in e.values]
        files = [name for name in _files(store.data_dir) if store.data_dir / name != own_path]
        with archive.open(KEYS, "w", force_zip64=True) as lines:
            for entry in entries:
                if entry.key not in LOCAL_KEYS:
                    values = [base64.b64encode(value).decode() for value in entry.values]
                    lines.write(orjson.dumps([*entry[:3], values]) + b"\n")
        for name in files:
            if not any(map(name.is_relative_to, trash)):
                with suppress(FileNotFoundError):  # A failed write has removed its files.
                    archive.write(store.data_dir / name, f"{FILES}{name}")


def _read_keys(store: Store) -> list[Entry]:
    """Read every key, and start over if a blob is deleted before its chunks have been read."""
    blobs: dict[str, list[bytes]] = {}
    while True:
        found = store.redis.eval(READ_KEYS, 0, f"{PREFIX}*")
        lengths = {key.decode(): values[0] for key, kind, _, values in found if kind == b"list"}
        for key in lengths.keys() - blobs.keys():
            chunks = [store.redis.lindex(key, chunk) for chunk in range(lengths[key])]
            if None not in chunks:
                blobs[key] = chunks
        if lengths.keys() <= blobs.keys():
            return [
                Entry(key.decode(), kind.decode(), ttl, blobs.get(key.decode(), values))
                for key, kind, ttl, values in found
            ]


def _files(root: Path) -> Iterator[Path]:
    """The files in our folders. One at the top, such as an earlier backup, is the operator's."""
    for top in root.iterdir():
        if top.name not in LOCAL_FILES:
            for folder, _, names in os.walk(top):
                yield from (Path(folder, name).relative_to(root) for name in names)


def restore(store: Store, path: Path) -> None:
    """Fill an empty installation. As in any write, the files land before the keys."""
    store.transact(_require_empty)
    with disk.staging(store.data_dir) as staged:
        try:
            with zipfile.ZipFile(path) as archive:
                disk.unversioned(archive.read(MANIFEST), path)
                entries = list(map(_parse_entry, archive.read(KEYS).splitlines()))
                _unpack(archive, staged)
        except (zipfile.BadZipFile, KeyError, ValueError, TypeError, EOFError) as error:
            raise UnreadableFileError(f"{path} is not a whole backup: {error}") from error
        disk.publish_tree(staged, store.data_dir)

    def change(transaction: Transaction) -> None:
        _require_empty(transaction)
        writes = transaction.writes
        for key, kind, milliseconds_left, values in entries:
            writes.delete(key)
            # A sorted set was read as member, score. ZADD takes score, member.
            writes.execute_command(
                WRITE_COMMANDS[kind], key, *values[:: -1 if kind == "zset" else 1]
            )
            if milliseconds_left >= 0:
                writes.pexpire(key, milliseconds_left)
        transaction.advance_epoch()

    store.transact(change)


def _require_empty(transaction: Transaction) -> None:
    # No model or alias exists without a corpus.
    if any(transaction.page(kind, limit=1)[0] for kind in (Corpus, Job)):
        raise InUseError("This installation holds data. Restore into a new one.")


def _parse_entry(line: bytes) -> Entry:
    key, kind, milliseconds_left, values = orjson.loads(line)
    if not str(key).startswith(PREFIX) or key in LOCAL_KEYS or kind not in WRITE_COMMANDS:
        raise ValueError(f"{key!r} is no key of ours")
    return Entry(key, kind, int(milliseconds_left), list(map(base64.b64decode, values)))


def _unpack(archive: zipfile.ZipFile, folder: Path) -> None:
    members = [member for member in archive.infolist() if member.filename.startswith(FILES)]
    disk.require_room(folder, sum(member.file_size for member in members))
    for member in members:
        name = PurePosixPath(member.filename.removeprefix(FILES))
        is_inside = len(name.parts) > 1 and not name.is_absolute() and ".." not in name.parts
        if not is_inside or name.parts[0] in LOCAL_FILES:
            raise ValueError(f"{member.filename!r} is no file of ours")
        if not member.is_dir():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with archive.open(member) as source, (folder / name).open("wb") as target:
                shutil.copyfileobj(source, target)
