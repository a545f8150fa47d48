"""From uploaded documents to the snapshot that holds them. Nothing here needs Redis.

The service and the command line's local fit both build their corpora with these functions.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from spherule.errors import InvalidDocumentError
from spherule.formats import Documents
from spherule.service.corpus import ids, segments
from spherule.service.corpus.blocks import NO_ROWS
from spherule.service.corpus.segments import NO_IDS, Provenance, Segment, Shape, Upload
from spherule.service.corpus.snapshot import Snapshot
from spherule.service.records import new_id
from spherule.service.settings import Settings


@dataclass(frozen=True)
class Appended:
    """The outcome of an upload, before anything is committed."""

    snapshot: Snapshot
    """The corpus after the upload. Its last segment maps the files in the staging folder."""
    shape: Shape
    next_id: int
    """The first number to try for the next document that comes without an id."""
    n_replaced: int
    warnings: list[str]


def from_batches(folder: Path, batches: Iterable[Documents], settings: Settings | None) -> Appended:
    """Stage documents in an empty folder, and append them to an empty corpus.

    The limits in `settings` apply to the documents. With None, there are no limits.
    """
    return append(Snapshot(), segments.stage(folder, batches, settings), next_id=0)


def append(before: Snapshot, upload: Upload, next_id: int) -> Appended:
    """Give a staged upload its ids and row numbers, and check it against the corpus.

    Staging is slow and needs no lock, so a writer stages first and takes the lock only for this.
    """
    all_ids, next_id = ids.fill_missing(upload.given_ids, before.ids, next_id)
    repeats, originals = ids.find_repeats(upload.given_ids)
    replaced = before.rows_of(upload.given_ids.drop_null())
    ids.refuse_accidental_replacement(before, upload.given_ids, upload.provenance)
    upload.seal(all_ids, before.n_rows, np.concatenate([replaced, before.n_rows + repeats]))
    after = with_staged(before, [upload.folder], upload.provenance)
    segment = after.segments[-1]
    if len(repeats):
        ids.require_copies(after, repeats, originals, upload.provenance)
    if segment.terms and before.terms and not _extends(segment.terms, before.terms):
        raise InvalidDocumentError(
            "This file's vocabulary is not the corpus's, so its columns count other terms. "
            "Put it in a corpus of its own."
        )
    warnings = [*upload.warnings, *after.schema.warnings(segments.fields_of(segment.table))]
    return Appended(after, upload.shape, next_id, len(replaced), warnings)


def from_shards(shards: Sequence[Upload]) -> Snapshot:
    """A new corpus with a segment for each staged shard. A row's number is its id."""
    start = 0
    for shard in shards:
        stop = start + len(shard.given_ids)
        shard.seal(pa.array(np.arange(start, stop)).cast(NO_IDS.type), start, NO_ROWS)
        start = stop
    return with_staged(Snapshot(), [shard.folder for shard in shards])


def with_staged(
    before: Snapshot, folders: Sequence[Path], provenance: Provenance | None = None
) -> Snapshot:
    """Extend a snapshot by staged segments, each under the name that it will be published as."""
    staged = [replace(Segment.load(folder), name=new_id("segment")) for folder in folders]
    return before.written(staged, provenance or Provenance())


def _extends(terms: list[str], known: list[str]) -> bool:
    """Whether a vocabulary begins with the known terms. A term that a purge blanked matches any."""
    pairs = zip(terms, known, strict=False)
    return len(terms) >= len(known) and all(old in ("", new) for new, old in pairs)
