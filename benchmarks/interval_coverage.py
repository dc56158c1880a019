"""How often the intervals for jobs that share state cover the truth, and pass a broken limit.

A study's true values come from one long run. Its first seeds are cut into disjoint samples, and
each sample is summarised as a run of those seeds would be, with stress runs of its own.
"""

import json
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from functools import reduce
from operator import add
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from measuring import FIRST_SEED, Figure
from receipt_gap_workflow.stats.estimator import samples_past
from receipt_gap_workflow.stats.evaluation import evaluate
from receipt_gap_workflow.stats.intervals import mean_of, quantiles, total_of
from receipt_gap_workflow.stats.simulation import method_of, outcome_blocks
from receipt_gap_workflow.study.study import Limit, Study
from receipt_gap_workflow.study.study_file import read_study

STUDIES: dict[str, Any] = yaml.safe_load(
    Path(__file__).with_name("coverage_studies.yaml").read_text()
)
RATES = ("duplicated_jobs", "missed", "stale_jobs", "unconfirmed", "confirmed", "attempts")
LEAST_COVERAGE, MOST_WRONG_PASSES = 0.9, 1 / 40
_BROKEN_BY = 1.2
_LONG_RUN = 4  # times as many seeds as all the samples have


class Coverage(NamedTuple):
    """Shares of a study's samples. The first two are those of the figure that does worst."""

    covered: float
    wrongly_passed: float
    near_collapse: float


def study_named(name: str) -> Study:
    """Read one of STUDIES."""
    given = STUDIES[name]
    document = {
        "name": name,
        "tick": "1ms",
        "seeds": {"first": FIRST_SEED, "count": given["seeds"]},
        "defaults": given["defaults"],
        "policies": [{"name": "policy", **given["policy"]}],
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "study.yaml").write_text(json.dumps(document))
        return read_study(Path(folder, "study.yaml"))


def _broken_limits(study: Study, seeds: range) -> dict[Limit, float]:
    """Return limits that a long run breaks by 20%, with the true value that each is judged on."""
    [setting], method = study.settings, method_of(study)._replace(compiled=True, lists_runs=False)
    blocks = outcome_blocks(setting, seeds, method, cross_check=False)
    [long_run] = reduce(add, (tally for _, tally in blocks)).policies
    assert long_run.jobs and study.tick
    truths = {}
    for rate in RATES:
        true_rate = total_of(long_run.histograms[rate].items()) / len(seeds) / setting.world.jobs
        if rate == "confirmed":
            truths[Limit(f"{rate}_per_job", "above", true_rate * _BROKEN_BY)] = true_rate
        else:
            truths[Limit(f"{rate}_per_job", "below", true_rate / _BROKEN_BY)] = true_rate
    # At least 1.2% of jobs take this long, where a limit on the 99th percentile allows 1%.
    latencies, unanswered = long_run.jobs.latencies, long_run.jobs.unanswered
    [ticks] = quantiles(latencies, [Fraction(988, 1000)], unanswered)
    ticks = max(latencies, default=0) if ticks is None else ticks
    limit = Limit("latency_p99_seconds", "below", float(ticks * study.tick))
    truths[limit] = mean_of(samples_past(limit, latencies, unanswered, study.tick).histogram)
    return truths


def coverage_of(name: str, samples: int) -> Coverage:
    """Measure one of STUDIES on this many samples."""
    study = study_named(name)
    [case], size = study.cases, len(study.seeds)
    truths = _broken_limits(study, range(FIRST_SEED, FIRST_SEED + _LONG_RUN * samples * size))
    study = replace(study, require=tuple(truths))
    uncovered, passed, near_collapse = Counter[str](), Counter[str](), 0
    for first in range(FIRST_SEED, FIRST_SEED + samples * size, size):
        summary = evaluate(case, range(first, first + size), study)
        assert summary.jobs and summary.require
        near_collapse += bool(summary.jobs.near_collapse)
        for judged in summary.require.limits:
            measure, truth = judged.limit.measure, truths[judged.limit]
            # The interval that is shown with a rate is never wider than the one that is judged.
            shown = summary.jobs.per_job.get(measure.removesuffix("_per_job"), judged)
            assert shown.ci95
            uncovered[measure] += not shown.ci95[0] <= truth <= shown.ci95[1]
            passed[measure] += judged.verdict == "meets"
    covered = samples - max(uncovered.values())
    return Coverage(covered / samples, max(passed.values()) / samples, near_collapse / samples)


def coverage() -> Iterator[Figure]:
    """Measure every study on 200 samples."""
    for name in STUDIES:
        covered, passed, near_collapse = (100 * share for share in coverage_of(name, 200))
        yield Figure(f"{name}: % covered", covered, at_least=100 * LEAST_COVERAGE)
        yield Figure(f"{name}: % wrongly passed", passed, at_most=100 * MOST_WRONG_PASSES)
        yield Figure(f"{name}: % close to collapse", near_collapse)
