"""From tallies to typed summaries, and `evaluate`, which also does the simulating."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from operator import add

from receipt_gap.model import RANGES
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.stats.best_case import (
    comparison_of_both,
    summary_of_both,
    what_files_leave_open,
)
from receipt_gap_workflow.stats.estimator import Estimator, paired_difference
from receipt_gap_workflow.stats.intervals import histogram_of
from receipt_gap_workflow.stats.service_estimator import ServiceEstimator
from receipt_gap_workflow.stats.simulation import Method, outcome_blocks
from receipt_gap_workflow.stats.summary import CaseSummary, Comparison, SettingSummary
from receipt_gap_workflow.stats.tally import Tally
from receipt_gap_workflow.study import limits
from receipt_gap_workflow.study.runs import Block
from receipt_gap_workflow.study.settings import Case, ServiceCase, Setting
from receipt_gap_workflow.study.study import Study


def evaluate(case: Case, seeds: range, study: Study | None = None) -> CaseSummary:
    """Simulate one case in this process, and return its summary.

    The summary equals the one that a full run on the same seeds would give. Nothing is written, and
    Snakemake is not started. The first call loads the compiled engine, and after that a small case
    takes a few milliseconds. To stay that cheap, it leaves out the comparison with the interpreted
    engine that a full run makes.

    Args:
        case: One policy in one setting. It may be one of `study.cases`, or a changed copy of one.
        seeds: Consecutive seeds. Cases that are given the same seeds get the same random draws.
        study: The study that the case comes from, whose limits are then judged. Its seeds and its
            other settings are not used. A case from a stored folder of format 2 needs it, since
            only its study knows the length of its tick.

    Raises:
        InputError: The seeds are out of range, or the case is one that a run would refuse.

    Example:
        >>> from pathlib import Path
        >>> from receipt_gap_workflow.study.study_file import read_study
        >>> study = read_study(Path("examples/outbox.yaml"))
        >>> summaries = [evaluate(case, range(9001, 9003)) for case in study.cases]
        >>> missed = [summary.jobs.per_job["missed"].mean for summary in summaries]
    """
    study = study_of_one_case(case, seeds, study)
    tallies = (tally for _, tally in blocks_of_one_case(study))
    return summarise_setting(study, study.settings[0], reduce(add, tallies)).cases[0]


def study_of_one_case(case: Case, seeds: range, study: Study | None = None) -> Study:
    """Return the study that has this case alone, on these seeds, unless a run would refuse it."""
    last_seed = RANGES["seed"][1]
    if not seeds or seeds.step != 1 or seeds[0] < 0 or seeds[-1] > last_seed:
        raise InputError(f"seeds must be consecutive numbers from 0 to {last_seed:,}, not {seeds}")
    setting = replace(case.setting, policies=(case.policy,))  # type: ignore[arg-type]
    if problem := limits.seeds_problem(setting, seeds) or limits.run_problem(setting.cases[0]):
        raise InputError(problem)
    if study is None:
        study = Study("", setting.tick, seeds, (setting,))
    return replace(study, seeds=seeds, settings=(setting,), compare=())


def blocks_of_one_case(study: Study) -> Iterator[tuple[Block, Tally]]:
    """Simulate a study of one case in this process, and yield each block with its tally."""
    method = Method(compiled=True, values=study.values, pairs=(), lists_runs=False, steps=1)
    return outcome_blocks(study.settings[0], study.seeds, method, cross_check=False)


def summarise_setting(
    study: Study, setting: Setting, tally: Tally, compiled: bool = True
) -> SettingSummary:
    """Summarise each policy and each compared pair, from the tally of all the study's seeds.

    This makes the stress runs of headroom.py, where they are needed. Unless `compiled`, those of a
    small study are interpreted, which gives the same result without loading numba.
    """
    estimators = estimators_of(study, setting, tally, compiled)
    comparisons = _comparisons(study, tally, estimators)
    if tally.best_case and (fastest := setting.best_case):
        best = estimators_of(study, fastest, tally.best_case, compiled)
        left_open = what_files_leave_open(study, setting)
        cases = [summary_of_both(*both, left_open) for both in zip(estimators, best, strict=True)]
        best_comparisons = _comparisons(study, tally.best_case, best)
        comparisons = list(map(comparison_of_both, comparisons, best_comparisons))
    else:
        cases = [estimator.summary() for estimator in estimators]
    return SettingSummary(tuple(cases), tuple(comparisons), tally.runs, tally.values_sha256)


def estimators_of(
    study: Study, setting: Setting, tally: Tally, compiled: bool = True
) -> list[Estimator]:
    """Return an estimator for each of the setting's policies."""
    estimators: list[Estimator] = []
    for position, counts in enumerate(tally.policies):
        case = setting.cases[position]
        if isinstance(case, ServiceCase):
            estimators.append(ServiceEstimator(study, case, counts, compiled))
        else:
            estimators.append(Estimator(study, case, counts))
    return estimators


def _comparisons(study: Study, tally: Tally, estimators: list[Estimator]) -> list[Comparison]:
    by_policy = dict(zip(study.policy_names, estimators, strict=True))
    comparisons = []
    for (first, second), by_measure in zip(study.compare, tally.pairs, strict=True):
        pair = by_policy[first], by_policy[second]
        differences = {
            measure: paired_difference(measure, histogram_of(counts), *pair)
            for measure, counts in by_measure.items()
        }
        comparisons.append(Comparison(first, second, differences))
    return comparisons
