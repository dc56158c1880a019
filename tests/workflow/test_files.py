"""Writing a user's files, and locking folders."""

from pathlib import Path

import pytest

from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.files import locked, write_new


def test_a_new_file_replaces_neither_a_file_nor_a_broken_link():
    write_new(Path("mine"), b"first")
    Path("link").symlink_to("nowhere")
    for name in ("mine", "link"):
        with pytest.raises(InputError, match=f"^{name} exists already; .* with --out$"):
            write_new(Path(name), b"second", "--out")
    assert Path("mine").read_bytes() == b"first" and not Path("nowhere").exists()


def test_only_a_lock_that_is_taken_is_reported_as_taken():
    with locked(Path("folder")), pytest.raises(InputError, match="busy"):
        locked(Path("folder"), "busy").__enter__()
    with pytest.raises(BlockingIOError), locked(Path("folder"), "busy"):
        raise BlockingIOError  # as a print to a full pipe can
