"""A model that lives in this process alone, and gives the JSON of the service's replies."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import pyarrow as pa

from spherule import engine, formats
from spherule.engine import insights
from spherule.engine.arrays import RowNumbers
from spherule.engine.monitor import Listener
from spherule.errors import InvalidOptionError
from spherule.formats import Documents
from spherule.formats.exports import media_type_of, save
from spherule.options import ModelOptions
from spherule.service.corpus import appending
from spherule.service.corpus.blocks import NO_ROWS, Block
from spherule.service.model.clustering import cluster_documents
from spherule.service.model.encoders import encoder_of, new_embeddings
from spherule.service.model.features import Features
from spherule.service.model.fitted import Fitted, new_record
from spherule.service.records import Comparison, FeatureSet
from spherule.service.serving import duplicates, exports, overviews, results
from spherule.service.serving.loaded import LoadedModel
from spherule.service.settings import Settings

Items = list[dict[str, Any]]

EVERYTHING = 0, 2**62  # A cursor and a limit.


@dataclass(frozen=True)
class LocalModel:
    """Each method takes the options of its route. A list comes whole: the `items` of every page."""

    loaded: LoadedModel
    warnings: list[str]
    """What the documents' reader warned of. Those of the fit are in `summary`."""
    _found: dict[tuple[float, bool], Any] = field(default_factory=dict, init=False)

    @classmethod
    def fit(
        cls,
        batches: Iterable[Documents],
        options: ModelOptions,
        on_progress: Listener = lambda progress: None,
    ) -> Self:
        if options.from_model:
            raise InvalidOptionError("from_model names a model of a service. Fit it there.")
        with TemporaryDirectory() as folder:
            appended = appending.from_batches(Path(folder), batches, None)
        snapshot, shape = appended.snapshot, appended.shape
        options, record, vectors = options.for_corpus(shape.kind), FeatureSet(), snapshot.vectors
        if options.features == "embedding":
            record, rows = new_embeddings(Settings().encoder), snapshot.live_from(0)
            embeddings = encoder_of(record).encode(
                snapshot.texts_at(rows),
                lambda fraction: on_progress(engine.Progress("embedding", fraction, 0, None)),
            )
            vectors = [Block(rows, embeddings)]
        clustering = cluster_documents(snapshot.live_documents(vectors), options, on_progress)
        if clustering.vocabulary:
            record = FeatureSet(vocabulary="local")
        block = Block(snapshot.live_from(0), clustering.rows)
        loaded = LoadedModel.of(
            new_record(clustering, options, corpus="local", revision=1, features="local"),
            Fitted.of(clustering, snapshot),
            Features(record, shape, clustering.vocabulary, snapshot, (block,)),
        )
        return cls(loaded, appended.warnings)

    def columns(self) -> dict[str, Any]:
        return asdict(self.loaded.snapshot.schema.columns)

    def summary(self) -> dict[str, Any]:
        """As `GET /v1/models/{id}`. With no index, every search is exact."""
        return self.loaded.record.public() | {"index": "ready", "curve": None}

    def clusters(self) -> Items:
        return results.clusters(self.loaded, *EVERYTHING)[0]

    def map(self, n: int = insights.N_MAPPED_ROWS, include: Sequence[str] = ()) -> dict[str, Any]:
        return overviews.cluster_map(self.loaded, n, include)

    def assignments(self, include: Sequence[str] = (), dedup: float | None = None) -> pa.Table:
        """The whole table. Its `to_pylist()` has the items."""
        return exports.table(self.loaded, self._rows(None, dedup), include)

    def sample(self, n: int, dedup: float | None = None) -> pa.Table:
        return exports.table(self.loaded, self._rows(n, dedup), ())

    def export(self, path: Path, *, sample: int | None, dedup: float | None) -> None:
        """Write the input's rows with their clusters."""
        table = exports.table(self.loaded, self._rows(sample, dedup), ["columns"])
        save(formats.write_table(table, media_type_of(path), exports.style(self.loaded)), path)

    def duplicates(
        self,
        threshold: float = insights.DUPLICATE_THRESHOLD,
        include: Sequence[str] = (),
        *,
        pairs: bool = False,
    ) -> Items:
        found = self._compared(threshold, pairs=pairs)
        return duplicates.listed(self.loaded.snapshot, found, include, *EVERYTHING)[0]

    def _rows(self, n_sampled: int | None, dedup: float | None) -> RowNumbers:
        if n_sampled is None:
            return results.listed_rows(self.loaded, None, self._dropped(dedup))
        return results.sampled_rows(self.loaded, n_sampled, "equal", 0, self._dropped(dedup))

    def _dropped(self, dedup: float | None) -> RowNumbers:
        return NO_ROWS if dedup is None else self._compared(dedup, pairs=False).dropped

    def _compared(self, threshold: float, *, pairs: bool) -> Any:
        if (threshold, pairs) not in self._found:
            asked = Comparison(threshold=threshold, pairs=pairs)
            self._found[threshold, pairs] = duplicates.compare(self.loaded.snapshot, asked)
        return self._found[threshold, pairs]
