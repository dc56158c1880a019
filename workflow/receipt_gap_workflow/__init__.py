"""What a Snakemake run needs, and reading its results from Python.

from receipt_gap_workflow import load_results, run_study
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from receipt_gap_workflow.notebook import Results, load_results, run_study

__all__ = ["Results", "load_results", "run_study"]


def __getattr__(name: str) -> Any:
    """They are loaded when first asked for, so that commands and jobs do without pandas."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from receipt_gap_workflow import notebook

    return getattr(notebook, name)
