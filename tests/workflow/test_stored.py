"""Results that earlier code wrote. Nothing under tests/stored is ever made again."""

import json
import shlex
import shutil
from hashlib import sha256

import pandas as pd
import pytest

from helpers import ROOT, load, replace_in, run_jobs
from receipt_gap import Outcome
from receipt_gap.service import runs
from receipt_gap_workflow import load_results
from receipt_gap_workflow.study.service.events import job_events
from receipt_gap_workflow.study.stored import read_stored

PINNED = ROOT / "tests/stored"
STORED = sorted(path.parent for path in PINNED.glob("*/results"))
CHANGED_BY_LATER_RULES = {"format-1", "format-2", "format-2-outage", "format-3-presets"}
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
def test_its_study_file_runs_and_gives_the_same_digest_unless_its_rules_changed(folder):
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    old = load("results/verification.json")
    new = load(run_jobs((folder / "study.yaml").read_text(), out="again").out / "verification.json")
    is_same = old["outcomes_sha256"] == new["outcomes_sha256"]
    assert is_same == (folder.name not in CHANGED_BY_LATER_RULES)
    if old["format_version"] == new["format_version"]:
        assert old["tables"] == new["tables"]


@pytest.mark.slow
def test_the_frozen_folder_of_format_2_loads_and_audits_with_its_lab_and_report(cli):
    shutil.unpack_archive(PINNED / "format-2-frozen.tar.xz")
    assert len(load_results().outcomes) == 2560
    shutil.move("results/boundary/designs.csv", ".")  # the slow test below searches it again
    done = cli("verify")
    assert done.code in (0, 3) and "2,560 of 2,560 outcomes match the published ones" in done.out


@pytest.mark.slow
def test_the_frozen_folders_table_of_designs_audits(cli):
    shutil.unpack_archive(PINNED / "format-2-frozen.tar.xz")
    done = cli("verify")
    assert done.code in (0, 3) and "designs.csv" not in done.out


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("folder", "event_fields"), [("events-2", 9), ("events-3", 11)])
def test_generated_studies_give_the_same_events_under_their_stored_rules(
    folder, event_fields, compiled
):
    """events-2 holds lone receivers under service-1, and events-3 graphs under service-2."""
    study, found = read_stored(PINNED / folder / "study.json"), {}
    for point in study.settings:
        watch = runs.Watch(range(point.world.jobs))
        run = runs.run(point.world, *point.policies, study.seeds, compiled, watch=watch)
        events = [event[:event_fields] for event in job_events(run.events, point.world)]
        pinned = [events, [int(run.totals[name][0]) for name in Outcome._fields]]
        found[point.name] = sha256(json.dumps(pinned).encode()).hexdigest()[:16]
    assert found == load(PINNED / folder / "digests.json")


def test_the_causes_of_format_3_load_and_are_listed_as_not_checked(cli):
    shutil.copytree(PINNED / "format-3/results", "results")
    stored = pd.read_csv("results/causes.csv")
    assert list(load_results().causes["count"]) == list(stored["count"])
    done = cli("verify")
    assert done.code == 3 and "causes (since corrected)" in done.out
    replace_in("results/effects.csv", "charge", "other")
    assert cli("verify").code == 1


def test_corrected_figures_are_listed_as_not_checked_and_the_rest_still_are(cli):
    shutil.copytree(PINNED / "format-2-outage/results", "results")
    done = cli("verify")
    assert "Not checked: latencies (since corrected), recoveries (since corrected)" in done.out
    assert done.code == 3 and "intervals" not in done.out
    table = pd.read_csv("results/results.csv", dtype=str)
    table.drop(columns="latency_p99_seconds").to_csv("results/results.csv", index=False)
    replace_in("results/results.json", '"latency_p90_seconds"', '"latency_p91_seconds"')
    done = cli("verify")
    assert done.code == 1 and "results.csv: header" in done.out and "latency_p90" in done.out
