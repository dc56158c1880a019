"""Where the shipped files are, and hashes of the source that results depend on."""

import json
from hashlib import sha256
from pathlib import Path

import receipt_gap
from receipt_gap_workflow.imports import imported_files, modules_in

PACKAGE = Path(__file__).resolve().parent
MODEL = Path(receipt_gap.__file__).resolve().parent
# A wheel carries copies of the files that a checkout has at its top level.
ROOT = PACKAGE / "bundled" if (PACKAGE / "bundled").is_dir() else PACKAGE.parents[1]
SNAKEFILE = ROOT / "Snakefile"
FROZEN_STUDY = ROOT / "config.yaml"
SCENARIOS = ROOT / "scenarios.json"
# Of the original experiment's 2,560 outcomes. No other earns the words "the published ones".
PUBLISHED_DIGEST = "ed93916b2cd7e5286b636e4a97d16b08c16ac6969a630accd88a01ce42ac5eea"


def hash_text(content: bytes) -> str:
    """Line ends are read as LF, so that a Windows checkout has the same hash."""
    return sha256(content.replace(b"\r\n", b"\n")).hexdigest()


def hash_source(*paths: Path) -> str:
    return hash_text(b"".join(path.read_bytes() for path in paths))


def hash_json(value: object) -> str:
    return sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def source_files(has_clock: bool, with_lab: bool) -> dict[str, list[Path]]:
    """The files that each of a study's source hashes covers."""
    modules = modules_in(MODEL)

    def package_and_its_imports(package: str) -> list[Path]:
        roots = (name for name, path in modules.items() if path.is_relative_to(MODEL / package))
        return imported_files(roots, modules)

    if has_clock:
        files = {"model": package_and_its_imports("service")}
    else:
        files = {
            "model": [MODEL / "model.py"],  # which imports only the standard library
            "kernel": imported_files(["receipt_gap.published.kernel"], modules),
        }
    if with_lab:
        files["lab"] = package_and_its_imports("lab")
    return files


def source_hashes(has_clock: bool, with_lab: bool) -> dict[str, str]:
    """Of the source that a study's outcomes come from. They are provenance, and prove nothing."""
    files = source_files(has_clock, with_lab)
    return {name: hash_source(*paths) for name, paths in files.items()}


def code_hash() -> str:
    """Of everything that any job runs."""
    kinds = (".py", ".html", ".css")
    found = (sorted(p for p in top.rglob("*") if p.suffix in kinds) for top in (MODEL, PACKAGE))
    return hash_source(*(path for paths in found for path in paths))
