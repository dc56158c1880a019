"""Writing and locking files in ways that survive being killed."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import file_digest
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryFile

from receipt_gap_workflow.errors import InputError


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put this path into any OSError that names no file, as that of a full disk does not."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename:
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from None
        raise


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary file to write, which then takes the path's place in one step."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{token_hex(8)}.partial")
    try:
        with naming(path):
            yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file so that a reader finds either the old content or all of the new."""
    with replacing(path) as partial:
        partial.write_bytes(content)


def check_new(path: Path, option: str = "") -> None:
    """Refuse a path that is taken, even by a broken link. `option` is how a user names another."""
    if os.path.lexists(path):
        how = f" with {option}" if option else ""
        raise InputError(f"{path} exists already; name another file{how}")


def write_new(path: Path, content: bytes, option: str = "") -> None:
    """Write a file for the user, and never replace one. `option` is as for `check_new`."""
    check_new(path, option)
    with naming(path), path.open("xb") as file:
        file.write(content)


def check_writable(folder: Path) -> None:
    """Create the folder if need be, and refuse it if no file can be written there."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror}") from None


def remove(path: Path) -> None:
    """Remove a file, a link or a whole folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def files_under(path: Path) -> list[Path]:
    """Return the file itself, or every file in a folder, in order of path."""
    return [file for file in (path, *sorted(path.rglob("*"))) if file.is_file()]


def hash_file(path: Path) -> str:
    """Return the SHA-256 of a file's bytes."""
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def flush_to_disk(path: Path) -> None:
    """Wait until the file's content would survive a loss of power."""
    with naming(path), path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def locked(folder: Path, refusal: str | None = None, shared: bool = False) -> Iterator[None]:
    """Hold a lock on a folder, which the system releases if this process is killed.

    If another process has the lock, raise InputError with `refusal`, or wait if there is none.
    """
    import fcntl  # Windows has none, and is told so by the command before it gets here

    folder.mkdir(parents=True, exist_ok=True)
    handle = os.open(folder, os.O_RDONLY)
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        try:
            fcntl.flock(handle, mode | (fcntl.LOCK_NB if refusal else 0))
        except BlockingIOError:
            raise InputError(refusal) from None
        yield
    finally:
        os.close(handle)
