"""Searching and confirming in this process, without the results folder."""

from pathlib import Path

import yaml

from helpers import write
from receipt_gap_commands.fix import wording
from receipt_gap_commands.fix.answer import find_answer
from receipt_gap_commands.fix.case_file import CaseFile
from receipt_gap_workflow.study.study_file import load_file, read_study

STUDIES = Path(__file__).with_name("studies")


def case_file_of(path, setting=None):
    file = load_file(path)
    study = read_study(file)
    return CaseFile.of(file, (study.select(setting) if setting else study.settings)[0].cases[0])


class Fixed:
    """An answer, as JSON and as the terminal's text on one line."""

    def __init__(self, path, setting=None, keep=(), budget=30):
        self.case_file = case_file_of(path, setting)
        self.answer = find_answer(self.case_file, budget * 10**6, keep)
        self.json = wording.answer_json(self.answer, Path("out"))
        self.screen = wording.answer_text(self.answer, "study", Path("out"))
        self.text = " ".join(self.screen.split())
        self.code, self.fixes = self.answer.status.exit_code, self.json["fixes"]
        self.changes = self.fixes[0]["changes"] if self.fixes else {}

    def rates(self, measure, effect="", number=0):
        """A figure before and after one of the fixes."""
        figures = self.fixes[number]["figures"]
        [figure] = [each for each in figures if (each["measure"], each["of"]) == (measure, effect)]
        return figure["before"], figure["after"]


def owning(name, *services):
    """One of the stored studies, with `ours: yes` on these services."""
    study = yaml.load((STUDIES / f"{name}.yaml").read_text(), yaml.BaseLoader)
    for service in services:
        study["defaults"]["services"][service]["ours"] = "yes"
    return write(yaml.safe_dump(study))


def small(defaults, policy, more=""):
    return write(
        f"name: small\ntick: 1ms\nseeds: 1\ndefaults: {{jobs: 2000, rate: 10/s, {defaults}}}\n"
        f"policies: [{{name: c, {policy}}}]\n{more}"
    )
