"""Writing an upload to its file as it arrives, once, and with little of it in memory."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from typing import BinaryIO

from starlette.datastructures import Headers, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from spherule.errors import UnreadableFileError

WRITE_BYTES = 4 << 20


async def save(stream: AsyncIterator[bytes], file: BinaryIO) -> None:
    """A thread writes one run of chunks while the next is being received."""
    chunks: list[bytes] = []
    n_bytes, writing = 0, asyncio.ensure_future(asyncio.sleep(0))
    try:
        async for chunk in stream:
            chunks.append(chunk)
            if (n_bytes := n_bytes + len(chunk)) >= WRITE_BYTES:
                await writing
                writing = asyncio.create_task(asyncio.to_thread(file.writelines, chunks))
                chunks, n_bytes = [], 0
    finally:
        await writing
    file.writelines(chunks)


async def save_form(
    headers: Headers, stream: AsyncGenerator[bytes, None], file: BinaryIO
) -> tuple[UploadFile, list[tuple[str, str]]]:
    """Save a form's file. Return the file's name and type, and the form's other fields."""

    class Parser(MultiPartParser):
        def on_headers_finished(self) -> None:
            super().on_headers_finished()
            if upload := self._current_part.file:  # Starlette's own would be in /tmp.
                upload.file.close()
                upload.file = file

    try:
        parts = (await Parser(headers, stream, max_files=1).parse()).multi_items()
    except (MultiPartException, ValueError) as error:
        raise UnreadableFileError(f"The form cannot be read: {error}") from None
    upload = next((part for _, part in parts if not isinstance(part, str)), None)
    if upload is None:
        raise UnreadableFileError("The form has no file. With curl, use -F file=@PATH.")
    return upload, [(name, part) for name, part in parts if isinstance(part, str)]
