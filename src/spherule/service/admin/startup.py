"""What every process does before it uses the store: wait for Redis, check and migrate the data."""

import sys
import time
from functools import partial

import pyarrow as pa

from spherule.errors import SpheruleError
from spherule.formats import Columns, Schema
from spherule.service.corpus.segments import NO_DOCUMENTS, Provenance, fields_of
from spherule.service.logs import log
from spherule.service.records import Corpus, Model
from spherule.service.settings import Settings
from spherule.service.storage import catalog, tables
from spherule.service.storage.connection import (
    RedisAwayError,
    RedisFailureError,
    RedisLoadingError,
    RedisRefusedError,
)
from spherule.service.storage.store import Store, Transaction

REDIS_WAIT_SECONDS = 10  # Redis may have been started at the same moment as this process.


def open_store(settings: Settings) -> Store:
    """Wait for Redis, check the installation and migrate its data, or exit with the reason."""
    deadline = time.monotonic() + REDIS_WAIT_SECONDS
    while True:
        try:
            store = Store(settings)
            store.installation.establish()
            store.installation.warn_unless_durable()
            migrate(store)
            return store
        except RedisLoadingError:
            pass
        except RedisAwayError as error:
            if time.monotonic() > deadline:
                log.error("Redis does not answer. Check --redis-url. %s", error.__cause__)
                sys.exit(1)
        except (SpheruleError, OSError, ValueError) as error:
            log.error("%s", error.__cause__ if isinstance(error, RedisRefusedError) else error)
            sys.exit(1)
        time.sleep(0.05)


def migrate(store: Store) -> None:
    """Any number of processes may migrate at once, and killing one loses nothing."""
    for model_id in store.ids_at_version(Model, 1):
        store.transact(partial(_forget_duplicates, model_id))
    for corpus_id in store.ids_at_version(Corpus, 1):
        try:
            with catalog.locked_for_writing(store, corpus_id) as corpus:
                store.transact(partial(_give_schema, corpus_id, _schema_of(store, corpus)))
        except RedisFailureError:
            raise
        except (SpheruleError, OSError, pa.ArrowException) as error:
            log.warning("%s was not migrated. The next start tries again. %s", corpus_id, error)


def _forget_duplicates(model_id: str, transaction: Transaction) -> None:
    """Version 1 found duplicates by topic features. The next request finds them afresh."""
    if model := transaction.find(Model, model_id):
        for comparison in model.comparisons:
            transaction.discard(transaction.store.model_folder(model_id) / comparison.name)
        transaction.put(model.but(comparisons=[]))


def _schema_of(store: Store, corpus: Corpus) -> Schema:
    """Version 1 kept no column names. The API's own stand in until a file brings others."""
    folder = store.corpus_folder(corpus.id)
    parts = [tables.read(folder / one.name / "documents.arrows") for one in corpus.segments]
    entries = tables.concatenate([NO_DOCUMENTS, *parts])
    text = () if entries["text"].type == pa.null() else ("text",)
    return Schema(Columns(text, "id")).with_fields(fields_of(entries), Provenance().refuse)


def _give_schema(corpus_id: str, schema: Schema, transaction: Transaction) -> None:
    corpus = transaction.get(Corpus, corpus_id)
    if corpus.columns == Columns():  # Otherwise another process has migrated it already.
        corpus = corpus.with_schema(schema)
    transaction.put(corpus)
