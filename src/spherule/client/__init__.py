"""A typed client for the whole HTTP API. It raises the errors of `spherule.errors`."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self, Unpack

import httpx

from spherule import replies
from spherule.client import uploads
from spherule.client.connection import Connection, path_of, raw, to_json
from spherule.client.corpora import Corpus
from spherule.client.jobs import Job
from spherule.client.models import Model
from spherule.client.uploads import DocumentsLike, FieldOptions, UploadOptions, send_documents
from spherule.errors import InputError, InvalidOptionError, SpheruleError

__all__ = ["Client", "Corpus", "Job", "Model"]

DEFAULT_URL = "http://127.0.0.1:8000"
CONNECT_SECONDS = 10


class Client:
    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float | None = 600,
        n_retries: int = 4,
        progress: bool = True,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        """`url` defaults to SPHERULE_URL, and the key to SPHERULE_API_KEY or SPHERULE_QUERY_KEY."""
        url = url or os.getenv("SPHERULE_URL") or DEFAULT_URL
        key = api_key or os.getenv("SPHERULE_API_KEY") or os.getenv("SPHERULE_QUERY_KEY")
        try:
            http = httpx.Client(
                base_url=url if "://" in url else f"http://{url}",
                headers={b"Authorization": f"Bearer {key.strip()}".encode()} if key else {},
                timeout=httpx.Timeout(timeout, connect=CONNECT_SECONDS),
                transport=transport,
            )
        except httpx.InvalidURL as error:
            raise InvalidOptionError(f"{url!r} is not a URL. {error}.") from None
        self._connection = Connection(http, n_retries, progress)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.http.close()

    def cluster(
        self,
        documents: DocumentsLike,
        n_clusters: int | str | None = None,
        *,
        name: str | None = None,
        **options: Any,
    ) -> Model:
        """Upload, fit and wait. It takes the keywords of `upload`, and any fit options."""
        upload = {key: options.pop(key) for key in UploadOptions.__annotations__ if key in options}
        corpus = self.upload(documents, name=name, **upload)
        try:
            return corpus.fit(n_clusters, **options)
        except (InputError, KeyboardInterrupt):
            with suppress(SpheruleError):  # The caller never got the corpus's id to delete it by.
                corpus.delete(cascade=True)
            raise

    def upload(
        self, documents: DocumentsLike, *, name: str | None = None, **options: Unpack[UploadOptions]
    ) -> Corpus:
        """Store documents as a new corpus."""
        reply = send_documents(self._connection, path_of("corpora"), documents, options, name=name)
        return self.corpus(reply["id"])

    def register(
        self,
        source: str | Sequence[str],
        *,
        name: str | None = None,
        **fields: Unpack[FieldOptions],
    ) -> Corpus:
        """Make a corpus of Parquet or `.npy` shards that lie under the service's import roots."""
        body = raw(to_json({"source": source}))
        query = uploads.as_query(fields) | {"name": name}
        reply = self._connection.call("POST", path_of("corpora"), body, **query)
        return self.corpus(reply["id"])

    def corpus(self, id: str) -> Corpus:
        """A corpus by its id, or by an alias of one of its models."""
        return Corpus(self._connection, id)

    def job(self, id: str) -> Job:
        return Job(self._connection, id)

    def model(self, id: str) -> Model:
        """A model by its id or an alias."""
        return Model(self._connection, id)

    def corpora(self) -> list[replies.CorpusInfo]:
        return list(self._connection.items(path_of("corpora")))

    def jobs(self) -> list[replies.JobInfo]:
        return list(self._connection.items(path_of("jobs")))

    def models(self) -> list[replies.ModelInfo]:
        return list(self._connection.items(path_of("models")))

    def aliases(self) -> list[replies.Alias]:
        return list(self._connection.items(path_of("aliases")))

    def alias(self, name: str) -> replies.Alias:
        return self._connection.get(path_of("aliases", name))

    def set_alias(self, name: str, model: Model | str) -> Model:
        """Point a name at a model, in one step. Returns the model that follows that name."""
        model_id = model.id if isinstance(model, Model) else model
        self._connection.send("PUT", path_of("aliases", name), model=model_id)
        return self.model(name)

    def delete_alias(self, name: str) -> None:
        self._connection.call("DELETE", path_of("aliases", name))

    def is_ready(self) -> bool:
        try:
            return self._connection.http.get("/readyz").is_success
        except httpx.TransportError:
            return False

    def metrics(self) -> str:
        """The service's metrics, in Prometheus's text format."""
        return self._connection.request("GET", "/metrics").text
