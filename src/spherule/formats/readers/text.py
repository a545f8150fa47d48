"""Read plain text: a document on each line, or in each file of a folder or a zip."""

import codecs
from functools import partial

import chardet

from spherule.errors import LimitExceededError, UnreadableFileError
from spherule.formats.containers.packing import open_members
from spherule.formats.containers.source import MAX_RECORD_BYTES, Source
from spherule.formats.documents.batch import BATCH_BYTES, BATCH_ROWS, Documents
from spherule.formats.tables.builder import Batches, DocumentBuilder

ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "mac-roman"),
    *("cp874", "cp932", "gb18030", "cp949", "big5hkscs"),
    *(f"cp{page}" for page in range(1250, 1259)),
)
"""The encodings that Windows, Excel and macOS save text in."""


def detect_encoding(sample: bytes) -> str | None:
    """None means that the bytes are not text."""
    detected = chardet.detect(sample, max_bytes=len(sample) + 1, include_encodings=ENCODINGS)
    return detected["encoding"]


def recode_as_utf8(source: Source) -> bool:
    """Point the source at its text in UTF-8, and say whether it is text at all."""
    with source.path.open("rb") as file:
        chunks = iter(lambda: file.read(1 << 16) + file.readline(1 << 16), b"")
        sample = next((chunk for chunk in chunks if not chunk.isascii() or b"\0" in chunk), None)
    encoding = "utf-8" if sample is None else detect_encoding(sample)
    if encoding is None or encoding == "utf-8":
        return encoding is not None
    if not encoding.lower().startswith("utf"):
        source.warnings.notes.append(f"The file is not UTF-8, and was read as {encoding}.")
    recoded = source.scratch / "recoded"
    with source.path.open("rb") as file, recoded.open("wb") as out:
        chunks = iter(partial(file.read, BATCH_BYTES), b"")
        out.writelines(text.encode() for text in codecs.iterdecode(chunks, encoding))
    source.path, source.is_plain_utf8 = recoded, False
    return True


def read_lines(source: Source, builder: DocumentBuilder) -> Batches:
    builder.form = "documents"
    for lines, numbers in source.line_batches():
        texts = list(map(_decode_line, lines, numbers))
        yield builder.from_table({"text": texts}, builder.locator(numbers))


def _decode_line(line: bytes, number: int) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError:
        raise not_utf8(number) from None


def not_utf8(number: int) -> UnreadableFileError:
    return UnreadableFileError(
        f"Line {number} is not UTF-8, as the lines before it are. Save the file as UTF-8."
    )


def read_texts(source: Source, builder: DocumentBuilder) -> Batches:
    """Each file of a folder or a zip is a text. Its path is its id, and its folder is metadata."""
    builder.form = "documents"
    texts: dict[str, str] = {}
    n_bytes = 0

    def batch() -> Documents:
        folders = [name.rpartition("/")[0] for name in texts]
        table = {"id": list(texts), "text": list(texts.values()), "folder": folders}
        return builder.from_table(table, builder.locator())

    for name, file in open_members(source):
        content = file.read(MAX_RECORD_BYTES)
        if (encoding := detect_encoding(content)) is None:
            source.warnings.add("Files skipped because they are not text", [name], repr)
            continue
        if len(content) == MAX_RECORD_BYTES:
            raise LimitExceededError(f"{name!r} is over the limit of {MAX_RECORD_BYTES:,} bytes.")
        texts[name] = content.decode(encoding)
        n_bytes += len(content)
        if n_bytes >= BATCH_BYTES or len(texts) == BATCH_ROWS:
            yield batch()
            texts, n_bytes = {}, 0
    if texts:
        yield batch()
