import csv
import json
from decimal import Decimal

import pytest

from helpers import EXAMPLES, ROOT, write
from receipt_gap.lab.designs import NAMED
from receipt_gap.lab.scenario import USUAL
from receipt_gap.lab.search import THREATS
from receipt_gap_workflow.reading.scenarios import load_lab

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


def test_the_sixteen_cases(frozen_run):
    rows = csv.DictReader((frozen_run / "results/boundary/results.csv").read_text().splitlines())
    found = {}
    for row in rows:
        found.setdefault(row["scenario"], []).append(
            "{decision} {effects}/{duplicates}/{unresolved}".format(**row)
        )
    assert {name: tuple(cells) for name, cells in found.items()} == CASES


def test_the_design_space_has_the_96_and_the_named_designs():
    rows = list(csv.DictReader((ROOT / "results/boundary/designs.csv").read_text().splitlines()))
    assert len(rows) == 96 + 7 and {row["name"] for row in rows} == {"", *NAMED}
    assert [row["name"] for row in rows if "violated" not in row.values()] == ["fenced"]


def test_the_shipped_scenarios_use_the_usual_requests():
    assert load_lab(None).requests.items() <= USUAL.items()


def test_a_row_for_each_threat_comes_first(cli):
    lines = cli("lab", "check", "redis-lock").out.splitlines()
    assert [line.split()[0] for line in lines[4:12]] == list(THREATS)
    assert lines[4].endswith("safe") and lines[5].endswith("duplicate")
    threats = json.loads(cli("lab", "check", "redis-lock", "--json").out)["threats"]
    counterexample = ["claim first", "effect first", "fail first", "claim retry", "effect retry"]
    assert (threats["overlap"], threats["error"]) == ({}, {"duplicate": counterexample})


@pytest.mark.slow
def test_fixes_say_what_to_build_and_each_passes_the_check(cli):
    against = ("--against", "crash,error")
    assert "pass the key on to the provider" in cli("lab", "fix", "redis-lock", *against).out
    for extra in ((), ("--keep", "provider_key,recovery")):
        done = cli("lab", "fix", "cache", *against, *extra, "--json")
        fixes = [fix["set"] for fix in json.loads(done.out)["fixes"]]
        assert any("provider_key" in fix for fix in fixes) != bool(extra)
        for fix in fixes:
            switches = ",".join(f"{switch}={value}" for switch, value in fix.items())
            assert cli("lab", "check", "cache", "--set", switches, *against).code == 0
    assert "needs no change" in cli("lab", "fix", "fenced").out
    assert cli("lab", "fix", "unique-row", "--keep", "identity").code == 1


def test_each_fix_says_what_it_gives_up_and_those_that_give_up_nothing_come_first(cli):
    fixes = json.loads(cli("lab", "fix", "seen-set", "--against", "error", "--json").out)["fixes"]
    costly = [bool(fix["gives_up"]) for fix in fixes]
    assert costly == sorted(costly) and not costly[0]
    stored = [fix["gives_up"][0] for fix in fixes if fix["set"].get("on_error") == "store"]
    assert stored and all("never done" in words for words in stored)


def test_the_named_designs_are_listed(cli):
    out = cli("lab", "designs").out
    assert all(out.count(f"\n{name} ") == 2 for name in NAMED) and "lost_work" in out


def test_a_file_may_give_its_own_design_a_built_in_name(cli):
    file = write("designs: {redis-lock: {like: fenced}}", "lab.yaml")
    assert cli("lab", "check", "redis-lock", "--file", file).code == 0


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
        ("unique-row --against crash,error", 0, "duplicate (not in the verdict)"),
        ("unique-row --against crash,new-key", 1, "commits its record and its effect"),
        ("forwarded-key --set provider_key=expiring --against expiry", 0, "holds"),
        ("forwarded-key --set provider_key=expiring --against expiry,error", 1, "together"),
        ("ledger --against slow", 0, "vacuous in part: the fault `lapse` never applies"),
        ("cache --requests first", 0, "no request ever comes to another's record"),
        ("unique-row --set stores=2 --against overlap", 1, "claim retry@2"),
        ("seen-set --against crash", 1, "told that the work is done, and it never will be"),
        ("redis-lock --set on_error=release-any --against overlap", 1, "claim third"),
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
    assert [bool(case["actual"]["violates"]) for case in declared].count(True) == 11
    assert len({case["scenario"] for case in declared if not case["actual"]["violates"]}) == 11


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
    first = json.dumps(USUAL["first"]._replace(amount=10)._asdict()).replace(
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
            "events[2]: impossible order: first has already arrived; "
            "give the retry a request of its own",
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
        ("designs: {d: {like: lease, transaction: record}}", "no claim to recover"),
        ("designs: {d: {like: cache, admission: read-then-write}}", "needs reserve=yes"),
        ("designs: {d: {like: cache, stores: 0}}", "from 1 to 1,000"),
        ("scenarios: [{name: s, events: [read first, effect first]}]", "put 'claim first'"),
        ("scenarios: [{name: s, events: [claim first@2, effect first@1]}]", "reached store 2"),
    ],
)
def test_bad_files(cli, text, cause):
    done = cli("lab", "run", write(text, "lab.yaml"))
    assert done.code == 2 and done.err.startswith("error: lab.yaml:1: ")
    assert cause in done.err and done.err.count("\n") == 1
