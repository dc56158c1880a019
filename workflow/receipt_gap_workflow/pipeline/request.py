"""From a request to run a study, by either command, to a plan or a refusal."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.inputs.document import normalised
from receipt_gap_workflow.inputs.study_file import is_frozen, read_study
from receipt_gap_workflow.pipeline import cache, folder, registry
from receipt_gap_workflow.pipeline.plan import Plan, make_plan
from receipt_gap_workflow.study import Study


class Request(NamedTuple):
    study: Study
    out: Path
    recheck: bool  # one setting, to compare with the record


def accept(study_file: Path, out: Path | None, setting: str | None) -> Request:
    """Everything that can be refused is refused here, before the cache is read or a job starts."""
    study = read_study(study_file)
    named_folder = out is None and not is_frozen(study_file)
    out = Path("results", "studies", study.name) if named_folder else out or Path("results")
    if setting is not None:
        points = study.select(normalised(setting))
        return Request(replace(study, points=points, trajectories=(), scenarios=None), out, True)
    if named_folder:
        _check_name_is_own(study_file, study, out)
    folder.check_free(out, study)
    return Request(study, out, False)


def prepare(
    study_file: Path,
    out: Path | None,
    setting: str | None,
    cores: int = 1,
    run: Path = cache.RUNS / "unstarted",
    force: bool = False,
) -> Plan:
    study, out, recheck = accept(study_file, out, setting)
    return make_plan(study, study_file, out, run, cores, recheck, force)


def _check_name_is_own(study_file: Path, study: Study, out: Path) -> None:
    """A copied study file that keeps its `name` would replace the original's results."""
    earlier = Path(registry.entry_for(out.resolve()).get("study_file", study_file))
    if not out.exists() or not earlier.is_file() or earlier.samefile(study_file):
        return
    try:
        other = read_study(earlier)
    except InputError:
        return
    if other.name == study.name and other != study:
        raise InputError(
            f"{study_file}: name: {out} holds the results of {earlier}, which is also named "
            f"{study.name!r}; change `name`, or give that folder as --out to replace them"
        )
