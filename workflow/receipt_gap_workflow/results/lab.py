"""The files in boundary/: the lab's scenarios, its searches, and the table of all designs."""

import json
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from receipt_gap.lab.designs import NAMED, Design, core_designs, name_of
from receipt_gap.lab.machine import CHECKED_HARMS, Request
from receipt_gap.lab.scenario import ScenarioStep, play
from receipt_gap.lab.search import EVERYTHING, SearchResult, Threat, search, search_each_threat
from receipt_gap_workflow.lab_wording import narration
from receipt_gap_workflow.reading import document
from receipt_gap_workflow.reading.scenarios import COUNTS, Lab, Scenario, read_lab
from receipt_gap_workflow.sources import SCENARIOS
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.study.study import FORMAT_VERSION
from receipt_gap_workflow.text import Json, write_csv, write_json


def run_case(lab: Lab, scenario: Scenario, design: str) -> Json:
    """Play one scenario against one design, and compare what happens with what it expects."""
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
        "explanation": narration(playback),
    }


def declared_cases(scenarios: Json) -> list[Json]:
    """Play each scenario in a parsed scenarios.json against each design that it names."""
    lab = read_lab(document.from_json(json.dumps(scenarios), SCENARIOS.name))
    return [
        run_case(lab, scenario, design) for scenario in lab.scenarios for design in scenario.expect
    ]


def unmet_expectations(cases: Sequence[Json]) -> list[str]:
    """Describe each way in which a played case differs from what its scenario declares."""
    return [
        f"{case['scenario']} against {case['design']}: {key} is {case['actual'][key]}, "
        f"but {value} is declared"
        for case in cases
        for key, value in case["expected"].items()
        if case["actual"][key] != value
    ]


def _counterexamples(result: SearchResult) -> dict[str, list[str]]:
    return {name: [str(step) for step in steps] for name, steps in result.violations.items()}


def threats_json(threats: Mapping[Threat, SearchResult]) -> Json:
    """Return the events of the counterexamples that each threat allows, by harm."""
    return {threat: _counterexamples(result) for threat, result in threats.items()}


def _explanation(
    design: Design, requests: Sequence[Request], steps: Sequence[ScenarioStep]
) -> list[Json]:
    playback = play(design, requests, steps)
    entries = []
    for moment, words in zip(playback.moments, narration(playback), strict=True):
        entry: Json = {"event": moment.step.event, "request": moment.step.request}
        if moment.step.store:
            entry["store"] = moment.step.store
        effects = sum(moment.after.effects)
        entries.append(entry | {"result": moment.result, "effects": effects, "words": words})
    return entries


def search_json(
    design: Design, requests: Sequence[Request], faults: Sequence[str], result: SearchResult
) -> Json:
    """Return one design's search, with its verdicts and its narrated counterexamples."""
    return {
        "violations": _counterexamples(result),
        "verdicts": result.verdicts,
        "switches": design.switches(),
        "requests": [request.name for request in requests],
        "faults": list(faults),
        "explanations": {
            name: _explanation(design, requests, steps) for name, steps in result.violations.items()
        },
    }


def write_lab(
    scenarios: Json, lab_sha256: str, folder: Path, version: int = FORMAT_VERSION
) -> Json:
    """Write boundary/results.json and results.csv, and return the content of the former."""
    searches = [
        {"design": name}
        | search_json(design, EVERYTHING.requests, EVERYTHING.faults, search(design, EVERYTHING))
        | {"threats": threats_json(search_each_threat(design))}
        for name, design in NAMED.items()
    ]
    results: Json = {
        "format_version": version,
        "labSha256": lab_sha256,
        "cases": declared_cases(scenarios),
        "searches": searches,
    }
    write_json(folder / layout.LAB_RESULTS, results)
    write_csv(folder / layout.LAB_CSV, case_rows(results["cases"]))
    return results


def case_rows(cases: Sequence[Json]) -> Iterator[Json]:
    """Yield the rows of boundary/results.csv."""
    for case in cases:
        counts = {key: case["actual"][key] for key in ("decision", *COUNTS)}
        names = {"scenario": case["scenario"], "design": case["design"]}
        yield names | counts | {"as_expected": "yes" if case["as_expected"] else "no"}


def design_space() -> list[Design]:
    """List the designs of designs.csv, which are the core ones and the named ones."""
    return list(dict.fromkeys([*core_designs(), *NAMED.values()]))


def design_rows(designs: Sequence[Design]) -> list[Json]:
    """Search the designs on every core, since this is most of the frozen study's audit."""
    # A forked worker needs no imports, and runs none of the caller's script again.
    with ProcessPoolExecutor(mp_context=get_context("fork")) as workers:
        return list(workers.map(design_row, designs))


def design_row(design: Design) -> Json:
    """Search one design under every fault, and return its row of designs.csv."""
    result = search(design, EVERYTHING)
    lengths = {f"{n}_length": len(result.violations.get(n, ())) or None for n in CHECKED_HARMS}
    verdicts: Json = {name: result.verdicts[name] for name in CHECKED_HARMS}
    return {**design.switches(), "name": name_of(design), **verdicts, **lengths}
