"""Where the shipped files are, and hashes of the source that results depend on."""

import json
import re
from collections.abc import Iterable, Iterator
from hashlib import sha256
from importlib.util import resolve_name
from pathlib import Path

import receipt_gap
from receipt_gap_workflow.errors import Failure

PACKAGE = Path(__file__).resolve().parent
MODEL = Path(receipt_gap.__file__).resolve().parent
# A wheel carries copies of the files that a checkout has at its top level.
ROOT = PACKAGE / "bundled" if (PACKAGE / "bundled").is_dir() else PACKAGE.parents[1]
SNAKEFILE = ROOT / "Snakefile"
FROZEN_STUDY = ROOT / "config.yaml"
SCENARIOS = ROOT / "scenarios.json"
# Of the original experiment's 2,560 outcomes. No other earns the words "the published ones".
PUBLISHED_DIGEST = "ed93916b2cd7e5286b636e4a97d16b08c16ac6969a630accd88a01ce42ac5eea"
# Parsing each file would take many times as long. The linter keeps an import at the start of its
# line, and a test holds this pattern to Python's parser on all of the source.
_IMPORT = re.compile(r"\n *(?:from ([\w.]+) )?import (\([^)]*\)|.+)")
_COMMENT = re.compile(r"#.*")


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


def modules_in(*packages: Path) -> dict[str, Path]:
    """Return the source file of each module in these top-level packages, by its full name."""
    modules = {}
    for package in packages:
        for path in package.rglob("*.py"):
            parts = path.with_suffix("").parts[len(package.parts) - 1 :]
            modules[".".join(parts).removesuffix(".__init__")] = path
    return modules


def imported_files(roots: Iterable[str], modules: dict[str, Path]) -> list[Path]:
    """Return the files of the root modules and of all that they can import, by module name.

    Imports inside functions or under TYPE_CHECKING count, and so does the `__init__.py` of each
    package on the way. A call to `import_module` is not seen, so the module that it loads must be a
    root, or be imported under TYPE_CHECKING as well. An import of anything that is not in `modules`
    is not followed, so a caller can leave out a module that it knows is never loaded.
    """
    pending, reached = list(roots), set[str]()
    while pending:
        name = pending.pop()
        if name in reached:
            continue
        reached.add(name)
        path, parent = modules[name], name.rpartition(".")[0]
        package = name if path.name == "__init__.py" else parent
        names = imported_names(path.read_text("utf-8"), package)
        pending += [other for other in (parent, *names) if other in modules]
    return [modules[name] for name in sorted(reached)]


def imported_names(source: str, package: str) -> Iterator[str]:
    """Yield each name that may be a module which the source imports.

    `from a import b` gives both `a` and `a.b`. Relative imports are resolved against `package`.
    """
    for origin, listed in _IMPORT.findall("\n" + _COMMENT.sub("", source)):
        names = [item.split()[0] for item in listed.strip("()").split(",") if item.strip()]
        if origin:
            module = resolve_name(origin, package)
            yield module
            yield from (f"{module}.{name}" for name in names)
        else:
            yield from names
