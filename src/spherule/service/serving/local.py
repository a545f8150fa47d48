"""`spherule cluster` without a server: the service's upload, fit and replies, in this process."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from spherule import formats
from spherule.engine import insights
from spherule.engine.arrays import RowNumbers
from spherule.engine.insights import DUPLICATE_THRESHOLD, Duplicates
from spherule.engine.monitor import Listener, Progress
from spherule.errors import InvalidDocumentError, InvalidOptionError
from spherule.formats import Documents
from spherule.formats.exports import media_type_of, save
from spherule.options import ModelOptions
from spherule.service.corpus import appending, segments
from spherule.service.corpus.blocks import NO_ROWS
from spherule.service.corpus.snapshot import Snapshot
from spherule.service.model import comparisons, encoders
from spherule.service.model.features import Features
from spherule.service.model.fitting import fit_snapshot
from spherule.service.records import Comparison, FeatureSet
from spherule.service.serving import clusters, exports
from spherule.service.serving.loaded_model import LoadedModel
from spherule.service.settings import Settings
from spherule.service.storage import disk

ONE_PAGE = 0, 2**62  # A cursor and a limit that take in every item.


@dataclass(frozen=True)
class LocalModel:
    """Stands in for `client.Model` in `spherule cluster`, and gives the same replies."""

    loaded: LoadedModel
    corpus: dict[str, Any]
    """The `columns` and `warnings` that the corpus's record would have."""
    _duplicates: dict[float, Duplicates] = field(default_factory=dict, init=False)

    @classmethod
    def fit(
        cls,
        batches: Sequence[Documents],
        options: ModelOptions,
        on_progress: Listener = lambda _: None,
    ) -> Self:
        if options.from_model:
            raise InvalidOptionError("from_model names a model of a service. Fit it there.")
        if not any(map(len, batches)):
            raise InvalidDocumentError("There are no documents. Give at least one.")
        with disk.temporary() as folder:
            upload = segments.stage(folder, batches, settings=None)
            corpus = appending.append(Snapshot(), upload, next_id=0)
        snapshot, options = corpus.snapshot, options.for_corpus(upload.shape.kind)
        features = Features(FeatureSet(), upload.shape, None, snapshot, tuple(snapshot.vectors))
        if options.features == "embedding":
            features = replace(features, record=encoders.new_embeddings(Settings().encoder))
            features = features.completed(
                on_progress=lambda share: on_progress(Progress("embedding", share, 0, None))
            )
        clustering = fit_snapshot(snapshot, features.blocks, options, on_progress)
        if vocabulary := clustering.vocabulary:
            tfidf, blocks = FeatureSet(vocabulary="local"), tuple(clustering.vectors)
            features = replace(features, record=tfidf, vocabulary=vocabulary, blocks=blocks)
        record = clustering.to_record(options, corpus="local", revision=1, features="", parent=None)
        loaded = LoadedModel.of(record, clustering.to_fitted(), features)
        columns = asdict(snapshot.schema.columns)
        return cls(loaded, {"columns": columns, "warnings": corpus.warnings})

    def info(self) -> dict[str, Any]:
        return self.loaded.record.public() | {"index": "ready", "curve": None}

    def clusters(self) -> list[dict[str, Any]]:
        return clusters.page(self.loaded, *ONE_PAGE)[0]

    def map(self) -> dict[str, Any]:
        return clusters.cluster_map(self.loaded, insights.N_MAPPED_ROWS, ())

    def table(self, *, include: Sequence[str] = (), dedup: float | None = None) -> pa.Table:
        return exports.table(self.loaded, self._rows(None, dedup), include)

    def sample(self, n: int, *, dedup: float | None = None) -> pa.Table:
        return exports.table(self.loaded, self._rows(n, dedup), ())

    def export(self, path: Path, *, sample: int | None, dedup: float | None) -> None:
        """Write the input's rows with their clusters."""
        table = exports.table(self.loaded, self._rows(sample, dedup), ["columns"])
        save(formats.write_table(table, media_type_of(path), exports.style(self.loaded)), path)

    def duplicates(self, threshold: float = DUPLICATE_THRESHOLD) -> list[dict[str, Any]]:
        return exports.duplicates_page(self.loaded, self._compare(threshold), (), *ONE_PAGE)[0]

    def _rows(self, n_sampled: int | None, dedup: float | None) -> RowNumbers:
        dropped = NO_ROWS if dedup is None else self._compare(dedup).dropped
        if n_sampled is None:
            return exports.listed_rows(self.loaded, None, dropped)
        return exports.sampled_rows(self.loaded, n_sampled, "equal", 0, dropped)

    def _compare(self, threshold: float) -> Duplicates:
        if threshold not in self._duplicates:
            found = comparisons.compare(self.loaded.snapshot, Comparison(threshold=threshold))
            self._duplicates[threshold] = Duplicates(*found)
        return self._duplicates[threshold]
