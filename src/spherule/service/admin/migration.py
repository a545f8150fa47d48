"""Bringing the records that an earlier release stored up to the current format."""

from functools import partial

import pyarrow as pa

from spherule.errors import SpheruleError
from spherule.formats import Columns, Schema
from spherule.service.corpus.segments import NO_DOCUMENTS, Provenance, fields_of
from spherule.service.logs import log
from spherule.service.records import Corpus, Model
from spherule.service.storage import catalog, tables
from spherule.service.storage.connection import RedisFailureError
from spherule.service.storage.store import Store, Transaction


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
