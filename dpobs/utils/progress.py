"""A terminal progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def show_progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Show a transient progress bar on stderr, if stderr is a terminal.

    Args:
        label: The text before the bar.

    Yields:
        A callback that takes (completed, total) and updates the bar.
    """
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(label, total=None)
        yield lambda completed, total: progress.update(task, completed=completed, total=total)
