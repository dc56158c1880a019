"""The checker against spin, on Promela models that share nothing with it."""

import shutil
import subprocess
from dataclasses import replace
from functools import cache
from itertools import product

import pytest

from helpers import ROOT
from receipt_gap.lab import handlers, machine, systems
from receipt_gap.lab.designs import NAMED
from receipt_gap.lab.machine import Gap, Machine
from receipt_gap.lab.search import THREATS, search, situation_of
from receipt_gap.lab.systems import (
    NO_REPEATS,
    SAME_KEY,
    Act,
    Handler,
    Route,
    System,
    possible_harms,
)

pytestmark = pytest.mark.skipif(
    not shutil.which("spin") or not shutil.which("gcc"), reason="needs spin and gcc"
)

# These are in the order in which graph.pml numbers them.
LAYOUTS = (
    "effect commit",
    "commit effect",
    "effect checkpoint commit",
    "call commit",
    "effect commit call",
    "effect call commit",
    "effect checkpoint call commit",
    "call checkpoint commit",
)
NAMES = ("cache", "ledger", "seen-set", "redis-lock", "unique-row", "unique-row-outside-call")
DESIGNS = (
    None,
    *(NAMED[name] for name in (*NAMES, "stored-errors", "reconcile", "fenced")),
    replace(NAMED["ledger"], on_error="release-any"),
    replace(NAMED["ledger"], on_error="release-any", busy="wait"),
)
BANK_DESIGNS = 6
KEYS = ("forwarded", "per-call")
UNDOS = (
    None,
    Route("bank", "none", NO_REPEATS),
    Route("bank", "none", NO_REPEATS, may_land_late=True),
)
GRAPH_THREATS = ("overlap", "crash", "error", "slow", "expiry", "reset")


def found_by_spin(model, *flags):
    """Run a model in the test's empty folder, and return the words of each harm that it prints."""

    def run(*command):
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    run("spin", *flags, "-a", ROOT / "tests/spin" / model)
    run("gcc", "-O1", "-DSAFETY", "-DNOREDUCE", "-w", "-o", "pan", "pan.c")
    printed = run("./pan", "-E", "-n")
    assert "errors: 0" in printed and "depth too small" not in printed
    assert "Search not completed" not in printed
    return [line.split()[1:] for line in set(printed.splitlines()) if line.startswith("FOUND")]


def test_spin_reaches_the_same_verdicts_on_designs():
    lines = found_by_spin("receiver.pml")
    by_spin = {(list(NAMED)[int(design)], THREATS[int(t)], harm) for design, t, harm in lines}
    by_the_lab = {
        (design, threat, harm)
        for design, threat in product(NAMED, THREATS)
        for harm in search(NAMED[design], situation_of([threat])).violations
    }
    assert by_the_lab == by_spin and len(by_spin) > 40


def shop_and_bank(layout, shop_design, bank_design, key, threat, sends, undo):
    threats = frozenset(["overlap", "failed-call", GRAPH_THREATS[threat]])

    def handler(name, design, kinds, effect):
        anywhere = Gap(throws=True, dies=True)
        acts = []
        for kind in ("work", *kinds.split()):
            route = Route("bank", KEYS[key], NO_REPEATS) if kind == "call" else None
            named = effect if kind == "effect" else ""
            acts.append(Act(kind, named, anywhere, route, undo=route and UNDOS[undo]))
        return Handler(name, DESIGNS[design], tuple(acts), threats, has_lease=True)

    shop = handler("shop", shop_design, LAYOUTS[layout], "order")
    bank = handler("bank", bank_design, "effect commit", "charge")
    return System(Route("shop", "per-operation", SAME_KEY), {"shop": shop, "bank": bank}, sends)


def graph_harms_by_the_lab(sends, undo):
    harms = set()
    for layout, steps in enumerate(LAYOUTS):
        if undo and "call" not in steps:
            continue
        banks = product(range(BANK_DESIGNS), range(len(KEYS))) if "call" in steps else [(0, 0)]
        for (bank, key), shop, threat in product(
            banks, range(len(DESIGNS)), range(len(GRAPH_THREATS))
        ):
            case = layout, shop, bank, key, threat
            harms |= {(*case, *harm) for harm in possible_harms(shop_and_bank(*case, sends, undo))}
    return harms


@cache
def graph_harms_by_spin(sends, undo):
    lines = found_by_spin("graph.pml", f"-DSENDS={sends}", f"-DUNDO={undo}")
    return {(*map(int, numbers), effect, harm) for *numbers, effect, harm in lines}


def is_known_caution(layout, shop, bank, key, threat, effect, harm):
    """A shop that reconciles is never trusted to see the effect of a bank that acknowledges."""
    reconciles = DESIGNS[shop] and DESIGNS[shop].recovery == "reconcile"
    return reconciles and DESIGNS[bank] == NAMED["seen-set"] and harm == "lost_work"


def disagreements(sends, undo=0):
    by_spin, by_the_lab = graph_harms_by_spin(sends, undo), graph_harms_by_the_lab(sends, undo)
    assert len(by_spin) > 5000
    only_the_lab = {harm for harm in by_the_lab - by_spin if not is_known_caution(*harm)}
    return by_spin - by_the_lab, only_the_lab


@pytest.mark.parametrize("sends", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_spin_reaches_the_same_verdicts_on_graphs(sends):
    assert disagreements(sends) == (set(), set())


@pytest.mark.slow
@pytest.mark.parametrize("undo", [1, 2], ids=["prompt", "late"])
def test_spin_reaches_the_same_verdicts_on_calls_that_are_undone(undo):
    assert disagreements(2, undo) == (set(), set())


def unchanged(_, shared, *__):
    return shared


def forwards_every_key(patch):
    arrivals_by = systems._arrivals_by
    patch(
        systems,
        "_arrivals_by",
        lambda caller, call, route, *rest: arrivals_by(
            caller, call, replace(route, key="forwarded"), *rest
        ),
    )


BROKEN_RULES = {
    "nobody loses a claim": lambda patch: patch(machine, "_is_claim_of", lambda *_: True),
    "a commit drops the open effect": lambda patch: patch(Machine, "_save", unchanged),
    "a checkpoint never goes": lambda patch: patch(Machine, "_drop_checkpoint", unchanged),
    "a success promises nothing": lambda patch: patch(Machine, "_promise", unchanged),
    "a per-call key is kept": forwards_every_key,
    "an undo does nothing": lambda patch: patch(Machine, "_undo", unchanged),
}


@pytest.mark.slow
@pytest.mark.parametrize("rule", BROKEN_RULES)
def test_spin_catches_a_broken_rule(monkeypatch, rule):
    BROKEN_RULES[rule](monkeypatch.setattr)
    monkeypatch.setattr(systems, "counterexamples", cache(handlers.counterexamples.__wrapped__))
    assert any(disagreements(2, undo=int("undo" in rule)))
