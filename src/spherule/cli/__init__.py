"""The `spherule` command. Each command imports what it needs, so that `--help` is quick."""

import re
import sys

import typer

from spherule.cli import clustering, operating, querying
from spherule.cli.display import one_line
from spherule.cli.options import flag
from spherule.errors import SpheruleError
from spherule.service.options import ModelOptions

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
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], "spherule", standalone_mode=False))
    except typer.TyperException as error:
        print(f"spherule: {one_line(error.format_message())}", file=sys.stderr)
        sys.exit(error.exit_code)
    except (SpheruleError, OSError) as error:
        sys.exit(f"spherule: {_with_flags(one_line(str(error)))}")


def _with_flags(message: str) -> str:
    """Spell options as they are typed here. What is in quotes is the user's, and stays."""
    names = "|".join(name for name in ModelOptions.model_fields if "_" in name)
    option = rf"(?<![\w'/.-])({names}|(text|id|vector)_field|metadata_fields|top_k|n_probes)\b"
    return re.sub(option, lambda found: flag(found[0]), message)
