"""lab check and lab fix with --study: every handler of a study, and the keys that reach each."""

from argparse import Namespace
from collections.abc import Iterator
from typing import NamedTuple

from receipt_gap.lab import repairs
from receipt_gap.lab.designs import SWITCHES
from receipt_gap.lab.search import search_all
from receipt_gap.lab.system_repairs import Change, Fix, applied, smallest_fixes
from receipt_gap.lab.systems import System, broken, judge
from receipt_gap.lab.threats import THREATS, situations_of
from receipt_gap.service.senders import Stack
from receipt_gap.service.worst import unstated
from receipt_gap.service.worst.graphs import Faults, WorstSystem
from receipt_gap_commands.finding import find_study
from receipt_gap_commands.main import option_name
from receipt_gap_commands.options import chosen
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.present.causes import hidden_key_notes
from receipt_gap_workflow.reading.document import normalised
from receipt_gap_workflow.study.settings import ServiceSetting, Setting
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.text import Json, counted, json_text, listed, numbered, table

_OF_ONE_DESIGN = ("design", "set", "file", "requests", "faults", "max_states", "save")
_USUAL = ("overlap", "crash", "error", "slow")
_OF_OTHER_REQUESTS = ("changed", "other")  # these concern a design, whatever its steps
_PROPERTIES = ("duplicate", "lost_work", "stuck")


class Case(NamedTuple):
    point: Setting
    stack: Stack
    system: System
    at_worst: System  # without any key that was only assumed

    @property
    def names(self) -> Json:
        return {"setting": self.point.label, "policy": self.stack.name}

    @property
    def title(self) -> str:
        return ", ".join(self.names.values())


def _read(options: Namespace) -> tuple[Study, list[str], list[Case]]:
    for key in _OF_ONE_DESIGN:
        if getattr(options, key, None):
            given = "a design" if key == "design" else option_name(key)
            raise InputError(f"--study has its own designs and requests; leave out {given}")
    study = find_study(options.study, options.setting)
    if not study.model.has_clock:
        raise InputError("--study: a study with no `tick` has no handlers; give a design instead")
    threats = chosen(options.against, "--against", THREATS, "threat") if options.against else _USUAL
    faults = Faults(absent_may_happen=not options.against, against=frozenset(threats))
    cases = []
    for point in study.select(normalised(options.setting)) if options.setting else study.settings:
        assert isinstance(point, ServiceSetting)
        for stack in point.policies:
            keys = [n for n in unstated.unknowns(point.world, stack) if n.endswith(".key")]
            worst = WorstSystem(*unstated.at_worst(point.world, stack, keys), faults).system
            cases.append(Case(point, stack, WorstSystem(point.world, stack, faults).system, worst))
    return study, list(threats), cases


def _scope(threats: list[str], options: Namespace) -> str:
    timed = "" if options.against else ", and expiry wherever a retry can outlive its key"
    return f"{listed(threats)}{timed}"


def _wrong_replays(system: System, threats: list[str]) -> dict[str, list[str]]:
    """By service."""
    asked, found = [threat for threat in threats if threat in _OF_OTHER_REQUESTS], {}
    for name, handler in system.handlers.items() if asked else ():
        violations = (
            search_all(handler.design, situations_of(asked)).violations if handler.design else {}
        )
        if "wrong_replay" in violations:
            found[name] = list(map(str, violations["wrong_replay"]))
    return found


def _checked(case: Case, threats: list[str]) -> Json:
    findings, replays = judge(case.system), _wrong_replays(case.system, threats)
    if replays or any(own.stories for own in findings):
        verdict = "violated"
    else:
        verdict = "inconclusive" if broken(case.at_worst) else "holds"
    return case.names | {
        "verdict": verdict,
        "effects": [
            {"effect": own.effect, "path": own.path, "key": own.key, "violations": own.stories}
            for own in findings
        ],
        "wrong_replays": replays,
    }


def _check_lines(found: Json) -> Iterator[str]:
    verdict = found["verdict"].replace("violated", "VIOLATED")
    yield f"{found['setting']}, {found['policy']}: {verdict}"
    if found["verdict"] == "inconclusive":
        yield "It holds only with a key that the study does not state; give the policy's `key`."
    rows = [
        [own["effect"], " > ".join(own["path"]), own["key"]]
        + ["VIOLATED" if name in own["violations"] else "holds" for name in _PROPERTIES]
        for own in found["effects"]
    ]
    yield table(["effect", "at", "key", *_PROPERTIES], rows, text_columns=3 + len(_PROPERTIES))
    stories = {
        f"{name} of {own['effect']}": story
        for own in found["effects"]
        for name, story in own["violations"].items()
    }
    stories |= {f"wrong_replay at {name}": own for name, own in found["wrong_replays"].items()}
    for title, story in stories.items():
        yield from (f"\n{title}:", *numbered(story))


def check(options: Namespace) -> int:
    study, threats, cases = _read(options)
    found = [_checked(case, threats) for case in cases]
    verdicts = {own["verdict"] for own in found}
    code = 1 if "violated" in verdicts else 3 if "inconclusive" in verdicts else 0
    if options.json:
        verdict = {0: "holds", 1: "violated", 3: "inconclusive"}[code]
        print(json_text({"verdict": verdict, "against": threats, "cases": found}), end="")
        return code
    for own in found:
        print(*_check_lines(own), "", sep="\n")
    print(*hidden_key_notes(study), f"Searched against {_scope(threats, options)}.", sep="\n")
    print("Any message may be lost, but an outbox gives up only on faults that the study states.")
    print("That shows what can happen, not odds.")
    return code


def _fixes(system: System, threats: list[str], keep: list[str]) -> list[Fix]:
    first: list[Change] = []
    asked = situations_of([threat for threat in threats if threat in _OF_OTHER_REQUESTS])
    for name in _wrong_replays(system, threats):
        design = system.handlers[name].design
        assert design
        if not (found := repairs.smallest_fixes(design, asked, keep)):
            return []
        first += [Change(name, switch, value) for switch, value in found[0].changes.items()]
    fixes = smallest_fixes(applied(system, first), keep)
    fixes = [Fix((*first, *own.changes), own.gives_up) for own in fixes]
    return [own for own in fixes if not _wrong_replays(applied(system, own.changes), threats)]


def fix(options: Namespace) -> int:
    (_, threats, cases), found = _read(options), []
    keep = chosen(options.keep, "--keep", (*SWITCHES, "key", "outbox", "checkpoint"), "switch")
    for case in cases:
        fixes = _fixes(case.at_worst, threats, keep)
        listing = [
            {"set": [c.setting for c in own], "build": [c.words for c in own], "gives_up": cost}
            for own, cost in fixes
            if own
        ]
        found.append(case.names | {"safe": bool(fixes) and not listing, "fixes": listing})
    code = 0 if all(own["safe"] or own["fixes"] for own in found) else 1
    if options.json:
        is_safe = all(own["safe"] for own in found)
        print(json_text({"safe": is_safe, "against": threats, "cases": found}), end="")
        return code
    for case, own in zip(cases, found, strict=True):
        print(*_fix_lines(case.title, own), "", sep="\n")
    print(f"Each fix was searched whole against {_scope(threats, options)}.")
    return code


def _fix_lines(title: str, found: Json) -> Iterator[str]:
    if not found["fixes"]:
        yield f"{title} " + (
            "needs no change." if found["safe"] else "has no fix that the lab knows."
        )
        return
    yield f"{title} needs {counted(len(found['fixes'][0]['set']), 'change')}."
    for number, one in enumerate(found["fixes"], start=1):
        yield f"{'Fix' if number == 1 else 'Or fix'} {number}:"
        yield from (
            f"  - {words} ({how})" for words, how in zip(one["build"], one["set"], strict=True)
        )
        yield f"  Gives up: {'; '.join(one['gives_up']) or 'nothing that the lab can see'}."
