"""The progress bar of the client and the command line."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

Show = Callable[[str, float], None]
"""Takes a stage, and how much of it is done from 0 to 1."""


@contextmanager
def progress_bar(stage: str, *, is_wanted: bool = True) -> Iterator[Show]:
    """Show a bar on standard error, in a terminal or a notebook, and erase it at the end."""
    console = Console(stderr=True)
    is_shown = is_wanted and (console.is_terminal or console.is_jupyter)
    columns = *Progress.get_default_columns()[:3], TimeElapsedColumn()
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    task = bar.add_task(stage, total=1)
    with bar if is_shown else nullcontext():
        yield lambda stage, fraction: bar.update(task, description=stage, completed=fraction)
