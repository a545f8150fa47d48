"""Work out which column of a file holds the texts, the ids and the vectors."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from spherule.errors import InvalidOptionError, InvalidRowsError
from spherule.formats.columns import Roles
from spherule.formats.documents import Column, Fields

ID_NAMES = ("id", "_id", "doc_id", "document_id", "uuid")
VECTOR_NAMES = ("vector", "sparse", "embedding", "embeddings")
N_SAMPLED = 200
# A column is evidently the text if it has this many times the letters of any other.
EVIDENT_LEAD = 3
MIN_VECTOR_LENGTH = 8
MIN_EMBEDDING_LENGTH = 32
PRINTED_VECTOR = re.compile(r"\[\s*-?[\d.][\d\s.,eE+-]*\]")
LETTER = re.compile(r"[^\W\d_]")


def find_roles(columns: Mapping[str, Column], fields: Fields, known: Roles | None = None) -> Roles:
    """Texts and vectors stay as `known` has them; an optional column may first appear late."""
    names = list(columns)
    roles = known or _find_content(columns, fields)
    free = [name for name in names if name not in {*roles.texts, roles.vector}]
    kept = None if fields.metadata_fields is None else _listed(fields.metadata_fields, names)
    late = None if roles.vector else _first_named(VECTOR_NAMES, set(free) - set(kept or ()))
    if late and any(map(_is_vector, _sample(columns[late]))):
        raise InvalidRowsError(f"Row 0 has no {late!r}, but later rows do. All need one, or none.")
    if known is None and fields.id_field:
        roles = replace(roles, id=_require(fields.id_field, names, "id_field"))
    return replace(
        roles,
        id=roles.id or _first_named(ID_NAMES, free),
        weight=roles.weight or _first_named(["weight"], set(free) - set(kept or ())),
        metadata=kept,
    )


def verbatim_columns(names: list[str], fields: Fields) -> set[str]:
    """The columns that hold ids or texts, and so stay as typed even if they look like numbers."""
    ids = [fields.id_field] if fields.id_field else ID_NAMES
    texts = _listed(fields.text_field, names) or ["text"]
    found = [_first_named(ids, names), *(_first_named([text], names) for text in texts)]
    return set(filter(None, found))


def check_all_found(names: list[str], fields: Fields) -> None:
    for name in _listed(fields.metadata_fields, names):
        _require(name, names, "metadata_fields")


def _find_content(columns: Mapping[str, Column], fields: Fields) -> Roles:
    names = list(columns)
    texts = [_require(name, names, "text_field") for name in _listed(fields.text_field, names)]
    reserved = {
        *texts,
        *_listed(fields.metadata_fields, names),
        _first_named([fields.id_field] if fields.id_field else ID_NAMES, names),
        _first_named(["weight"], names),
    }
    samples = {name: _sample(columns[name]) for name in names if name not in reserved}
    if fields.vector_field:
        vector: str | None = _require(fields.vector_field, names, "vector_field")
    else:
        vector = _first_named(VECTOR_NAMES, samples) or _evident_vector(samples)
    samples.pop(vector or "", None)
    series = [] if vector else _series(samples)
    if not texts:
        others = {name: values for name, values in samples.items() if name not in series}
        text = _first_named(["text"], samples) or _evident_text(others, bool(vector or series))
        texts = [text] if text else []
    if texts and not _is_embedding(series, samples):
        series = []
    if texts or vector or series:
        return Roles(id=None, texts=texts, vector=vector, weight=None, spread_vector=series)
    raise InvalidOptionError(
        f"No column is evidently the text or the vector. The columns are {_quoted(names)}. "
        "Set text_field (several join them) or vector_field."
    )


def _evident_vector(samples: Mapping[str, list[Any]]) -> str | None:
    # Beside other content, a short list is more likely a position or some tags.
    shortest = 1 if len(samples) == 1 else MIN_VECTOR_LENGTH
    found = [
        name
        for name, values in samples.items()
        if values and _is_vector(values[0]) and _length(values[0]) >= shortest
    ]
    if len(found) > 1:
        raise InvalidOptionError(f"{_quoted(found)} all hold vectors. Choose with vector_field.")
    return found[0] if found else None


def _is_vector(value: Any) -> bool:
    if isinstance(value, dict):
        return {"indices", "values"} <= value.keys()
    if isinstance(value, str):
        return bool(PRINTED_VECTOR.fullmatch(value))
    return isinstance(value, list) and _all_numbers(value)


def _length(vector: Any) -> int:
    if isinstance(vector, str):
        return len(vector.replace(",", " ").split())
    return len(vector) if isinstance(vector, list) else MIN_VECTOR_LENGTH


def _evident_text(samples: Mapping[str, list[Any]], has_vector: bool) -> str | None:
    """Repeated values count once, so that a column of long category names does not win."""
    letters = {
        name: sum(
            len(LETTER.findall(text[:2000])) for text in {v for v in values if type(v) is str}
        )
        for name, values in samples.items()
    }
    ranked = sorted(letters, key=letters.__getitem__, reverse=True)
    if not ranked or not letters[ranked[0]]:
        return None
    is_prose = any(" " in v or not v.isascii() for v in samples[ranked[0]] if type(v) is str)
    if has_vector and not is_prose:
        return None
    runner_up = letters[ranked[1]] if len(ranked) > 1 else 0
    return ranked[0] if letters[ranked[0]] >= EVIDENT_LEAD * runner_up else None


def _series(samples: Mapping[str, list[Any]]) -> list[str]:
    """Find a vector with a number in each column: those named like d0, d1, d2, or else all."""
    names = [name for name in samples if name != "index"]
    numeric = {name for name in names if _all_numbers(samples[name])}
    stems = [name.rstrip("0123456789") for name in names]
    stem = max(stems, key=Counter(stems).__getitem__, default=None)
    series = [name for name, other in zip(names, stems, strict=True) if other == stem]
    if "column_0" in series and "column_0" not in numeric:
        series.remove("column_0")  # Without a header, it holds the rows' names, as GloVe's does.
    # A column with one broken cell still belongs to the vector, whose check names that cell.
    if len(series) > 1 and 2 * len(numeric.intersection(series)) >= len(series):
        return series
    return names if len(numeric) == len(names) > 1 else []


def _is_embedding(series: list[str], samples: Mapping[str, list[Any]]) -> bool:
    """Beside a text, a few columns of whole numbers are more likely answers or scores."""
    return len(series) >= MIN_EMBEDDING_LENGTH and float in map(type, samples[series[-1]])


def _all_numbers(values: list[Any]) -> bool:
    return bool(values) and all(type(value) in (int, float) for value in values)


def _sample(column: Column) -> list[Any]:
    if isinstance(column, list):
        return [value for value in column if value is not None][:N_SAMPLED]
    return column.drop_null()[:N_SAMPLED].to_pylist()


def _first_named(wanted: Iterable[str], names: Iterable[str]) -> str | None:
    """An exact name wins over one that differs in case or in the spaces around it."""
    spellings = {_key(name): name for name in names} | {name: name for name in names}
    return next(filter(None, (spellings.get(w) or spellings.get(_key(w)) for w in wanted)), None)


def _key(name: str) -> str:
    return name.strip().casefold().replace(" ", "_")


def _listed(option: str | Sequence[str] | None, names: list[str]) -> list[str]:
    """Read an option that repeats, or that lists columns with commas between them."""
    listed: list[str] = []
    for entry in [option] if isinstance(option, str) else option or []:
        parts = [entry] if _first_named([entry], names) else entry.split(",")
        listed += (_first_named([part], names) or part for part in parts if part)
    return listed


def _require(name: str, names: list[str], option: str) -> str:
    if found := _first_named([name], names):
        return found
    raise InvalidOptionError(f"{option} names {name!r}, but the columns are {_quoted(names)}.")


def _quoted(names: list[str]) -> str:
    return ", ".join(f"{name!r:.60}" for name in names[:50]) + " and more" * (len(names) > 50)
