"""The working files, under .receipt-gap/. Each is named by a hash of all that it depends on."""

from pathlib import Path

from receipt_gap_workflow.sources import hash_json

ROOT = Path(".receipt-gap")
PACKS = ROOT / "packs"  # what each simulate or trace job is to do
SHARDS = ROOT / "shards"  # what it made
STUDIES = ROOT / "studies"  # a study's plan, and its results until they are verified
DESIGNS = ROOT / "designs"
LOGS = ROOT / "logs"
FOLDERS = ROOT / "folders"  # what is remembered of each results folder

PART_HASHES = "hashes.json"  # in each folder that a collect job makes
DESIGN_TABLE = "designs.csv"
DESIGN_PARTS = 4


def name_for(*contents: object) -> str:
    """Return a file name that changes whenever any of these JSON values does."""
    return hash_json(contents)[:24]


def notes_on(out: Path) -> Path:
    """Return the folder that holds the receipt, the stamps and the lock of a results folder."""
    return FOLDERS / name_for(str(out.resolve()))
