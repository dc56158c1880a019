"""The command that every rule runs: python -P entry.py RULE --PARAMETER VALUE...

It calls `run` in the module of jobs/ that has the rule's name. This file is run by its path, so
that a job has the Snakefile's source and the caller's PYTHONPATH.
"""

import gc
import os
import sys
from argparse import ArgumentParser
from collections.abc import Callable
from importlib import import_module
from inspect import signature
from pathlib import Path


class BlockedImports:
    """An import hook that hides packages.

    pyarrow loads pandas if it can, and numba loads scipy, which takes longer than many jobs do.
    """

    def __init__(self, *packages: str) -> None:
        self._packages = packages

    def find_spec(self, name: str, *_: object) -> None:
        """Refuse a hidden package, and leave any other to the usual finders."""
        if name in self._packages:
            raise ModuleNotFoundError(f"this job runs without {name}", name=name)


def parse_options(job: Callable[..., None], options: list[str]) -> dict[str, object]:
    """Read an option for each of the job's parameters, as the type that it is annotated with."""
    parser = ArgumentParser(job.__module__)
    for name, parameter in signature(job).parameters.items():
        option = f"--{name.replace('_', '-')}"
        if parameter.annotation == list[Path]:
            parser.add_argument(option, type=Path, nargs="*", required=True)
        else:
            parser.add_argument(option, type=parameter.annotation, required=True)
    return vars(parser.parse_args(options))


def main(rule: str, *options: str) -> None:
    """Run one job, and end the process."""
    installed = Path(__file__).resolve().parents[2]
    if (checkout := installed.with_name("model")).is_dir():
        sys.path[:0] = [str(checkout), str(installed)]
    else:
        sys.path.append(str(installed))
    hidden = ("pandas", "scipy") if rule in ("simulate", "trace") else ("pandas",)
    sys.meta_path.insert(0, BlockedImports(*hidden))
    # Loading numba, or a large plan, makes a great many objects that are never garbage.
    gc.set_threshold(200_000)
    # A job has one core, so idle helper threads would only take time from other jobs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

    from receipt_gap_workflow.errors import reported

    with reported():
        job = import_module(f"receipt_gap_workflow.jobs.{rule}").run
        job(**parse_options(job, list(options)))
    sys.stdout.flush()
    os._exit(0)  # every file is closed, and unloading numba takes a fifth of a second


if __name__ == "__main__":
    main(*sys.argv[1:])
