"""The search: against the rules' table, brute force, and machines broken on purpose."""

from dataclasses import replace
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from receipt_gap.lab import machine as rules
from receipt_gap.lab.designs import CHOICES, NAMED, changed
from receipt_gap.lab.explorer import explore
from receipt_gap.lab.handlers import Conditions, counterexamples
from receipt_gap.lab.machine import ENDED, NEW, Action, Gap, Machine, Outline, Transition, put
from receipt_gap.lab.repairs import smallest_fixes
from receipt_gap.lab.scenario import EVENTS, USUAL, play
from receipt_gap.lab.search import (
    EVERYTHING,
    THREATS,
    Situation,
    search,
    search_all,
    situation_of,
    situations_of,
)
from receipt_gap_workflow.lab_wording import repair_words
from receipt_gap_workflow.reading.scenarios import impossible_step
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


@pytest.mark.parametrize(("busy", "can_duplicate"), [("wait", True), ("refuse", False)])
def test_a_held_request_that_deletes_the_claim_that_it_met_looks_again(busy, can_duplicate):
    design = replace(NAMED["ledger"], busy=busy, on_error="release-any")
    two_sends = Situation((USUAL["first"], USUAL["retry"]), ("lose",), overlap=False)
    assert ("duplicate" in search(design, two_sends).violations) == can_duplicate


def test_a_provider_that_ignores_another_callers_effect_loses_that_work():
    design = replace(NAMED["forwarded-key"], scope="global")
    two_callers = Situation((USUAL["first"], USUAL["other"]), ("fail",))
    assert "lost_work" in search(design, two_callers).violations


def test_an_expiring_provider_key_is_forgotten():
    design = replace(NAMED["forwarded-key"], provider_key="expiring")
    found = search(design, situation_of(["error", "expiry"]))
    assert "forget first" in map(str, found.violations["duplicate"])


def by_brute_force(design, requests):
    """Every event of every request at every store, with none of the search's shortcuts."""
    machine, shortest, depth = Machine(design, requests), {}, 0
    level = seen = {(machine.empty, ((NEW, 0),) * len(requests))}
    while level:
        following = set()
        for shared, progress in level:
            for name in machine.violations(shared, not any(p.is_running for p, _ in progress)):
                shortest.setdefault(name, depth)
            for (who, (phase, at)), event in product(enumerate(progress), EVENTS[1:]):
                for store in range(design.stores) if phase == NEW else [at]:
                    moved = machine.step(shared, phase, Action(event, who, store))
                    place = store if moved.progress != NEW else 0
                    following.add((moved.shared, put(progress, who, (moved.progress, place))))
        level, depth = following - seen, depth + 1
        seen = seen | following
    return shortest


@pytest.mark.slow
@given(designs, st.lists(st.sampled_from(list(USUAL)), min_size=2, max_size=3, unique=True))
@settings(max_examples=60)
def test_the_search_equals_brute_force_and_its_counterexamples_replay(design, names):
    requests = tuple(USUAL[name] for name in names)
    found = search(design, Situation(requests))
    assert lengths(found) == by_brute_force(design, requests)
    for name, steps in found.violations.items():
        assert impossible_step(steps) is None
        assert name in play(design, requests, steps).violations
        assert name not in play(design, requests, steps[:-1]).violations


def never_takes_over(patch):
    arrive = Machine._arrive

    def broken(self, shared, action):
        record = self.record_of(shared, action.who, action.store)
        if record and record.lapsed:
            return Transition(shared, ENDED, "blocked")
        return arrive(self, shared, action)

    patch(Machine, "_arrive", broken)


def never_lapses(patch):
    step = Machine.step

    def broken(self, shared, phase, action):
        if action.event == "lapse":
            return Transition(shared, phase, "nothing")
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
    patch(Machine, "_arrive", lambda _, shared, *__: Transition(shared, ENDED, "blocked"))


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
    def pourings(state):
        small, big = state
        to_big, to_small = min(small, 5 - big), min(big, 3 - small)
        poured = [(small - to_big, big + to_big), (small + to_small, big - to_small)]
        states = [(3, big), (small, 5), (0, big), (small, 0), *poured]
        return [(after, after) for after in states]

    goals = {"four": lambda state: state[1] == 4, "six": lambda state: state[1] == 6}
    reached = explore((0, 0), pourings, goals, 100)
    assert {name: len(path) for name, path in reached.paths.items()} == {"four": 6}
    assert (reached.states, reached.hit_limit) == (16, False)
    assert explore((0, 0), pourings, goals, 5).hit_limit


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


@pytest.mark.parametrize("throws", [True, False])
def test_an_undo_at_two_stores_under_every_threat_stays_within_the_limit_on_states(throws):
    outline = Outline(
        steps=("call", "checkpoint", "commit", "answer"),
        gaps=(Gap(throws, dies=True),) * 4,
        call_endings=("succeeds", "succeeds-undone"),
        undoes_call=True,
        undo_can_land_late=True,
    )
    design = replace(NAMED["fenced"], expires="yes", stores=2)
    conditions = Conditions(None, True, True, True, False, True, True, True)
    harms = counterexamples(design, outline, conditions).keys()
    assert harms - {"lost_work"} == {"duplicate", "left_standing"}
    assert ("lost_work" in harms) == throws
