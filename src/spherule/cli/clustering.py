"""`spherule cluster`: from a file to named clusters, in this process or through a service."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.models import OptionInfo

from spherule.cli import options
from spherule.cli.display import describe_columns, print_json, print_table, remark
from spherule.errors import InvalidOptionError
from spherule.options import ModelOptions

if TYPE_CHECKING:
    from spherule.client import Model
    from spherule.formats import Fields
    from spherule.service.serving.local import LocalModel


def _option(metavar: str, description: str, minimum: int | None = None) -> OptionInfo:
    return typer.Option(metavar=metavar, help=description, min=minimum)


@options.takes_fit_options
def cluster(
    file: Annotated[
        Path, typer.Argument(help="A table, texts, a matrix, or a folder of texts.", exists=True)
    ],
    output: Annotated[
        Path | None,
        _option("FILE", "Write the rows with their clusters: .csv, .jsonl or .parquet."),
    ] = None,
    report: Annotated[Path | None, _option("FILE", "Write one HTML page to explore.")] = None,
    json: options.Json = False,
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="Fit in this service, and keep it.")
    ] = None,
    dedup: Annotated[
        float | None, _option("THRESHOLD", "Leave near-duplicates out of --output.")
    ] = None,
    sample: Annotated[
        int | None, _option("N", "Keep N rows in --output, from all clusters alike.", minimum=1)
    ] = None,
    text_field: options.TextField = None,
    id_field: options.IdField = None,
    vector_field: options.VectorField = None,
    metadata_fields: options.MetadataFields = None,
    weight_field: options.WeightField = None,
    **keywords: str | Path | None,
) -> None:
    """Group a file's documents, and name each group. It needs no server."""
    from spherule import formats
    from spherule.cli import outputs

    fit_options = options.given_fit_options(keywords)
    fields = formats.Fields(text_field, id_field, vector_field, metadata_fields, weight_field)
    if not (file.is_file() or file.is_dir()):
        raise InvalidOptionError(f"{file} is a pipe or a device. Save it as a file first.")
    if dedup is not None and not 0 < dedup <= 1:
        raise InvalidOptionError("--dedup is a similarity above 0 and up to 1, such as 0.95.")
    outputs.require_writable(file, output, report)

    model, corpus = _fit(file, fields, fit_options, url)
    summary: dict[str, Any] = {**model.info(), "columns": corpus["columns"]}
    summary["warnings"] = [*corpus["warnings"], *summary["warnings"]]
    clusters = model.clusters()

    # Write the files before printing, as `| head` may end the process by closing the pipe.
    notes = []
    if sample or dedup or output:
        chosen = model.sample(sample, dedup=dedup) if sample else model.table(dedup=dedup)
        if output:
            model.export(output, sample=sample, dedup=dedup)
            notes.append(f"Wrote {len(chosen):,} rows to {output}.")
        else:
            notes.append(f"That leaves {len(chosen):,} documents. Add --output to write them.")
    if report:
        members = model.table(include=["text"])
        views = {"title": file.name, "model": summary, "clusters": clusters, "map": model.map()}
        outputs.write_report(views, members, report)
        notes.append(f"Wrote {report}.")

    if json:
        print_json(summary | {"clusters": clusters})
    else:
        _print_clusters(clusters)
        _print_summary(summary, clusters, is_kept=url is not None)
    for note in notes:
        remark(note)


def _fit(
    file: Path, fields: "Fields", fit_options: dict[str, Any], url: str | None
) -> "tuple[LocalModel | Model, Mapping[str, Any]]":
    """The model, and the `columns` and `warnings` of its corpus."""
    if url is not None:
        from spherule.client import Client

        client, name = Client(url), file.resolve().name[:200]
        columns = {role: column for role, column in vars(fields).items() if column is not None}
        served = client.cluster(file, name=name, **columns, **fit_options)
        return served, client.corpus(served.info()["corpus"]).info()

    from spherule import formats
    from spherule.progress import progress_bar

    with progress_bar("reading") as show:
        batches = list(formats.read(file, fields=fields))
        from spherule.service.serving.local import LocalModel

        local = LocalModel.fit(
            batches,
            ModelOptions.of(**fit_options),
            lambda progress: show(progress.stage, progress.fraction),
        )
    return local, local.corpus


def _print_clusters(clusters: Sequence[Mapping[str, Any]]) -> None:
    def example(exemplars: list[dict[str, Any]]) -> str:
        return next((one["text"] or f"id {one['id']}" for one in exemplars), "")

    rows = (
        (one["cluster"], one["size"], one["label"], example(one["exemplars"]))
        for one in sorted(clusters, key=lambda one: -one["size"])
    )
    print_table(["Cluster", "Size", "Label", "Example"], rows)


def _print_summary(
    summary: dict[str, Any], clusters: Sequence[Mapping[str, Any]], *, is_kept: bool
) -> None:
    if used := describe_columns(summary["columns"]):
        remark(used)
    for warning in summary["warnings"]:
        remark(f"Warning: {warning}")
    n_documents = sum(one["size"] for one in clusters)
    kept = f" The service keeps them as {summary['id']}." if is_kept else ""
    noun = "cluster" if len(clusters) == 1 else "clusters"
    remark(f"{n_documents:,} documents in {len(clusters):,} {noun}.{kept}")
