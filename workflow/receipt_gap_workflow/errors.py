"""Failures that get a message and an exit code, and not a traceback."""

import io
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]")


class Failure(Exception):
    """The work was attempted, but it failed or its result cannot be trusted."""

    exit_code = 1


class InputError(Failure):
    """The input was refused before any work was done."""

    exit_code = 2


def check_system() -> None:
    """Refuse to run on Windows."""
    if sys.platform in ("win32", "cygwin"):
        raise InputError("Receipt Gap runs on Linux, and not on Windows; there, use it under WSL 2")


def suggest(name: str, known: Iterable[str], most: int = 30) -> str:
    """Return the part of a message that lists the valid names, and the closest to `name`."""
    names = list(known)
    near = get_close_matches(name.lower(), names, n=1)
    listed = ", ".join(names[:most]) + (", ..." if len(names) > most else "")
    return (f"did you mean {near[0]!r}? Valid" if near else "valid") + f" here: {listed}"


def inert(text: str) -> str:
    """Escape the control characters in a user's text, so that a terminal cannot act on them."""
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)


@contextmanager
def reported() -> Iterator[None]:
    """Turn a failure within the block into one message on stderr and an exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # users' names must print under any locale
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        yield
    except BrokenPipeError:
        # The reader, such as `head`, has gone; Python would complain again as it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except KeyboardInterrupt:
        sys.exit(130)
    except Failure as error:
        print(inert(f"error: {error}"), file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        print(inert(f"error: {place}{error.strerror or error}"), file=sys.stderr)
        sys.exit(1)
