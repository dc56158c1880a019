"""receipt-gap lab check, fix and designs: search orderings against a design."""

import json
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import yaml

from receipt_gap.lab.designs import LOOKS_LIKE, NAMED, SWITCHES, Design
from receipt_gap.lab.machine import FAULTS
from receipt_gap.lab.properties import PROPERTIES
from receipt_gap.lab.repairs import repair_words, smallest_fixes
from receipt_gap.lab.requests import USUAL, Request, Step
from receipt_gap.lab.scenario import play
from receipt_gap.lab.search import MAX_STATES, Findings, Situation, search_all
from receipt_gap.lab.threats import EVERYTHING, THREATS, search_each_threat, situations_of
from receipt_gap_commands.options import assignments, chosen
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.files import write_atomically
from receipt_gap_workflow.reading import document
from receipt_gap_workflow.reading.designs import with_switches
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.scenarios import Lab, load_lab
from receipt_gap_workflow.results import lab as results
from receipt_gap_workflow.text import Json, counted, json_text, listed, numbered, table

MAX_SEARCHED_REQUESTS = 12
_SAVED = "Counterexamples saved by `receipt-gap lab check`, which may replace this file."


class Question(NamedTuple):
    situations: list[Situation]
    threats: list[str]  # those that count toward the verdict

    @property
    def requests(self) -> list[Request]:
        return list(dict.fromkeys(r for one in self.situations for r in one.requests))

    @property
    def faults(self) -> list[str]:
        return [fault for fault in FAULTS if any(fault in one.faults for one in self.situations)]


def _load(file: Path | None) -> Lab:
    return load_lab(file) if file else Lab(USUAL, {}, [])


def _read_design(options: Namespace, lab: Lab) -> tuple[str, Design]:
    if options.design is None or options.setting:
        raise InputError("give a design from `lab designs`, or --study with any --setting")
    name = Node(options.design, "design").choice(lab.designs, "design")
    switches = Node(assignments(options.set, "--set", "recovery=takeover"), "--set")
    design = with_switches(lab.designs[name], switches.fields(SWITCHES), switches)
    return f"{name}, changed" if options.set else name, design


def _against(options: Namespace) -> Question:
    if options.against is None:
        return Question(situations_of(None), list(THREATS))
    threats = chosen(options.against, "--against", THREATS, "threat")
    return Question(situations_of(threats), threats)


def _read_question(options: Namespace, lab: Lab) -> Question:
    usual = set(EVERYTHING.requests) <= set(lab.requests.values()) <= set(USUAL.values())
    if options.requests is None and options.faults is None and (usual or options.against):
        return _against(options)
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
    return Question([Situation(tuple(lab.requests[name] for name in names), tuple(faults))], [])


def check(options: Namespace) -> int:
    if options.study:
        from receipt_gap_commands.lab import study  # a design needs none of the service model

        return study.check(options)
    lab = _load(options.file)
    (name, design), question = _read_design(options, lab), _read_question(options, lab)
    limit = Node(options.max_states or str(MAX_STATES), "--max-states").count(1, 20 * MAX_STATES)
    if options.save:
        _check_replaceable(options.save)

    threats = search_each_threat(design, limit)
    found = search_all(design, question.situations, limit)
    if options.save and found.violations:
        _save(options.save, design, question.requests, found)
    if options.json:
        answer = results.search_json(design, question.requests, question.faults, found) | {
            "states": found.states,
            "vacuous": found.vacuous,
            "against": question.threats,
            "threats": results.threats_json(threats),
        }
        print(json_text(answer), end="")
    else:
        print(f"{name}: {_switches_text(design)}\n")
        print(_threats_table(threats, question.threats))
        print(*_stories(design, question, threats, found), sep="\n")
        print(*_verdict(question, found), sep="\n")
        if options.save and found.violations:
            print(f"Saved to {options.save}")
        elif options.save:
            print("There is no counterexample to save.")
    return 1 if found.violations else 3 if found.hit_limit else 0


def _switches_text(design: Design) -> str:
    return " ".join(f"{switch}={value}" for switch, value in design.switches().items())


def _outcome(found: Findings) -> str:
    return ", ".join(found.violations) or ("inconclusive" if found.hit_limit else "safe")


def _threats_table(threats: Mapping[str, Findings], judged: Sequence[str]) -> str:
    rows = []
    for threat, found in threats.items():
        notes = [] if found.violations else [f"vacuous: {why}" for why in found.vacuous]
        if threat not in judged:
            notes.append("not in the verdict")
        note = f" ({'; '.join(notes)})" if notes else ""
        rows.append([threat, THREATS[threat].meaning, _outcome(found) + note])
    return table(["threat", "what happens", "result"], rows, text_columns=3)


def _stories(
    design: Design, question: Question, threats: Mapping[str, Findings], whole: Findings
) -> Iterator[str]:
    """Each story once, under every threat that it is the shortest for."""
    stories: dict[tuple[str, tuple[Step, ...]], list[str]] = {}
    for threat in question.threats:
        for name, steps in threats[threat].violations.items():
            stories.setdefault((name, tuple(steps)), []).append(threat)
    told = {name for name, _ in stories}
    stories |= {(n, tuple(steps)): [] for n, steps in whole.violations.items() if n not in told}
    for (name, story), under in stories.items():
        where = f" under {listed(under)}" if under else ""
        if question.threats and not under:
            where = " under threats together"
        yield f"\n{name}{where}, in {counted(len(story), 'event')}:"
        moments = play(design, question.requests, story).moments
        yield from numbered(f"{moment.step}: {moment.words}" for moment in moments)


def _verdict(question: Question, found: Findings) -> Iterator[str]:
    yield f"\nRequests: {', '.join(request.name for request in question.requests)}."
    yield f"Faults: {', '.join(question.faults) or 'none'}."
    for name in dict.fromkeys([*PROPERTIES, *found.violations]):
        yield {
            "violated": f"{name}: VIOLATED",
            "holds": f"{name}: holds within these requests and faults",
            "inconclusive": f"{name}: inconclusive, at the limit of states; raise --max-states",
        }[found.verdict(name)]
    if found.vacuous and not found.violations:
        yield f"This pass is vacuous in part: {listed(found.vacuous)}."
    yield f"Searched {counted(found.states, 'state')}. That shows what can happen, not odds."


def fix(options: Namespace) -> int:
    if options.study:
        from receipt_gap_commands.lab import study  # a design needs none of the service model

        return study.fix(options)
    (name, design), question = _read_design(options, _load(options.file)), _against(options)
    keep = chosen(options.keep, "--keep", SWITCHES, "switch")
    repairs = smallest_fixes(design, question.situations, keep)
    fixes: list[Json] = [
        {"set": changes, "build": repair_words(changes), "gives_up": gives_up}
        for changes, gives_up in repairs
        if changes
    ]
    if options.json:
        answer = {"safe": bool(repairs) and not fixes, "against": question.threats, "fixes": fixes}
        print(json_text(answer), end="")
        return 0 if repairs else 1

    against = listed(question.threats) if options.against else "all eight threats"
    if not repairs:
        print(f"No change to the other switches makes {name} safe against {against}.")
        return 1
    if not fixes:
        print(f"{name} needs no change: it violates nothing against {against}.")
        return 0
    print(
        f"{name} needs {counted(len(repairs[0].changes), 'change')} to be safe against {against}."
    )
    for number, one in enumerate(fixes, start=1):
        switches = ",".join(f"{switch}={value}" for switch, value in one["set"].items())
        print(f"\n{'Fix' if number == 1 else 'Or fix'} {number}: --set {switches}")
        print(*(f"  - {words}" for words in one["build"]), sep="\n")
        print(f"  Gives up: {'; '.join(one['gives_up']) or 'nothing that the lab can see'}.")
    print("\nEach was searched against those threats, alone and together, and violates nothing.")
    print("--keep SWITCH looks for fixes that leave a switch as it is.")
    return 0


def designs(options: Namespace) -> int:
    found = {name: search_each_threat(design) for name, design in NAMED.items()}
    if options.json:
        answer: Json = {
            name: {
                "looks_like": LOOKS_LIKE[name],
                "switches": NAMED[name].switches(),
                "threats": results.threats_json(threats),
            }
            for name, threats in found.items()
        }
        print(json_text(answer), end="")
        return 0
    rows = [[name, *map(_outcome, threats.values())] for name, threats in found.items()]
    print(table(["design", *THREATS], rows, text_columns=1 + len(THREATS)), end="\n\n")
    print(table(["design", "in a real system"], list(LOOKS_LIKE.items()), text_columns=2))
    print("\nEach cell is one threat alone. `lab check DESIGN` also tries them together.")
    return 0


def _check_replaceable(path: Path) -> None:
    if path.exists() and _SAVED.encode() not in document.read_bytes(path, document.MAX_BYTES):
        raise InputError(f"--save: {path} exists, and is not a saved search; name another file")


def _save(path: Path, design: Design, requests: Sequence[Request], found: Findings) -> None:
    scenarios = []
    for name, steps in found.violations.items():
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
