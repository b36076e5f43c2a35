"""Progress bars, which only a command shows: on local rank 0, and if stderr is a terminal."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from hybrid.core.command_mode import is_command_mode
from hybrid.execution.device_options import get_local_rank


@contextmanager
def show_progress_bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a progress bar that runs from 0 to `total`, and yield a function that advances it."""
    if not is_command_mode() or not sys.stderr.isatty() or get_local_rank() != 0:
        yield lambda _increment: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, refresh_per_second=4) as progress:
        task_id = progress.add_task(f"  {description}", total=total)
        yield lambda increment: progress.advance(task_id, increment)


def track_progress[Item](items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Yield `items` while advancing a progress bar. `total` is the item count if `items` is no sequence."""
    if isinstance(items, Sequence):
        total = len(items)
    with show_progress_bar(description, total or 0) as advance_progress:
        for item in items:
            yield item
            advance_progress(1)
