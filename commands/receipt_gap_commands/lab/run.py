"""receipt-gap lab run: play scenarios against designs."""

from argparse import Namespace

from receipt_gap.lab.designs import NAMED
from receipt_gap_commands.options import chosen
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.reading import document
from receipt_gap_workflow.reading.scenarios import load_lab
from receipt_gap_workflow.results import lab as results
from receipt_gap_workflow.text import Json, json_text, numbered, table


def run(options: Namespace) -> int:
    """Play the scenarios and print a table. The exit code is 1 if an expectation fails."""
    lab = load_lab(options.file)
    scenarios = {scenario.name: scenario for scenario in lab.scenarios}
    if not scenarios:
        if "scenarios" not in document.load(options.file).entries():
            scenarios = {scenario.name: scenario for scenario in load_lab(None).scenarios}
        used = {step.request for scenario in scenarios.values() for step in scenario.steps}
        if not scenarios or not used <= lab.requests.keys():
            raise InputError(f"{options.file}: has no scenarios; list some under `scenarios`")
    names = chosen(options.scenario or list(scenarios), "--scenario", scenarios, "scenario")
    mentioned = [design for name in names for design in scenarios[name].expect]
    designs = options.design or [*mentioned, *lab.own_designs] or list(NAMED)
    designs = chosen(designs, "--design", lab.designs, "design")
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
        print(*numbered(case["explanation"]), "", sep="\n")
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
    words = [actual["decision"] or "-", counts]
    if actual["wrong_replays"]:
        words.append("wrong replay")
    if "lost_work" in actual["violates"]:
        words.append("lost work")
    if not case["as_expected"]:
        words.append("FAILED")
    return " ".join(words)
