"""The records of corpora, models and aliases, and the folders that they name."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from spherule.errors import InUseError, InvalidOptionError, NotFoundError, UnreadableFileError
from spherule.service.records import Alias, Corpus, Model, is_id, new_id
from spherule.service.storage import disk, jobs
from spherule.service.storage.store import Reader, Store, Transaction

T = TypeVar("T")

UPKEEP_TIMES = "spherule:untended"  # Corpora that may need upkeep, each with when to check.


def centroids_key(model_id: str) -> str:
    return f"spherule:centroids:{model_id}"


def find_model(reader: Reader, name: str) -> Model:
    return _find_through_alias(reader, name) or reader.get(Model, name)


def find_corpus(reader: Reader, name: str) -> Corpus:
    model = _find_through_alias(reader, name)
    return reader.get(Corpus, model.corpus if model else name)


def models_of(reader: Reader, corpus_id: str) -> list[Model]:
    return [model for model in reader.every(Model) if model.corpus == corpus_id]


def _find_through_alias(reader: Reader, name: str) -> Model | None:
    # An alias can be moved, and its old model deleted, between our two reads.
    while not is_id(name) and (alias := reader.find(Alias, name)):
        if model := reader.find(Model, alias.model):
            return model
        if reader.find(Alias, name) == alias:
            raise NotFoundError(f"The model of the alias {name!r} is gone.")
    return None


def put_corpus(
    transaction: Transaction, old: Corpus, new: Corpus, written: Iterable[str] = ()
) -> Corpus:
    """Store a corpus's `new` record. Discard the `old` and `written` folders that it omits."""
    for name in old.folders.union(written) - new.folders:
        transaction.discard(transaction.store.corpus_folder(new.id) / name)
    set_upkeep_time(transaction, new.id, 0)
    return transaction.put(new)


def set_upkeep_time(transaction: Transaction, corpus_id: str, when: float | None) -> None:
    """Set when to check whether a corpus needs upkeep. None means not before it changes."""
    if when is None:
        transaction.writes.zrem(UPKEEP_TIMES, corpus_id)
    else:
        transaction.writes.zadd(UPKEEP_TIMES, {corpus_id: when})


def due_for_upkeep(store: Store) -> list[str]:
    return [id_.decode() for id_ in store.redis.zrangebyscore(UPKEEP_TIMES, 0, time.time(), 0, 100)]


def read_files(store: Store, corpus_id: str, read: Callable[[Corpus], T]) -> T:
    """Read the files that a corpus's record names, again if upkeep replaces them meanwhile."""
    while True:
        corpus = store.get(Corpus, corpus_id)
        try:
            return read(corpus)
        except (FileNotFoundError, UnreadableFileError):
            if store.get(Corpus, corpus_id).folders == corpus.folders:
                raise


@contextmanager
def creating_corpus(store: Store, corpus_id: str) -> Iterator[None]:
    """Make a new corpus's folder. No record names it yet, so a lock keeps a purge from it."""
    (folder := store.corpus_folder(corpus_id)).mkdir()
    try:
        with disk.locked(folder):
            yield
    finally:
        with suppress(OSError):
            folder.rmdir()  # This succeeds only if nothing was published.


@contextmanager
def locked_for_writing(store: Store, corpus_id: str) -> Iterator[Corpus]:
    """Yield the latest record. Without this lock, small writes could starve a large one."""
    with ExitStack() as stack:
        with store.reading(Corpus, corpus_id):
            stack.enter_context(disk.locked(store.corpus_folder(corpus_id)))
        yield store.get(Corpus, corpus_id)


@contextmanager
def locked_for_job(store: Store, corpus_id: str, *, exclusive: bool) -> Iterator[None]:
    """Every job holds this lock while it runs, so an `exclusive` job runs alone on its corpus."""
    lock = store.corpus_folder(corpus_id) / "jobs.lock"
    with ExitStack() as stack:
        with store.reading(Corpus, corpus_id):
            lock.touch()
            stack.enter_context(disk.locked(lock, shared=not exclusive))
        yield


def write_folder(store: Store, corpus_id: str, prefix: str, write: Callable[[Path], object]) -> str:
    """Publish a folder in a corpus's folder, and return its name for a record to take up."""
    name = new_id(prefix)
    with disk.staging(store.data_dir) as folder:
        write(folder)
        disk.publish(folder, store.corpus_folder(corpus_id) / name)
    return name


def set_alias(store: Store, name: str, model_name: str) -> Alias:
    if is_id(name):
        raise InvalidOptionError(f"The alias {name!r} looks like an id. Choose another name.")

    def change(transaction: Transaction) -> Alias:
        return transaction.put(Alias(id=name, model=find_model(transaction, model_name).id))

    return store.transact(change)


def delete_alias(store: Store, name: str) -> None:
    store.transact(lambda transaction: transaction.delete(transaction.get(Alias, name)))


def delete_corpus(store: Store, name: str, *, cascade: bool) -> tuple[Corpus, list[Model]]:
    """Return the corpus, and the models that `cascade` deleted with it. Its jobs are canceled."""

    def change(transaction: Transaction) -> list[Model]:
        models = models_of(transaction, corpus.id)
        unfinished = jobs.unfinished(transaction, corpus.id)
        users = [*models, *(job for job in unfinished if not job.is_automatic)]
        if users and not cascade:
            raise InUseError(
                f"{corpus.id} is used by {', '.join(user.id for user in users[:5])}. Delete its "
                "models and cancel its jobs, or pass cascade=true."
            )
        _remove_models(transaction, models, cascade=True)
        for job in unfinished:
            jobs.end(transaction, job, status="canceled")
        transaction.delete(corpus)
        transaction.discard(store.corpus_folder(corpus.id))
        return models

    with locked_for_writing(store, find_corpus(store, name).id) as corpus:
        return corpus, store.transact(change)


def delete_model(store: Store, name: str, *, cascade: bool) -> Model:
    def change(transaction: Transaction) -> Model:
        model = find_model(transaction, name)
        corpus = transaction.get(Corpus, model.corpus)
        used = {other.features for other in models_of(transaction, corpus.id) if other != model}
        # Embeddings take long to make, so they stay for the next fit.
        kept = {key: one for key, one in corpus.features.items() if key in used or one.encoder}
        _remove_models(transaction, [model], cascade=cascade)
        put_corpus(transaction, corpus, corpus.but(features=kept))
        return model

    model = store.transact(change)
    store.sweep()
    return model


def _remove_models(transaction: Transaction, models: list[Model], *, cascade: bool) -> None:
    model_ids = {model.id for model in models}
    aliases = [alias for alias in transaction.every(Alias) if alias.model in model_ids]
    if aliases and not cascade:
        raise InUseError(
            f"The alias {aliases[0].id!r} points at {aliases[0].model}. Move or delete it, or "
            "pass cascade=true."
        )
    users = [job for job in jobs.unfinished(transaction) if job.parent in model_ids]
    if users and not cascade:
        raise InUseError(
            f"{users[0].id} works from {users[0].parent}. Wait for it, cancel it, or pass "
            "cascade=true."
        )
    for job in users:
        jobs.end(transaction, job, status="canceled")
    for alias in aliases:
        transaction.delete(alias)
    for model in models:
        transaction.delete(model)
        transaction.writes.delete(centroids_key(model.id))
        transaction.discard(transaction.store.model_folder(model.id))
