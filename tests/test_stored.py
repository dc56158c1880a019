"""Results that earlier code wrote. Nothing under tests/stored is ever made again."""

import shlex
import shutil

import pandas as pd
import pytest

from helpers import ROOT, load, replace_in, run_jobs

STORED = sorted((ROOT / "tests/stored").iterdir())
each_folder = pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)


@each_folder
def test_it_audits_number_for_number(cli, folder):
    shutil.copytree(folder / "results", "results")
    assert cli("verify").code in (0, 3)
    table = pd.read_parquet("results/outcomes.parquet")
    table.assign(credits=table.credits + (table.index == 3)).to_parquet("results/outcomes.parquet")
    replace_in("results/results.csv", "_mean", "_average")
    done = cli("verify")
    assert done.code == 1 and "row 3" in done.out and "results.csv" in done.out


@each_folder
def test_its_worlds_replay(cli, folder):
    shutil.copytree(folder / "results", "results")
    summaries = [
        own for batch in load("results/results.json")["batches"] for own in batch["summary"]
    ]
    for worst in filter(None, (own["worst"] for own in summaries)):
        printed = cli(*shlex.split(worst["replay"])[1:]).out.splitlines()
        assert ["duplicates", str(worst["duplicates"])] in [line.split() for line in printed]


@each_folder
def test_its_study_file_runs_and_under_the_same_rules_gives_the_same_digest(folder):
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    old = load("results/verification.json")
    new = load(run_jobs((folder / "study.yaml").read_text(), out="again").out / "verification.json")
    same_rules = old.get("rules", "published-1") == new["rules"]
    assert (old["outcomes_sha256"] == new["outcomes_sha256"]) == same_rules
    if old["format_version"] == new["format_version"]:
        assert old["tables"] == new["tables"]
