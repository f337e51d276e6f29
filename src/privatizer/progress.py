"""Progress bars and remarks on standard error. Silent unless a caller turns them on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from privatizer.data.writers import plain

_console: ContextVar[Console | None] = ContextVar("console", default=None)
_hushed = ContextVar("hushed", default=False)


@contextmanager
def shown(enabled: bool = True) -> Iterator[None]:
    """Show progress within this block."""
    token = _console.set(_console.get() or (Console(stderr=True) if enabled else None))
    try:
        yield
    finally:
        _console.reset(token)


@contextmanager
def hushed() -> Iterator[None]:
    """Show bars within this block, but no remarks."""
    token = _hushed.set(True)
    try:
        yield
    finally:
        _hushed.reset(token)


def say(text: str) -> None:
    if (console := _console.get()) and not _hushed.get():
        console.print(plain(text), markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def bar(title: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """A bar that disappears when done. Yields the function that advances it."""
    console = _console.get()
    if console is None or not (console.is_terminal or console.is_jupyter):
        yield lambda done: None
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    with Progress(
        *columns, TimeRemainingColumn(), console=console, transient=True, refresh_per_second=4
    ) as progress:
        task = progress.add_task(plain(title), total=total)
        yield lambda done: progress.advance(task, done)
