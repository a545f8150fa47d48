"""Bringing the records that an earlier release stored up to today's format."""

from functools import partial

import pyarrow as pa

from spherule.errors import SpheruleError
from spherule.formats import Columns, Schema
from spherule.service.corpus.corpora import writing
from spherule.service.corpus.segments import NO_DOCUMENTS, Provenance, fields_of
from spherule.service.logs import log
from spherule.service.records import Corpus, Model
from spherule.service.storage import tables
from spherule.service.storage.store import Store, Transaction


def migrate(store: Store) -> None:
    """Any number of processes may do this at once, and one that is killed loses nothing."""
    for model_id in store.ids_at_version(Model, 1):
        store.transact(partial(_forget_duplicates, store, model_id))
    for corpus_id in store.ids_at_version(Corpus, 1):
        try:
            with writing(store, store.get(Corpus, corpus_id)) as corpus:
                store.transact(partial(_give_schema, corpus_id, _schema_of(store, corpus)))
        except (SpheruleError, OSError, pa.ArrowException) as error:
            log.warning("%s was not migrated. The next start tries again. %s", corpus_id, error)


def _forget_duplicates(store: Store, model_id: str, transaction: Transaction) -> None:
    """Version 1 judged them by topic features. The next request finds them again."""
    if model := transaction.find(Model, model_id):
        for comparison in model.comparisons:
            transaction.discard(store.model_folder(model_id) / comparison.name)
        transaction.put(model.but(comparisons=[]))


def _schema_of(store: Store, corpus: Corpus) -> Schema:
    """Version 1 kept no names of columns. It has the API's own until its next file gives some."""
    folder = store.corpus_folder(corpus.id)
    parts = [tables.read(folder / one.name / "documents.arrows") for one in corpus.segments]
    entries = tables.concatenate([NO_DOCUMENTS, *parts])
    text = () if entries["text"].type == pa.null() else ("text",)
    return Schema(Columns(text, "id")).with_fields(fields_of(entries), Provenance().refuse)


def _give_schema(corpus_id: str, schema: Schema, transaction: Transaction) -> None:
    corpus = transaction.get(Corpus, corpus_id)
    if corpus.columns == Columns():  # Otherwise a rival has been first, and a write since.
        corpus = corpus.with_schema(schema)
    transaction.put(corpus)
