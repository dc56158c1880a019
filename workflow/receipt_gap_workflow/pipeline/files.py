"""Writing and locking in ways that survive being killed."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex

from receipt_gap_workflow.errors import InputError


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """A failed write says only that the disk is full, and not which."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename:
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from None
        raise


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{token_hex(8)}.partial")
    try:
        with naming(path):
            partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def flush_to_disk(path: Path) -> None:
    with naming(path), path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def locked(folder: Path, refusal: str | None = None, shared: bool = False) -> Iterator[None]:
    """The system lets go if this process is killed. With no refusal to give, wait."""
    folder.mkdir(parents=True, exist_ok=True)
    handle = os.open(folder, os.O_RDONLY)
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        fcntl.flock(handle, mode | (fcntl.LOCK_NB if refusal else 0))
        yield
    except BlockingIOError:
        raise InputError(refusal) from None
    finally:
        os.close(handle)
