"""How much memory a job needs, and so whether it reads a corpus whole."""

from spherule.engine.plan import BYTES_PER_CENTROID_VALUE
from spherule.engine.sharded.shards import BYTES_PER_ROW, MEMORY_BUDGET
from spherule.service.blocks import Block
from spherule.service.limits import require_within
from spherule.service.options import ModelOptions
from spherule.service.records import Corpus
from spherule.service.settings import Settings

COPIES = 3  # A whole fit joins the stored rows, and then holds its own forms of them.


def is_sharded(settings: Settings, corpus: Corpus, options: ModelOptions) -> bool:
    """Whether the corpus is large, and nothing that was asked for needs all of its rows at once."""
    samples = options.algorithm in ("auto", "coreset")
    streams = options.algorithm in ("lloyd", "minibatch")
    streams &= options.init in ("auto", "mcmc", "random")
    is_plain = not (options.max_cluster_size or options.from_model)
    is_large = _stored_bytes(corpus) > min(
        settings.shard_above_bytes, settings.max_fit_bytes // COPIES
    )
    return is_large and is_plain and (samples or streams)


def require_memory(
    settings: Settings, corpus: Corpus, n_centroid_values: int, *, sharded: bool
) -> None:
    n_bytes = min(_stored_bytes(corpus), MEMORY_BUDGET) if sharded else _stored_bytes(corpus)
    n_bytes += BYTES_PER_ROW * corpus.n_documents + BYTES_PER_CENTROID_VALUE * n_centroid_values
    require_within(n_bytes, settings.max_fit_bytes, "max_fit_bytes", "The fit's estimated memory")


def can_index(settings: Settings, block: Block) -> bool:
    """An index is built in memory. Rows that are too many for that are searched exactly."""
    return 4 * block.rows.size <= settings.max_fit_bytes // COPIES


def _stored_bytes(corpus: Corpus) -> int:
    return sum(segment.n_bytes for segment in corpus.segments)
