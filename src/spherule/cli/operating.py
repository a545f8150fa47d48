"""The commands that run a service, and back it up."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.models import OptionInfo

from spherule.errors import InstallationError, InUseError, InvalidOptionError

if TYPE_CHECKING:
    from spherule.service.settings import Settings
    from spherule.service.storage.store import Store


def _option(description: str, default: str) -> OptionInfo:
    """An option that only shows its default, which `Settings` or the environment supplies."""
    return typer.Option(help=description, show_default=default)


DataDir = Annotated[Path | None, _option("Where the data is kept.", "./spherule-data")]
RedisUrl = Annotated[str | None, _option("The Redis to use.", "one that serve runs itself")]


def serve(
    context: typer.Context,
    host: Annotated[str | None, _option("The address to listen on.", "127.0.0.1")] = None,
    port: Annotated[int | None, _option("The port to listen on.", "8000")] = None,
    data_dir: DataDir = None,
    workers: Annotated[int | None, _option("How many jobs run at once.", "1")] = None,
    api_processes: Annotated[int | None, _option("How many processes answer.", "1")] = None,
    redis_url: RedisUrl = None,
) -> None:
    """Run the API, its workers and Redis, until Ctrl-C."""
    from spherule.cli.supervisor import supervise

    raise typer.Exit(supervise(_settings(**context.params)))


def worker(data_dir: DataDir = None, redis_url: RedisUrl = None) -> None:
    """Run one more worker for a service."""
    from spherule.cli.supervisor import WORKER

    settings = _settings(data_dir=data_dir, redis_url=redis_url)
    os.execve(sys.executable, WORKER, os.environ | settings.to_environment())


def backup(
    file: Annotated[Path, typer.Argument(help="The zip file to write.")],
    data_dir: DataDir = None,
    redis_url: RedisUrl = None,
) -> None:
    """Copy every corpus, job, model and alias into one file. The service may be running."""
    from spherule.service.storage.backups import back_up

    settings = _settings(data_dir=data_dir, redis_url=redis_url)
    if not (settings.data_dir / "installation").is_dir():
        raise InstallationError(f"{settings.data_dir} is no data directory. Pass --data-dir.")
    with _opened(settings) as store:
        back_up(store, file)
    print(f"Wrote {file} ({file.stat().st_size:,} bytes).")


def restore(
    file: Annotated[Path, typer.Argument(help="A backup.", exists=True, dir_okay=False)],
    data_dir: DataDir = None,
    redis_url: RedisUrl = None,
) -> None:
    """Fill an empty installation from a backup. The service may be running."""
    from spherule.service.admin.startup import migrate
    from spherule.service.storage import backups

    with _opened(_settings(data_dir=data_dir, redis_url=redis_url)) as store:
        backups.restore(store, file)
        migrate(store)  # An earlier release may have made the backup.
    print(f"Restored {file} into {store.data_dir}.")


@contextmanager
def _opened(settings: "Settings") -> Iterator["Store"]:
    """Open a service's store. If the service is stopped, its own Redis runs for the duration."""
    from spherule.cli.own_redis import locked, own_redis
    from spherule.service.admin.startup import open_store
    from spherule.service.storage.connection import RedisFailureError

    with ExitStack() as stack:
        with suppress(InUseError):
            stack.enter_context(own_redis(settings, stack.enter_context(locked(settings))))
        try:
            yield open_store(settings)
        except RedisFailureError as error:
            raise InstallationError(f"Redis broke off. Try again. {error.__cause__}") from error


def _settings(**given: Any) -> "Settings":
    from pydantic import ValidationError

    from spherule.service import logs
    from spherule.service.settings import Settings

    try:
        settings = Settings(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        raise InvalidOptionError(f"{problem['loc'][0]}: {problem['msg']}.") from None
    logs.configure(settings.log_level)
    return settings
