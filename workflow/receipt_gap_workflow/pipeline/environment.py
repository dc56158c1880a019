"""What Snakemake needs when the user has no name, or no home folder that can be written."""

import getpass
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from receipt_gap_workflow.files import check_writable
from receipt_gap_workflow.pipeline import workspace


@contextmanager
def substitute_variables() -> Iterator[dict[str, str]]:
    """Yield the environment variables that a run needs, which are usually none.

    Snakemake cannot start without its cache. The substitute is in the working folder, which a
    cluster's nodes share. It is private and lasts for one run, since it holds code that is run.
    """
    variables = {} if _has_user_name() else {"USER": str(os.getuid())}
    home = Path(os.path.expanduser("~"))  # noqa: PTH111, as Path.home() raises if there is none
    cache = Path(os.environ.get("XDG_CACHE_HOME") or home / ".cache")
    if home.is_absolute() and _is_writable(cache / "snakemake"):
        yield variables
        return
    parent = workspace.ROOT.absolute() / "caches"
    check_writable(parent)
    with TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as substitute:
        # numba follows XDG_CACHE_HOME too, if it cannot write beside the installed source.
        variables |= {"XDG_CACHE_HOME": substitute, "MPLCONFIGDIR": substitute}
        yield variables if home.is_absolute() else variables | {"HOME": substitute}


def _has_user_name() -> bool:
    """A container may run as a number with no name, and Snakemake asks for one to log."""
    try:
        getpass.getuser()
    except (KeyError, OSError):
        return False
    return True


def _is_writable(path: Path) -> bool:
    if not path.is_absolute():  # the XDG specification says to ignore such a path
        return False
    try:
        path.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=path).close()
    except OSError:
        return False
    return True
