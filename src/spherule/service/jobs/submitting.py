"""Queueing fits and updates. A job that cannot work is refused here, before anything is stored."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from spherule import formats
from spherule.engine.fit import checks
from spherule.engine.insights.hierarchy import require_few_clusters
from spherule.errors import InvalidDocumentError, InvalidOptionError
from spherule.formats import Documents
from spherule.options import ModelOptions
from spherule.service.corpus import segments
from spherule.service.corpus.blocks import NO_ROWS
from spherule.service.corpus.corpora import Corpora
from spherule.service.corpus.segments import Shape
from spherule.service.limits import require_within
from spherule.service.model import sizing
from spherule.service.records import Corpus, FeatureSet, Job, Model
from spherule.service.serving.loaded_model import LoadedModel
from spherule.service.storage import catalog, jobs, receipts
from spherule.service.storage.receipts import Receipt
from spherule.service.storage.store import Store, Transaction
from spherule.text.languages import Language


def submit_fit(
    store: Store, corpus_name: str | None, options: ModelOptions, receipt: Receipt | None
) -> Job:
    """Queue a fit. A refit that names no corpus takes the corpus of its `from_model`."""
    parent = _parent(store, options)
    corpus = catalog.find_corpus(store, corpus_name or (parent.corpus if parent else ""))
    with store.reading(Corpus, corpus.id):
        job = _plan_fit(store, corpus, options, parent)

    def queue(transaction: Transaction) -> Job:
        if parent:
            transaction.get(Model, parent.id)  # It may have been deleted since the checks.
        revision = transaction.get(Corpus, corpus.id).revision
        receipts.claim(transaction, receipt, job)
        return jobs.enqueue(transaction, job.but(revision=revision))

    samples = [store.corpus_folder(corpus.id) / job.sample_queries] if job.sample_queries else []
    with store.removing_on_failure(*samples):
        return store.transact(queue)


def submit_documents(
    corpora: Corpora, documents: Documents, options: ModelOptions, receipt: Receipt | None
) -> Job:
    """Make a corpus and queue its fit in one transaction, so that a refusal leaves no corpus."""
    jobs.require_room(corpora.store)
    parent = _parent(corpora.store, options)
    with corpora.creating([documents]) as write:
        job = _plan_fit(corpora.store, write.after, options, parent)
        corpora.commit(write, receipt, job)
    return job


def submit_update(
    corpora: Corpora,
    model: LoadedModel,
    batches: Iterable[Documents],
    decay: float | None,
    receipt: Receipt | None,
) -> Job:
    """Add documents to a model's corpus and queue its successor, in one transaction."""
    store, parent = corpora.store, model.record
    jobs.require_room(store)
    options = parent.options.model_copy(update={"from_model": None})
    if options.max_cluster_size:
        raise InvalidOptionError("An update cannot keep to max_cluster_size. Refit the corpus.")
    n_values = model.fitted.centroids.inner.size
    settings, corpus = store.settings, store.get(Corpus, parent.corpus)
    sharded = sizing.is_large(settings, corpus, options)
    sizing.require_memory(settings, corpus, options, n_values, sharded=sharded)
    options = options if decay is None else options.model_copy(update={"decay": decay})

    def checked() -> Iterator[Documents]:
        for documents in batches:
            if not model.features.record.is_of_texts:  # Refuse vectors that its metric forbids.
                model.rank(model.features.rows_for(documents), 1)
            yield documents

    with corpora.adding(parent.corpus, checked()) as write:
        start = write.before.n_rows
        job = Job.on(write.after, kind="update", options=options, parent=parent.id, first_row=start)
        corpora.commit(write, receipt, job)
    return job


def _parent(store: Store, options: ModelOptions) -> Model | None:
    return catalog.find_model(store, options.from_model) if options.from_model else None


def _plan_fit(store: Store, corpus: Corpus, options: ModelOptions, parent: Model | None) -> Job:
    """Check a fit, store its sample queries, and return the job to queue."""
    if parent:
        options = _inherited(parent, options)
        _check_refit(store, corpus, options, parent)
    options = options.for_corpus(corpus.kind)
    _check_fit(store, corpus, options)
    jobs.require_room(store)
    samples = _store_sample_queries(store, corpus, options.sample_queries)
    return Job.on(corpus, options=options, parent=options.from_model, sample_queries=samples)


def _inherited(parent: Model, options: ModelOptions) -> ModelOptions:
    """A refit's options. Each `auto` of the parent is resolved again, except `n_clusters`."""
    given = {name: getattr(options, name) for name in options.model_fields_set}
    chosen = {"n_clusters": parent.n_clusters} | given | {"from_model": parent.id}
    return parent.asked.model_copy(update=chosen)


def _check_refit(store: Store, corpus: Corpus, options: ModelOptions, parent: Model) -> None:
    """The parent's centroids must mean the same among the new rows."""
    require_few_clusters(parent.n_clusters, "refit")
    earlier = store.get(Corpus, parent.corpus)
    encoder = earlier.features.get(parent.features, FeatureSet()).encoder
    both = {
        "kind of documents": (earlier.kind, corpus.kind),
        "length of vectors": [one.kind == "dense" and one.n_columns for one in (earlier, corpus)],
        "metric": (parent.options.metric, options.metric),
        "features": (parent.options.features, options.for_corpus(corpus.kind).features),
        "encoder": (encoder, encoder and store.settings.encoder),
    }
    for what, (before, now) in both.items():
        if before != now:
            raise InvalidOptionError(
                f"A refit keeps its {what}, which for {parent.id} is {before!r}, not {now!r}. "
                "Leave from_model out to fit a new model."
            )


def _check_fit(store: Store, corpus: Corpus, options: ModelOptions) -> None:
    settings = store.settings
    if options.language != "auto":
        Language.named(options.language)
    n_clusters = 1 if options.n_clusters == "auto" else options.n_clusters
    require_within(n_clusters, settings.max_clusters, "max_clusters", "n_clusters")
    # How many columns texts or sparse vectors will use is not known yet.
    n_columns = (corpus.n_columns if corpus.kind == "dense" else None) or 1
    checks.check_fit(corpus.n_documents, n_columns, options.for_engine())
    sharded = sizing.is_sharded(settings, corpus, options)
    sizing.require_memory(settings, corpus, options, n_clusters * n_columns, sharded=sharded)


def _store_sample_queries(store: Store, corpus: Corpus, given: list[Any] | None) -> str | None:
    """Store sample queries as a segment, since they are too large for a record. Return its name."""
    if given is None:
        return None

    def write(folder: Path) -> None:
        shape = Shape(corpus.kind, corpus.n_columns)
        upload = segments.stage(folder, [formats.from_objects(given)], store.settings, shape)
        upload.seal(upload.given_ids, 0, NO_ROWS)

    try:
        return catalog.write_folder(store, corpus.id, "samples", write)
    except InvalidDocumentError as error:
        raise InvalidOptionError(f"sample_queries: {error}") from None
