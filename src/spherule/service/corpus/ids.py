"""Document ids: numbering the documents that have none, and checking repeated ids."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from spherule.engine.arrays import RowNumbers
from spherule.errors import InvalidDocumentError
from spherule.service.corpus.segments import Provenance
from spherule.service.corpus.snapshot import Snapshot


def fill_missing(given: pa.Array, known: pa.Array, counter: int) -> tuple[pa.Array, int]:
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


def find_repeats(given: pa.Array) -> tuple[RowNumbers, RowNumbers]:
    """The rows that repeat an earlier row's id, and for each, the first row with that id."""
    named = np.flatnonzero(given.is_valid().to_numpy(zero_copy_only=False))
    ids = given.drop_null()
    earliest = named[pc.index_in(ids, value_set=ids).to_numpy()]
    is_repeat = earliest != named
    return named[is_repeat], earliest[is_repeat]


def require_copies(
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


def refuse_accidental_replacement(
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
