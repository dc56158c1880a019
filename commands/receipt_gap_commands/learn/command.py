"""receipt-gap learn."""

import gc
import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path

from receipt_gap_commands.learn import report
from receipt_gap_commands.learn.comparison import compare
from receipt_gap_commands.learn.files import read_files
from receipt_gap_commands.learn.jobs import Observation, observe
from receipt_gap_commands.learn.logs import read_column_options
from receipt_gap_commands.learn.services import System, fit_system
from receipt_gap_commands.learn.study_text import study_text
from receipt_gap_workflow.errors import InputError, inert
from receipt_gap_workflow.files import check_new, write_new
from receipt_gap_workflow.study.study import StudyFile
from receipt_gap_workflow.study.study_file import read_study
from receipt_gap_workflow.text import json_text


def learn(options: Namespace) -> int:
    """Say what the files show, write a study of it, and compare the two."""
    out: Path = options.out
    check_new(out, "--out")
    if not out.parent.is_dir():
        raise InputError(f"{out.parent} is not a folder; name another file with --out")
    seen, system = fit_files(options.files, read_column_options(options.column), options.root)
    warnings = report.warnings(seen, system)
    try:
        study = read_study(StudyFile(out, study_text(system, seen, warnings).encode()))
        compared = compare(study, seen, system)
    except InputError as error:
        raise InputError(
            f"this system does not fit in a study; choose a part of it with --root. {error}"
        ) from None
    warnings += report.disagreements(compared)
    write_new(out, study_text(system, seen, warnings).encode(), "--out")
    if options.json:
        sys.stdout.write(json_text(report.as_json(seen, system, compared, warnings, out)))
    else:
        print(inert(report.as_text(seen, system, compared, warnings, out)))
    return 0


def fit_files(
    paths: Sequence[Path], column_names: Mapping[str, str], root_name: str | None
) -> tuple[Observation, System]:
    """Read and fit. The spans are freed as this returns, before the simulator is loaded."""
    gc.disable()  # Spans form no cycles, and searching millions of them for one is slow.
    try:
        seen, samples = observe(read_files(paths, column_names), root_name)
        return seen, fit_system(seen, samples)
    except RecursionError:
        raise InputError("a trace has spans nested hundreds deep, which is too many") from None
    finally:
        gc.enable()
