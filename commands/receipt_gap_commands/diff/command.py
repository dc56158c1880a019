"""receipt-gap diff: reading its two arguments, and printing the comparison."""

from argparse import Namespace
from pathlib import Path

from receipt_gap_commands.diff import report
from receipt_gap_commands.diff.studies import compare_studies
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.study.stored import is_stored, read_stored
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.study.study_file import read_study
from receipt_gap_workflow.text import json_text


def diff(options: Namespace) -> int:
    """Compare a head with its base, and return the exit code of the outcome."""
    compared = compare_studies(_read(options.base), _read(options.head))
    if options.json:
        print(json_text(report.as_json(compared)), end="")
    else:
        print(report.as_markdown(compared) if options.markdown else report.as_text(compared))
    return compared.outcome.value


def _read(path: Path) -> Study:
    """Read a study file, or the resolved study that a results folder keeps."""
    stored = path / layout.STUDY if path.is_dir() else path
    if stored.name == layout.STUDY and is_stored(stored):
        return read_stored(stored)
    if path.is_dir():
        raise InputError(
            f"{path} has no run's {layout.STUDY}; give a results folder or a study file"
        )
    return read_study(path)
