"""Values survive as they were typed, in every container."""

import datetime as dt
import io
import uuid
import zipfile
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import feather, parquet
from tests.formats.test_files import saved, zipped

from spherule import formats
from spherule.errors import InputError
from spherule.formats import times
from spherule.formats.documents.assembly import join_texts, split_texts


@pytest.mark.parametrize(
    ("name", "cells", "values"),
    [
        ("contact", ["+4712345678", "+4798765432"], None),
        ("app", ["1.10", "1.9"], None),
        ("App version", ["1.10", "1.11"], None),
        ("zip", ["90210", "10115"], None),
        ("change", ["+5", "-3"], [5, -3]),
        ("amount", ["12.50", "7.5"], [12.5, 7.5]),
        ("kg", ["1.10", "1.25"], [1.1, 1.25]),
    ],
)
def test_codes_stay_text_and_numbers_do_not(name, cells, values, read):
    found = read(f"text,{name}\n" + "".join(f"some words,{cell}\n" for cell in cells), "t.csv")
    assert [row[name] for row in found.metadata] == (values or cells)


def test_an_error_cell_is_empty_and_named(read):
    found = read("text,ratio\n#NAME?,#DIV/0!\n#1 fan,2.5\n", "t.csv")
    assert (found.texts, found.metadata) == (["", "#1 fan"], [{"ratio": None}, {"ratio": 2.5}])
    assert "#DIV/0! in 'ratio' of row 0 (line 2)" in found.warnings


NANOSECONDS = 1706695200_123456789
ARROW_VALUES = [
    (pa.array([NANOSECONDS], pa.timestamp("ns")), "2024-01-31T10:00:00.123456789"),
    (pa.array([1706695200_000], pa.timestamp("ms", "Europe/Oslo")), "2024-01-31T10:00:00Z"),
    (pa.array([[NANOSECONDS]], pa.list_(pa.timestamp("ns"))), ["2024-01-31 10:00:00.123456789"]),
    (pa.array([dt.date(2024, 1, 31)]), "2024-01-31"),
    (pa.array([1], pa.time64("ns")), "00:00:00.000000001"),
    (pa.array([1_500_000_001], pa.duration("ns")), 1.500000001),
    (pa.array([Decimal("12.500000000")], pa.decimal128(38, 9)), 12.5),
    (pa.array([Decimal(7)], pa.decimal128(38, 0)), 7),
    (pa.array([Decimal("0.12345678901234567891")]), "0.12345678901234567891"),
    (pa.array([0.1], pa.float32()), 0.1),
    (pa.array([0.5], pa.float16()), 0.5),
    (pa.array([uuid.UUID(int=1).bytes], pa.uuid()), str(uuid.UUID(int=1))),
    (pa.array(["a"], pa.string_view()), "a"),
    (pa.array([b"\xff"]), "ff"),
    (pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())), '[["k",1]]'),
    (pa.array([{"at": 1}], pa.struct({"at": pa.time64("ns")})), '{"at":"00:00:00.000000001"}'),
]


@pytest.mark.parametrize("write", [parquet.write_table, feather.write_feather])
@pytest.mark.parametrize(("column", "value"), ARROW_VALUES, ids=lambda one: getattr(one, "type", 0))
def test_every_arrow_type_is_read(column, value, write, read):
    table = pa.table({"text": ["some words"], "value": column})
    assert read(saved(lambda file: write(table, file))).metadata == [{"value": value}]


def test_a_warehouses_end_of_time_is_read(read):
    table = pa.table({"text": ["a"], "until": [dt.datetime(9999, 12, 31)]})
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    found = read(saved(lambda file: parquet.write_table(table, file, **options)))
    assert found.metadata == [{"until": "9999-12-31T00:00:00"}]


@pytest.mark.parametrize(
    ("text", "order", "written"),
    [
        ("2024-01-31", "any", "2024-01-31"),
        ("2024/1/31 9:05", "any", "2024-01-31T09:05:00"),
        ("2024-01-31 10:00:00.25 UTC", "any", "2024-01-31T10:00:00.25Z"),
        ("2024-01-31 10:00:00 +0530", "any", "2024-01-31T10:00:00+05:30"),
        ("2024-01-31 10:00:00-08", "any", "2024-01-31T10:00:00-08:00"),
        ("02.01.2024 23:59", "any", "2024-01-02T23:59:00"),
        ("31/01/2024", "day_first", "2024-01-31"),
        ("1/31/24 12:30 AM", "month_first", "2024-01-31T00:30:00"),
        ("01/02/2024", "ambiguous", "2024-02-01"),
        ("31/Jan/24 1:00 PM", "any", "2024-01-31T13:00:00"),
        ("January 31, 2024", "any", "2024-01-31"),
        ("Wed, 31 Jan 2024 10:00:00 GMT", "any", "2024-01-31T10:00:00Z"),
        *((text, None, None) for text in ("1.2.24", "2024-02-30", "2024-01-31 25:00", "10:30", "")),
    ],
)
def test_times_as_they_are_written(text, order, written):
    assert (times.order_of(text), times.to_iso(text, order)) == (order, written)


@settings(deadline=None, derandomize=True)
@given(st.lists(st.tuples(*[st.text("a\né", max_size=3)] * 3), min_size=1, max_size=5))
def test_joined_texts_come_apart_again(rows):
    parts = [pa.array(part, pa.large_string()) for part in zip(*rows, strict=True)]
    texts, lengths = join_texts(parts)
    assert texts.to_pylist() == ["\n".join(filter(None, row)) for row in rows]
    assert split_texts(texts[1:], lengths[1:], 3) == [part[1:] for part in parts]


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return saved(book.save)


def test_a_workbooks_line_breaks_and_numbers_are_as_excel_shows_them(read):
    found = read(workbook(["text", "rate", "note"], ["Hello,_x000D_\nhelp", 1.234, "2,5"]))
    assert (found.texts, found.metadata[0]["rate"]) == (["Hello,\r\nhelp"], 1.234)


def test_a_table_is_found_behind_a_cover_and_a_margin(read):
    book = openpyxl.Workbook()
    book.active.append(["Made for the board"])
    sheet = book.create_sheet("Tickets")
    for row in [("id", "text"), *((n, f"ticket {n}") for n in range(7, 12))]:
        sheet.append([None, *row])
    found = read(saved(book.save))
    assert (found.ids[0], found.texts[0], found.metadata) == ("7", "ticket 7", [])
    assert "besides 'Tickets' not read (1): 'Sheet'" in found.warnings


def test_a_mark_for_no_value_leaves_numbers_in_json_numbers(read):
    found = read('{"text": "a", "paid": "n/a"}\n{"text": "b", "paid": 2.5}')
    assert found.metadata == [{"paid": None}, {"paid": 2.5}]


OLD_OFFICE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600)


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        (b"", "t.xlsx", "file is empty"),
        (workbook(), "t.xlsx", "workbook is empty"),
        (workbook(["text"], ["a"])[:900], "t.xlsx", "cut short"),
        (OLD_OFFICE + "EncryptedPackage".encode("utf-16-le"), None, "without a password"),
        (OLD_OFFICE, "t.xls", "old .xls.*Save it as xlsx"),
        (b"<html><table>", "t.xls", "HTML.*save it as xlsx"),
    ],
    ids=range(6),
)
def test_a_workbook_that_cannot_be_read_gets_its_cause(content, name, cause, read):
    with pytest.raises(InputError, match=cause):
        read(content, name)


def test_names_in_a_zip_are_as_written_with_or_without_its_flag(read):
    content = zipped({"TXXr/a.txt": "one", "Größe/b.txt": "two", "dYner.txt": "three"})
    content = content.replace(b"XX", "ü".encode()).replace(b"dYn", "dön".encode("cp437"))
    assert read(content).ids == ["Größe/b.txt", "Tür/a.txt", "döner.txt"]


def test_markdown_is_text(read):
    assert read("# Notes\nid,text\n", "a.md", "text/markdown").texts == ["# Notes", "id,text"]


def test_parquet_shards_in_a_folder_or_a_zip_are_one_table(read, tmp_path):
    def shard(*ids):
        table = pa.table({"doc_id": ids, "body": [f"text of {id_}" for id_ in ids]})
        return saved(lambda file: parquet.write_table(table, file))

    files = {"day=mon/0.parquet": shard("a", "b"), "day=tue/0.parquet": shard("c"), "_SUCCESS": ""}
    found = read(content := zipped(files))
    assert (found.ids, found.metadata[2]) == (["a", "b", "c"], {"day": "tue"})
    zipfile.ZipFile(io.BytesIO(content)).extractall(tmp_path / "shards")
    assert sum(map(len, formats.read(tmp_path / "shards"))) == 3


def test_the_tables_of_a_folder_are_not_taken_for_texts(tmp_path):
    (tmp_path / "a.csv").write_text("text\none\ntwo\n")
    assert next(formats.read(tmp_path)).texts.to_pylist() == ["one", "two"]
    (tmp_path / "b.csv").write_text("text\nthree\n")
    with pytest.raises(InputError, match="one table at a time"):
        next(formats.read(tmp_path))
