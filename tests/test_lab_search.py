"""The search: against the rules' table, brute force, spin, and machines broken on purpose."""

import shutil
import subprocess
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from receipt_gap.lab import machine as rules
from receipt_gap.lab.checker import explore
from receipt_gap.lab.designs import CHOICES, NAMED, changed
from receipt_gap.lab.machine import ENDED, NEW, Action, Machine, Moved, put
from receipt_gap.lab.properties import violations
from receipt_gap.lab.repairs import repair_words, smallest_fixes
from receipt_gap.lab.requests import USUAL
from receipt_gap.lab.scenario import EVENTS, impossible_step, play
from receipt_gap.lab.search import Situation, search, search_all
from receipt_gap.lab.threats import EVERYTHING, THREATS, situation_of, situations_of
from strategies import designs

TWICE, LATE = {"duplicate": 4}, {"duplicate": 6}
TABLE = {
    "ledger": {"crash": {"stuck": 2}, "error": {"stuck": 2}},
    "lease": {"crash": LATE, "error": LATE, "slow": {"duplicate": 5}},
    "reconcile": {"slow": {"duplicate": 5}},
    "fenced": {},
    "seen-set": {
        "crash": {"lost_work": 3},
        "error": {"lost_work": 3},
        "expiry": LATE,
        "new-key": TWICE,
        "changed": {"wrong_replay": 2},
    },
    "redis-lock": {
        "crash": LATE,
        "error": {"duplicate": 5},
        "slow": {"duplicate": 5},
        "expiry": LATE,
        "new-key": TWICE,
    },
    "stored-errors": {"crash": {"stuck": 2}, "expiry": LATE, "new-key": TWICE},
    "unique-row": {"new-key": LATE},
    "unique-row-outside-call": {
        "crash": {"duplicate": 5},
        "error": {"duplicate": 5},
        "new-key": TWICE,
    },
    "forwarded-key": {"new-key": TWICE},
}


def lengths(found):
    return {name: len(steps) for name, steps in found.violations.items()}


@pytest.mark.parametrize("name", TABLE)
def test_the_named_designs_threat_by_threat(name):
    found = {threat: lengths(search(NAMED[name], situation_of([threat]))) for threat in THREATS}
    assert {threat: own for threat, own in found.items() if own} == TABLE[name]


def test_two_designs_fall_to_overlap_alone():
    for name, events in (("cache", 4), ("check-then-insert", 5)):
        assert lengths(search(NAMED[name], situation_of(["overlap"]))) == {"duplicate": events}


@pytest.mark.parametrize("name", ["unique-row", "forwarded-key"])
def test_filed_by_operation_two_deployed_designs_survive_everything(name):
    found = search_all(replace(NAMED[name], identity="operation"), situations_of(None))
    assert not found.violations and not found.hit_limit


def test_an_expiring_provider_key_is_forgotten():
    design = replace(NAMED["forwarded-key"], provider_key="expiring")
    found = search(design, situation_of(["error", "expiry"]))
    assert "forget first" in map(str, found.violations["duplicate"])


@pytest.mark.skipif(not shutil.which("spin") or not shutil.which("gcc"), reason="needs spin, gcc")
def test_spin_reaches_the_same_verdicts():
    model = Path(__file__).with_name("spin") / "receiver.pml"
    subprocess.run(["spin", "-a", model], check=True, capture_output=True)
    subprocess.run(["gcc", "-DSAFETY", "-DNOREDUCE", "-w", "-o", "pan", "pan.c"], check=True)
    printed = subprocess.run(["./pan", "-E", "-n"], capture_output=True, text=True).stdout
    assert "errors: 0" in printed and "depth too small" not in printed
    lines = {tuple(line.split()[1:]) for line in printed.splitlines() if line.startswith("FOUND")}
    theirs = {(list(NAMED)[int(d)], list(THREATS)[int(t)], name) for d, t, name in lines}
    ours = {
        (design, threat, name)
        for design, threat in product(NAMED, THREATS)
        for name in search(NAMED[design], situation_of([threat])).violations
    }
    assert ours == theirs and len(ours) > 40


def by_brute_force(design, requests):
    """Every event of every request at every store, with none of the search's shortcuts."""
    machine, shortest, depth = Machine(design, requests), {}, 0
    level = seen = {(machine.empty, ((NEW, 0),) * len(requests))}
    while level:
        following = set()
        for shared, progress in level:
            for name in violations(machine, shared, [phase for phase, _ in progress]):
                shortest.setdefault(name, depth)
            for (who, (phase, at)), event in product(enumerate(progress), EVENTS[1:]):
                for store in range(design.stores) if phase == NEW else [at]:
                    moved = machine.step(shared, phase, Action(event, who, store))
                    place = store if moved.phase != NEW else 0
                    following.add((moved.shared, put(progress, who, (moved.phase, place))))
        level, depth = following - seen, depth + 1
        seen = seen | following
    return shortest


@pytest.mark.slow
@given(designs, st.lists(st.sampled_from(list(USUAL)), min_size=2, max_size=3, unique=True))
@settings(max_examples=60)
def test_the_search_equals_brute_force_and_its_stories_replay(design, names):
    requests = tuple(USUAL[name] for name in names)
    found = search(design, Situation(requests))
    assert lengths(found) == by_brute_force(design, requests)
    for name, steps in found.violations.items():
        assert impossible_step(steps) is None
        assert name in play(design, requests, steps).violations
        assert name not in play(design, requests, steps[:-1]).violations


def never_takes_over(patch):
    decide = Machine._decide

    def broken(self, shared, action, record):
        return decide(self, shared, action, record and record._replace(lapsed=False))

    patch(Machine, "_decide", broken)


def never_lapses(patch):
    step = Machine.step

    def broken(self, shared, phase, action):
        if action.event == "lapse":
            return Moved(shared, phase, "nothing")
        return step(self, shared, phase, action)

    patch(Machine, "step", broken)


def fences_nobody(patch):
    patch(rules, "_is_claim_of", lambda *_: True)


def mixes_up_principals(patch):
    build = Machine.__init__
    patch(Machine, "__init__", lambda self, d, r: build(self, replace(d, scope="global"), r))


def acknowledges_live_claims(patch):
    build = Machine.__init__
    patch(Machine, "__init__", lambda self, d, r: build(self, replace(d, busy="acknowledge"), r))


def blocks_everything(patch):
    patch(Machine, "_decide", lambda _, shared, *__: Moved(shared, ENDED, "blocked"))


@pytest.mark.parametrize(
    ("harm", "caught"),
    [
        (never_takes_over, "stuck"),
        (never_lapses, "stuck"),
        (fences_nobody, "duplicate"),
        (mixes_up_principals, "wrong_replay"),
        (acknowledges_live_claims, "lost_work"),
        (blocks_everything, "no_progress"),
    ],
)
def test_a_broken_machine_is_caught(monkeypatch, harm, caught):
    harm(monkeypatch.setattr)
    assert caught in search(NAMED["fenced"], EVERYTHING).violations


def test_the_checker_on_a_puzzle_that_has_no_receiver():
    class Jugs:
        initial = (0, 0)

        def actions(self, state):
            small, big = state
            to_big, to_small = min(small, 5 - big), min(big, 3 - small)
            poured = [(small - to_big, big + to_big), (small + to_small, big - to_small)]
            return [(3, big), (small, 5), (0, big), (small, 0), *poured]

        def next_state(self, _, action):
            return action

        def properties(self):
            return {"four": lambda state: state[1] == 4, "six": lambda state: state[1] == 6}

    reached = explore(Jugs(), 100)
    assert {name: len(path) for name, path in reached.paths.items()} == {"four": 6}
    assert (reached.states, reached.hit_limit, explore(Jugs(), 5).hit_limit) == (16, False, True)


@pytest.mark.parametrize("name", ["cache", "redis-lock", "stored-errors", "seen-set"])
def test_repairs_are_all_of_the_smallest(name):
    situations = situations_of(["crash", "error"])
    changes = [(s, v) for s in CHOICES for v in CHOICES[s] if v != getattr(NAMED[name], s)]

    def is_safe(repair):
        design = changed(NAMED[name], repair)
        return not design.unmet_need() and not search_all(design, situations).violations

    expected = [dict([one]) for one in changes if is_safe(dict([one]))] or [
        dict(two)
        for two in product(changes, changes)
        if list(CHOICES).index(two[0][0]) < list(CHOICES).index(two[1][0]) and is_safe(dict(two))
    ]
    found = [fix.changes for fix in smallest_fixes(NAMED[name], situations) if len(fix.changes) < 3]
    assert expected and sorted(map(str, found)) == sorted(map(str, expected))


def test_every_change_has_words():
    assert all(repair_words({switch: value}) for switch in CHOICES for value in CHOICES[switch])
