"""Where the shipped files are, and hashes of the source that results depend on."""

import json
from hashlib import sha256
from pathlib import Path

import receipt_gap

PACKAGE = Path(__file__).resolve().parent
MODEL = Path(receipt_gap.__file__).resolve().parent
# A wheel carries copies of the files that a checkout has at its top level.
ROOT = PACKAGE / "bundled" if (PACKAGE / "bundled").is_dir() else PACKAGE.parents[1]
SNAKEFILE = ROOT / "Snakefile"
FROZEN_STUDY = ROOT / "config.yaml"
SCENARIOS = ROOT / "scenarios.json"


def hash_source(*paths: Path) -> str:
    """Line ends are read as LF, so that a Windows checkout has the same hash."""
    return sha256(b"".join(path.read_bytes().replace(b"\r\n", b"\n") for path in paths)).hexdigest()


def hash_json(value: object) -> str:
    return sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def source_hashes(with_lab: bool = True) -> dict[str, str]:
    hashes = {
        "model": hash_source(MODEL / "model.py"),
        "kernel": hash_source(MODEL / "kernel.py", MODEL / "lockstep.py"),
    }
    if with_lab:
        hashes["lab"] = hash_source(*sorted((MODEL / "boundary").glob("*.py")))
    return hashes


def hash_folder(folder: Path) -> str:
    kinds = (".py", ".html", ".css")
    return hash_source(*sorted(path for path in folder.rglob("*") if path.suffix in kinds))
