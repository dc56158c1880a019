"""The working files, under .receipt-gap/. Each is named by a hash of all that it depends on."""

from pathlib import Path

from receipt_gap_workflow.sources import hash_json

STATE = Path(".receipt-gap")
PACKS = STATE / "packs"  # what each simulate or trace job is to do
SHARDS = STATE / "shards"  # what it made
STUDIES = STATE / "studies"  # a study's plan, and its results until they are verified
DESIGNS = STATE / "designs"
LOGS = STATE / "logs"
FOLDERS = STATE / "folders"  # what is remembered of each results folder

DESIGN_PARTS = 4


def name_for(*contents: object) -> str:
    return hash_json(contents)[:24]


def design_table(code: str) -> Path:
    return DESIGNS / code / "designs.csv"


def design_parts(code: str) -> list[Path]:
    return [DESIGNS / code / f"part-{part}.json" for part in range(DESIGN_PARTS)]


def about(out: Path) -> Path:
    return FOLDERS / name_for(str(out.resolve()))
