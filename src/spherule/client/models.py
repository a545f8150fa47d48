"""A model on a service."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, Literal, Unpack

import numpy as np
import orjson
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import parquet
from scipy import sparse

from spherule.client import replies
from spherule.client.batches import as_objects, batches_of, post_batch, read
from spherule.client.connection import Connection, paged, path_of
from spherule.client.jobs import Job, submit_fit
from spherule.client.uploads import Columns, Documents, as_rows, is_frame, is_path

Include = Sequence[Literal["text", "metadata"]]


@dataclass(frozen=True)
class Model:
    """It holds only a name, so each call sees the service as it stands, and follows an alias."""

    connection: Connection = field(repr=False)
    id: str

    def info(self) -> replies.ModelInfo:
        return self.connection.get(self._path())

    def delete(self, *, cascade: bool = False) -> None:
        """Its corpus stays. While an alias or a job uses it, this takes `cascade`."""
        self.connection.call("DELETE", self._path(), cascade=cascade)

    def clusters(self) -> list[replies.Cluster]:
        return list(self.connection.items(self._path("clusters")))

    def cluster(self, cluster: int) -> replies.Cluster:
        return self.connection.get(self._path("clusters", cluster))

    def rename(self, cluster: int, label: str | None) -> replies.Cluster:
        """The label lasts through refits. None brings back the one made from its terms."""
        return self.connection.send("PATCH", self._path("clusters", cluster), label=label)

    def assignments(
        self, cluster: int | None = None, *, include: Include = (), dedup: float | None = None
    ) -> Iterator[replies.Member]:
        """Each document's cluster, in the corpus's order. `dedup` leaves out near-duplicates."""
        return self._items("assignments", cluster=cluster, include=include, dedup=dedup)

    def table(
        self, cluster: int | None = None, *, include: Include = (), dedup: float | None = None
    ) -> pa.Table:
        """The assignments in one download. `.to_pandas()` makes a data frame of them."""
        query = {"cluster": cluster, "include": include, "dedup": dedup}
        content = self._download("assignments", query, "application/vnd.apache.parquet")
        return parquet.read_table(pa.BufferReader(content))

    def sample(
        self,
        n: int,
        balance: Literal["equal", "proportional"] | None = None,
        *,
        include: Include = (),
        dedup: float | None = None,
        random_state: int | None = None,
    ) -> list[replies.Member]:
        query = {"n": n, "balance": balance, "include": include, "dedup": dedup}
        return list(self._items("sample", **query, random_state=random_state))

    def duplicates(
        self, threshold: float | None = None, *, include: Include = ()
    ) -> list[replies.Group]:
        """Groups of near-duplicates, each around its earliest document."""
        return list(self._items("duplicates", threshold=threshold, include=include))

    def pairs(self, threshold: float | None = None) -> list[replies.Pair]:
        """Every two documents that are within this cosine."""
        return list(self._items("duplicates", threshold=threshold, pairs=True))

    def drift(self, last: int | None = None) -> replies.Drift:
        """Whether the documents added since the fit, or the `last` of them, look like the rest."""
        return self.connection.get(self._path("drift"), last=last)

    def agreement(self, field: str) -> replies.Agreement:
        """NMI and purity against a metadata field."""
        return self.connection.get(self._path("agreement"), field=field)

    def hierarchy(self, n_clusters: int | None = None) -> replies.Hierarchy:
        """The merge tree of the clusters, and its cut into `n_clusters` groups."""
        return self.connection.get(self._path("hierarchy"), n_clusters=n_clusters)

    def map(self, n: int | None = None, *, include: Include = ()) -> replies.Map:
        """2-d positions of the clusters, and of `n` documents."""
        return self.connection.get(self._path("map"), n=n, include=include)

    def centroids(self) -> NDArray[np.float32] | sparse.csr_array:
        """A row for each cluster: sparse if the documents' rows are."""
        content = self._download("centroids", {}, "application/x-npz")
        with np.load(io.BytesIO(content)) as arrays:
            if "centroids" in arrays:
                return arrays["centroids"]
        return sparse.load_npz(io.BytesIO(content))

    def assign(
        self,
        documents: Documents,
        *,
        n_nearest: int | None = None,
        outlier_rate: float | None = None,
        **columns: Unpack[Columns],
    ) -> list[replies.Assignment]:
        """The cluster of each new document. None is stored."""
        options = {"n_nearest": n_nearest, "outlier_rate": outlier_rate}
        batches = batches_of(documents, columns)
        return self._ask("assign", "documents", batches, "assignments", **options)

    def search(
        self,
        queries: Documents,
        top_k: int | None = None,
        *,
        score: Literal["inner_product", "cosine"] | None = None,
        recall: float | None = None,
        n_probes: int | None = None,
        filter: Mapping[str, Any] | None = None,
        include: Include | None = None,
        **columns: Unpack[Columns],
    ) -> list[list[replies.Hit]]:
        """Each query's hits, best first."""
        options = {"top_k": top_k, "score": score, "recall": recall, "n_probes": n_probes}
        batches = batches_of(queries, columns)
        return self._ask(
            "search", "queries", batches, "results", **options, filter=filter, include=include
        )

    def candidates(self, queries: Documents, n_probes: int = 1) -> list[replies.Candidates]:
        """The documents of each query's nearest clusters, unranked."""
        batches = batches_of(queries, {})
        return self._ask("candidates", "queries", batches, "results", n_probes=n_probes)

    def transform(self, documents: Documents, **columns: Unpack[Columns]) -> NDArray[np.float64]:
        """Each document's least-squares coordinates in the centroids."""
        batches = batches_of(documents, columns)
        return np.array(self._ask("transform", "documents", batches, "coordinates"))

    def update(
        self, documents: Documents, *, decay: float | None = None, **columns: Unpack[Columns]
    ) -> "Model":
        """Add documents to the corpus, and wait for the successor that has moved towards them."""
        if is_path(documents) or is_frame(documents):
            documents = [item for batch in read(documents, columns) for item in as_objects(batch)]
        path, rows = self._path("updates"), as_rows(documents)
        job = post_batch(self.connection, path, "documents", rows, decay=decay)
        return Model(self.connection, Job(self.connection, job["id"]).model_id())

    def refit(self, n_clusters: int | str | None = None, **options: Any) -> "Model":
        """Fit its corpus again, keeping its options and its clusters' ids and names."""
        job = submit_fit(self.connection, n_clusters=n_clusters, from_model=self.id, **options)
        return Model(self.connection, job.model_id())

    def _path(self, *parts: str | int) -> str:
        return path_of("models", self.id, *parts)

    def _items(self, route: str, **query: Any) -> Iterator[Any]:
        def get_page(**position: Any) -> Any:
            query.update(position)
            return orjson.loads(self._download(route, query, "application/json"))

        return paged(get_page)

    def _download(self, route: str, query: dict[str, Any], media_type: str) -> bytes:
        """Wait for any job that the answer needs. `query` then keeps to that job's revision."""
        while True:
            response = self.connection.request("GET", self._path(route), dict, query, media_type)
            if response.status_code != HTTPStatus.ACCEPTED:
                return response.content
            query["revision"] = Job(self.connection, response.json()["id"]).wait()["revision"]

    def _ask(
        self, route: str, key: str, batches: Iterator[Any], answer: str, **options: Any
    ) -> list[Any]:
        model, answers = self, []
        for rows in batches:
            reply = post_batch(self.connection, model._path(route), key, rows, **options)
            answers += reply[answer]
            if "model" in reply:  # An alias may move meanwhile, and one model must answer all.
                model = Model(self.connection, reply["model"])
        return answers
