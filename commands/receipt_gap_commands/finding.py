"""Finding a study by its file, its results folder or its name."""

import csv
from collections.abc import Iterator
from itertools import product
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
    """A name is looked for in this folder, and among the results published from it."""
    path, name = Path(wanted), normalised(wanted)
    if path.is_file():
        yield read_stored(path) if path.suffix == ".json" and is_stored(path) else read_stacks(path)
    elif is_stored(path / layout.STUDY):
        yield read_stored(path / layout.STUDY)
    yield from (study for _, study in _folders_of(name))


def _folders_of(name: str) -> Iterator[tuple[Path, Study]]:
    published = [Path(own.out) for own in receipts.every_receipt() if own.study == name]
    for folder in (Path(), *published, Path("results", "studies", name), Path("results")):
        if (
            is_stored(record := folder / layout.STUDY)
            and (study := read_stored(record)).name == name
        ):
            yield folder, study


def stored_cases(wanted: str, study: Study) -> list[JudgedCase]:
    """Each one's verdict, if this very study has been run and its results can be found."""

    def question(own: Study) -> object:
        return own.seeds, own.require, [world_hash(own, point) for point in own.settings]

    if not study.require:
        return []
    asked = question(study)
    alike = ((folder, own) for folder, own in _folders_of(study.name) if question(own) == asked)
    found = (Path(wanted), study) if is_stored(Path(wanted, layout.STUDY)) else next(alike, None)
    verdicts = _verdicts(*found) if found else []
    cases = product(study.settings, study.policy_names)
    return [JudgedCase(*own, verdict) for own, verdict in zip(cases, verdicts, strict=False)]


def _verdicts(folder: Path, study: Study) -> list[str]:
    """By point and policy, or none unless all are there. A spreadsheet may have sorted the rows."""
    if not (folder / layout.RESULTS_CSV).exists():
        return []
    with (folder / layout.RESULTS_CSV).open(encoding="utf-8-sig", errors="replace") as file:
        rows = {(r.get("point"), r.get("policy")): r.get("require") for r in csv.DictReader(file)}
    names = product((point.label for point in study.settings), study.policy_names)
    found = [rows.get((inert_cell(point), inert_cell(policy))) or "" for point, policy in names]
    return found if set(found) <= set(VERDICTS) else []


def find_study(wanted: str, setting: str | None = None, pinned: str | None = None) -> Study:
    """With `pinned`, only a study whose setting is the very world that a replay command named."""
    found = []
    for study in _candidates(wanted):
        label = normalised(setting or study.settings[0].label)
        if pinned is not None:
            if any(p.label == label and world_hash(study, p) == pinned for p in study.settings):
                return study
        elif Path(wanted).is_file() or is_stored(Path(wanted, layout.STUDY)):
            return study
        if study not in found:
            found.append(study)
    if found and pinned:
        raise InputError(
            f"--world-hash: {wanted!r} here is not the study that this command came from; "
            "give that study's results folder as --study"
        )
    if len(found) > 1:
        raise InputError(
            f"--study: {len(found)} different studies are called {wanted!r}; give a results folder"
        )
    if not found:
        raise InputError(
            f"--study: no file, results folder or study run from here is called {wanted!r}; "
            "give the study's file or its results folder"
        )
    return found[0]


def one_setting(study: Study, setting: str | None) -> Setting:
    points = study.select(normalised(setting)) if setting else study.settings
    if len(points) > 1:
        labels = suggest("", (point.label for point in points))
        raise InputError(f"--setting: choose one of {len(points):,}; {labels}")
    return points[0]
