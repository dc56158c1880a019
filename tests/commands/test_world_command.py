import json
import shlex

import pytest

from helpers import SERVICE, SMALL, load, run_jobs
from receipt_gap import POLICIES, World, simulate


def row(out, measure):
    return next(line.split()[1:] for line in out.splitlines() if line.startswith(f"{measure} "))


def test_four_policies_side_by_side(cli):
    out = cli("world", "--seed", 7, "--retention", 8, "--request-loss", "10%").out
    world = World(seed=7, retention=8, request_loss=0.1)
    assert row(out, "duplicates") == [str(simulate(world, p).duplicates) for p in POLICIES.values()]


def test_events(cli):
    out = cli("world", "--seed", 9002, "--reset-at", 40, "--events", "--policy", "keyed").out
    assert "tick   1: send job 0 (attempt 1), request-lost job 0" in out
    assert "tick  40: ledger-reset" in out and "retry" not in out


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--request-loss 1.5", "--request-loss: must be a number from 0 to 1"),
        ("--jobs 0", "--jobs: must be a whole number from 1 to 1,000,000"),
        ("--seed -1", "--seed: must be a whole number from 0 to 4,294,967,295"),
        ("--retention -1", "--retention: must be a whole number from 0 to"),
        ("--delay x", "--delay: must be a whole number from 1 to"),
        ("--jobs 100000 --json", "limit"),
        ("--study nowhere", "--study"),
        ("--setting clean --jobs 3", "--jobs: a study's world"),
        ("--world-hash 0123456789ab", "--world-hash belongs to a --study"),
        ("--sed 3", "unrecognized"),
    ],
)
def test_a_bad_option_gets_one_line(cli, words, cause):
    done = cli("world", *words.split())
    assert done.code == 2 and cause in done.err and done.err.count("\n") == 1


@pytest.mark.parametrize(
    "text",
    [
        SMALL + "sweep: {retention: [3, 5]}\ndefaults: {ack_loss: 1e-1, job_interval: 2}",
        SMALL
        + 'settings: {"-it\'s $HOME": {ack_outage: {from: 3, to: 30}}}\nsweep: {cost: [1, 3]}',
        SMALL + "tick: 1ms\npolicies: [{name: a b, preset: openai-python}]\n"
        "defaults: {jobs: 9, job_interval: 1s, ack_loss: 0.5, delay: {p50: 5ms, max: 1s}}",
        SERVICE.replace("small", "two  spaces"),
    ],
)
def test_each_replay_command_gives_its_worst_world(cli, text):
    ran = run_jobs(text, out="somewhere else")
    for batch in load(ran.out / "results.json")["batches"]:
        for summary in filter(lambda own: own["worst"], batch["summary"]):
            out = cli(*shlex.split(summary["worst"]["replay"])[1:]).out
            assert row(out, "duplicates") == [str(summary["duplicates"]["max"])]
            assert row(out, "missed") == [str(summary["worst"]["missed"])]


def test_a_replay_command_gives_its_own_world_or_refuses(cli):
    first = run_jobs(SERVICE)
    worst, command = first.summary()["worst"], shlex.split(first.summary()["worst"]["replay"])[1:]
    changed = SERVICE.replace("redis-lock", "unique-row")
    run_jobs(changed, out="other", name="copy.yaml")
    assert row(cli(*command).out, "duplicates") == [str(worst["duplicates"])] != ["0"]
    run_jobs(changed)
    done = cli(*command)
    assert done.code == 2 and "not the study that this command came from" in done.err


def test_one_jobs_story_has_its_layers_claims_and_errors(cli):
    run_jobs(SERVICE.replace("retention: 1s", "retention: 10ms"))
    events = json.loads(cli("world", "--study", "small", "--json").out)["runs"][0]["events"]
    for kind, words in (("released", "the claim is deleted"), ("expired", "key 1 expires")):
        job = next(event["job"] for event in events if event["type"] == kind)
        out = cli("world", "--study", "small", "--job", job).out
        assert all(
            own in out for own in (words, "claims key 1 for 1s", "queue: attempt 1", "gateway: ")
        )
    assert "from 0 to 19" in cli("world", "--study", "small", "--job", 20).err
