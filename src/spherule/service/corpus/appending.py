"""From uploaded documents to the snapshot that holds them. Nothing here needs Redis.

The service and the command line's local fit both build their corpora with these functions.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from spherule.engine.arrays import RowNumbers
from spherule.errors import InvalidDocumentError
from spherule.service.corpus import segments
from spherule.service.corpus.segments import Provenance, Segment, Upload
from spherule.service.corpus.snapshot import Snapshot
from spherule.service.records import new_id


@dataclass(frozen=True)
class Appended:
    """The outcome of an upload, before anything is committed."""

    snapshot: Snapshot
    """The corpus after the upload. Its last segment maps the files in the staging folder."""
    next_id: int
    """The first number to try for the next document that comes without an id."""
    n_replaced: int
    warnings: list[str]


def append(before: Snapshot, upload: Upload, next_id: int) -> Appended:
    """Give a staged upload its ids and row numbers, and check it against the corpus.

    Staging is slow and needs no lock, so a writer stages first and takes the lock only for this.
    """
    all_ids, next_id = _fill_missing_ids(upload.given_ids, before.ids, next_id)
    repeats, originals = _find_repeated_ids(upload.given_ids)
    replaced = before.rows_of(upload.given_ids.drop_null())
    _refuse_accidental_replacement(before, upload.given_ids, upload.provenance)
    upload.seal(all_ids, before.n_rows, np.concatenate([replaced, before.n_rows + repeats]))
    after = with_staged(before, [upload.folder], upload.provenance)
    segment = after.segments[-1]
    if len(repeats):
        _require_same_content(after, repeats, originals, upload.provenance)
    if segment.terms and before.terms and not _extends(segment.terms, before.terms):
        raise InvalidDocumentError(
            "This file's vocabulary is not the corpus's, so its columns count other terms. "
            "Put it in a corpus of its own."
        )
    warnings = [*upload.warnings, *after.schema.warnings(segments.fields_of(segment.table))]
    return Appended(after, next_id, len(replaced), warnings)


def with_staged(before: Snapshot, folders: Sequence[Path], provenance: Provenance) -> Snapshot:
    """Extend a snapshot by staged segments, whose values must suit its schema.

    Each segment gets the name that it will be published under.
    """
    staged = [replace(Segment.load(folder), name=new_id("segment")) for folder in folders]
    after = before.extended(staged)
    added = segments.fields_of(after.table.slice(len(before.table)))
    schema = before.schema.with_input(provenance.schema.columns, provenance.schema.layout)
    return replace(after, schema=schema.with_fields(added, provenance.refuse))


def _extends(terms: list[str], known: list[str]) -> bool:
    """Whether a vocabulary begins with the known terms. A term that a purge blanked matches any."""
    pairs = zip(terms, known, strict=False)
    return len(terms) >= len(known) and all(old in ("", new) for new, old in pairs)


def _fill_missing_ids(given: pa.Array, known: pa.Array, counter: int) -> tuple[pa.Array, int]:
    """Number the documents without an id, skipping every id ever used. Return the counter too."""
    n_missing = n_tried = given.null_count
    if not n_missing:
        return given, counter
    used = pa.concat_arrays([known, given.drop_null()])
    while True:
        numbers = pa.array(np.arange(counter, counter + n_tried)).cast(given.type)
        clashes = used.filter(pc.is_in(used, value_set=numbers))
        free = numbers.filter(pc.invert(pc.is_in(numbers, value_set=clashes)))[:n_missing]
        if len(free) == n_missing:
            return pc.replace_with_mask(given, given.is_null(), free), int(free[-1].as_py()) + 1
        n_tried = 2 * n_tried + len(clashes)


def _find_repeated_ids(given: pa.Array) -> tuple[RowNumbers, RowNumbers]:
    """The rows that repeat an earlier row's id, and for each, the first row with that id."""
    named = np.flatnonzero(given.is_valid().to_numpy(zero_copy_only=False))
    ids = given.drop_null()
    earliest = named[pc.index_in(ids, value_set=ids).to_numpy()]
    is_repeat = earliest != named
    return named[is_repeat], earliest[is_repeat]


def _require_same_content(
    after: Snapshot, repeats: RowNumbers, originals: RowNumbers, provenance: Provenance
) -> None:
    """Refuse an upload, which is the last segment, if two documents with one id differ."""
    parts, upload = ("text", "weight", "metadata"), after.segments[-1]
    details = (after.details_at(upload.described[rows], parts) for rows in (repeats, originals))
    differs = np.array([repr(one) != repr(other) for one, other in zip(*details, strict=True)])
    vectors = None if upload.vectors is None else upload.vectors.rows
    if vectors is not None:
        unequal = vectors[repeats] != vectors[originals]
        differs |= np.diff(unequal.indptr) > 0 if sparse.issparse(unequal) else unequal.any(axis=1)
    if differs.any():
        repeat, original = repeats[differs][0], originals[differs][0]
        raise InvalidDocumentError(
            f"The documents in {provenance.name(original)} and {provenance.name(repeat)} both have "
            f"the id {upload.ids[repeat].as_py()!r}, but differ. Give each document its own id."
        )


def _refuse_accidental_replacement(
    before: Snapshot, given: pa.Array, provenance: Provenance
) -> None:
    """Refuse a file whose own ids happen to be numbers that the corpus gave to other documents."""
    if not provenance.has_guessed_ids or before.table["is_numbered"].type == pa.null():
        return
    found = before.find(given.fill_null(""))
    replacing = np.flatnonzero(found >= 0)
    is_numbered = before.entries_at(found[replacing], ["is_numbered"])["is_numbered"]
    if (clash := pc.index(is_numbered, True).as_py()) >= 0:
        row = int(replacing[clash])
        raise provenance.refuse(
            row,
            f"has the id {given[row].as_py()!r}, which the corpus gave to a document that came "
            "without one. To replace that document, name the column with id_field.",
        )
