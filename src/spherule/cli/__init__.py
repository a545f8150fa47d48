"""The `spherule` command. Each command imports what it needs, so that `--help` is quick."""

import atexit
import gc
import re
import sys

import typer

from spherule.cli import clustering, operating, querying
from spherule.cli.display import remark
from spherule.cli.options import flag
from spherule.errors import SpheruleError
from spherule.options import ModelOptions

app = typer.Typer(
    help="Group documents or embeddings by cosine, and serve the result.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Rich takes longer to import than all the rest.
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    clustering.cluster,
    operating.serve,
    operating.worker,
    querying.jobs,
    querying.models,
    querying.assign,
    querying.search,
    operating.backup,
    operating.restore,
):
    app.command()(command)


def main() -> None:
    _trim_overheads()
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], "spherule", standalone_mode=False))
    except typer.TyperException as error:
        _fail(error.format_message(), error.exit_code)
    except (SpheruleError, OSError) as error:
        _fail(_with_flags(str(error)), 1)


def _fail(message: str, status: int) -> None:
    remark(f"spherule: {message}")
    sys.exit(status)


class _WithoutPandas:
    """Where pandas is installed, Arrow loads it just to ask whether a list is a data frame."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def _trim_overheads() -> None:
    """Speed up the start and the exit, in ways that a library may not impose on its caller."""
    sys.meta_path.insert(0, _WithoutPandas())
    # Imports make many objects and little garbage, and collecting at the exit is wasted time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


def _with_flags(message: str) -> str:
    """Spell the options in an error as flags. Quoted text is the user's, and is left alone."""
    names = "|".join(name for name in ModelOptions.model_fields if "_" in name)
    option = (
        rf"(?<![\w'/.-])({names}|(text|id|vector|weight)_field|metadata_fields|top_k|n_probes)\b"
    )
    return re.sub(option, lambda found: flag(found[0]), message)
