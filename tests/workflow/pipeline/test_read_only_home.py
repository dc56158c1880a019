"""Runs where only the working folder can be written. Not even root can write under /dev/null."""

import os
import pwd
import shlex
import sys
from pathlib import Path

import pytest

from helpers import ROOT, SMALL, finish, load, start, write
from receipt_gap_workflow.pipeline.request import substitute_variables

COMMAND = Path(sys.executable).with_name("receipt-gap")
RUN_STUDY = "import receipt_gap_workflow as w; w.run_study('study.yaml', 'out')"
COMPILED = "name: large\nseeds: {first: 9001, count: 4000}\n"


@pytest.fixture(autouse=True)
def read_only_home(monkeypatch, tmp_path):
    for name in ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "MPLCONFIGDIR", "NUMBA_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", "/dev/null/home")
    monkeypatch.setenv("USER", "someone")
    Path("tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))


def assert_a_clean_run(done):
    assert (done.code, done.err) == (0, "")
    assert load("out/verification.json")["verified"]
    assert [log.read_text() for log in Path().glob(".receipt-gap/logs/*") if log.read_text()] == []
    assert [*Path().glob(".receipt-gap/caches/*"), *Path().glob("tmp/*"), *Path().glob("~")] == []


def test_a_cache_that_can_be_written_is_left_alone(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    with substitute_variables() as variables:
        assert variables == {}


def test_the_substitute_is_private_and_is_removed():
    with substitute_variables() as variables, substitute_variables() as others:
        substitute = Path(variables["XDG_CACHE_HOME"])
        assert substitute.is_relative_to(Path.cwd()) and substitute.stat().st_mode & 0o077 == 0
        assert variables != others and "HOME" not in variables  # so profiles are still found
    assert not substitute.exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [(COMMAND, "run", "study.yaml", "--out", "out"), (sys.executable, "-c", RUN_STUDY)],
    ids=["run", "run_study"],
)
def test_a_read_only_home(words):
    write(SMALL)
    assert_a_clean_run(finish(start(*words)))


@pytest.mark.slow
def test_plain_snakemake_works_as_the_manual_says():
    write(SMALL)
    [line] = (
        line
        for line in (ROOT / "docs/workflow.md").read_text().splitlines()
        if line.startswith("XDG_CACHE_HOME=")
    )
    options = shlex.join(["-s", str(ROOT / "Snakefile"), "--config", "study=study.yaml"])
    done = finish(
        start("env", f"PATH={COMMAND.parent}:{os.defpath}", "sh", "-c", f"{line} {options}")
    )
    assert done.code == 0, done.err


@pytest.mark.slow
def test_a_user_with_no_home_and_a_read_only_install(monkeypatch):
    """This is what a container has when it is run as an arbitrary user."""
    for name in ("HOME", "LOGNAME", "USER", "LNAME", "USERNAME"):
        monkeypatch.delenv(name, raising=False)
    unknown_user = 1 + max(user.pw_uid for user in pwd.getpwall() if user.pw_uid < 60_000)
    private = ("unshare", "--map-root-user", "--mount", "sh", "-ec")
    model = shlex.quote(str(ROOT / "model"))
    setup = f"mount --bind {model} {model}; mount -o remount,ro,bind {model}; "
    setup += f"unshare --map-user={unknown_user}"
    if sys.platform != "linux" or finish(start(*private, f"{setup} true")).code:
        pytest.skip("this machine does not let a test mount a folder, or change its user")
    write(COMPILED)
    command = f"{setup} {shlex.quote(str(COMMAND))}"
    done = finish(start(*private, f"{command} run study.yaml --out out"))
    assert "compiled" in done.out
    assert_a_clean_run(done)
    done = finish(start(*private, f"{command} verify out"))
    assert done.code == 0 and not Path("~").exists(), done.err
