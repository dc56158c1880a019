"""receipt-gap lab fix: find the fewest changes that make a design, or a study, safe."""

from argparse import Namespace
from collections.abc import Iterator, Sequence

from receipt_gap.lab import repairs, system_repairs
from receipt_gap.lab.designs import SWITCHES
from receipt_gap.lab.search import Situation
from receipt_gap.lab.system_repairs import Change, SystemFix, applied
from receipt_gap.lab.systems import System, broken
from receipt_gap_commands.lab.check import load_file, read_design, read_threats
from receipt_gap_commands.options import chosen
from receipt_gap_workflow import lab_wording
from receipt_gap_workflow.text import Json, counted, json_text, listed


def fix(options: Namespace) -> int:
    """Print the fixes. The exit code is 1 if something is unsafe and has none."""
    return _fix_study(options) if options.study else _fix_design(options)


def _fix_lines(number: int, heading: str, builds: Sequence[str], costs: list[str]) -> Iterator[str]:
    yield f"{'Fix' if number == 1 else 'Or fix'} {number}:{heading}"
    yield from (f"  - {words}" for words in builds)
    yield f"  Gives up: {'; '.join(costs) or 'nothing that the lab can see'}."


def _fix_design(options: Namespace) -> int:
    name, design = read_design(options, load_file(options.file))
    question = read_threats(options)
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
        for number, one in enumerate(fixes, start=1):
            switches = ",".join(f"{switch}={value}" for switch, value in one["set"].items())
            lines = _fix_lines(number, f" --set {switches}", one["build"], one["gives_up"])
            print("", *lines, sep="\n")
        print(
            "\nEach was searched against those threats, alone and together, and violates nothing."
        )
        print("--keep SWITCH looks for fixes that leave a switch as it is.")
    return 0 if smallest else 1


def _fix_study(options: Namespace) -> int:
    # These load the service model, which a design does not need.
    from receipt_gap.service.worst import unstated
    from receipt_gap.service.worst.graphs import WorstSystem
    from receipt_gap_commands.lab.study import read_question

    question, cases = read_question(options), list[Json]()
    keep = chosen(options.keep, "--keep", (*SWITCHES, "key", "outbox", "checkpoint"), "switch")
    for setting, stack in question.cases:
        unknowns = unstated.unknowns(setting.world, stack)
        worst = WorstSystem(*unstated.at_worst(setting.world, stack, unknowns), question.faults)
        if not broken(worst.system):  # a job can be stuck only while its attempts have a limit
            worst = WorstSystem(setting.world, stack, question.faults)
        smallest = _system_fixes(worst.system, question.other_requests, keep)
        fixes = [
            {
                "set": list(map(lab_wording.change_setting, changes)),
                "build": list(map(lab_wording.change_words, changes)),
                "gives_up": lab_wording.cost_words(costs),
            }
            for changes, costs in smallest
            if changes
        ]
        is_safe = bool(smallest) and not fixes
        cases.append(
            {"setting": setting.label, "policy": stack.name, "safe": is_safe, "fixes": fixes}
        )
    if options.json:
        is_safe = all(case["safe"] for case in cases)
        print(json_text({"safe": is_safe, "against": question.threats, "cases": cases}), end="")
    else:
        for case in cases:
            print(*_case_lines(case), "", sep="\n")
        print(f"Each fix was searched whole against {question.scope}.")
    return 0 if all(case["safe"] or case["fixes"] for case in cases) else 1


def _system_fixes(system: System, situations: list[Situation], keep: list[str]) -> list[SystemFix]:
    """Mend each design that replays wrongly, and then the system."""
    from receipt_gap_commands.lab.study import wrong_replays

    first: list[Change] = []
    for name in wrong_replays(system, situations):
        design = system.handlers[name].design
        assert design
        if not (smallest := repairs.smallest_fixes(design, situations, keep)):
            return []
        first += [Change(name, switch, value) for switch, value in smallest[0].changes.items()]
    fixes = [
        SystemFix((*first, *changes), costs)
        for changes, costs in system_repairs.smallest_fixes(applied(system, first), keep)
    ]
    return [one for one in fixes if not wrong_replays(applied(system, one.changes), situations)]


def _case_lines(case: Json) -> Iterator[str]:
    title = f"{case['setting']}, {case['policy']}"
    if case["safe"]:
        yield f"{title} needs no change."
    elif not case["fixes"]:
        yield f"{title} has no fix that the lab knows."
    else:
        yield f"{title} needs {counted(len(case['fixes'][0]['set']), 'change')}."
    for number, one in enumerate(case["fixes"], start=1):
        builds = [f"{words} ({key})" for words, key in zip(one["build"], one["set"], strict=True)]
        yield from _fix_lines(number, "", builds, one["gives_up"])
