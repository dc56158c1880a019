"""receipt-gap lab check, designs, fix and run. `lab check --study` is in `study.py`."""

import json
import shlex
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import yaml

from receipt_gap.lab import repairs
from receipt_gap.lab.designs import NAMED, SWITCHES, Design
from receipt_gap.lab.explorer import MAX_STATES
from receipt_gap.lab.machine import Request
from receipt_gap.lab.scenario import USUAL, ScenarioStep, play
from receipt_gap.lab.search import (
    EVERYTHING,
    FAULTS,
    THREATS,
    Fault,
    SearchResult,
    Situation,
    Threat,
    Violation,
    search_all,
    search_each_threat,
    situations_of,
    worst_of,
)
from receipt_gap_commands.options import assignments, chosen
from receipt_gap_workflow import lab_wording
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.files import write_atomically
from receipt_gap_workflow.reading import document
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.scenarios import Lab, load_lab, with_switches
from receipt_gap_workflow.results import lab as results
from receipt_gap_workflow.text import Json, counted, json_text, listed, numbered, table

MAX_SEARCHED_REQUESTS = 12
_SAVED = "Counterexamples saved by `receipt-gap lab check`, which may replace this file."


class _DesignQuestion(NamedTuple):
    """The searches that decide the verdict on a design."""

    situations: list[Situation]
    threats: list[Threat]  # those that count toward the verdict

    @property
    def requests(self) -> list[Request]:
        """The requests of any of the searches."""
        return list(dict.fromkeys(r for situation in self.situations for r in situation.requests))

    @property
    def faults(self) -> list[Fault]:
        """The faults of any of the searches."""
        return [fault for fault in FAULTS if any(fault in s.faults for s in self.situations)]


def _load_file(file: Path | None) -> Lab:
    """Load `--file`, or with none the usual requests."""
    return load_lab(file) if file else Lab(USUAL, {}, [])


def _read_design(options: Namespace, lab: Lab) -> tuple[str, Design]:
    """Return what to call the chosen design, and that design with any `--set` applied."""
    if options.design is None or options.setting:
        raise InputError("give a design from `lab designs`, or --study with any --setting")
    name = Node(options.design, "design").choice(lab.designs, "design")
    switches = Node(assignments(options.set, "--set", "recovery=takeover"), "--set")
    design = with_switches(lab.designs[name], switches.fields(SWITCHES), switches)
    return f"{name}, changed" if options.set else name, design


def _read_threats(options: Namespace) -> _DesignQuestion:
    """Read `--against`, which is every threat by default."""
    if options.against is None:
        return _DesignQuestion(situations_of(None), list(THREATS))
    threats = chosen(options.against, "--against", THREATS, "threat")
    return _DesignQuestion(situations_of(threats), threats)


def _read_question(options: Namespace, lab: Lab) -> _DesignQuestion:
    """Search the threats, unless the options or the file name other requests or faults."""
    usual = set(EVERYTHING.requests) <= set(lab.requests.values()) <= set(USUAL.values())
    if options.requests is None and options.faults is None and (usual or options.against):
        return _read_threats(options)
    if options.against:
        raise InputError("--against picks its own requests and faults; give it, or those options")
    names = [r.name for r in EVERYTHING.requests] if usual else list(lab.requests)
    if options.requests is not None:
        names = chosen([options.requests], "--requests", lab.requests, "request")
    if len(names) > MAX_SEARCHED_REQUESTS:
        raise InputError(f"a search takes at most {MAX_SEARCHED_REQUESTS}; choose with --requests")
    faults = list(FAULTS)
    if options.faults is not None:
        texts = [] if options.faults in ("none", "") else [options.faults]
        faults = chosen(texts, "--faults", FAULTS, "fault")
    requests = tuple(lab.requests[name] for name in names)
    return _DesignQuestion([Situation(requests, tuple(faults))], [])


def check(options: Namespace) -> int:
    """Search a design, or with `--study` every handler of a study, and print the verdict."""
    if options.study:
        from receipt_gap_commands.lab import study  # a design needs none of the service model

        return lab_wording.EXIT_CODES[study.check(options)]
    lab = _load_file(options.file)
    name, design = _read_design(options, lab)
    question = _read_question(options, lab)
    limit = Node(options.max_states or str(MAX_STATES), "--max-states").count(1, 20 * MAX_STATES)
    if options.save:
        _check_replaceable(options.save)

    threats = search_each_threat(design, limit)
    result = search_all(design, question.situations, limit)
    if options.save and result.violations:
        _save(options.save, design, question.requests, result)
    if options.json:
        answer = results.search_json(design, question.requests, question.faults, result) | {
            "states": result.states,
            "vacuous": lab_wording.never_seen_words(result.never_seen),
            "against": question.threats,
            "threats": results.threats_json(threats),
        }
        print(json_text(answer), end="")
    else:
        print(f"{name}: {_switches_text(design.switches(), ' ')}\n")
        print(_threats_table(threats, question.threats))
        print(*_counterexamples(design, question, threats, result), sep="\n")
        print(*_verdict(question, result), sep="\n")
        if options.save and result.violations:
            print(f"Saved to {options.save}")
        elif options.save:
            print("There is no counterexample to save.")
    return lab_wording.EXIT_CODES[worst_of(result.verdicts.values())]


def _switches_text(switches: Mapping[str, object], separator: str) -> str:
    return separator.join(f"{switch}={value}" for switch, value in switches.items())


def _outcome(result: SearchResult) -> str:
    return ", ".join(result.violations) or ("inconclusive" if result.hit_limit else "safe")


def _threats_table(threats: Mapping[Threat, SearchResult], judged: Sequence[str]) -> str:
    rows = []
    for threat, result in threats.items():
        never_seen = [] if result.violations else result.never_seen
        notes = [f"vacuous: {why}" for why in lab_wording.never_seen_words(never_seen)]
        if threat not in judged:
            notes.append("not in the verdict")
        note = f" ({'; '.join(notes)})" if notes else ""
        rows.append([threat, lab_wording.THREAT_MEANINGS[threat], _outcome(result) + note])
    return table(["threat", "what happens", "result"], rows, text_columns=3)


def _counterexamples(
    design: Design,
    question: _DesignQuestion,
    threats: Mapping[Threat, SearchResult],
    whole: SearchResult,
) -> Iterator[str]:
    """Give each counterexample once, under every threat that it is the shortest for."""
    counterexamples: dict[tuple[Violation, tuple[ScenarioStep, ...]], list[str]] = {}
    for threat in question.threats:
        for name, steps in threats[threat].violations.items():
            counterexamples.setdefault((name, tuple(steps)), []).append(threat)
    told = {name for name, _ in counterexamples}
    for name, steps in whole.violations.items():
        if name not in told:
            counterexamples[name, tuple(steps)] = []
    for (name, events), under in counterexamples.items():
        where = f" under {listed(under)}" if under else ""
        if question.threats and not under:
            where = " under threats together"
        yield f"\n{name}{where}, in {counted(len(events), 'event')}:"
        playback = play(design, question.requests, events)
        narrated = zip(playback.moments, lab_wording.narration(playback), strict=True)
        yield from numbered(f"{moment.step}: {words}" for moment, words in narrated)


def _verdict(question: _DesignQuestion, result: SearchResult) -> Iterator[str]:
    yield f"\nRequests: {', '.join(request.name for request in question.requests)}."
    yield f"Faults: {', '.join(question.faults) or 'none'}."
    for name, verdict in result.verdicts.items():
        yield {
            "violated": f"{name}: VIOLATED",
            "holds": f"{name}: holds within these requests and faults",
            "inconclusive": f"{name}: inconclusive, at the limit of states; raise --max-states",
        }[verdict]
    if result.never_seen and not result.violations:
        never_seen = lab_wording.never_seen_words(result.never_seen)
        yield f"This pass is vacuous in part: {listed(never_seen)}."
    yield f"Searched {counted(result.states, 'state')}. That shows what can happen, not odds."


def _check_replaceable(path: Path) -> None:
    if path.exists() and _SAVED.encode() not in document.read_bytes(path, document.MAX_BYTES):
        raise InputError(f"--save: {path} exists, and is not a saved search; name another file")


def _save(path: Path, design: Design, requests: Sequence[Request], result: SearchResult) -> None:
    scenarios = []
    for name, steps in result.violations.items():
        playback = play(design, requests, steps)
        expect = {"checked": playback.counts | {"violates": playback.violations}}
        scenarios.append({"name": name, "events": list(map(str, steps)), "expect": expect})
    saved = {
        "about": _SAVED,
        "requests": {
            request.name: {
                key: str(value) for key, value in request._asdict().items() if key != "name"
            }
            for request in requests
        },
        "designs": {"checked": design.switches()},
        "scenarios": scenarios,
    }
    as_yaml = yaml.safe_dump(saved, sort_keys=False, allow_unicode=True, width=200)
    text = json.dumps(saved, indent=2) + "\n" if path.suffix.lower() == ".json" else as_yaml
    write_atomically(path, text.encode())


def designs(options: Namespace) -> int:
    """Print each named design against each threat."""
    searches = {name: search_each_threat(design) for name, design in NAMED.items()}
    if options.json:
        answer: Json = {
            name: {
                "looks_like": lab_wording.LOOKS_LIKE[name],
                "switches": NAMED[name].switches(),
                "threats": results.threats_json(threats),
            }
            for name, threats in searches.items()
        }
        print(json_text(answer), end="")
        return 0
    rows = [[name, *map(_outcome, threats.values())] for name, threats in searches.items()]
    print(table(["design", *THREATS], rows, text_columns=1 + len(THREATS)), end="\n\n")
    rows = [list(row) for row in lab_wording.LOOKS_LIKE.items()]
    print(table(["design", "in a real system"], rows, text_columns=2))
    print("\nEach cell is one threat alone. `lab check DESIGN` also tries them together.")
    return 0


def fix(options: Namespace) -> int:
    """Print the fixes. The exit code is 1 if the design is unsafe and has none."""
    if options.study or options.setting:
        setting = ["--setting", options.setting] if options.setting else []
        command = shlex.join(["receipt-gap", "fix", options.study or "STUDY", *setting])
        raise InputError(f"`lab fix` takes only a design now; to fix a study, run: {command}")
    name, design = _read_design(options, _load_file(options.file))
    question = _read_threats(options)
    keep = chosen(options.keep, "--keep", SWITCHES, "switch")
    smallest = repairs.smallest_fixes(design, question.situations, keep)
    fixes: list[Json] = [
        {
            "set": changes,
            "build": lab_wording.repair_words(changes),
            "gives_up": lab_wording.cost_words(costs),
        }
        for changes, costs in smallest
        if changes
    ]
    is_safe = bool(smallest) and not fixes
    against = listed(question.threats) if options.against else "all eight threats"
    if options.json:
        print(json_text({"safe": is_safe, "against": question.threats, "fixes": fixes}), end="")
    elif is_safe:
        print(f"{name} needs no change: it violates nothing against {against}.")
    elif not fixes:
        print(f"No change to the other switches makes {name} safe against {against}.")
    else:
        fewest = counted(len(fixes[0]["set"]), "change")
        print(f"{name} needs {fewest} to be safe against {against}.")
        for number, offered in enumerate(fixes, start=1):
            switches = _switches_text(offered["set"], ",")
            print(f"\n{'Fix' if number == 1 else 'Or fix'} {number}: --set {switches}")
            print(*(f"  - {words}" for words in offered["build"]), sep="\n")
            print(
                f"  Gives up: {'; '.join(offered['gives_up']) or 'nothing that the lab can see'}."
            )
        print(
            "\nEach was searched against those threats, alone and together, and violates nothing."
        )
        print("--keep SWITCH looks for fixes that leave a switch as it is.")
    return 0 if smallest else 1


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
