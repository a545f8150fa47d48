"""Making a corpus of shards that lie under one of the operator's import roots."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path

from spherule import formats
from spherule.errors import InputError
from spherule.formats.files import is_empty_shard
from spherule.formats.readers.dense import holds_plain_rows
from spherule.service.corpus import segments
from spherule.service.corpus.corpora import Corpora
from spherule.service.records import Corpus
from spherule.service.storage import disk
from spherule.service.storage.origins import Origin, find_shards
from spherule.service.storage.receipts import Receipt
from spherule.service.storage.store import Store


def register(
    store: Store,
    corpora: Corpora,
    source: Sequence[str],
    fields: formats.Fields,
    name: str | None,
    receipt: Receipt | None,
) -> Corpus:
    """Check every row once. Float32 `.npy` shards then stay where they are; others are copied."""
    settings = store.settings
    paths = find_shards(source, settings.import_roots)
    origins = list(map(Origin.of, list(filterfalse(is_empty_shard, paths)) or paths))
    with disk.staging(store.data_dir) as scratch:
        schema = formats.Schema()

        def read(origin: Origin) -> Iterator[formats.Documents]:
            nonlocal schema  # The first shard settles the columns of all.
            path, limit = Path(origin.path), settings.max_unpacked_bytes
            try:  # With its real name, the reader would also open a vocabulary file beside it.
                for batch in formats.read(
                    path,
                    None,
                    "shard",
                    fields,
                    schema=schema,
                    scratch=scratch,
                    max_unpacked_bytes=limit,
                ):
                    schema = schema.with_input(batch.columns, batch.layout)
                    yield replace(batch, warnings=[f"{path.name}: {w}" for w in batch.warnings])
            except InputError as error:
                raise type(error)(f"{path.name}: {error}") from None
            origin.require_unchanged()

        if not all(holds_plain_rows(Path(origin.path)) for origin in origins):
            batches = (batch for origin in origins for batch in read(origin))
            return corpora.create((replace(batch, file=None) for batch in batches), name, receipt)
        uploads: list[segments.Upload] = []
        for number, origin in enumerate(origins):
            disk.make_folder(folder := scratch / f"shard-{number}")
            shape = uploads[-1].shape if uploads else None
            uploads.append(segments.stage(folder, read(origin), settings, shape, origin))
        return corpora.create_in_place(uploads, name, receipt)
