"""receipt-gap lab run and lab check."""

import json
from argparse import Namespace
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import yaml

from receipt_gap.boundary.designs import NAMED, SWITCHES, Design
from receipt_gap.boundary.machine import FAULTS, Request, Step
from receipt_gap.boundary.scenario import play
from receipt_gap.boundary.search import MAX_STATES
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.inputs import document
from receipt_gap_workflow.inputs.document import Node
from receipt_gap_workflow.inputs.scenario_file import load_lab, read_design
from receipt_gap_workflow.outputs import lab as results
from receipt_gap_workflow.outputs.summary import table
from receipt_gap_workflow.outputs.text import json_text
from receipt_gap_workflow.outputs.wording import counted
from receipt_gap_workflow.pipeline.files import write_atomically
from receipt_gap_workflow.study import Json

MAX_SEARCHED_REQUESTS = 12
_SAVED = "Counterexamples saved by `receipt-gap lab check`, which may replace this file."


def _chosen(texts: Sequence[str], option: str, known: Collection[str], what: str) -> list[str]:
    names = (name for text in texts for name in ([text] if text in known else text.split(",")))
    return list(dict.fromkeys(Node(name, option).choice(known, what) for name in names))


def run(options: Namespace) -> int:
    lab = load_lab(options.file)
    scenarios = {scenario.name: scenario for scenario in lab.scenarios}
    if not scenarios:
        if "scenarios" not in document.load(options.file).entries():
            scenarios = {scenario.name: scenario for scenario in load_lab(None).scenarios}
        used = {step.request for scenario in scenarios.values() for step in scenario.steps}
        if not scenarios or not used <= lab.requests.keys():
            raise InputError(f"{options.file}: has no scenarios; list some under `scenarios`")
    names = _chosen(options.scenario or list(scenarios), "--scenario", scenarios, "scenario")
    mentioned = [design for name in names for design in scenarios[name].expect]
    designs = options.design or [*mentioned, *lab.own_designs] or list(NAMED)
    designs = _chosen(designs, "--design", lab.designs, "design")
    rows = [
        [results.run_case(lab, scenarios[name], design) for design in designs] for name in names
    ]
    cases = [case for row in rows for case in row]
    unmet = results.unmet_expectations(cases)
    if options.json:
        print(json_text({"as_expected": not unmet, "cases": cases}), end="")
        return int(bool(unmet))

    for case in cases if options.explain else ():
        print(f"{case['scenario']} against {case['design']}. {case['assumes']}".strip())
        print(*_numbered(case["explanation"]), "", sep="\n")
    cells = [[row[0]["scenario"], *map(_cell, row)] for row in rows]
    print(table(["scenario", *designs], cells, text_columns=len(designs) + 1))
    print("\nEach cell is the last arrival's decision, then effects/duplicates/unresolved.")
    declared = [case for case in cases if case["expected"]]
    met = sum(case["as_expected"] for case in declared)
    print(*unmet, f"{met} of {len(declared)} declared expectations hold.", sep="\n")
    return int(bool(unmet))


def _cell(case: Json) -> str:
    actual = case["actual"]
    counts = "/".join(str(actual[key]) for key in ("effects", "duplicates", "unresolved"))
    marks = " wrong replay" * bool(actual["wrong_replays"]) + " FAILED" * (not case["as_expected"])
    return f"{actual['decision'] or '-'} {counts}{marks}"


def _numbered(lines: Sequence[str]) -> Iterator[str]:
    return (f"  {number}. {line}" for number, line in enumerate(lines, start=1))


def check(options: Namespace) -> int:
    lab = load_lab(options.file)
    name = Node(options.design, "design").choice(lab.designs, "design")
    switches = {}
    for change in (part for text in options.set for part in text.split(",")):
        switch, equals, value = change.partition("=")
        if not equals:
            raise InputError(
                f"--set: write SWITCH=VALUE, such as recovery=takeover, not {change!r}"
            )
        switch = Node(switch.replace("-", "_"), "--set").choice(SWITCHES, "switch")
        switches[switch] = Node(value, f"--set {switch}")
    design = read_design(lab.designs[name], switches, Node("", "--set"))

    own_requests = lab.requests != load_lab(None).requests
    usual = list(lab.requests if own_requests else results.SEARCHED_REQUESTS)
    names = usual if options.requests is None else [options.requests]
    requests = [lab.requests[n] for n in _chosen(names, "--requests", lab.requests, "request")]
    if len(requests) > MAX_SEARCHED_REQUESTS:
        raise InputError(f"a search takes at most {MAX_SEARCHED_REQUESTS}; choose with --requests")
    faults = [] if options.faults in ("none", "") else [options.faults or ",".join(FAULTS)]
    limit = Node(options.max_states or str(MAX_STATES), "--max-states").count(1, 20 * MAX_STATES)
    if options.save:
        _check_replaceable(options.save)

    found = results.check_design(
        design, requests, _chosen(faults, "--faults", FAULTS, "fault"), limit
    )
    saved = options.save and found["violations"]
    if saved:
        _save(options.save, design, requests, found)
    if options.json:
        print(json_text(found), end="")
    else:
        print(*_verdict_lines(name + ", changed" * bool(switches), found), sep="\n")
        if options.save:
            print(f"Saved to {options.save}" if saved else "There is no counterexample to save.")
    return 1 if found["violations"] else 3 if "inconclusive" in found["verdicts"].values() else 0


def _verdict_lines(name: str, found: Json) -> Iterator[str]:
    yield f"{name}: " + " ".join(f"{key}={value}" for key, value in found["switches"].items())
    yield f"Requests: {', '.join(found['requests'])}."
    yield f"Faults: {', '.join(found['faults']) or 'none'}.\n"
    for prop, verdict in found["verdicts"].items():
        if verdict == "violated":
            moments = found["explanations"][prop]
            yield f"{prop}: VIOLATED, in {counted(len(moments), 'event')}"
            yield from _numbered([f"{m['event']} {m['request']}: {m['words']}" for m in moments])
        elif verdict == "holds":
            yield f"{prop}: holds within these requests and faults"
        else:
            yield f"{prop}: inconclusive, since the state limit was reached; raise --max-states"
    yield f"\nSearched {counted(found['states'], 'state')}. That shows what can happen, not odds."


def _check_replaceable(path: Path) -> None:
    if path.exists() and _SAVED.encode() not in document.read_bytes(path, document.MAX_BYTES):
        raise InputError(f"--save: {path} exists, and is not a saved search; name another file")


def _save(path: Path, design: Design, requests: Sequence[Request], found: Json) -> None:
    scenarios = []
    for name, moments in found["explanations"].items():
        playback = play(design, requests, [Step(m["event"], m["request"]) for m in moments])
        expect = {"checked": playback.counts | {"violates": playback.violations}}
        scenarios.append({"name": name, "events": found["violations"][name], "expect": expect})
    saved = {
        "about": _SAVED,
        "requests": {
            request.name: {
                key: str(value) for key, value in request._asdict().items() if key != "name"
            }
            for request in requests
        },
        "designs": {"checked": found["switches"]},
        "scenarios": scenarios,
    }
    as_yaml = yaml.safe_dump(saved, sort_keys=False, allow_unicode=True, width=200)
    text = json.dumps(saved, indent=2) + "\n" if path.suffix.lower() == ".json" else as_yaml
    write_atomically(path, text.encode())
