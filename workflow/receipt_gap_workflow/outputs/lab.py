"""The lab's results: its cases, its searches, and the table of all designs."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict

from receipt_gap.boundary.designs import NAMED, Design, every_design
from receipt_gap.boundary.machine import FAULTS, Request
from receipt_gap.boundary.scenario import play
from receipt_gap.boundary.search import MAX_STATES, PROPERTIES, search
from receipt_gap_workflow.inputs import document
from receipt_gap_workflow.inputs.scenario_file import COUNTS, Lab, Scenario, load_lab, read_lab
from receipt_gap_workflow.sources import SCENARIOS
from receipt_gap_workflow.study import FORMAT_VERSION, Json

SEARCHED_REQUESTS = ("first", "retry", "new_key", "changed", "other")


def run_case(lab: Lab, scenario: Scenario, design: str) -> Json:
    playback = play(lab.designs[design], list(lab.requests.values()), scenario.steps)
    decision = next(reversed(playback.decisions.values()), None)
    actual = {"decision": decision, **playback.counts, "violates": playback.violations}
    expected = scenario.expect.get(design, {})
    return {
        "scenario": scenario.name,
        "design": design,
        "assumes": scenario.assumes,
        "events": [str(step) for step in scenario.steps],
        "decisions": playback.decisions,
        "actual": actual,
        "expected": expected,
        "as_expected": all(actual[key] == value for key, value in expected.items()),
        "explanation": [moment.words for moment in playback.moments],
    }


def unmet_expectations(cases: Sequence[Json]) -> list[str]:
    return [
        f"{case['scenario']} against {case['design']}: {key} is {case['actual'][key]}, "
        f"but {value} is declared"
        for case in cases
        for key, value in case["expected"].items()
        if case["actual"][key] != value
    ]


def check_design(
    design: Design,
    requests: Sequence[Request],
    faults: Collection[str] = FAULTS,
    max_states: int = MAX_STATES,
) -> Json:
    found = search(design, requests, faults, max_states)
    return {
        "violations": {name: list(map(str, steps)) for name, steps in found.violations.items()},
        "states": found.states,
        "verdicts": {name: found.verdict(name) for name in (*PROPERTIES, *found.violations)},
        "switches": asdict(design),
        "requests": [request.name for request in requests],
        "faults": list(faults),
        "explanations": {
            name: [
                {**moment.step._asdict(), "result": moment.result, "words": moment.words}
                for moment in play(design, requests, steps).moments
            ]
            for name, steps in found.violations.items()
        },
    }


def lab_results(scenarios: Json, lab_sha256: str) -> Json:
    lab = read_lab(document.from_json(json.dumps(scenarios), SCENARIOS.name))
    requests = [lab.requests[name] for name in SEARCHED_REQUESTS]
    checks = [{"design": name, **check_design(design, requests)} for name, design in NAMED.items()]
    return {
        "format_version": FORMAT_VERSION,
        "labSha256": lab_sha256,
        "cases": [run_case(lab, one, design) for one in lab.scenarios for design in one.expect],
        # How many states a search visits depends on the search, and is no result of the design.
        "searches": [{key: check[key] for key in check if key != "states"} for check in checks],
    }


def case_rows(cases: Sequence[Json]) -> Iterator[Json]:
    for case in cases:
        counts = {key: case["actual"][key] for key in ("decision", *COUNTS)}
        names = {"scenario": case["scenario"], "design": case["design"]}
        yield names | counts | {"as_expected": "yes" if case["as_expected"] else "no"}


def design_rows() -> Iterator[Json]:
    known = load_lab(None).requests
    requests = [known[name] for name in SEARCHED_REQUESTS]
    names = {design: name for name, design in NAMED.items()}
    for design in every_design():
        found = search(design, requests)
        row: Json = {**asdict(design), "name": names.get(design)}
        row |= {name: found.verdict(name) for name in PROPERTIES}
        yield row | {
            f"{name}_length": len(found.violations.get(name, ())) or None for name in PROPERTIES
        }
