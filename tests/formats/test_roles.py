"""Which column is which, in files as helpdesks, surveys and warehouses write them."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest

from spherule.errors import InputError, InvalidOptionError
from spherule.formats import Columns

WORDS = ["parcel", "late", "refund", "card", "login", "broken", "screen", "invoice", "twice"]


def sentences(n_rows, n_words, seed=0):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(WORDS, n_words)) for _ in range(n_rows)]


def as_csv(columns):
    csv.writer(file := io.StringIO()).writerows([columns, *zip(*columns.values(), strict=True)])
    return file.getvalue()


def as_lines(columns):
    rows = zip(*columns.values(), strict=True)
    return "\n".join(json.dumps(dict(zip(columns, row, strict=True))) for row in rows)


@pytest.fixture(params=[(as_csv, "t.csv"), (as_lines, "t.jsonl")], ids=["csv", "jsonl"])
def table(request, read):
    write, name = request.param
    return lambda columns, **fields: read(write(columns), name, **fields)


@pytest.mark.parametrize(
    "name",
    [
        "ticket_id",
        "Ticket #",
        "Ticket ID",
        "ResponseId",
        "Case Number",
        "Issue key",
        "N° ticket",
        "ID de ticket",
        "Anfragenummer",
    ],
)
def test_a_unique_column_that_is_named_like_an_id_is_the_id(name, table):
    found = table({"customer_id": [7, 8, 9], "body": sentences(3, 6), name: ["007", "12", "1.10"]})
    assert (found.columns.id, found.ids) == (name, ["007", "12", "1.10"])
    assert found.metadata[0] == {"customer_id": 7}


@pytest.mark.parametrize(
    ("name", "values", "is_id"),
    [
        ("product_id", ["p7", "p3", "p9"], True),
        ("Number", ["INC7", "INC3", "INC9"], True),
        ("No.", [1, 2, 3], False),
        ("Phone number", ["555 01", "555 02", "555 03"], False),
        ("paid", [7, 3, 9], False),
    ],
)
def test_a_first_column_is_the_id_unless_the_next_file_may_repeat_it(name, values, is_id, table):
    assert table({name: values, "body": sentences(3, 6)}).columns.id == (name if is_id else None)


@pytest.mark.parametrize("name", ["id", "ticket_id"])
def test_a_column_that_different_rows_share_is_no_id(name, table):
    found = table({name: [4, 5, 4, 5], "body": sentences(4, 6), "by": list("abcd")})
    assert found.ids == [None] * 4
    assert [row[name] for row in found.metadata] == [4, 5, 4, 5]
    assert f"{name!r} is not the id, since row 0 (line" in found.warnings


def test_rows_that_an_export_repeats_whole_leave_the_id_unique(table):
    assert table({"ticket_id": [4, 5, 4], "body": ["a b", "c d", "a b"]}).ids == ["4", "5", "4"]


@pytest.mark.parametrize("n_distinct", [4, 700])
def test_a_subject_joins_its_body_and_rare_long_notes_do_not(n_distinct, table):
    notes = [note if row % 7 == 0 else None for row, note in enumerate(sentences(700, 150))]
    subjects, bodies = sentences(700, 3, 1), sentences(n_distinct, 9, 2) * (700 // n_distinct)
    found = table({"Notes": notes, "Description": bodies, "Subject": subjects})
    assert found.columns == Columns(text=("Subject", "Description"))
    assert found.texts[1] == f"{subjects[1]}\n{bodies[1]}"


def test_a_surveys_open_question_is_its_text_among_numbered_ratings(table):
    found = table({"Status": ["IP Address"] * 8, "Q1": [*range(8)], "Q2": sentences(8, 9)})
    assert found.columns == Columns(text=("Q2",))


def test_a_title_that_is_a_category_stays_metadata(table):
    found = table({"Title": ["Mr", "Ms"] * 4, "Complaint": sentences(8, 9)})
    assert found.columns.text == ("Complaint",)


def test_a_few_answers_never_lose_to_the_names_in_silence(table):
    names = [f"Name{row} Surname{row}" for row in range(300)]
    answers = [text if row % 50 == 9 else None for row, text in enumerate(sentences(300, 14))]
    with pytest.raises(InvalidOptionError, match=r"'Who'.*'Why'.*row 9 \(line 1[01]\)"):
        table({"Who": names, "Why": answers})


@pytest.mark.parametrize("weights", [[60, 0.5], ["500 g", "2 kg"]])
def test_a_column_is_weights_only_on_request(weights, table):
    columns = {"text": ["sofa", "cable"], "weight": weights, "votes": [3, 1]}
    assert not table(columns).weights
    found = table(columns, weight_field="votes")
    assert (found.weights, found.metadata) == ([3, 1], [{"weight": one} for one in weights])


ROWS = "".join(f"r{n},2024-03-1{n},{n}.5,{text}\n" for n, text in enumerate(sentences(6, 8)))
HEADER = "id,created,amount,answer\n"


@pytest.mark.parametrize(
    ("top", "skipped"),
    [
        ("Details,,,Values\n" + HEADER, "above the header (1): line 1"),
        ("Ticket,Ticket,Values,Values\n" + HEADER, "above the header (1): line 1"),
        (HEADER + "Response ID,Start Date,How much?,What went wrong?\n", "(1): line 2"),
        (HEADER + 'Id,Start,Paid,Why?\n"{""Q"":1}","{""Q"":2}","{""Q"":3}",{}\n', "line 2, line 3"),
        (HEADER + ",,(EUR),\n", "(1): line 2"),
        (HEADER + ",,,Open-Ended Response\n", "(1): line 2"),
    ],
)
def test_further_heading_rows_are_skipped_and_named(top, skipped, read):
    found, clean = read(top + ROWS, "t.csv"), read(HEADER + ROWS, "t.csv")
    assert (found.ids, found.texts, found.metadata) == (clean.ids, clean.texts, clean.metadata)
    assert skipped in found.warnings


@pytest.mark.parametrize("first", ["r9,unknown,pending,It broke", "new,,N/A,It broke"])
def test_a_first_row_with_gaps_is_still_data(first, read):
    assert read(f"{HEADER}{first}\n{ROWS}", "t.csv").texts[0] == "It broke"


@pytest.mark.parametrize(
    "first",
    [
        "x,unknown,pending,It broke,EUR",
        "x,soon,later,It broke,USD",
        "x,,TBD,It broke,",
        ",,,It broke on the very first day,",
    ],
)
def test_a_first_row_with_no_id_number_or_date_is_still_data(first, read):
    rows = ROWS.replace("\n", ",USD\n")
    assert len(read(f"id,created,amount,answer,in\n{first}\n{rows}", "t.csv").texts) == 7


@pytest.mark.parametrize("second", [",Response,Open-Ended Response", "Your id,Rating (1-5),Why?"])
def test_a_narrow_surveys_second_heading_is_skipped(second, read):
    rows = "".join(f"{n},{n % 5},{text}\n" for n, text in enumerate(sentences(6, 8), 70))
    assert read(f"id,Q1,Q2\n{second}\n{rows}", "t.csv").metadata[0] == {"Q1": 0}


def test_a_heading_of_options_is_skipped_although_answers_repeat_it(read):
    rows = ROWS.replace("\n", ",Telefon\n")
    assert len(read(f"id,start,paid,why,how\n,,,Freitext,Telefon\n{rows}", "t.csv").texts) == 6


def test_an_id_may_follow_the_index_that_pandas_read_back(table):
    columns = {"Unnamed: 0": [0, 1], "product_id": [7, 3], "body": sentences(2, 6)}
    assert table(columns).ids == ["7", "3"]


@pytest.mark.usefixtures("small_batches")
def test_ids_that_pandas_stores_as_a_range_are_read(read):
    frame = pd.DataFrame({"body": sentences(3, 6)}, pd.RangeIndex(1, 4, name="Ticket ID"))
    assert read(frame.to_parquet(), "t.parquet").ids == ["1", "2", "3"]
    assert read(frame.rename_axis(None).to_parquet(), "t.parquet").metadata == []


def test_a_row_of_totals_is_no_document(read):
    found = read(f"{HEADER}{ROWS}Total,,18.0,\n", "t.csv")
    assert len(found.ids) == 6
    assert "totals skipped (1): line 8" in found.warnings


def test_vectors_as_python_prints_them(table):
    rows = np.arange(2000, dtype=np.float32).reshape(2, -1) / 8
    for printed in (lambda row: str(list(row[:9])), lambda row: repr(row[:9])):
        found = table({"text": ["a", "b"], "emb": list(map(printed, rows))})
        assert found.vectors == rows[:, :9].tolist()
    with np.printoptions(threshold=10), pytest.raises(InputError, match=r'cut short by "\.\.\."'):
        table({"text": ["a", "b"], "emb": list(map(str, rows))})
