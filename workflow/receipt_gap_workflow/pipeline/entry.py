"""What each rule runs: python -P entry.py JOB ARGUMENT...

It is run by its path, so that a job has the Snakefile's source and the caller's PYTHONPATH.
"""

import gc
import os
import sys
from importlib import import_module
from pathlib import Path


class WithoutPandas:
    """No job needs pandas, but pyarrow loads it if it can, which takes longer than many jobs do."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("jobs run without pandas", name=name)


if __name__ == "__main__":
    installed = Path(__file__).resolve().parents[2]
    if (checkout := installed.with_name("model")).is_dir():
        sys.path[:0] = [str(checkout), str(installed)]
    else:
        sys.path.append(str(installed))
    sys.meta_path.insert(0, WithoutPandas())
    # Loading numba makes a great many objects that are never garbage.
    gc.set_threshold(200_000)
    # A job has one core, so idle helper threads would only take time from other jobs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

    from receipt_gap_workflow.errors import reported

    with reported():
        module, function = sys.argv[1].split(".")
        getattr(import_module(f"receipt_gap_workflow.pipeline.{module}"), function)(*sys.argv[2:])
    sys.stdout.flush()
    os._exit(0)  # every file is closed, and unloading numba takes a fifth of a second
