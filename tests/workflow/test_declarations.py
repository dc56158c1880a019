"""What follows from a declaration, and that adding one breaks nothing."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pandas as pd
import pytest
import yaml

from helpers import EXAMPLES, ROOT, SERVICE, copy_checkout, replace_in, write
from receipt_gap_workflow.study.study import FORMAT_VERSION

SCHEMA = ROOT / "workflow/schemas/study.schema.json"
PINNED = ROOT / "tests/stored"
STUDIES = [
    path
    for path in (*EXAMPLES.rglob("*.yaml"), *ROOT.glob("commands/*/*.yaml"), ROOT / "config.yaml")
    if "\nseeds:" in path.read_text()
]


def test_the_shipped_schema_and_the_manuals_keys_are_current(cli):
    assert cli("schema").out == SCHEMA.read_text(), "run `make docs`"
    assert cli("schema", "--markdown").out == (ROOT / "docs/keys.md").read_text(), "run `make docs`"


def test_the_manuals_keys_include_those_that_only_a_named_service_takes(cli):
    assert "| `ours` |" in cli("schema", "--markdown").out


def test_the_schema_takes_every_example_and_refuses_a_slip():
    check = jsonschema.Draft202012Validator(json.loads(SCHEMA.read_text()))
    assert len(STUDIES) > 9
    for path in STUDIES:
        check.validate(yaml.safe_load(path.read_text()))
    for old, new in (("lease", "leese"), ("per-operation", "yes"), ("attempts: 2", "attempts: 0")):
        assert not check.is_valid(yaml.safe_load(SERVICE.replace(old, new)))


@pytest.fixture
def later_release(tmp_path):
    """receipt-gap, with one more field, measure and switch, and words for the switch."""
    source, later = copy_checkout(tmp_path / "source"), FORMAT_VERSION + 1
    model = source / "model/receipt_gap"
    for path, before, added in (
        (
            model / "service/senders.py",
            "    timeout_answer: Failure",
            f'    patience: int = declared(Count(), 7, "new", since={later})\n',
        ),
        (
            model / "measures.py",
            "    recovery: int",
            f'    surprises: int = _measure("new", since={later})\n',
        ),
        (
            model / "lab/designs.py",
            "    stores: int",
            f'    audited: str = declared(Choice(("no", "yes")), "no", "new", since={later})\n',
        ),
        (
            source / "workflow/receipt_gap_workflow/lab_wording.py",
            '    "identity": {',
            '    "audited": {"no": "keep no audit log", "yes": "keep an audit log"},\n',
        ),
    ):
        replace_in(path, before, added + before)
    version = source / "workflow/receipt_gap_workflow/study/study.py"
    replace_in(version, f"FORMAT_VERSION = {FORMAT_VERSION}", f"FORMAT_VERSION = {later}")
    path = ":".join(str(source / name) for name in ("model", "workflow", "commands"))

    def call(*words):
        command = [sys.executable, "-m", "receipt_gap_commands", *map(str, words)]
        own = os.environ | {"PYTHONPATH": path}
        return subprocess.run(command, env=own, capture_output=True, text=True)

    return call


@pytest.mark.slow
def test_after_an_addition_every_pinned_folder_verifies_and_a_deletion_is_caught(later_release):
    shutil.unpack_archive(PINNED / "format-2-frozen.tar.xz", "frozen")
    for folder in (*PINNED.glob("*/results"), Path("frozen/results")):
        done = later_release("verify", folder)
        assert done.returncode in (0, 3), done.stdout + done.stderr

    swept = SERVICE + "sweep: {gateway.patience: [9], receiver.design.audited: [yes]}\n"
    assert later_release("run", write(swept), "--out", "new").returncode == 0
    assert '"patience": 9' in Path("new/study.json").read_text()
    assert later_release("verify", "new").returncode == 0
    shutil.copytree(PINNED / "format-2-outage/results", "old")
    for folder, column in (("new", "surprises_mean"), ("old", "missed_mean")):
        table = pd.read_csv(f"{folder}/results.csv", dtype=str)
        table.drop(columns=column).to_csv(f"{folder}/results.csv", index=False)
        Path(folder, "timeline.parquet").unlink()
        done = later_release("verify", folder)
        assert done.returncode == 1 and column in done.stdout
        assert "timeline.parquet: is missing" in done.stdout
