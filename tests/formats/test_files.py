import bz2
import gzip
import io
import lzma
import zipfile

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import feather, parquet
from scipy import io as matrix_market
from scipy import sparse

from spherule import formats
from spherule.errors import InputError, LimitExceededError, UnsupportedFormatError

ROWS = np.array([[1, 0, 2], [0, 0, 3], [4, 5, 6]] * 4, np.float32)
TABLE = pa.table({"embedding": ROWS.tolist()})


def saved(save):
    save(file := io.BytesIO())
    return file.getvalue()


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def write_stream(file):
    with pa.ipc.new_stream(file, TABLE.schema) as writer:
        writer.write_table(TABLE)


def as_uci(rows):
    entries = [f"{row + 1} {word + 1} {rows[row, word]:.0f}" for row, word in np.argwhere(rows)]
    return "\n".join(map(str, [*rows.shape, len(entries), *entries])).encode()


def as_fvecs(rows):
    return b"".join(np.int32(len(row)).tobytes() + row.tobytes() for row in rows)


VECTOR_FILES = {
    "npy": saved(lambda file: np.save(file, np.asfortranarray(ROWS, ">f2"))),
    "fvecs": as_fvecs(ROWS),
    "parquet": saved(lambda file: parquet.write_table(TABLE, file)),
    "arrow": saved(lambda file: feather.write_feather(TABLE, file)),
    "arrow stream": saved(write_stream),
    "csr": saved(lambda file: sparse.save_npz(file, sparse.csr_array(ROWS))),
    "csc": saved(lambda file: sparse.save_npz(file, sparse.csc_matrix(ROWS))),
    "dense npz": saved(lambda file: np.savez(file, vectors=ROWS)),
    "mtx": saved(lambda file: matrix_market.mmwrite(file, sparse.coo_array(ROWS))),
    "dense mtx": saved(lambda file: matrix_market.mmwrite(file, ROWS)),
    "uci": as_uci(ROWS),
    "svmlight": b"# made up\n" + b"+1 0:1 2:2\n-1 qid:4 2:3 # note\n1 0:4 1:5 2:6\n" * 4,
    "json": str(ROWS.tolist()).encode(),
}


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lzma.compress, bz2.compress])
@pytest.mark.parametrize("kind", VECTOR_FILES)
def test_each_format_is_known_by_its_content_and_gives_the_same_rows(
    kind, pack, read, small_batches
):
    assert read(pack(VECTOR_FILES[kind])).vectors == ROWS.tolist()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", VECTOR_FILES)
def test_damage_never_gives_anything_but_documents_or_an_input_error(kind, read):
    rng, content, n_refused = np.random.default_rng(0), VECTOR_FILES[kind], 0
    for place in rng.integers(len(content), size=25):
        for damaged in (content[:place], content[:place] + rng.bytes(2) + content[place + 2 :]):
            try:
                assert read(damaged).ids
            except InputError:
                n_refused += 1
    assert n_refused


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e39])
@pytest.mark.parametrize(
    "save",
    [
        np.save,
        lambda file, rows: sparse.save_npz(file, sparse.csr_array(rows)),
        lambda file, rows: parquet.write_table(pa.table({"vector": rows.tolist()}), file),
    ],
)
def test_a_value_that_is_not_finite_is_refused_by_row(save, value, read, small_batches):
    rows = ROWS.astype(float)
    rows[10, 1] = value
    with pytest.raises(InputError, match="row 10 "):
        read(saved(lambda file: save(file, rows)))


def test_a_table_keeps_ids_texts_embeddings_and_metadata(read):
    columns = {
        "ID": pa.array([2**63 + 1, 2], pa.uint64()),
        "review": ["Too small for me", "A fine fit"],
        "e": pa.array([[0.5] * 8] * 2, pa.list_(pa.float32(), 8)),
        "shop": pa.array(["a", "b"]).dictionary_encode(),
        "stars": pa.array([1, None], pa.int8()),
    }
    found = read(saved(lambda file: parquet.write_table(pa.table(columns), file)))
    assert (found.ids, found.texts) == ([str(2**63 + 1), "2"], columns["review"])
    assert found.vectors == [[0.5] * 8] * 2
    assert found.metadata == [{"shop": "a", "stars": 1}, {"shop": "b", "stars": None}]


def test_a_vocabulary_names_the_columns_from_a_zip_or_from_beside_the_file(read, tmp_path):
    files = {"docword.x.txt.gz": gzip.compress(as_uci(ROWS)), "vocab.x.txt": b"ant\nbee\ncat\n"}
    assert read(zipped(files)).terms == ["ant", "bee", "cat"]
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    assert next(formats.read(tmp_path / "docword.x.txt.gz")).terms == ["ant", "bee", "cat"]


def test_a_matrix_whose_rows_are_terms_is_turned(read):
    matrix = saved(lambda file: matrix_market.mmwrite(file, sparse.coo_array(ROWS.T)))
    assert read(zipped({"x.mtx": matrix, "x.terms": "a\nb\nc"})).vectors == ROWS.tolist()


def test_plain_text_has_a_document_on_each_line(read):
    found = read("One, two\r\n\r\n[urgent] Tür\r\n".encode("utf-16"), "notes.txt", "text/plain")
    assert found.texts == ["One, two", "[urgent] Tür"]
    assert "line 2" in found.warnings


def test_a_zip_or_a_folder_has_a_document_in_each_text_file(read, tmp_path):
    files = {"a/1.txt": "first\nnote", "b.md": "Tür".encode("utf-16"), ".DS_Store": "x"}
    content = zipped(files | {"c.png": b"\x89PNG\r\n\x1a\n" + bytes(99)})
    found = read(content)
    assert (found.ids, found.texts) == (["a/1.txt", "b.md"], ["first\nnote", "Tür"])
    assert "'c.png'" in found.warnings
    zipfile.ZipFile(io.BytesIO(content)).extractall(tmp_path / "notes")
    assert next(formats.read(tmp_path / "notes")).texts.to_pylist() == found.texts


def test_a_zip_of_one_table_is_that_table(read):
    assert read(zipped({"export.csv": "id;text\n1;one"})).texts == ["one"]


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(bytes(1 << 22)),
        zipped({"a.txt": bytes(1 << 21), "b.txt": bytes(1 << 21)}),
        saved(lambda file: parquet.write_table(pa.table({"text": ["word " * 999] * 999}), file)),
        b"%%MatrixMarket matrix coordinate real general\n9999999999 2 1\n1 1 1\n",
        b"9999999999\n2\n1\n1 1 1\n",
    ],
    ids=["gzip", "zip", "parquet", "mtx", "uci"],
)
def test_a_small_file_cannot_unpack_or_declare_a_huge_one(content, read, monkeypatch):
    monkeypatch.setattr("spherule.formats.containers.packing.ALWAYS_UNPACKED_BYTES", 1 << 20)
    with pytest.raises(LimitExceededError):
        read(content)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (saved(lambda file: np.save(file, np.array([[{}]]))), "objects"),
        (saved(lambda file: np.save(file, np.ones((2, 2, 2)))), "shape"),
        (VECTOR_FILES["npy"][:-4], "NumPy"),
        (as_fvecs(ROWS) + as_fvecs([np.ones(7, np.float32)]), "row 12"),
        (b"2\n3\n2\n1 1 1\n2 4 1\n", "Line 5"),
        (b"2\n3\n9\n1 1 1\n2 3 1\n", "declares 9"),
        (b"1 1:2\n1 1:x\n", "Line 2"),
    ],
    ids=range(7),
)
def test_a_broken_file_is_refused_with_its_cause(content, cause, read):
    with pytest.raises(InputError, match=cause):
        read(content)


@pytest.mark.parametrize(
    ("content", "media_type"), [(bytes(range(256)), None), ("<a/>", "text/xml")]
)
def test_an_unknown_format_lists_the_known_ones(content, media_type, read):
    with pytest.raises(UnsupportedFormatError, match="Parquet"):
        read(content, media_type=media_type)
