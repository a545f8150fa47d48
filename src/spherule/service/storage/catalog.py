"""The records of corpora, models and aliases, and the folders that they name."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

from spherule.errors import InUseError, InvalidOptionError, NotFoundError, UnreadableFileError
from spherule.service.records import Alias, Corpus, Model, is_id, new_id
from spherule.service.storage import disk, jobs
from spherule.service.storage.store import Reader, Store, Transaction

T = TypeVar("T")

UNTENDED = "spherule:untended"  # Corpora that may need upkeep, each with the time to look.


def centroids_key(model_id: str) -> str:
    return f"spherule:centroids:{model_id}"


def find_model(reader: Reader, name: str) -> Model:
    return _find_through_alias(reader, name) or reader.get(Model, name)


def find_corpus(reader: Reader, name: str) -> Corpus:
    model = _find_through_alias(reader, name)
    return reader.get(Corpus, model.corpus if model else name)


def _find_through_alias(reader: Reader, name: str) -> Model | None:
    # An alias can be moved, and its old model deleted, between our two reads.
    while not is_id(name) and (alias := reader.find(Alias, name)):
        if model := reader.find(Model, alias.model):
            return model
        if reader.find(Alias, name) == alias:
            raise NotFoundError(f"The model of the alias {name!r} is gone.")
    return None


def put_corpus(
    store: Store, transaction: Transaction, old: Corpus, new: Corpus, written: Iterable[str] = ()
) -> Corpus:
    """Change a corpus. Discard each folder, old or just `written`, that it does not name."""
    for name in old.folders.union(written) - new.folders:
        transaction.discard(store.corpus_folder(new.id) / name)
    transaction.writes.zadd(UNTENDED, {new.id: 0})
    return transaction.put(new)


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
def working_on(store: Store, corpus_id: str, *, alone: bool) -> Iterator[None]:
    """Every job holds this while it runs, so one that is `alone` waits for the others."""
    lock = store.corpus_folder(corpus_id) / "jobs.lock"
    with ExitStack() as stack:
        with store.reading(store.get(Corpus, corpus_id)):
            lock.touch()
            stack.enter_context(disk.locked(lock, shared=not alone))
        yield


def write_folder(store: Store, corpus_id: str, prefix: str, write: Callable[[Path], object]) -> str:
    """Put a folder among a corpus's, and give its name. No record names it yet."""
    name = new_id(prefix)
    with disk.staging(store.data_dir) as folder:
        write(folder)
        disk.publish(folder, store.corpus_folder(corpus_id) / name)
    return name


def set_alias(store: Store, name: str, model_name: str) -> Alias:
    if is_id(name):
        raise InvalidOptionError(f"The alias {name!r} looks like an id. Choose another name.")
    return store.transact(
        lambda transaction: transaction.put(
            Alias(id=name, model=find_model(transaction, model_name).id)
        )
    )


def delete_alias(store: Store, name: str) -> None:
    store.transact(lambda transaction: transaction.delete(transaction.get(Alias, name)))


def delete_model(store: Store, name: str, *, cascade: bool = False) -> Model:
    def change(transaction: Transaction) -> Model:
        model = find_model(transaction, name)
        corpus = transaction.get(Corpus, model.corpus)
        others = [other for other in transaction.every(Model) if other.corpus == corpus.id]
        used = {other.features for other in others if other != model}
        # Embeddings take long to make, so they stay for the next fit.
        kept = {key: one for key, one in corpus.features.items() if key in used or one.encoder}
        remove_models(store, transaction, [model], cascade=cascade)
        put_corpus(store, transaction, corpus, corpus.but(features=kept))
        return model

    model = store.transact(change)
    store.sweep()
    return model


def remove_models(
    store: Store, transaction: Transaction, models: list[Model], *, cascade: bool
) -> None:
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
        transaction.discard(store.model_folder(model.id))
