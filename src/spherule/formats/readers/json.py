"""Read JSON and JSON Lines."""

import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from spherule.errors import LimitExceededError, UnreadableFileError
from spherule.formats.containers.source import HEAD_BYTES, MAX_RECORD_BYTES, Source
from spherule.formats.diagnostics import Locator
from spherule.formats.documents.batch import BATCH_BYTES, Documents
from spherule.formats.documents.metadata import TOO_DEEP
from spherule.formats.tables.builder import Batches, DocumentBuilder
from spherule.formats.tables.objects import CONTENTS, strip_metadata_prefix, to_columns
from spherule.formats.tables.roles import with_named_keys

LIST_START = re.compile(rb'\s*(\{\s*"documents"\s*:\s*)?\[')
BETWEEN_ITEMS = {b"[": re.compile(rb"\],\s*\["), b"{": re.compile(rb"\},\s*\{")}
GUESSED_BYTES = 1 << 17  # How far from a chunk's end to look for a likely comma between items.
COUNTED_BYTES = 1 << 20
N_PROBED = 200
ESCAPE = re.compile(rb"\\.", re.DOTALL)
NESTING = np.zeros(256, np.int8)
NESTING[list(b"[{")], NESTING[list(b"]}")] = 1, -1
IS_STRUCTURE = bytes(byte in b'[]{}",' for byte in range(256))


def parse_json(data: bytes, first_line: int = 1) -> Any:
    """Parse JSON. NaN and Infinity are let through, so that validation can name their row."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError as error:
        line, reason = error.lineno, error.msg
    try:
        return json.loads(data)
    except json.JSONDecodeError as error:
        line, reason = error.lineno, error.msg
    except RecursionError:
        raise LimitExceededError(TOO_DEEP) from None
    except ValueError:
        pass
    raise UnreadableFileError(f"The JSON is broken on line {first_line + line - 1}: {reason}.")


def read_json_lines(source: Source, builder: DocumentBuilder) -> Batches:
    is_misnamed_list = re.match(rb"\s*\[\s*(\n|\{)", source.head())
    return (read_json if is_misnamed_list else _read_lines)(source, builder)


def _read_lines(source: Source, builder: DocumentBuilder) -> Batches:
    for lines, numbers in source.line_batches():
        yield _batch(list(map(parse_json, lines, numbers)), builder, builder.locator(numbers))


def read_json(source: Source, builder: DocumentBuilder) -> Batches:
    """Read a list of documents, bare or under "documents", a run of whole items at a time."""
    with source.path.open("rb") as file:
        pending = file.read(BATCH_BYTES)
        start = LIST_START.match(pending)
        if (is_lines := _is_json_lines(pending)) or start is None:
            yield from (_read_lines if is_lines else _read_object)(source, builder)
            return
        line = 1 + start[0].count(b"\n")
        pending = pending[start.end() :]
        while chunk := file.read(BATCH_BYTES):
            items, cut = _whole_items(pending, line)
            if items:
                yield _batch(items, builder, builder.locator(), is_request=bool(start[1]))
                line += pending.count(b"\n", 0, cut)
                pending = pending[cut + 1 :]
            elif len(pending) > MAX_RECORD_BYTES:
                raise LimitExceededError(
                    f"Row {builder.n_rows} is longer than the limit of {MAX_RECORD_BYTES:,} bytes."
                )
            pending += chunk
    rest = parse_json(start[0].replace(b"\n", b"") + pending, line)
    if items := rest["documents"] if start[1] else rest:
        yield _batch(items, builder, builder.locator(), is_request=bool(start[1]))


def _read_object(source: Source, builder: DocumentBuilder) -> Batches:
    """Read an object that holds the list of documents under any key. It is parsed whole."""
    if source.path.stat().st_size > MAX_RECORD_BYTES:
        raise LimitExceededError(
            f'JSON over {MAX_RECORD_BYTES:,} bytes must be a list, or start with "documents".'
        )
    found = parse_json(source.path.read_bytes())
    is_request = isinstance(found, dict) and "documents" in found
    if isinstance(found, dict):
        lists = [value for value in found.values() if isinstance(value, list)]
        only_list = lists[0] if len(lists) == 1 and "text" not in found else None
        found = found.get("documents", only_list)
    if not isinstance(found, list):
        raise UnreadableFileError('Expected a JSON list of documents, or {"documents": [...]}.')
    if found:
        yield _batch(found, builder, builder.locator(), is_request=is_request)


def _is_json_lines(head: bytes) -> bool:
    """Whether the first line is a whole value, and more follows."""
    first, _, rest = head.strip().partition(b"\n")
    try:
        return bool(rest) and parse_json(first) is not None
    except UnreadableFileError:
        return False


def _whole_items(text: bytes, line: int) -> tuple[list[Any], int]:
    """Parse the complete items at the start of a list's text, and find the comma after them.

    Finding that comma for certain takes half as long as parsing, so a likely comma is tried first.
    The text before a comma parses only if the comma really separates two items.
    """
    between = BETWEEN_ITEMS.get(text[:HEAD_BYTES].lstrip()[:1])
    guesses = between.finditer(text, max(len(text) - GUESSED_BYTES, 0)) if between else ()
    if cut := max((guess.start() + 1 for guess in guesses), default=0):
        with suppress(orjson.JSONDecodeError):
            return orjson.loads(b"".join((b"[", memoryview(text)[:cut], b"]"))), cut
    cut = _last_separator(text)
    return parse_json(b"[%b]" % text[:cut], line) if cut > 0 else [], cut


def count_items(data: bytes, most: int) -> int:
    """Estimate how many items the values of a JSON object hold, stopping once past `most`.

    This guards the parser, which needs 30 times a small item's bytes, and holds the GIL.
    """
    if sum(map(data.count, b'[{"')) <= most:
        return 0
    n_commas, start, depth, carried = 0, 0, 0, b""
    while start < len(data) and n_commas <= most:
        text = carried + data[start : (start := start + COUNTED_BYTES)]
        found = _structure(text)
        n_commas += int(np.count_nonzero(found.is_comma & (depth + found.depths == 2)))
        depth += found.depths[-1] if len(found.depths) else 0
        is_escaping = (len(text) - len(text.rstrip(b"\\"))) % 2
        carried = b'"' * found.ends_in_string + b"\\" * is_escaping
    return n_commas


def _last_separator(items: bytes) -> int:
    """Find the last comma between two items of a list, given the text after its bracket."""
    offsets, is_comma, depths, _ = _structure(items)
    separators = offsets[is_comma & np.logical_and.accumulate(depths >= 0) & (depths == 0)]
    return int(separators[-1]) if len(separators) else -1


class Structure(NamedTuple):
    """The brackets, commas and quotes of a JSON text."""

    offsets: NDArray[np.intp]
    is_comma: NDArray[np.bool_]  # False for a comma inside a string.
    depths: NDArray[np.integer]  # The nesting just after each offset.
    ends_in_string: bool


def _structure(text: bytes) -> Structure:
    masked = ESCAPE.sub(b"__", text)
    offsets = np.flatnonzero(np.frombuffer(masked.translate(IS_STRUCTURE), np.bool_))
    marks = np.frombuffer(masked, np.uint8)[offsets]
    in_string = np.logical_xor.accumulate(marks == ord('"'))
    depths = np.cumsum(NESTING[marks] * ~in_string)
    return Structure(offsets, (marks == ord(",")) & ~in_string, depths, bool(in_string[-1:].any()))


def _batch(
    items: list[Any], builder: DocumentBuilder, locator: Locator, *, is_request: bool = False
) -> Documents:
    stored = builder.schema.columns
    table = to_columns(items, locator, {*stored.text, stored.weight or ""} - CONTENTS)
    table = table or {"text": [None] * len(items)}
    if builder.columns is None and not CONTENTS.isdisjoint(table):
        keys = {key for item in items[:N_PROBED] if type(item) is dict for key in item}
        if is_request and not CONTENTS.isdisjoint(keys or CONTENTS):
            builder.form = "request"
            builder.fields = with_named_keys(builder.fields, keys & table.keys(), stored)
        elif keys <= {"id", "metadata", *CONTENTS}:
            builder.form = "documents"
    return strip_metadata_prefix(builder.from_table(table, locator))
