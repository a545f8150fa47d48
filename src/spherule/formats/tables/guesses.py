"""Guess which columns of a table hold the texts, the vectors and the ids."""

import math
import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from spherule.errors import InvalidOptionError
from spherule.formats.diagnostics import Locator, Warnings
from spherule.formats.documents.assembly import is_whole
from spherule.formats.documents.batch import Column, Table, as_list
from spherule.formats.documents.vectors import PRINTED_TYPE
from spherule.formats.schema import first_named

ID_NAMES = ("id", "_id", "doc_id", "document_id", "uuid")
ROW_NUMBERS = ("index", "Unnamed: 0")  # As pandas writes them, and as it reads them back.
VECTOR_NAMES = ("vector", "sparse", "embedding", "embeddings")

# Names are matched in lower case, without spaces or punctuation.
DOCUMENT = (
    "ticket|case|issue|incident|request|complaint|conversation|chat|call|message|email|mail|post|"
    "tweet|comment|review|feedback|response|submission|record|doc|document|article|item|"
    "vorgangs?|anfrage|fall|demande|dossier|caso|chamado"
)
KEY = "id|uuid|guid|key|#|no|nr|num|number|nummer|ref|reference"
DOCUMENT_ID = re.compile(
    f"({DOCUMENT})({KEY})|(id|no?|nº|num[eé]ro|número)(de|du|del|do)?({DOCUMENT})"
)
# A person's id never identifies a document, even if it is unique in the first file.
PERSON = re.compile("customer|client|user|account|member|author|agent|requester|phone|kunden")
SUBJECT = re.compile(
    f"({DOCUMENT})?(subject(line)?|title|summary|headline|shortdescription|"
    "betreff|titel|objet|sujet|titre|asunto|assunto|t[ií]tulo|oggetto|onderwerp)"
)
BODY = re.compile(
    f"({DOCUMENT})?(text|body|description|message|content|review|abstract|details|"
    "beschreibung|nachricht|descripci[oó]n|mensaje|descrizione)(text|body)?"
)

N_SAMPLED, N_SAMPLED_TEXTS = 200, 500
EVIDENT_LEAD = 3  # A column with this many times the prose of another is clearly the text.
PHRASE_WORDS, SENTENCE_WORDS, MAX_WORDS = 4, 10, 30
MIN_FILLED_IDS, MAX_REPEATED_IDS = 0.9, 0.1
MAX_CATEGORIES = 30
MIN_VECTOR_LENGTH = 8
MIN_EMBEDDING_LENGTH = 32
PRINTED_VECTOR = re.compile(r"\[\s*-?[\d.][\d\s.,eE+-]*\]")
# Where a script has no spaces, two characters count as a word.
WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=SA}]{1,2}|\p{L}\S*")
ASCII_WORD = re.compile(r"[A-Za-z]\S*")


def guess_texts(table: Table, locator: Locator, *, needs_phrases: bool) -> tuple[str, ...]:
    """The column with the most prose, preceded by a subject column if the table has one."""
    text = first_named(["text"], table)
    names = [name for name in table if not text or SUBJECT.fullmatch(_bare(name))]
    samples = {name: texts for name in names if (texts := _sample_texts(table[name]))}
    subject = next((name for name in samples if _is_subject(name, samples[name])), None)
    subjects = (subject,) if subject else ()
    if text:
        return (*subjects, text)
    if needs_phrases:
        samples = {name: texts for name, texts in samples.items() if _has_phrases(texts)}
    scores = {name: score for name in samples if (score := _prose_score(samples[name]))}
    bodies = _likely_bodies({name: scores[name] for name in scores if name != subject}, samples)
    if subject and subject in scores and not any(BODY.fullmatch(_bare(name)) for name in bodies):
        bodies = [name for name in bodies if EVIDENT_LEAD * scores[name] > scores[subject]]
    if len(bodies) <= 1:
        return (*subjects, *bodies)
    candidates = (_with_example(name, table[name], locator) for name in (*subjects, *bodies))
    raise InvalidOptionError(
        f"The text could be in {' or '.join(candidates)}. Name its column with text_field. "
        "To join several, list them with commas."
    )


def _likely_bodies(scores: Mapping[str, float], samples: Mapping[str, list[str]]) -> list[str]:
    if not scores:
        return []
    best = max(scores, key=scores.__getitem__)
    # A few real answers must not lose to the short names or ratings that every row has.
    is_terse = _mean_words(samples[best]) < PHRASE_WORDS
    close = [
        name
        for name, score in scores.items()
        if EVIDENT_LEAD * score > scores[best]
        or (is_terse and _mean_words(samples[name]) > 2 * PHRASE_WORDS)
    ]
    # A description that every row has must not lose to long notes on a few rows.
    usual = [name for name in scores if len(samples[name]) >= 2 * len(samples[best])]
    named = [name for name in dict.fromkeys(close + usual) if BODY.fullmatch(_bare(name))]
    return named or close


def _prose_score(texts: list[str]) -> float:
    """How much prose a column holds. Names, categories and rare remarks all count for little."""
    counts = ((_count_words(text), n_rows) for text, n_rows in Counter(texts).items())
    total = sum(n * min(n / SENTENCE_WORDS, 1) * math.sqrt(n_rows) for n, n_rows in counts)
    return total * math.sqrt(len(texts))


def _mean_words(texts: list[str]) -> float:
    return fmean(map(_count_words, texts[:MAX_CATEGORIES]))


def _count_words(text: str) -> int:
    words = ASCII_WORD if text.isascii() else WORD  # `re` is faster than `regex`.
    return min(len(words.findall(text, 0, 8 * MAX_WORDS)), MAX_WORDS)


def _is_subject(name: str, texts: list[str]) -> bool:
    """A `title` of Mr and Mrs, or a `subject` of maths and music, is a category."""
    return bool(SUBJECT.fullmatch(_bare(name))) and (
        _has_phrases(texts) or 2 * len(set(texts)) > max(len(texts), 2 * MAX_CATEGORIES)
    )


def _has_phrases(texts: list[str]) -> bool:
    sampled = texts[:MAX_CATEGORIES]
    return 4 * sum(_count_words(text) > 1 for text in sampled) >= len(sampled)


def _sample_texts(column: Column) -> list[str]:
    """The non-blank strings in a fixed random sample of the rows."""
    if not isinstance(column, list) and column.type not in (pa.string(), pa.large_string()):
        return []
    rows = np.random.default_rng(0).permutation(len(column))[:N_SAMPLED_TEXTS]
    values = [column[i] for i in rows] if isinstance(column, list) else as_list(column.take(rows))
    return [value for value in values if type(value) is str and value.strip()]


def _with_example(name: str, column: Column, locator: Locator) -> str:
    row, text = next((row, text) for row, text in enumerate(as_list(column)) if text)
    return f"{name!r:.60}, where {locator.name(row)} has {str(text)[:40]!r},"


def guess_id(
    table: Table, free: Collection[str], locator: Locator, warnings: Warnings
) -> str | None:
    """The first of the `free` columns that is named like an id, and that tells the rows apart."""
    notes = []
    for name in filter(free.__contains__, id_candidates(list(table))):
        is_generic = first_named(ID_NAMES, [name]) is not None
        if (is_generic or DOCUMENT_ID.fullmatch(_bare(name))) and _is_key(table[name]):
            return name
        values = as_list(table[name])
        if not {list, dict}.isdisjoint(map(type, values)):
            continue
        ids = [value for value in values if value is not None]
        n_repeats = len(ids) - len(set(ids))
        # A column named just "id" stays the id despite a few repeats, which are reported later.
        if is_generic and n_repeats <= max(MAX_REPEATED_IDS * len(ids), 1):
            return name
        if not is_generic and not _could_be_ids(name, ids, len(values)):
            continue
        if not n_repeats or not (rows := _first_clash(values, table)):
            return name
        both = " and ".join(map(locator.name, rows))
        notes.append(f"{name!r} is not the id, since {both} share one. Documents are numbered.")
    warnings.notes += notes[:1]
    return None


def id_candidates(names: list[str]) -> Iterator[str]:
    """The likeliest first. A name like `order_id` or `No.` counts only in the first column."""
    yield from filter(None, (first_named([plain], names) for plain in ID_NAMES))
    yield from (name for name in names if DOCUMENT_ID.fullmatch(_bare(name)))
    for name in [name for name in names if name not in ROW_NUMBERS][:1]:
        last_word = re.findall(r"#|[A-Z]?[a-z]+|[A-Z]+", name)[-1:] or [""]
        if re.fullmatch(f"{KEY}|sku", last_word[0].lower()) and not PERSON.search(_bare(name)):
            yield name


def _is_key(column: Column) -> bool:
    """A fast check for the usual id column, which has no null and no repeat."""
    is_typed = not isinstance(column, list) and column.type in (pa.string(), pa.int64())
    return is_typed and pc.count_distinct(column).as_py() == len(column)


def _could_be_ids(name: str, ids: list[Hashable], n_rows: int) -> bool:
    # A bare `No.` that only counts the rows is not an id, since it restarts in the next file.
    is_counter = re.fullmatch(KEY, _bare(name)) and any(
        list(map(str, ids)) == list(map(str, range(first, first + len(ids)))) for first in (0, 1)
    )
    is_exact = all(type(id_) in (str, int, bytes) or is_whole(id_) for id_ in ids)
    return is_exact and not is_counter and len(ids) >= min(MIN_FILLED_IDS * n_rows, n_rows - 1)


def _first_clash(ids: list[Hashable], table: Table) -> tuple[int, int] | None:
    """Two rows with one id that are not copies of each other."""
    firsts: dict[Hashable, int] = {}
    for row, id_ in enumerate(ids):
        first = row if id_ is None else firsts.setdefault(id_, row)
        if first != row and any(column[first] != column[row] for column in table.values()):
            return first, row
    return None


def guess_vector(table: Table) -> str | None:
    if named := first_named(VECTOR_NAMES, table):
        return named
    # Beside other content, a short list is more likely a position or some tags.
    shortest = 1 if len(table) == 1 else MIN_VECTOR_LENGTH
    firsts = {name: value for name in table for value in sample(table[name], 1)}
    found = [name for name, one in firsts.items() if is_vector(one) and _length(one) >= shortest]
    if len(found) > 1:
        raise InvalidOptionError(f"{quoted(found)} all hold vectors. Choose with vector_field.")
    return found[0] if found else None


def is_vector(value: object) -> bool:
    if isinstance(value, dict):
        return {"indices", "values"} <= value.keys()
    if isinstance(value, str):
        return bool(PRINTED_VECTOR.fullmatch(PRINTED_TYPE.sub("", value)))
    return isinstance(value, list) and _all_numbers(value)


def _length(vector: str | list[float] | dict[str, list[float]]) -> int:
    if isinstance(vector, str) and "..." not in vector:
        return len(PRINTED_TYPE.sub("", vector).replace(",", " ").split())
    return len(vector) if isinstance(vector, list) else MIN_VECTOR_LENGTH


def guess_vector_columns(table: Table) -> tuple[str, ...]:
    """Find a vector with one number in each column: those named like d0, d1, d2, or else all."""
    names = [name for name in table if name != "index"]
    numeric = {name for name in names if _all_numbers(sample(table[name]))}
    stems = [name.rstrip("0123456789") for name in names]
    stem = max(stems, key=Counter(stems).__getitem__, default=None)
    series = [name for name, other in zip(names, stems, strict=True) if other == stem]
    if "column_0" in series and "column_0" not in numeric:
        series.remove("column_0")  # A headerless file such as GloVe's has the rows' names there.
    # A column with one broken cell still belongs to the vector, whose check names that cell.
    if len(series) > 1 and 2 * len(numeric.intersection(series)) >= len(series):
        return tuple(series)
    return tuple(names) if len(numeric) == len(names) > 1 else ()


def is_embedding(series: tuple[str, ...], table: Table) -> bool:
    """Only many columns of floats are an embedding. Others are more likely answers or scores."""
    return len(series) >= MIN_EMBEDDING_LENGTH and float in map(type, sample(table[series[-1]]))


def _all_numbers(values: Column) -> bool:
    return bool(values) and all(type(value) in (int, float) for value in values)


def sample(column: Column, n_values: int = N_SAMPLED) -> list[Any]:
    if isinstance(column, list):
        return [value for value in column if value is not None][:n_values]
    return column.drop_null()[:n_values].to_pylist()


def _bare(name: str) -> str:
    return re.sub(r"[^\w#]|_", "", name.casefold())


def quoted(names: Collection[str]) -> str:
    listed = ", ".join(f"{name!r:.60}" for name in list(names)[:50])
    return listed + " and more" * (len(names) > 50)
