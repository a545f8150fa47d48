"""The commands that ask a running service."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import orjson
import typer

from spherule.cli import options
from spherule.cli.display import print_json, print_table
from spherule.errors import ForbiddenError, InvalidFilterError, InvalidOptionError

if TYPE_CHECKING:
    from spherule.client import Client
    from spherule.replies import JobInfo, ModelInfo

ModelName = Annotated[str, typer.Argument(help="A model's id, or an alias.")]
Texts = Annotated[list[str] | None, typer.Argument(help="One text each.", show_default=False)]
File = Annotated[
    Path | None,
    typer.Option("--file", metavar="FILE", help="Read texts or vectors from a file.", exists=True),
]


def jobs(url: options.Url = None, json: options.Json = False) -> None:
    """List a service's jobs."""
    found = _client(url).jobs()
    if json:
        return print_json(found)

    def outcome(job: "JobInfo") -> str:
        running = f"{job['progress']['stage']} {job['progress']['fraction']:.0%}"
        if job["error"]:
            return job["error"]["detail"]
        return running if job["status"] == "running" else job["model"] or ""

    rows = ((job["id"], _time(job), job["kind"], job["status"], outcome(job)) for job in found)
    return print_table(["Job", "Created (UTC)", "Kind", "Status", "Outcome"], rows)


def models(url: options.Url = None, json: options.Json = False) -> None:
    """List a service's models."""
    client = _client(url)
    found = client.models()
    if json:
        return print_json(found)
    aliases = client.aliases()
    corpora = {corpus["id"]: corpus["name"] for corpus in client.corpora()}
    rows = (
        (
            model["id"],
            _time(model),
            model["n_clusters"],
            ", ".join(alias["id"] for alias in aliases if alias["model"] == model["id"]),
            corpora.get(model["corpus"]) or model["corpus"],
        )
        for model in found
    )
    return print_table(["Model", "Created (UTC)", "Clusters", "Aliases", "Corpus"], rows)


def assign(
    model: ModelName,
    texts: Texts = None,
    file: File = None,
    text_field: options.TextField = None,
    vector_field: options.VectorField = None,
    url: options.Url = None,
    json: options.Json = False,
) -> None:
    """Find the cluster of new documents, without storing them."""
    columns: dict[str, Any] = {"text_field": text_field, "vector_field": vector_field}
    found = _client(url).model(model).assign(_one_of(texts, file), **columns)
    if json:
        return print_json(found)
    names = texts or [f"row {row}" for row in range(len(found))]
    rows = (
        (one["cluster"], one["similarity"], "yes" if one["outlier"] else "", one["label"], name)
        for name, one in zip(names, found, strict=True)
    )
    return print_table(["Cluster", "Similarity", "Outlier", "Label", "Document"], rows)


def search(
    model: ModelName,
    texts: Texts = None,
    file: File = None,
    text_field: options.TextField = None,
    vector_field: options.VectorField = None,
    top_k: Annotated[int | None, typer.Option(metavar="N", help="Hits for each query.")] = None,
    score: Annotated[str | None, typer.Option(metavar="inner_product|cosine")] = None,
    recall: Annotated[float | None, typer.Option(metavar="X", help="1 is exact.")] = None,
    n_probes: Annotated[int | None, typer.Option(metavar="N", help="Clusters to visit.")] = None,
    filter: Annotated[
        str | None, typer.Option(metavar="JSON", help='Such as {"city": "Oslo"}.')
    ] = None,
    url: options.Url = None,
    json: options.Json = False,
) -> None:
    """Find the documents that are most like each query."""
    client = _client(url)
    try:
        condition = None if filter is None else orjson.loads(filter)
    except orjson.JSONDecodeError as error:
        raise InvalidFilterError(f"--filter is not JSON: {error}.") from None
    given: dict[str, Any] = {"text_field": text_field, "vector_field": vector_field, "top_k": top_k}
    given |= {"filter": condition, "score": score, "recall": recall, "n_probes": n_probes}
    queries, target = _one_of(texts, file), client.model(model)
    try:
        found = target.search(queries, include=["text"], **given)
    except ForbiddenError:  # The query key may search, but sees no stored text.
        found = target.search(queries, **given)
    if json:
        return print_json(found)
    rows = (
        (number, hit["score"], hit["cluster"], hit["id"], hit.get("text"))
        for number, hits in enumerate(found)
        for hit in hits
    )
    return print_table(["Query", "Score", "Cluster", "Id", "Text"], rows)


def _client(url: str | None) -> "Client":
    from spherule.client import Client

    return Client(url, n_retries=2)


def _one_of(texts: list[str] | None, file: Path | None) -> list[str] | Path:
    if (given := texts or file) is None or (texts and file):
        raise InvalidOptionError("Give either some texts or --file.")
    return given


def _time(record: "JobInfo | ModelInfo") -> str:
    return record["created_at"][:19].replace("T", " ")
