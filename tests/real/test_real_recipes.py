"""The manual's recipes for pytest, as they are printed, and with the faults that it mentions."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from helpers import EXAMPLES, ROOT, finish, start, write
from servers import free_port

pytestmark = pytest.mark.real

CRASH_ONLY = '"checks": ["crash"],'
# Each case has the file to run, the edits to the recipe, and what pytest should print.
CASES = {
    "a service": ("test_service.py", {}, ["1 passed"]),
    "a service that makes a new key for each call": (
        "test_service.py",
        {', "--forward-key"': ""},
        ["error is violated: duplicate; crash is violated: duplicate", "sends the same one"],
    ),
    "a worker": ("test_worker.py", {}, ["1 passed"]),
    "a worker that acknowledges early": (
        "test_worker.py",
        {"acks_late = True": "acks_late = False", '"15s",': f'"15s", {CRASH_ONLY}'},
        ["crash is violated: lost_work", "`patience` must exceed", "Fix: acknowledge a job"],
    ),
    "a sound worker whose job takes an hour to come back": (
        "test_worker.py",
        {'timeout": 3,': 'timeout": 3600,', '"patience": "15s",': CRASH_ONLY},
        ["crash is inconclusive", "that the probe waited", "`patience` must exceed"],
    ),
}


def run_recipe(folder, broker, file, edits):
    (folder / "examples").symlink_to(EXAMPLES)
    page = (ROOT / "docs/probe.md").read_text()
    addresses = {"8000": str(free_port()), "redis://127.0.0.1:6379/9": broker}
    for old, new in (addresses | edits).items():
        assert old in page
        page = page.replace(old, new)
    for name, code in re.findall(r"(?s)```python\n# (\w+\.py)\n(.*?)```", page):
        write(code, folder / name)
    options = ("--show-capture=no", f"--basetemp={folder / 'temporary'}")
    return finish(start(sys.executable, "-m", "pytest", *options, file, cwd=folder)).out


@pytest.fixture(scope="module")
def printed(redis, tmp_path_factory):
    """Side by side, each with a Redis database of its own, since they mostly wait."""
    with ThreadPoolExecutor(len(CASES)) as threads:
        outputs = {
            name: threads.submit(
                run_recipe, tmp_path_factory.mktemp("recipe"), f"{redis}/{number}", file, edits
            )
            for number, (name, (file, edits, _)) in enumerate(CASES.items(), start=1)
        }
    return {name: output.result() for name, output in outputs.items()}


@pytest.mark.parametrize("name", CASES)
def test_a_recipe(printed, name):
    text = " ".join(printed[name].split())
    assert all(words in text for words in CASES[name][2]), printed[name]
