"""receipt-gap lab fix: find the fewest changes that make a design safe."""

import shlex
from argparse import Namespace

from receipt_gap.lab import repairs
from receipt_gap.lab.designs import SWITCHES
from receipt_gap_commands.lab.check import load_file, read_design, read_threats
from receipt_gap_commands.options import chosen
from receipt_gap_workflow import lab_wording
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.text import Json, counted, json_text, listed


def fix(options: Namespace) -> int:
    """Print the fixes. The exit code is 1 if the design is unsafe and has none."""
    if options.study or options.setting:
        setting = ["--setting", options.setting] if options.setting else []
        command = shlex.join(["receipt-gap", "fix", options.study or "STUDY", *setting])
        raise InputError(f"`lab fix` takes only a design now; to fix a study, run: {command}")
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
            print(f"\n{'Fix' if number == 1 else 'Or fix'} {number}: --set {switches}")
            print(*(f"  - {words}" for words in one["build"]), sep="\n")
            print(f"  Gives up: {'; '.join(one['gives_up']) or 'nothing that the lab can see'}.")
        print(
            "\nEach was searched against those threats, alone and together, and violates nothing."
        )
        print("--keep SWITCH looks for fixes that leave a switch as it is.")
    return 0 if smallest else 1
