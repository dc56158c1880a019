import csv
import json
from decimal import Decimal
from itertools import combinations

import pytest

from helpers import EXAMPLES, ROOT, write
from receipt_gap.boundary.designs import NAMED, every_design
from receipt_gap.boundary.machine import FAULTS, Machine, Phase
from receipt_gap.boundary.scenario import impossible_step, play
from receipt_gap.boundary.search import search
from receipt_gap_workflow.inputs.scenario_file import load_lab
from receipt_gap_workflow.outputs.lab import SEARCHED_REQUESTS

KNOWN = load_lab(None).requests
REQUESTS = [KNOWN[name] for name in SEARCHED_REQUESTS]
CASES = {
    "completed-retry": ("replayed 1/0/0", "replayed 1/0/0"),
    "overlapping-retry": ("admitted 2/1/0", "blocked 1/0/0"),
    "lost-completion": ("admitted 2/1/0", "blocked 1/0/1"),
    "retry-after-expiry": ("admitted 2/1/0", "replayed 1/0/0"),
    "new-key": ("admitted 2/1/0", "replayed 1/0/0"),
    "changed-payload": ("conflict 1/0/0", "conflict 1/0/0"),
    "two-principals": ("admitted 2/0/0", "admitted 2/0/0"),
    "two-operations": ("admitted 2/0/0", "admitted 2/0/0"),
}


def lengths(found):
    return {name: len(steps) for name, steps in found.violations.items()}


def test_the_sixteen_cases(frozen_run):
    rows = csv.DictReader((frozen_run / "results/boundary/results.csv").read_text().splitlines())
    found = {}
    for row in rows:
        found.setdefault(row["scenario"], []).append(
            "{decision} {effects}/{duplicates}/{unresolved}".format(**row)
        )
    assert {name: tuple(cells) for name, cells in found.items()} == CASES


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cache", {"duplicate": 4}),
        ("ledger", {"stuck": 2}),
        ("lease", {"duplicate": 5}),
        ("reconcile", {"duplicate": 5}),
        ("fenced", {}),
    ],
)
def test_the_named_designs(name, expected):
    assert lengths(search(NAMED[name], REQUESTS)) == expected


def test_only_fenced_survives_and_every_counterexample_replays():
    survivors = []
    for design in every_design():
        found = search(design, REQUESTS)
        survivors += [design] * (not found.violations and not found.hit_limit)
        for name, steps in found.violations.items():
            assert impossible_step(steps) is None
            assert name in play(design, REQUESTS, steps).violations
            assert name not in play(design, REQUESTS, steps[:-1]).violations
    assert len(every_design()) == 96 and survivors == [NAMED["fenced"]]


def by_brute_force(machine, faults):
    """Every ordering to its end, with no memory of states and none of the search's shortcuts."""
    shortest = {}

    def explore(state, depth):
        for name in machine.violations(state):
            shortest[name] = min(shortest.get(name, depth), depth)
        for who in range(len(machine.requests)):
            for event in ("claim", "effect", "complete", *faults):
                following, result = machine.step(state, event, who)
                if result != "nothing":
                    explore(following, depth + 1)

    explore(machine.start, 0)
    return shortest


@pytest.mark.parametrize("other", ["retry", "new_key", "changed", "other", "second"])
def test_the_search_equals_brute_force_on_pairs(other):
    requests = [KNOWN["first"], KNOWN[other]]
    for design in every_design()[:: 1 if other == "retry" else 5]:
        assert lengths(search(design, requests)) == by_brute_force(
            Machine(design, requests), FAULTS
        )


def test_the_search_equals_brute_force_on_triples():
    trios = list(combinations(KNOWN.values(), 3))
    for design, requests in zip(every_design()[::5], trios, strict=True):
        found = search(design, requests, faults=["lose"])
        assert lengths(found) == by_brute_force(Machine(design, requests), ["lose"])


def test_a_design_that_blocks_everything_does_not_pass(cli, monkeypatch):
    def block(machine, state, who, record):
        return machine._move(state, who, Phase.ENDED, record), "blocked"

    monkeypatch.setattr(Machine, "_claim", block)
    done = cli("lab", "check", "fenced", "--json")
    assert done.code == 1 and list(json.loads(done.out)["violations"]) == ["no_progress"]
    assert cli("lab", "run").code == 1


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        ("fenced", 0, "duplicate: holds within"),
        ("ledger --set recovery=takeover", 1, "op1 has now happened 2 times"),
        ("ledger", 1, "nothing in this design can release it"),
        ("ledger --faults expire,lapse", 0, "stuck: holds"),
        ("cache --requests first,other", 0, "Requests: first, other"),
        ("fenced --max-states 20", 3, "inconclusive"),
        ("fenced --set scope=global", 1, "wrongly handed"),
    ],
)
def test_check(cli, words, code, said):
    done = cli("lab", "check", *words.split())
    assert done.code == code and said in done.out


@pytest.mark.parametrize("name", ["found.json", "found.yaml"])
def test_saved_counterexamples_replay(cli, name):
    check = (
        "lab",
        "check",
        "ledger",
        "--set",
        "scope=global",
        "--set",
        "identity=key",
        "--save",
        name,
    )
    found = json.loads(cli(*check, "--json").out)
    assert set(found["violations"]) == {"duplicate", "wrong_replay", "stuck"} and found["states"]
    done = cli("lab", "run", name, "--json")
    assert done.code == 0
    assert all(c["scenario"] in c["actual"]["violates"] for c in json.loads(done.out)["cases"])
    assert cli(*check).code == 1


def test_saving_spares_a_users_file(cli):
    mine = write("mine", "mine.yaml")
    assert cli("lab", "check", "cache", "--save", mine).code == 2
    assert mine.read_text() == "mine"


def test_the_reported_failures_each_have_a_design_that_fails_and_one_that_does_not(cli):
    done = cli("lab", "run", EXAMPLES / "reported-failures.yaml", "--json")
    declared = [case for case in json.loads(done.out)["cases"] if case["expected"]]
    assert done.code == 0
    assert [bool(case["actual"]["violates"]) for case in declared].count(True) == 7
    assert len({case["scenario"] for case in declared if not case["actual"]["violates"]}) == 7


def test_a_failed_expectation_exits_with_1(cli):
    text = "scenarios: [{name: s, events: [arrive first], expect: {cache: {effects: 2}}}]"
    done = cli("lab", "run", write(text), "--explain")
    assert done.code == 1 and "effects is 1, but 2 is declared" in done.out
    assert "1. first (alice, key k1, op1) arrives" in done.out


@pytest.mark.parametrize(
    ("amount", "decision"),
    [("10.0", "replayed"), ('"10.00"', "replayed"), ("10.000000000000000001", "conflict")],
)
@pytest.mark.parametrize("name", ["lab.yaml", "lab.json"])
def test_amounts_are_exact(cli, amount, decision, name):
    first = json.dumps(KNOWN["first"]._replace(amount=10)._asdict()).replace(
        '"name": "first", ', ""
    )
    events = json.dumps(["arrive a", "complete a", "arrive b"])
    requests = f'{{"a": {first}, "b": {{"like": "a", "amount": {amount}}}}}'
    file = write(
        f'{{"requests": {requests}, "scenarios": [{{"name": "s", "events": {events}}}]}}', name
    )
    assert load_lab(file).requests["a"].amount == Decimal(10)
    assert (
        json.loads(cli("lab", "run", file, "--json").out)["cases"][0]["actual"]["decision"]
        == decision
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "scenarios: [{name: s, events: [arrive frist]}]",
            "events[1]: unknown request 'frist'; did you",
        ),
        ("scenarios: [{name: s, events: [arive first]}]", "did you mean 'arrive'"),
        ("scenarios: [{name: s, events: [complete first]}]", "put 'arrive first' before"),
        (
            "scenarios: [{name: s, events: [arrive first, arrive first]}]",
            "events[2]: impossible order",
        ),
        ("scenarios: [{name: s, events: [claim first, complete first]}]", "put 'effect first'"),
        (
            "scenarios: [{name: s, events: [arrive first, effect first]}]",
            "already had its one effect",
        ),
        (
            "scenarios: [{name: s, events: [claim first, lose first, effect first]}]",
            "already ended",
        ),
        (
            "scenarios: [{name: s, events: [arrive first], expect: {cach: {}}}]",
            "did you mean 'cache'",
        ),
        ("designs: {d: {like: ledger, fenceing: yes}}", "did you mean 'fencing'"),
        ("designs: {d: {like: ledger, scope: tenant}}", "principal, global"),
        ("designs: {d: {like: ledger, fencing: true}}", "designs.d: fencing=yes needs recovery"),
        ("designs: {d: {like: cache, recovery: takeover}}", "needs reserve=yes"),
        ("designs: {d: {identity: key}}", "has no scope"),
    ],
)
def test_bad_files(cli, text, cause):
    done = cli("lab", "run", write(text, "lab.yaml"))
    assert done.code == 2 and done.err.startswith("error: lab.yaml:1: ")
    assert cause in done.err and done.err.count("\n") == 1


def test_the_docs_say_what_breaks_without_each_switch():
    rows = [line.split("|")[1:-1] for line in (ROOT / "docs/lab.md").read_text().splitlines()]
    claims = [[cell.strip(" `") for cell in row] for row in rows if len(row) == 4 and "=" in row[0]]
    assert len(claims) == 8
    for switches, name, events, _ in claims:
        changes = dict(change.split("=") for change in switches.split(","))
        design = type(NAMED["fenced"])(**vars(NAMED["fenced"]) | changes)
        assert ", ".join(map(str, search(design, REQUESTS).violations[name])) == events
