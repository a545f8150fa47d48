"""The options that commands share. A fit's options are derived from `ModelOptions`."""

import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from spherule.options import ModelOptions

SHORT_NAMES = {"n_clusters": ["-k"]}
PLACEHOLDERS = {int: "N", float: "X", str: "TEXT", list: "FILE"}

TextField = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="The texts. Repeat it to join several.")
]
IdField = Annotated[str | None, typer.Option(metavar="COLUMN", help="The ids.")]
VectorField = Annotated[str | None, typer.Option(metavar="COLUMN", help="The vectors.")]
WeightField = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="How much each row counts in the fit.")
]
MetadataFields = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMNS", help="What to keep as metadata.", show_default="the others"),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
Url = Annotated[
    str | None,
    typer.Option(
        "--url",
        metavar="URL",
        help="The service. Its key is read from SPHERULE_API_KEY.",
        show_default="SPHERULE_URL, or this machine's port 8000",
    ),
]


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def takes_fit_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer one option for each field of `ModelOptions`, in place of `**keywords`."""
    signature = inspect.signature(command)
    own = [one for one in signature.parameters.values() if one.kind != one.VAR_KEYWORD]
    derived = [_parameter(name, field) for name, field in ModelOptions.model_fields.items()]
    vars(command)["__signature__"] = signature.replace(parameters=[*own, *derived])
    return command


def given_fit_options(keywords: dict[str, str | Path | None]) -> dict[str, Any]:
    """Only the options that were typed, since a refit inherits the rest."""
    given = {name: _value(value) for name, value in keywords.items() if value is not None}
    options = ModelOptions.of(**given)
    return {name: getattr(options, name) for name in given}


def _value(typed: str | Path) -> str | list[Any]:
    """An option that takes a list is given as a file of the items."""
    if isinstance(typed, str):
        return typed
    from spherule.client.batches import as_items, batches_of

    return [item for rows in batches_of(typed, {}) for item in as_items(rows)]


def _parameter(name: str, field: FieldInfo) -> inspect.Parameter:
    """A flag that accepts any text, and leaves the checks to `ModelOptions`."""
    forms = list(_forms(field.annotation))
    default = "" if field.default is None else f"  [default: {field.default}]"
    option = typer.Option(
        flag(name),
        *SHORT_NAMES.get(name, ()),
        metavar="|".join(forms),
        help=f"{field.description}{default}",
        show_default=False,
    )
    annotation = Annotated[(Path if forms == [PLACEHOLDERS[list]] else str) | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _forms(annotation: object) -> Iterator[str]:
    """The values that a type allows, as the help shows them."""
    kind = get_origin(annotation) or annotation
    if kind is Literal:
        yield from get_args(annotation)
    elif kind in PLACEHOLDERS:
        yield PLACEHOLDERS[kind]
    else:
        for member in get_args(annotation)[: 1 if kind is Annotated else None]:
            yield from _forms(member)
