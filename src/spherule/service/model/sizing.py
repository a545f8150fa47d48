"""How much memory a job needs, and so whether it reads a corpus whole."""

import math

from spherule.engine.fit.checks import BYTES_PER_CENTROID_VALUE, runs_on_shards
from spherule.engine.matrices import is_sparse
from spherule.engine.rows.sharded.shards import BYTES_PER_ROW, MEMORY_BUDGET
from spherule.options import ModelOptions
from spherule.service.corpus.blocks import Block
from spherule.service.limits import require_within
from spherule.service.records import Corpus
from spherule.service.settings import Settings

COPIES = 3  # A fit in memory joins the stored rows, and then makes its own forms of them.
MIN_BUDGET = 32 << 20
EMBEDDING_BYTES = 4 * 384  # For the default encoder. Others' sizes are unknown until they load.
BYTES_PER_SHARDED_ROW = 10  # A snapshot's `live` and `entries`.
# About the peak allocation of building a large index. A small, wide index takes a third more.
INDEX_BYTES_PER_VALUE, INDEX_BYTES_PER_NON_ZERO, INDEX_BYTES_PER_ROW = 3, 40, 128


def budget(settings: Settings) -> int:
    """The bytes that a sharded fit may fill with rows."""
    return min(max(settings.max_fit_bytes // 2, MIN_BUDGET), MEMORY_BUDGET)


def is_large(settings: Settings, corpus: Corpus, options: ModelOptions) -> bool:
    limit = min(settings.shard_above_bytes, settings.max_fit_bytes // COPIES)
    return _whole_bytes(corpus, options) > limit


def is_sharded(settings: Settings, corpus: Corpus, options: ModelOptions) -> bool:
    """Whether the corpus is large, and nothing that was asked for needs all of its rows at once."""
    return runs_on_shards(options) and is_large(settings, corpus, options)


def require_memory(
    settings: Settings, corpus: Corpus, options: ModelOptions, n_values: int, *, sharded: bool
) -> None:
    """Refuse a fit that would need too much. Its centroids have `n_values` numbers in all."""
    n_bytes = _whole_bytes(corpus, options)
    if sharded:
        n_bytes = min(n_bytes, budget(settings)) + BYTES_PER_SHARDED_ROW * corpus.n_rows
    else:
        n_bytes += BYTES_PER_ROW * corpus.n_documents
    n_bytes += BYTES_PER_CENTROID_VALUE * n_values
    require_within(n_bytes, settings.max_fit_bytes, "max_fit_bytes", "The fit's estimated memory")


def n_index_parts(settings: Settings, block: Block) -> int:
    """The fewest parts that each build within `max_fit_bytes`, since a search visits them all."""
    per_value = INDEX_BYTES_PER_NON_ZERO if is_sparse(block.rows) else INDEX_BYTES_PER_VALUE
    n_bytes = per_value * block.rows.size + INDEX_BYTES_PER_ROW * len(block)
    return min(math.ceil(n_bytes / settings.max_fit_bytes), len(block))


def _whole_bytes(corpus: Corpus, options: ModelOptions) -> int:
    n_embedded = corpus.n_documents if options.features == "embedding" else 0
    return sum(segment.n_bytes for segment in corpus.segments) + EMBEDDING_BYTES * n_embedded
