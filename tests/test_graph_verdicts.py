"""`window` and the lab on services with steps: no simulated job may contradict a safe verdict."""

import json
from collections import Counter

import pytest

from graphs import BackloggedDrawer, CarefulDrawer, Drawer, drawn_graph
from helpers import EXAMPLES, SMALL, write
from receipt_gap.lab.system_repairs import applied, smallest_fixes
from receipt_gap.lab.systems import broken
from receipt_gap.service import runs
from receipt_gap.service.worst.effects import assess
from receipt_gap.service.worst.graphs import Faults, WorstSystem, duplicable
from receipt_gap_workflow.study import ceilings

LAB = Faults(True, frozenset({"overlap", "crash", "error", "slow"}))


def hold_to_runs(numbers, drawer=CarefulDrawer):
    called_safe = Counter()
    for number in numbers:
        world, stack = drawn_graph(number, 25, drawer if number % 4 else Drawer)
        run = runs.run(world, stack, range(9001, 9021), compiled=True, steps=1)
        repeated = {name for name, own in run.effects.items() if own["duplicates"].any()}
        _, findings, needs = assess(world, stack)
        harms = broken(WorstSystem(world, stack, LAB).system)
        unsafe = {
            "window": {own.effect for own in findings if "duplicate" in own.stories} | {*needs},
            "lab": {effect for effect, harm in harms if harm == "duplicate"},
            "intervals": set(duplicable(world, stack)),
        }
        for who, effects in unsafe.items():
            assert repeated <= effects, (number, who)
            called_safe[who] += len(run.effects.keys() - effects)
        if not any(harm == "lost_work" for _, harm in harms):
            assert not run.totals["lost"].any(), number
            called_safe["lost"] += 1
        for name, most in ceilings.most_sends(world, stack).items():
            assert run.services[name]["sends"].max() <= most * world.jobs, number
    assert min(called_safe.values()) > len(numbers) // 10, called_safe


@pytest.mark.slow
def test_no_simulated_job_contradicts_a_safe_verdict():
    hold_to_runs(range(200))


@pytest.mark.slow
def test_nor_does_one_in_many_more_graphs():
    hold_to_runs(range(200, 3000))


@pytest.mark.slow
def test_nor_does_one_that_waits_for_a_worker():
    hold_to_runs(range(300), BackloggedDrawer)


def test_every_fix_leaves_nothing_broken():
    mended = 0
    for number in range(12):
        system = WorstSystem(*drawn_graph(number, 1, CarefulDrawer), LAB).system
        for fix in smallest_fixes(system) if len(system.handlers) == 1 else ():
            assert not broken(applied(system, fix.changes))
            mended += bool(fix.changes)
    assert mended


def cases(done):
    return {own["setting"]: own for own in json.loads(done.out)["cases"]}


def violations(case):
    return {own["effect"]: sorted(own["violations"]) for own in case["effects"]}


def test_the_lab_finds_the_event_that_is_lost_after_a_commit(cli):
    done = cli("lab", "check", "--study", EXAMPLES / "outbox.yaml", "--json")
    found = cases(done)
    assert done.code == 1 and found["outbox"]["verdict"] == "holds"
    assert violations(found["publish-after-commit"]) == {"order": [], "event": ["lost_work"]}
    assert cli("lab", "check", "--study", EXAMPLES / "outbox.yaml", "--setting", "outbox").code == 0
    done = cli("lab", "fix", "--study", EXAMPLES / "outbox.yaml")
    assert (
        done.code == 0 and "through an outbox" in done.out and "outbox, client needs no" in done.out
    )


def test_each_effect_is_judged_under_the_key_that_reaches_it(cli):
    found = cases(
        cli("lab", "check", "--study", EXAMPLES / "orders.yaml", "--against=error", "--json")
    )
    assert "duplicate" in violations(found["today"])["charge"]
    assert violations(found["key-forwarded"])["charge"] == []
    done = cli("window", EXAMPLES / "orders.yaml", "--json")
    verdicts = [[e["safe"] for e in own["effects"]] for own in json.loads(done.out)["stacks"]]
    assert (done.code, verdicts) == (1, [[False, False, False], [True, False, False]])


def chain(key="per-operation", provider="", policy="attempts: 3"):
    return write(
        f"{SMALL}tick: 1ms\ndefaults:\n  jobs: 1\n  retention: 1h\n  receiver:\n"
        "    steps: [{call: bank, via: {attempts: 2, timeout: 1s, key: forwarded}}]\n"
        "  services:\n    bank: {processing: 1s, design: {like: unique-row, identity: key}, "
        f"{provider}}}\n"
        f"policies: [{{name: p, {policy}, timeout: 10s, {key and f'key: {key}'}}}]"
    )


@pytest.mark.parametrize(
    ("study", "window", "lab"),
    [
        ({}, 0, 0),
        ({"key": "none"}, 1, 1),  # there is nothing to forward
        ({"key": "per-attempt"}, 1, 1),
        ({"provider": "retention: 15s"}, 1, 1),  # only the outer retries outlive it
        ({"provider": "retention: 1h"}, 0, 0),
        ({"provider": "retention: 1h, workers: 2"}, 3, 1),
        ({"provider": "reset_at: 5s"}, 1, 1),
        ({"key": "", "policy": "preset: tenacity, attempts: 3"}, 3, 3),
    ],
)
def test_a_forwarded_key_is_only_as_good_as_its_source_and_its_keeper(cli, study, window, lab):
    assert cli("window", chain(**study)).code == window
    assert cli("lab", "check", "--study", chain(**study)).code == lab


def test_against_picks_the_threats_and_bad_options_are_named(cli):
    file = chain(provider="retention: 1h")
    assert cli("lab", "check", "--study", file, "--against", "expiry").code == 1
    assert cli("lab", "check", "--study", file, "--against", "new-key").code == 1
    assert "retention=forever" in cli("lab", "fix", "--study", file, "--against", "expiry").out
    for words, cause in (
        (["ledger", "--study", file], "leave out a design"),
        (["--study", file, "--setting", "nope"], "no setting"),
        ([], "give a design"),
    ):
        done = cli("lab", "check", *words)
        assert done.code == 2 and cause in done.err
