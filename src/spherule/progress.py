"""The progress bar of the client and the command line."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

Show = Callable[[str, float], None]
"""Takes a stage, and how much of it is done from 0 to 1."""


@contextmanager
def progress_bar(stage: str, *, is_wanted: bool = True) -> Iterator[Show]:
    """It shows in a terminal or a notebook, on standard error, and leaves nothing behind."""
    console = Console(stderr=True)
    is_shown = is_wanted and (console.is_terminal or console.is_jupyter)
    columns = *Progress.get_default_columns()[:3], TimeElapsedColumn()
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    task = bar.add_task(stage, total=1)
    if is_shown:
        bar.start()
    try:
        yield lambda stage, fraction: bar.update(task, description=stage, completed=fraction)
    finally:
        if is_shown:
            bar.stop()
