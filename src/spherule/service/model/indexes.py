"""The search index of a block of rows. A large block is cut into equal parts with one each."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from spherule.engine.arrays import Matrix
from spherule.engine.search import Index
from spherule.service.corpus.blocks import Block, require_unchanged
from spherule.service.storage import feature_files


def write(
    folder: Path,
    block: Block,
    n_parts: int,
    sample_queries: Matrix | None,
    on_progress: Callable[[float], None],
) -> None:
    """Build and save the parts in turn, so that only one part's index is in memory at a time."""

    def build(number: int, part: Block) -> Index:
        return Index.build(
            part.rows,
            sample_queries=sample_queries,
            on_progress=lambda progress: on_progress((number + progress.fraction) / n_parts),
        )

    for number, part in enumerate(block.cut(n_parts)):
        feature_files.write_index_part(folder, number, build(number, part))
    require_unchanged([block])
    feature_files.finish_index(folder, n_parts)


def load(folder: Path, block: Block) -> Iterator[Block]:
    """The block's parts, each with its index."""
    for number, part in enumerate(block.cut(feature_files.count_index_parts(folder))):
        yield replace(part, index=feature_files.read_index_part(folder, number, part.rows))


def curve(folder: Path, block: Block) -> list[dict[str, Any]] | None:
    """The recall curve of the first part, which stands for all since they are equally large."""
    index = next(load(folder, block)).index
    return index.curve if index else None
