"""Finding the source files that a module imports, without running it."""

import re
from collections.abc import Iterable, Iterator
from importlib.util import resolve_name
from pathlib import Path

# Parsing each file would take many times as long. The linter keeps an import at the start of its
# line, and a test holds this pattern to Python's parser on all of the source.
_IMPORT = re.compile(r"\n *(?:from ([\w.]+) )?import (\([^)]*\)|.+)")
_COMMENT = re.compile(r"#.*")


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
