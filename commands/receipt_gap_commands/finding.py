"""Finding a study by its file, its results folder or its name."""

import csv
from collections.abc import Iterator
from pathlib import Path

from receipt_gap_workflow.errors import InputError, suggest
from receipt_gap_workflow.pipeline import receipts
from receipt_gap_workflow.present.edges import JudgedCase
from receipt_gap_workflow.reading.document import normalised
from receipt_gap_workflow.stats.verdicts import VERDICTS
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.study.settings import Setting
from receipt_gap_workflow.study.stored import is_stored, read_stored, world_hash
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.study.study_file import read_stacks
from receipt_gap_workflow.text import inert_cell


def _candidates(wanted: str) -> Iterator[Study]:
    """Yield the study in the file or folder `wanted`, and then each that has it as its name."""
    path = Path(wanted)
    if path.is_file():
        yield read_stored(path) if path.suffix == ".json" and is_stored(path) else read_stacks(path)
    elif is_stored(path / layout.STUDY):
        yield read_stored(path / layout.STUDY)
    yield from (study for _, study in _folders_of(normalised(wanted)))


def _folders_of(name: str) -> Iterator[tuple[Path, Study]]:
    """Look for results of that name in this folder, and wherever a run from it has published."""
    published = [Path(receipt.out) for receipt in receipts.every_receipt() if receipt.study == name]
    for folder in (Path(), *published, Path("results", "studies", name), Path("results")):
        if is_stored(folder / layout.STUDY):
            study = read_stored(folder / layout.STUDY)
            if study.name == name:
                yield folder, study


def stored_cases(wanted: str, study: Study) -> list[JudgedCase]:
    """Return each case's verdict, if this very study has been run and its results are found."""
    if not study.require:
        return []
    if is_stored(Path(wanted, layout.STUDY)):
        return _judged_cases(study, Path(wanted), study)
    for folder, stored in _folders_of(study.name):
        if _question(stored) == _question(study):
            return _judged_cases(study, folder, stored)
    return []


def _question(study: Study) -> object:
    """Return all that a study's verdicts depend on."""
    return study.seeds, study.require, [world_hash(study, setting) for setting in study.settings]


def _judged_cases(study: Study, folder: Path, stored: Study) -> list[JudgedCase]:
    """Read the verdicts of `stored`, whose settings may have other names, for `study`.

    The list is empty unless all are there. A spreadsheet may have sorted the rows.
    """
    if not (folder / layout.RESULTS_CSV).exists():
        return []
    with (folder / layout.RESULTS_CSV).open(encoding="utf-8-sig", errors="replace") as file:
        rows = {
            (row.get("point"), row.get("policy")): row.get("require")
            for row in csv.DictReader(file)
        }
    judged = []
    for case, as_stored in zip(study.cases, stored.cases, strict=True):
        verdict = rows.get((inert_cell(as_stored.setting.label), inert_cell(as_stored.policy.name)))
        if verdict not in VERDICTS:
            return []
        judged.append(JudgedCase(case.setting, case.policy.name, verdict))
    return judged


def _has_world(study: Study, label: str | None, pinned: str) -> bool:
    label = normalised(label or study.settings[0].label)
    named = (setting for setting in study.settings if setting.label == label)
    return any(world_hash(study, setting) == pinned for setting in named)


def find_study(wanted: str, setting: str | None = None, pinned: str | None = None) -> Study:
    """Return the study that `wanted` means: a file, a results folder or a study's name.

    With `pinned`, the study's setting must have that world hash, which a replay command gives.
    """
    is_a_path = Path(wanted).is_file() or is_stored(Path(wanted, layout.STUDY))
    studies = []
    for study in _candidates(wanted):
        is_surely_meant = is_a_path if pinned is None else _has_world(study, setting, pinned)
        if is_surely_meant:
            return study
        if study not in studies:
            studies.append(study)
    if studies and pinned:
        raise InputError(
            f"--world-hash: {wanted!r} here is not the study that this command came from; "
            "give that study's results folder as --study"
        )
    if len(studies) > 1:
        raise InputError(
            f"--study: {len(studies)} different studies are called {wanted!r}; "
            "give a results folder"
        )
    if not studies:
        raise InputError(
            f"--study: no file, results folder or study run from here is called {wanted!r}; "
            "give the study's file or its results folder"
        )
    return studies[0]


def one_setting(study: Study, name: str | None) -> Setting:
    """Return the setting that has this name or label, or the study's only one."""
    settings = study.select(normalised(name)) if name else study.settings
    if len(settings) > 1:
        labels = suggest("", (setting.label for setting in settings))
        raise InputError(f"--setting: choose one of {len(settings):,}; {labels}")
    return settings[0]
