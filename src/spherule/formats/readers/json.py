"""Read JSON and JSON Lines."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import orjson

from spherule.errors import LimitExceededError, UnreadableFileError
from spherule.formats.documents import Documents
from spherule.formats.metadata import TOO_DEEP
from spherule.formats.objects import to_columns, unshadow
from spherule.formats.places import Places
from spherule.formats.readers.source import BATCH_BYTES, HEAD_BYTES, MAX_RECORD_BYTES, Source
from spherule.formats.tables.roles import with_named_keys

LIST_START = re.compile(rb'\s*(\{\s*"documents"\s*:\s*)?\[')
BETWEEN_ITEMS = {b"[": re.compile(rb"\],\s*\["), b"{": re.compile(rb"\},\s*\{")}
GUESSED_BYTES, COUNTED_BYTES = 1 << 17, 1 << 20
CONTENTS = frozenset({"text", "vector", "sparse"})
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


def read_json_lines(source: Source) -> Iterator[Documents]:
    if re.match(rb"\s*\[\s*(\n|\{)", source.head()):  # One JSON list, by the wrong name.
        return read_json(source)
    return _read_lines(source)


def _read_lines(source: Source) -> Iterator[Documents]:
    for lines, numbers in source.line_batches():
        yield _batch(
            list(map(parse_json, lines, numbers)), source, Places.on_lines(source.n_rows, numbers)
        )


def read_json(source: Source) -> Iterator[Documents]:
    """Read a list of documents, bare or under "documents", a run of whole items at a time."""
    with source.path.open("rb") as file:
        pending = file.read(BATCH_BYTES)
        start = LIST_START.match(pending)
        if start is None or _is_json_lines(pending):
            yield from _read_other_json(source, pending)
            return
        line = 1 + start[0].count(b"\n")
        pending = pending[start.end() :]
        while chunk := file.read(BATCH_BYTES):
            items, cut = _whole_items(pending, line)
            if items:
                yield _batch(items, source, Places(source.n_rows), is_request=bool(start[1]))
                line += pending.count(b"\n", 0, cut)
                pending = pending[cut + 1 :]
            elif len(pending) > MAX_RECORD_BYTES:
                raise LimitExceededError(
                    f"Row {source.n_rows} is longer than the limit of {MAX_RECORD_BYTES:,} bytes."
                )
            pending += chunk
    rest = parse_json(start[0].replace(b"\n", b"") + pending, line)
    if items := rest["documents"] if start[1] else rest:
        yield _batch(items, source, Places(source.n_rows), is_request=bool(start[1]))


def _read_other_json(source: Source, head: bytes) -> Iterator[Documents]:
    """JSON Lines by the wrong name, or an object with the list of documents somewhere in it."""
    if _is_json_lines(head):
        yield from _read_lines(source)
        return
    if source.path.stat().st_size > MAX_RECORD_BYTES:
        raise LimitExceededError(
            f'JSON over {MAX_RECORD_BYTES:,} bytes must be a list, or start with "documents".'
        )
    found = parse_json(source.path.read_bytes())
    is_request = isinstance(found, dict) and "documents" in found
    if isinstance(found, dict):
        lists = [value for value in found.values() if isinstance(value, list)]
        found = found.get(
            "documents", lists[0] if len(lists) == 1 and "text" not in found else None
        )
    if not isinstance(found, list):
        raise UnreadableFileError('Expected a JSON list of documents, or {"documents": [...]}.')
    if found:
        yield _batch(found, source, Places(), is_request=is_request)


def _is_json_lines(head: bytes) -> bool:
    """Whether the first line is a whole value, and more follows."""
    first, _, rest = head.strip().partition(b"\n")
    try:
        return bool(rest) and parse_json(first) is not None
    except UnreadableFileError:
        return False


def _whole_items(text: bytes, line: int) -> tuple[list[Any], int]:
    """The items at the start of a list's text, and where the comma after them is.

    Finding that comma for certain takes half as long as parsing, so a likely one is tried first.
    What comes before it parses only if the guess was right.
    """
    between = BETWEEN_ITEMS.get(text[:HEAD_BYTES].lstrip()[:1])
    guesses = between.finditer(text, max(len(text) - GUESSED_BYTES, 0)) if between else ()
    if cut := max((guess.start() + 1 for guess in guesses), default=0):
        with suppress(orjson.JSONDecodeError):
            return orjson.loads(b"".join((b"[", memoryview(text)[:cut], b"]"))), cut
    cut = _last_separator(text)
    return parse_json(b"[%b]" % text[:cut], line) if cut > 0 else [], cut


def count_items(data: bytes, most: int) -> int:
    """About how many items the values of a JSON object have, counting no further than past `most`.

    Parsed, small items take thirty times their bytes, and all that while no other thread runs.
    """
    if sum(map(data.count, b'[{"')) <= most:
        return 0
    n_commas, start, depth, opening = 0, 0, 0, b""
    while start < len(data) and n_commas <= most:
        text = opening + data[start : (start := start + COUNTED_BYTES)]
        _, is_comma, depths, in_string = _structure(text)
        n_commas += int(np.count_nonzero(is_comma & (depth + depths == 2)))
        depth += depths[-1] if len(depths) else 0
        is_escaping = (len(text) - len(text.rstrip(b"\\"))) % 2
        opening = b'"' * in_string + b"\\" * is_escaping
    return n_commas


def _last_separator(items: bytes) -> int:
    """Find the last comma between two items of a list, given the text after its bracket."""
    offsets, is_comma, depths, _ = _structure(items)
    separators = offsets[is_comma & np.logical_and.accumulate(depths >= 0) & (depths == 0)]
    return int(separators[-1]) if len(separators) else -1


def _structure(text: bytes) -> tuple[Any, Any, Any, bool]:
    """For each bracket, comma and quote: its offset, whether it parts items, and the depth after.

    Last, whether the text ends within a string.
    """
    masked = ESCAPE.sub(b"__", text)
    offsets = np.flatnonzero(np.frombuffer(masked.translate(IS_STRUCTURE), np.bool_))
    marks = np.frombuffer(masked, np.uint8)[offsets]
    in_string = np.logical_xor.accumulate(marks == ord('"'))
    depths = np.cumsum(NESTING[marks] * ~in_string)
    return offsets, (marks == ord(",")) & ~in_string, depths, bool(in_string[-1:].any())


def _batch(
    items: list[Any], source: Source, places: Places, *, is_request: bool = False
) -> Documents:
    known = source.known
    table = to_columns(items, places, {*known.columns.text, known.columns.weight or ""} - CONTENTS)
    table = table or {"text": [None] * len(items)}
    if source.columns is None and not CONTENTS.isdisjoint(table):
        keys = {key for item in items[:N_PROBED] if type(item) is dict for key in item}
        if is_request and not CONTENTS.isdisjoint(keys or CONTENTS):
            source.form = "request"
            source.fields = with_named_keys(source.fields, keys & table.keys(), known.columns)
        elif keys <= {"id", "metadata", *CONTENTS}:
            source.form = "documents"
    return unshadow(source.from_table(table, places))
