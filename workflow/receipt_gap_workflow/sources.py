"""Where the shipped files are, and hashes of the source that results depend on."""

import json
from hashlib import sha256
from pathlib import Path

import receipt_gap
from receipt_gap_workflow.errors import Failure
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
    """Hash text with its line ends read as LF, so that a Windows checkout has the same hash."""
    return sha256(content.replace(b"\r\n", b"\n")).hexdigest()


def hash_source(*paths: Path) -> str:
    """Hash the text of these files, joined in the order given."""
    return hash_text(b"".join(path.read_bytes() for path in paths))


def hash_json(value: object) -> str:
    """Hash a JSON value, whatever the order of its keys."""
    return sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def package_files(package: str) -> list[Path]:
    """Return the files of one of the model's packages, and all that they import."""
    modules = modules_in(MODEL)
    roots = (name for name, path in modules.items() if path.is_relative_to(MODEL / package))
    return imported_files(roots, modules)


def published_files() -> dict[str, list[Path]]:
    """Return the files that each of the published model's source hashes covers."""
    return {
        "model": [MODEL / "model.py"],  # which imports only the standard library
        "kernel": imported_files(["receipt_gap.published.kernel"], modules_in(MODEL)),
    }


def service_files() -> dict[str, list[Path]]:
    """Return the files that the service model's source hash covers."""
    return {"model": package_files("service")}


def source_hashes(files: dict[str, list[Path]], with_lab: bool = False) -> dict[str, str]:
    """Hash the source that a study's outcomes come from. This is provenance, and not proof."""
    if with_lab:
        files = files | {"lab": package_files("lab")}
    return {name: hash_source(*paths) for name, paths in files.items()}


def code_hash() -> str:
    """Hash all the source that any job runs, with the report's templates."""
    paths = (path for package in (MODEL, PACKAGE) for path in sorted(package.rglob("*")))
    return hash_source(*(path for path in paths if path.suffix in (".py", ".html", ".css")))


def shard_files() -> list[Path]:
    """Return the source files that a simulate or trace job can load."""
    modules = modules_in(MODEL, PACKAGE)
    # The package loads this only for a caller who asks for `load_results` or `run_study`.
    del modules["receipt_gap_workflow.notebook"]
    roots = ("pipeline.entry", "jobs.simulate", "jobs.trace")
    return imported_files((f"receipt_gap_workflow.{root}" for root in roots), modules)


def shard_code_hash() -> str:
    """Hash the source that computes a shard, so that no other edit discards cached shards."""
    return hash_source(*shard_files())


def require_unedited(planned_hash: str, present_hash: str) -> None:
    """Fail if the source is no longer what the run was planned with."""
    if present_hash != planned_hash:
        raise Failure("the source was edited during the run; run it again")
