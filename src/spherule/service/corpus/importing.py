"""Making a corpus of shards that lie under one of the operator's import roots."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import filterfalse
from pathlib import Path

import numpy as np
import pyarrow as pa

from spherule import formats
from spherule.errors import InputError
from spherule.formats.files import is_empty_shard
from spherule.formats.readers.dense import holds_plain_rows
from spherule.service.corpus import appending, segments
from spherule.service.corpus.blocks import NO_ROWS
from spherule.service.corpus.corpora import Corpora, plan_write
from spherule.service.corpus.snapshot import Snapshot
from spherule.service.records import Corpus, new_id
from spherule.service.storage import catalog, disk
from spherule.service.storage.origins import Origin, find_shards
from spherule.service.storage.receipts import Receipt


def register(
    corpora: Corpora,
    source: Sequence[str],
    fields: formats.Fields,
    name: str | None,
    receipt: Receipt | None,
) -> Corpus:
    """Check every row once. Float32 `.npy` shards then stay where they are; others are copied."""
    store, settings = corpora.store, corpora.store.settings
    paths = find_shards(source, settings.import_roots)
    origins = list(map(Origin.of, list(filterfalse(is_empty_shard, paths)) or paths))
    with disk.staging(store.data_dir) as scratch:
        schema, limit = formats.Schema(), settings.max_unpacked_bytes
        read_file = partial(formats.read, scratch=scratch, max_unpacked_bytes=limit)

        def read(origin: Origin) -> Iterator[formats.Documents]:
            nonlocal schema  # The first shard settles the columns of all.
            path = Path(origin.path)
            try:  # With its real name, the reader would also open a vocabulary file beside it.
                for batch in read_file(path, None, "shard", fields, schema=schema):
                    schema = schema.with_input(batch.columns, batch.layout)
                    yield replace(batch, warnings=[f"{path.name}: {w}" for w in batch.warnings])
            except InputError as error:
                raise type(error)(f"{path.name}: {error}") from None
            origin.require_unchanged()

        if not all(holds_plain_rows(Path(origin.path)) for origin in origins):
            batches = (batch for origin in origins for batch in read(origin))
            return corpora.create((replace(batch, file=None) for batch in batches), name, receipt)

        # Each shard becomes a segment, and a row's number is its id.
        folders = [scratch / f"shard-{number}" for number in range(len(origins))]
        shape, n_rows, warnings = None, 0, []
        for folder, origin in zip(folders, origins, strict=True):
            disk.make_folder(folder)
            upload = segments.stage(folder, read(origin), settings, shape, origin)
            numbers = np.arange(n_rows, n_rows + len(upload.given_ids))
            upload.seal(pa.array(numbers).cast(segments.NO_IDS.type), n_rows, NO_ROWS)
            shape, n_rows = upload.shape, n_rows + len(numbers)
            warnings += upload.warnings

        snapshot = appending.with_staged(Snapshot(), folders, segments.Provenance())
        corpus = Corpus(id=new_id("corpus"), name=name, kind="dense", warnings=warnings)
        corpus = corpus.but(n_columns=upload.shape.n_columns, next_id=n_rows)
        with catalog.creating_corpus(store, corpus.id):
            corpora.commit(write := plan_write(corpus, snapshot, folders), receipt)
        return write.after
