"""A corpus on a service."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Unpack

from spherule import replies
from spherule.client.batches import Filter, Ids
from spherule.client.connection import Connection, given, path_of
from spherule.client.jobs import Job, submit_fit
from spherule.client.models import Model
from spherule.client.uploads import DocumentsLike, UploadOptions, send_documents


@dataclass(frozen=True)
class Corpus:
    connection: Connection = field(repr=False)
    id: str

    def info(self) -> replies.CorpusInfo:
        return self.connection.get(self._path())

    def delete(self, *, cascade: bool = False) -> None:
        """A corpus that a model or a job uses needs `cascade`, which deletes those too."""
        self.connection.call("DELETE", self._path(), cascade=cascade)

    def add(self, documents: DocumentsLike, **options: Unpack[UploadOptions]) -> replies.Added:
        """Add documents, or replace them by id. The corpus's models take them in at once."""
        return send_documents(self.connection, self._path("documents"), documents, options)

    def document(self, id: str | int) -> dict[str, Any]:
        return self.connection.get(self._path("documents", id))

    def set_metadata(self, changes: Mapping[Any, Mapping[str, Any]]) -> int:
        """Merge fields into the metadata of each id, where None removes one, and count the ids."""
        documents = [{"id": str(id_), "metadata": fields} for id_, fields in changes.items()]
        reply = self.connection.send("PATCH", self._path("documents"), documents=documents)
        return reply["n_changed"]

    def remove(self, ids: str | Ids | None = None, filter: Filter | None = None) -> int:
        """Delete documents by id or by filter, and count those that were there."""
        return self._remove(ids, filter)["n_deleted"]

    def purge(self, ids: str | Ids | None = None, filter: Filter | None = None) -> int:
        """Like `remove`, but wait until the documents are erased from every stored file."""
        reply = self._remove(ids, filter, purge=True)
        Job(self.connection, reply["id"]).wait()
        return reply["n_deleted"]

    def submit(self, n_clusters: int | str | None = None, **options: Any) -> Job:
        """Queue a fit, with any fit options."""
        if isinstance(options.get("from_model"), Model):
            options["from_model"] = options["from_model"].id
        return submit_fit(self.connection, corpus=self.id, n_clusters=n_clusters, **options)

    def fit(self, n_clusters: int | str | None = None, **options: Any) -> Model:
        """Queue a fit, and wait for its model."""
        return Model(self.connection, self.submit(n_clusters, **options).model_id())

    def _path(self, *parts: str | int) -> str:
        return path_of("corpora", self.id, *parts)

    def _remove(self, ids: str | Ids | None, filter: Filter | None, **options: bool) -> Any:
        ids = [ids] if isinstance(ids, str) else ids
        which = given(ids=None if ids is None else list(map(str, ids)), filter=filter)
        return self.connection.send("POST", self._path("delete"), **which, **options)
