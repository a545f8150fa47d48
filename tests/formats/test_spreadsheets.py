import io

import openpyxl
import pytest

from spherule.errors import InputError, UnreadableFileError

TEXTS = ['Tür klemmt, "sehr"\nschlimm', "Größe ist falsch für 5 €"]
QUOTED = '"Tür klemmt, ""sehr""\nschlimm"'
CLEAN = f"id,text,price\n007,{QUOTED},1.5\n008,{TEXTS[1]},1200.25\n"
GERMAN = f"ID;Text;price\n007;{QUOTED};1,5\n008;{TEXTS[1]};1.200,25\n"


def assert_clean(found):
    assert found.ids == ["007", "008"]
    assert found.texts == TEXTS
    assert found.metadata == [{"price": 1.5}, {"price": 1200.25}]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        GERMAN,
        GERMAN.replace(";", "\t"),
        "sep=;\n" + GERMAN,
        "Tickets, March\n\n" + CLEAN.replace("\n008", "\n,,\n\n008"),
        "Tickets;;\n;;\n" + GERMAN.replace("ID;Text", " Id ;Beschreibung"),
        CLEAN.replace("\n0", "\r\n0"),
        CLEAN.replace("\n0", "\r0"),
        CLEAN.replace("\n008", "\nid,text,price\n008"),
    ],
)
def test_files_as_people_save_them_give_the_clean_result(content, encoding, read):
    assert_clean(read(content.encode(encoding), media_type="text/csv; charset=utf-8"))


def test_a_sheet_gives_the_same_and_names_the_sheets_left_out(read):
    book = openpyxl.Workbook()
    for row in (
        ["Tickets"],
        [],
        ["Id", "Text", "price"],
        [7, TEXTS[0], 1.5],
        ["008", TEXTS[1], 1200.25],
    ):
        book.active.append(row)
    book.active["A4"].number_format = "000"
    book.create_sheet("Notes").append(["more"])
    book.save(file := io.BytesIO())
    found = read(file.getvalue())
    assert_clean(found)
    assert "'Notes'" in found.warnings


def test_nothing_is_dropped_silently(read):
    found = read("Export\nid,text\na,one\n\nb,\nTotal,three\n", "a.csv")
    assert found.ids == ["a", "b", "Total"]
    for named in (
        "totals (1): line 6",
        "header (1): line 1",
        "skipped (1): line 4",
        "row 1 (line 5) with id 'b'",
    ):
        assert named in found.warnings


@pytest.mark.parametrize("broken", ["3,one,two,three", "3", '3,"never closed,1', '3,"a"b,1'])
def test_a_broken_row_is_refused_by_line(broken, read):
    with pytest.raises(UnreadableFileError, match="line 5"):
        read(f"{CLEAN}{broken}\n4,fine,2\n", "a.csv")


def test_a_column_has_one_type_throughout_and_codes_stay_as_typed(read, small_batches):
    rows = ["1.0,some text,1,1,true,12"] * 20 + ["1.10,more text,2.5,01234,FALSE,N/A"]
    found = read("\n".join(["id,text,size,zip,open,n", *rows]), "a.csv")
    assert found.n_batches > 1
    assert found.ids[-2:] == ["1.0", "1.10"]
    assert found.metadata[-2:] == [
        {"size": 1.0, "zip": "1", "open": True, "n": 12},
        {"size": 2.5, "zip": "01234", "open": False, "n": None},
    ]


def test_numbers_that_read_two_ways_stay_as_typed_and_are_named(read):
    found = read("text;price\nsome text;1,234\n", "a.csv")
    assert found.metadata == [{"price": "1,234"}]
    assert "'price'" in found.warnings


@pytest.mark.parametrize(
    "content",
    [
        "1.5,2\n3,4\n",
        "1,5;2\n3;4\n",
        ",0,1\n0,1.5,2\n1,3,4\n",
        "x,y\n\uff11.5,2\n3,4\n",
        "x,y\n1.5,2\n3,4\n",
        "cat,1.5,2\ndog,3,4\n",
        "id,d0,d1,label\na,1.5,2,0\nb,3,4,1\n",
        'text,embedding\none,"[1.5, 2]"\ntwo,"[3, 4]"\n',
        "id,vector\na,[1.5 2. ]\nb,[3. 4.]\n",
    ],
)
def test_vectors_in_a_table(content, read):
    assert read(content, "a.csv").vectors == [[1.5, 2], [3, 4]]


@pytest.mark.parametrize("cell", ["NaN", "", "about 2", "1e39"])
def test_a_bad_number_in_a_vector_is_refused_by_line(cell, read):
    with pytest.raises(InputError, match="line 3"):
        read(f"d0,d1,d2\n1,2,3\n1,{cell},3\n", "a.csv")
