"""The `spherule` command. Each command imports what it needs, so that `--help` is quick."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spherule.errors import InvalidOptionError, SpheruleError

if TYPE_CHECKING:
    from spherule.service.settings import Settings

app = typer.Typer(
    help="Group documents or embeddings by cosine, and serve the result.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Rich takes longer to import than all the rest.
)


def _option(description: str, default: str) -> Any:
    """An option whose default is that of the settings, which also read the environment."""
    return typer.Option(help=description, show_default=default)


DataDir = Annotated[Path | None, _option("Where the data is kept.", "./spherule-data")]
RedisUrl = Annotated[str | None, _option("The Redis to use.", "one that serve runs itself")]


@app.command()
def serve(
    host: Annotated[str | None, _option("The address to listen on.", "127.0.0.1")] = None,
    port: Annotated[int | None, _option("The port to listen on.", "8000")] = None,
    data_dir: DataDir = None,
    workers: Annotated[int | None, _option("How many jobs run at once.", "1")] = None,
    redis_url: RedisUrl = None,
) -> None:
    """Run the API, its workers and Redis, until Ctrl-C."""
    from spherule.cli.supervisor import supervise

    settings = _settings(
        host=host, port=port, data_dir=data_dir, workers=workers, redis_url=redis_url
    )
    raise typer.Exit(supervise(settings))


@app.command()
def worker(data_dir: DataDir = None, redis_url: RedisUrl = None) -> None:
    """Run one more worker for a service."""
    from spherule.cli.supervisor import WORKER

    settings = _settings(data_dir=data_dir, redis_url=redis_url)
    os.execve(sys.executable, WORKER, os.environ | settings.to_environment())


def _settings(**given: Any) -> "Settings":
    from pydantic import ValidationError

    from spherule.service.settings import Settings

    try:
        return Settings(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        raise InvalidOptionError(f"{problem['loc'][0]}: {problem['msg']}.") from None


def main() -> None:
    try:
        app()
    except (SpheruleError, OSError) as error:
        sys.exit(f"spherule: {error}")
