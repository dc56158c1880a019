"""Showing that long work goes on: a bar on a terminal, and otherwise a line now and then."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import TextIO

# Each wait is twice the last up to the longest, so that a log of a long run stays short.
_SECONDS_BETWEEN_LINES, _MOST_SECONDS_BETWEEN_LINES = 5, 300

_Listener = Callable[[int, int, str], None]
_listeners: list[_Listener] = []


def report(done: int, total: int, line: str = "") -> None:
    """Report progress to the display, if one is shown. A log gets `line`, and a bar the counts."""
    if _listeners:
        _listeners[-1](done, total, line)


@contextmanager
def shown(label: str, stream: TextIO) -> Iterator[None]:
    """Show progress on the stream. Until there is a count, a bar only pulses and keeps time."""
    display = _bar(label, stream) if stream.isatty() else _lines(stream)
    with display as listener:
        _listeners.append(listener)
        try:
            yield
        finally:
            _listeners.pop()


@contextmanager
def _lines(stream: TextIO) -> Iterator[_Listener]:
    last_printed, wait = monotonic(), _SECONDS_BETWEEN_LINES

    def print_line(done: int, total: int, line: str) -> None:
        nonlocal last_printed, wait
        if line and monotonic() - last_printed > wait:
            last_printed, wait = monotonic(), min(2 * wait, _MOST_SECONDS_BETWEEN_LINES)
            with suppress(BrokenPipeError):  # as under `| head`, which is no reason to stop work
                print(line, file=stream, flush=True)

    yield print_line


@contextmanager
def _bar(label: str, stream: TextIO) -> Iterator[_Listener]:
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
