"""Failures that get a message and an exit code rather than a traceback."""

import io
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]")


class Failure(Exception):
    """The work was attempted, and cannot be stood behind."""

    exit_code = 1


class InputError(Failure):
    """The request was refused before any work."""

    exit_code = 2


def check_system() -> None:
    if sys.platform in ("win32", "cygwin"):
        raise InputError("Receipt Gap runs on Linux, and not on Windows; there, use it under WSL 2")


def suggest(name: str, known: Iterable[str], most: int = 30) -> str:
    names = list(known)
    near = get_close_matches(name.lower(), names, n=1)
    listed = ", ".join(names[:most]) + (", ..." if len(names) > most else "")
    return (f"did you mean {near[0]!r}? Valid" if near else "valid") + f" here: {listed}"


def inert(text: str) -> str:
    """Text from a file or an option, with nothing left in it that a terminal would act on."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


@contextmanager
def reported() -> Iterator[None]:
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
