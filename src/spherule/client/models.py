"""A model on a service."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np
import orjson
import pyarrow as pa
from pyarrow import parquet

from spherule import formats, replies
from spherule.client import uploads
from spherule.client.answers import Answers, Array, Centroids, Items, centroids_from
from spherule.client.batches import Exclude, Filter, batches_of, excluding, post_batch, renumbered
from spherule.client.connection import Connection, Page, Param, pages, path_of
from spherule.client.jobs import Job, submit_fit
from spherule.client.uploads import DocumentsLike, FieldOptions, Rows
from spherule.errors import InputError
from spherule.formats.exports import media_type_of, save

Include = Sequence[Literal["text", "metadata", "columns"]]


@dataclass(frozen=True)
class Model:
    """A model's id or alias. Nothing is cached, so each call sees the service's current state.

    One model answers a whole call, even if the alias moves, and the answer has its id as `model`.
    """

    connection: Connection = field(repr=False)
    id: str

    def info(self) -> replies.ModelInfo:
        return self.connection.get(self._path())

    def delete(self, *, cascade: bool = False) -> None:
        """The corpus stays. A model that an alias or a job uses needs `cascade`."""
        self.connection.call("DELETE", self._path(), cascade=cascade)

    def clusters(self) -> Answers[replies.Cluster]:
        return self._items("clusters").to_list()

    def cluster(self, cluster: int) -> replies.OneCluster:
        return self.connection.get(self._path("clusters", cluster))

    def rename(self, cluster: int, label: str | None) -> replies.OneCluster:
        """The label lasts through refits. None restores the label made from the terms."""
        return self.connection.send("PATCH", self._path("clusters", cluster), label=label)

    def assignments(
        self, cluster: int | None = None, *, include: Include = (), dedup: float | None = None
    ) -> Items[replies.Member]:
        """Each document's cluster, in the corpus's order. `dedup` leaves out near-duplicates."""
        return self._items("assignments", cluster=cluster, include=include, dedup=dedup)

    def table(
        self, cluster: int | None = None, *, include: Include = (), dedup: float | None = None
    ) -> pa.Table:
        """The assignments in one download. `.to_pandas()` makes a data frame of them."""
        query: dict[str, Param] = {"cluster": cluster, "include": include, "dedup": dedup}
        content = self._download("assignments", query, "application/vnd.apache.parquet")
        return parquet.read_table(pa.BufferReader(content))

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        sample: int | None = None,
        dedup: float | None = None,
    ) -> str:
        """Save the rows with their clusters as .csv, .jsonl or .parquet. Return the model's id."""
        media_type, model = media_type_of(Path(path)), replace(self, id=self.info()["id"])
        query: dict[str, Param] = {"include": "columns", "n": sample, "dedup": dedup}
        route = "assignments" if sample is None else "sample"
        save([model._download(route, query, media_type)], Path(path))
        return model.id

    def sample(
        self,
        n: int,
        balance: Literal["equal", "proportional"] | None = None,
        *,
        include: Include = (),
        dedup: float | None = None,
        random_state: int | None = None,
    ) -> Answers[replies.Member]:
        query: dict[str, Param] = {"n": n, "balance": balance, "include": include, "dedup": dedup}
        return self._items("sample", **query, random_state=random_state).to_list()

    def duplicates(
        self, threshold: float | None = None, *, include: Include = ()
    ) -> Answers[replies.Group]:
        """Groups of near-duplicates, each around its earliest document."""
        return self._items("duplicates", threshold=threshold, include=include).to_list()

    def pairs(self, threshold: float | None = None) -> Answers[replies.Pair]:
        """Every pair of documents that are at least this similar."""
        return self._items("duplicates", threshold=threshold, pairs=True).to_list()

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

    def centroids(self) -> Centroids:
        """A row for each of its `clusters`, whose ids may have gaps. Sparse if the rows are."""
        return centroids_from(self._download("centroids", {}, "application/x-npz"))

    def assign(
        self,
        documents: DocumentsLike,
        *,
        n_nearest: int | None = None,
        outlier_rate: float | None = None,
        **fields: Unpack[FieldOptions],
    ) -> Answers[replies.Assignment]:
        """The cluster of each new document. The documents are not stored."""
        options = {"n_nearest": n_nearest, "outlier_rate": outlier_rate}
        batches = batches_of(documents, fields, self._columns)
        return self._ask("assign", "documents", batches, "assignments", **options)

    def search(
        self,
        queries: DocumentsLike,
        top_k: int | None = None,
        *,
        score: Literal["inner_product", "cosine"] | None = None,
        recall: float | None = None,
        n_probes: int | None = None,
        filter: Filter | None = None,
        exclude: Exclude | None = None,
        include: Include | None = None,
        **fields: Unpack[FieldOptions],
    ) -> Answers[list[replies.Hit]]:
        """Each query's hits, best first. `exclude` is ids for every query, or a list for each."""
        options = {"top_k": top_k, "score": score, "recall": recall, "n_probes": n_probes}
        batches = excluding(batches_of(queries, fields, self._columns), exclude)
        return self._ask(
            "search", "queries", batches, "results", **options, filter=filter, include=include
        )

    def candidates(
        self,
        queries: DocumentsLike,
        n_probes: int = 1,
        *,
        exclude: Exclude | None = None,
        **fields: Unpack[FieldOptions],
    ) -> Answers[replies.Candidates]:
        """The documents of each query's nearest clusters, unranked."""
        batches = excluding(batches_of(queries, fields, self._columns), exclude)
        return self._ask("candidates", "queries", batches, "results", n_probes=n_probes)

    def transform(self, documents: DocumentsLike, **fields: Unpack[FieldOptions]) -> Array:
        """Each document's least-squares coordinates in the centroids."""
        batches = batches_of(documents, fields, self._columns)
        rows = self._ask("transform", "documents", batches, "coordinates")
        coordinates = np.array(rows).view(Array)
        coordinates.model = rows.model
        return coordinates

    def update(
        self,
        documents: DocumentsLike,
        *,
        decay: float | None = None,
        **fields: Unpack[FieldOptions],
    ) -> "Model":
        """Add documents to the corpus, and wait for the successor that has moved towards them."""
        query, path = uploads.as_query(fields), self._path("updates")
        if uploads.has_columns(documents):
            job = uploads.send_documents(self.connection, path, documents, fields, decay=decay)
        else:
            uploads.refuse_field_options(query)
            rows = uploads.as_rows(documents)
            job = post_batch(self.connection, path, "documents", rows, decay=decay)
        return Model(self.connection, Job(self.connection, job["id"]).model_id())

    def refit(self, n_clusters: int | str | None = None, **options: Any) -> "Model":
        """Fit its corpus again, keeping its options and its clusters' ids and names."""
        job = submit_fit(self.connection, n_clusters=n_clusters, from_model=self.id, **options)
        return Model(self.connection, job.model_id())

    def _path(self, *parts: str | int) -> str:
        return path_of("models", self.id, *parts)

    def _columns(self) -> formats.Columns | None:
        """The columns that hold a query in a table. Where there is a vector, no text is needed."""
        if not (columns := self.connection.get(self._path("assign"))["columns"]):
            return None
        if vector := columns["vector"]:
            return formats.Columns(vector=tuple(vector) if isinstance(vector, list) else vector)
        return formats.Columns(text=tuple(columns["text"]))

    def _items(self, route: str, **query: Param) -> Items[Any]:
        model = self

        def get_page(**position: Param) -> Page[Any]:
            nonlocal model
            query.update(position)
            page = orjson.loads(model._download(route, query, "application/json"))
            model = replace(self, id=page["model"])
            return page

        return Items(pages(get_page))

    def _download(self, route: str, query: dict[str, Param], media_type: str) -> bytes:
        """Wait for any job that the answer needs. This pins `query` to the job's revision."""
        response = self.connection.request("GET", self._path(route), dict, query, media_type)
        if response.status_code != HTTPStatus.ACCEPTED:
            return response.content
        job = Job(self.connection, response.json()["id"]).wait()
        query["revision"] = job["revision"]
        return replace(self, id=str(job["parent"]))._download(route, query, media_type)

    def _ask(
        self, route: str, key: str, batches: Iterator[Rows], answer: str, **options: Param | Filter
    ) -> Answers[Any]:
        answers: Answers[Any] = Answers()
        for rows in batches:
            path = path_of("models", answers.model or self.id, route)
            try:
                reply = post_batch(self.connection, path, key, rows, **options)
            except InputError as error:
                raise renumbered(error, len(answers)) from None
            answers += reply[answer]
            answers.model = reply["model"]
        return answers
