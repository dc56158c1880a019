"""Showing that long work goes on: a bar on a terminal, and otherwise a line now and then."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import TextIO

_SECONDS_BETWEEN_LINES = 3

_listeners: list[Callable[[int, int, str], None]] = []


def report(done: int, total: int, line: str = "") -> None:
    """The line is for a log. With none, only a bar shows it."""
    for listener in _listeners[-1:]:
        listener(done, total, line)


@contextmanager
def shown(label: str, stream: TextIO) -> Iterator[None]:
    """Until there is a count, as during the first compile, the bar pulses and its clock runs."""
    with (_bar if stream.isatty() else _lines)(label, stream) as listener:
        _listeners.append(listener)
        try:
            yield
        finally:
            _listeners.pop()


@contextmanager
def _lines(_: str, stream: TextIO) -> Iterator[Callable[[int, int, str], None]]:
    spoke = monotonic()

    def speak(done: int, total: int, line: str) -> None:
        nonlocal spoke
        if line and monotonic() - spoke > _SECONDS_BETWEEN_LINES:
            spoke = monotonic()
            with suppress(BrokenPipeError):  # as under `| head`, which is no reason to stop work
                print(line, file=stream, flush=True)

    yield speak


@contextmanager
def _bar(label: str, stream: TextIO) -> Iterator[Callable[[int, int, str], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    with Progress(
        label,
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=Console(file=stream),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        refresh_per_second=4,
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total, _: bar.update(task, completed=done, total=total)
