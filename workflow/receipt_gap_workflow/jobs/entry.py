"""What each rule runs: python -P entry.py JOB ARGUMENT...

It is run by its path, so that a job has the Snakefile's source and the caller's PYTHONPATH.
"""

import gc
import os
import sys
from importlib import import_module
from pathlib import Path


class Without:
    """pyarrow loads pandas if it can, and numba scipy, which takes longer than many jobs do."""

    def __init__(self, *packages: str) -> None:
        self._packages = packages

    def find_spec(self, name: str, *_: object) -> None:
        if name in self._packages:
            raise ModuleNotFoundError(f"this job runs without {name}", name=name)


if __name__ == "__main__":
    installed = Path(__file__).resolve().parents[2]
    if (checkout := installed.with_name("model")).is_dir():
        sys.path[:0] = [str(checkout), str(installed)]
    else:
        sys.path.append(str(installed))
    module, function = sys.argv[1].split(".")
    sys.meta_path.insert(
        0, Without("pandas", "scipy") if module == "computing" else Without("pandas")
    )
    # Loading numba makes a great many objects that are never garbage.
    gc.set_threshold(200_000)
    # A job has one core, so idle helper threads would only take time from other jobs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

    from receipt_gap_workflow.errors import reported

    with reported():
        getattr(import_module(f"receipt_gap_workflow.jobs.{module}"), function)(*sys.argv[2:])
    sys.stdout.flush()
    os._exit(0)  # every file is closed, and unloading numba takes a fifth of a second
