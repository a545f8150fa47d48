"""How much memory a job needs, and so whether it reads a corpus whole."""

import math

from spherule.engine.matrices import is_sparse
from spherule.engine.plan import BYTES_PER_CENTROID_VALUE
from spherule.engine.sharded.shards import BYTES_PER_ROW, MEMORY_BUDGET
from spherule.service.blocks import Block
from spherule.service.limits import require_within
from spherule.service.options import ModelOptions
from spherule.service.records import Corpus
from spherule.service.settings import Settings

COPIES = 3  # A whole fit joins the stored rows, and then holds its own forms of them.
BYTES_PER_SHARDED_ROW = 10  # Whether it is live, and where its entry is.
# What building an index allocates at its peak.
INDEX_BYTES_PER_VALUE, INDEX_BYTES_PER_NON_ZERO, INDEX_BYTES_PER_ROW = 3, 40, 128


def is_large(settings: Settings, corpus: Corpus) -> bool:
    return _stored_bytes(corpus) > min(settings.shard_above_bytes, settings.max_fit_bytes // COPIES)


def is_sharded(settings: Settings, corpus: Corpus, options: ModelOptions) -> bool:
    """Whether the corpus is large, and nothing that was asked for needs all of its rows at once."""
    samples = options.algorithm in ("auto", "coreset")
    streams = options.algorithm in ("lloyd", "minibatch")
    streams &= options.init in ("auto", "mcmc", "random")
    return is_large(settings, corpus) and not options.max_cluster_size and (samples or streams)


def require_memory(
    settings: Settings, corpus: Corpus, n_centroid_values: int, *, sharded: bool
) -> None:
    if sharded:
        n_bytes = min(_stored_bytes(corpus), MEMORY_BUDGET) + BYTES_PER_SHARDED_ROW * corpus.n_rows
    else:
        n_bytes = _stored_bytes(corpus) + BYTES_PER_ROW * corpus.n_documents
    n_bytes += BYTES_PER_CENTROID_VALUE * n_centroid_values
    require_within(n_bytes, settings.max_fit_bytes, "max_fit_bytes", "The fit's estimated memory")


def n_index_parts(settings: Settings, block: Block) -> int:
    """As few as can each be built within `max_fit_bytes`, since a search visits them all."""
    per_value = INDEX_BYTES_PER_NON_ZERO if is_sparse(block.rows) else INDEX_BYTES_PER_VALUE
    n_bytes = per_value * block.rows.size + INDEX_BYTES_PER_ROW * len(block)
    return min(math.ceil(n_bytes / settings.max_fit_bytes), len(block))


def _stored_bytes(corpus: Corpus) -> int:
    return sum(segment.n_bytes for segment in corpus.segments)
