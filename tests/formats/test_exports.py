import csv
import io

import pyarrow as pa
import pytest

from spherule.formats import WRITERS, exports, write_table


@pytest.mark.parametrize("media_type", WRITERS)
def test_an_export_in_pieces_reads_back_the_same(media_type, read, monkeypatch):
    monkeypatch.setattr(exports, "ROWS_PER_PIECE", 2)
    ids, texts = ["007", "-5", "c"], ['a "b", c', "two\nlines", "Tür"]
    table = pa.table({"id": ids, "text": texts, "similarity": [0.5, -0.25, None]})
    found = read(b"".join(write_table(table, media_type)), media_type=media_type)
    assert (found.ids, found.texts) == (ids, texts)
    assert found.metadata == table.select(["similarity"]).to_pylist()


def test_csv_cells_that_start_like_a_formula_stay_text():
    cells = ["=1+1", "+1", "-1+1", "@SUM(A1)", "\tx", " =1"]
    table = pa.table({"=name": pa.array(cells).dictionary_encode(), "tags": [["a"]] * 6})
    content = b"".join(write_table(table, "text/csv")).decode()
    header, *rows = csv.reader(io.StringIO(content))
    assert header == ["'=name", "tags"]
    assert rows == [[f"'{cell}", '["a"]'] for cell in cells]
