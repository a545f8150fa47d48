"""The search index of a block of rows. A large block has one for each of its equal parts."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from spherule.engine.search import Index
from spherule.service.corpus.blocks import Block, require_unchanged
from spherule.service.storage import disk


def write(
    folder: Path,
    block: Block,
    n_parts: int,
    sample_queries: Any,
    on_progress: Callable[[float], None],
) -> None:
    """Only one part's index is in memory at a time."""

    def write_part(number: int, part: Block) -> None:
        index = Index.build(
            part.rows,
            sample_queries=sample_queries,
            on_progress=lambda progress: on_progress((number + progress.fraction) / n_parts),
        )
        disk.require_room(folder, index.nbytes)
        index.save(_part_folder(folder, number), with_rows=False)

    for number, part in enumerate(block.cut(n_parts)):
        write_part(number, part)
    require_unchanged([block])
    disk.write_manifest(folder, n_parts=n_parts)
    disk.sync(*folder.rglob("*"))


def load(folder: Path, block: Block) -> Iterator[Block]:
    """The block's parts, each with its index."""
    for number, part in enumerate(block.cut(disk.read_manifest(folder).get("n_parts", 1))):
        yield replace(part, index=Index.load(_part_folder(folder, number), rows=part.rows))


def curve(folder: Path, block: Block) -> Any:
    """That of the first part. The others are as large."""
    index = next(load(folder, block)).index
    return index and index.curve


def _part_folder(folder: Path, number: int) -> Path:
    return folder / f"index{number or ''}"
