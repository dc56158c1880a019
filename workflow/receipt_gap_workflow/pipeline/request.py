"""From a request to run a study, by either command, to a plan or a refusal."""

from pathlib import Path

from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.inputs.document import normalised
from receipt_gap_workflow.inputs.study_file import is_frozen, read_study
from receipt_gap_workflow.pipeline import cache, folder, registry
from receipt_gap_workflow.pipeline.plan import Plan, make_plan


def prepare(
    study_file: Path,
    out: Path | None,
    setting: str | None,
    cores: int = 1,
    run: Path = cache.RUNS / "unstarted",
    force: bool = False,
) -> Plan:
    """Everything that can be refused is refused here, before any job."""
    study = read_study(study_file)
    if out is None:
        out = Path("results") if is_frozen(study_file) else Path("results", "studies", study.name)
        if not is_frozen(study_file) and setting is None:
            _check_name_is_own(study_file, study.name, out)
    if setting is None:
        folder.check_free(out, study)
    return make_plan(study, study_file, out, run, cores, setting and normalised(setting), force)


def _check_name_is_own(study_file: Path, name: str, out: Path) -> None:
    """A copied study file that keeps its `name` would replace the original's results."""
    earlier = Path(registry.entry_for(out.resolve()).get("study_file", study_file))
    if not out.exists() or not earlier.is_file() or earlier.samefile(study_file):
        return
    try:
        other = read_study(earlier)
    except InputError:
        return
    if other.name == name and other != read_study(study_file):
        raise InputError(
            f"{study_file}: name: {out} holds the results of {earlier}, which is also named "
            f"{name!r}; change `name`, or give that folder as --out to replace them"
        )
