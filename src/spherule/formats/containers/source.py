"""The file that is being read, and the limits on reading it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from io import BufferedIOBase
from pathlib import Path
from typing import IO

from spherule.errors import LimitExceededError
from spherule.formats.diagnostics import Warnings
from spherule.formats.documents.batch import BATCH_BYTES, BATCH_ROWS

HEAD_BYTES = 1 << 12
MAX_RECORD_BYTES = 1 << 26


@dataclass
class Source:
    path: Path
    """Unpacking and recoding each point this at their output in `scratch`."""
    scratch: Path
    """A folder that lasts until the reading ends."""
    max_unpacked_bytes: int
    terms: list[str] | None = None
    """The vocabulary that came with a matrix of counts."""
    is_plain_utf8: bool = True
    warnings: Warnings = field(default_factory=Warnings)

    def check_unpacked(self, n_bytes: int) -> None:
        if n_bytes > self.max_unpacked_bytes:
            raise LimitExceededError(
                f"The file unpacks to more than {self.max_unpacked_bytes:,} bytes, the limit for "
                "its size. Send it unpacked, or in parts."
            )

    def copy_to_scratch(self, stream: IO[bytes] | BufferedIOBase) -> Path:
        path = self.scratch / f"unpacked-{len(list(self.scratch.iterdir()))}"
        with path.open("wb") as file:
            while chunk := stream.read(BATCH_BYTES):
                file.write(chunk)
                self.check_unpacked(file.tell())
        return path

    def head(self) -> bytes:
        with self.path.open("rb") as file:
            return file.read(HEAD_BYTES)

    def raw_lines(self) -> Iterator[list[bytes]]:
        """Yield the lines, with their endings, a batch at a time."""
        with self.path.open("rb") as file:
            while chunk := file.read(BATCH_BYTES):
                lines = (chunk + rest_of_line(file)).splitlines(keepends=True)
                for start in range(0, len(lines), BATCH_ROWS):
                    yield lines[start : start + BATCH_ROWS]

    def line_batches(self) -> Iterator[tuple[list[bytes], list[int]]]:
        """Yield batches of the non-blank lines, stripped, with their line numbers."""
        n_lines = 0
        for lines in self.raw_lines():
            numbers = range(n_lines + 1, n_lines + len(lines) + 1)
            n_lines += len(lines)
            stripped = zip(numbers, map(bytes.strip, lines), strict=True)
            filled = {number: line for number, line in stripped if line}
            blank = [number for number in numbers if number not in filled]
            self.warnings.add_lines("Blank lines skipped", *blank)
            if filled:
                yield list(filled.values()), list(filled)


def rest_of_line(file: IO[bytes]) -> bytes:
    rest = file.readline(MAX_RECORD_BYTES)
    if len(rest) == MAX_RECORD_BYTES:
        raise LimitExceededError(f"A line is longer than the limit of {MAX_RECORD_BYTES:,} bytes.")
    return rest
