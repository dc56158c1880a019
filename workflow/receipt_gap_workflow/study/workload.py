"""Estimates of a study's work. They choose an engine and shape jobs, and never reach a result."""

from receipt_gap_workflow.study.layout import MAX_LISTED_RUNS
from receipt_gap_workflow.study.settings import Setting
from receipt_gap_workflow.study.study import Study

_SECONDS_PER_ROW = 1.5e-7  # to count and write the outcome of one run


def total_sends(study: Study) -> int:
    """Estimate the sends of all the study's runs."""
    sizes = (size for setting in study.settings for size in setting.sizes.values())
    return sum(size.likely_sends for size in sizes) * len(study.seeds)


def is_compiled(study: Study) -> bool:
    """Return whether the study is large enough to be worth loading numba for."""
    return total_sends(study) > study.model.worth_compiling


def _history_values_per_seed(setting: Setting) -> int:
    return sum(size.history_values for size in setting.sizes.values())


def total_history_values(study: Study) -> int:
    """Estimate the values in the trajectories and events of the seeds that the study keeps."""
    kept_seeds = sum(map(len, study.trajectories))
    return kept_seeds * sum(map(_history_values_per_seed, study.settings))


def seconds_per_seed(setting: Setting, compiled: bool) -> float:
    """Estimate the time to compute, count and write one seed's outcomes."""
    seconds = sum(
        _SECONDS_PER_ROW + (size.compiled_seconds if compiled else size.interpreted_seconds)
        for size in setting.sizes.values()
    )
    return 2 * seconds if setting.best_case else seconds


def history_seconds_per_seed(setting: Setting) -> float:
    """Estimate the time to compute and write one seed's trajectories and events."""
    return 2e-3 + 2.5e-7 * _history_values_per_seed(setting)


def disk_bytes(study: Study) -> int:
    """Estimate the size of the results and the cache together, as measured on the examples."""
    summaries = study.model.bytes_per_case * len(study.settings) * len(study.policy_names)
    listed = 500 * min(study.runs, MAX_LISTED_RUNS)
    return 12 * study.runs + total_history_values(study) // 2 + summaries + listed + 600_000
