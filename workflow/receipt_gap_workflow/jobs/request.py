"""From a request to run a study, by either command, to a plan or a refusal."""

from dataclasses import replace
from pathlib import Path
from secrets import token_hex

from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.jobs import folder, receipts
from receipt_gap_workflow.jobs.plan import Plan
from receipt_gap_workflow.reading.document import normalised
from receipt_gap_workflow.sources import code_hash
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.study.study_file import StudyFile, read_study


def accept(file: Path | StudyFile, out: Path | None, setting: str | None) -> Plan:
    """Everything that can be refused is refused here, before anything is written."""
    file = file if isinstance(file, StudyFile) else StudyFile.at(file)
    study, study_file = read_study(file), file.path
    named_folder = out is None and not study.is_frozen
    out = _shortest(
        Path("results", "studies", study.name) if named_folder else out or Path("results")
    )
    file = file._replace(path=study_file.absolute())
    if setting is not None:
        points = study.select(normalised(setting))
        chosen = replace(study, points=points, trajectories=(), scenarios=None)
        return Plan(chosen, file, out, code_hash(), is_recheck=True, salt=token_hex(8))
    if named_folder:
        _check_name_is_own(study_file, study, out)
    plan = Plan(study, file, out, code_hash())
    folder.check_free(plan)
    return plan


def _shortest(out: Path) -> Path:
    """One spelling for a folder, since Snakemake knows a file by its path."""
    whole = out.absolute() if ".." not in out.parts else out.resolve()
    return whole.relative_to(Path.cwd()) if whole.is_relative_to(Path.cwd()) else whole


def _check_name_is_own(study_file: Path, study: Study, out: Path) -> None:
    """A copied study file that keeps its `name` would replace the original's results."""
    receipt = receipts.receipt_for(out)
    earlier = Path(receipt.study_file) if receipt else study_file
    if not out.exists() or not earlier.is_file() or earlier.resolve() == study_file.resolve():
        return
    try:
        other = read_study(earlier)
    except InputError:
        return
    if (
        other.name == study.name
        and other != study
        and out.absolute() not in (earlier.parent, study_file.absolute().parent)
    ):
        raise InputError(
            f"{study_file}: name: {out} holds the results of {earlier}, which is also named "
            f"{study.name!r}; change `name`, or give that folder as --out to replace them"
        )
