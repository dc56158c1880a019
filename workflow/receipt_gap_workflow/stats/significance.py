"""Tests of whether a mean has changed, which stay strict when very many are made at once.

Each test gives a z-score: a difference, divided by its standard error. The error is measured
around the mean that both sides would share if nothing had changed. Unlike in Student's test, n
seeds can then never give a score much above the square root of n, however well they agree. So a
few seeds that happen to miss a rare retry storm prove nothing.
"""

from math import log, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from receipt_gap_workflow.stats.intervals import Evidence, mean_of, size_of

# The chance that noise alone makes any figure of a whole comparison look surely worse.
FALSE_ALARM_RATE = 0.001


class Sample(NamedTuple):
    """What a test needs to know of the independent jobs or seeds behind one figure."""

    mean: float
    variance: float
    size: float
    is_of_jobs: bool  # if not, each seed is one observation
    step: float  # how much one more event, such as a duplicate, would add to the mean


def sample_of(evidence: Evidence, is_of_jobs: bool, unit: float = 1) -> Sample:
    """Summarise the evidence on a figure, which is multiplied by `unit`."""
    size, mean = size_of(evidence.histogram), mean_of(evidence.histogram)
    variance = sum([(value - mean) ** 2 * times for value, times in evidence.histogram]) / size
    scale, independent = evidence.scale * unit, size / (evidence.pooled or 1)
    return Sample(mean * scale, variance * scale**2, independent, is_of_jobs, scale / size)


def as_jobs(of_seeds: Sample, jobs: int, ceiling: int) -> Sample:
    """Turn a sample of seeds into one of their independent jobs, which were not tallied singly.

    The jobs get the largest variance that both their ceiling and the seeds' spread allow.
    """
    from scipy.special import chdtri  # slow to load

    variance = of_seeds.mean * max(ceiling - of_seeds.mean, 0)
    if of_seeds.size > 1:
        squares = of_seeds.variance * of_seeds.size
        from_spread = jobs * squares / chdtri(of_seeds.size - 1, 1 - FALSE_ALARM_RATE)
        # Short runs can agree exactly by chance, so allow a Poisson count's variance at least.
        variance = min(variance, max(float(from_spread), of_seeds.mean))
    return of_seeds._replace(variance=variance, size=of_seeds.size * jobs, is_of_jobs=True)


def sure_score(tests: int) -> float:
    """Return the score that a change must reach to be sure, if so many tests are made.

    The tests share the false-alarm rate equally (Bonferroni's correction). Hoeffding's inequality
    bounds the chance of a paired score above z by exp(-z^2 / 2). For the unpaired score that is an
    approximation, whose false alarms are measured in docs/diff.md.
    """
    return sqrt(2 * log(tests / FALSE_ALARM_RATE))


def unpaired_score(before: Sample, after: Sample) -> float:
    """Return the z-score of the rise from one sample's mean to another's."""
    sides, size = (before, after), before.size + after.size
    shared_mean = sum(side.mean * side.size for side in sides) / size
    variances = [side.variance + (side.mean - shared_mean) ** 2 for side in sides]
    if before.is_of_jobs == after.is_of_jobs:
        # A small sample may have missed the rare events that a large one shows.
        pooled = (variances[0] * before.size + variances[1] * after.size) / size
        variances = [max(variance, pooled) for variance in variances]
    error = sqrt(variances[0] / before.size + variances[1] / after.size)
    return (after.mean - before.mean) / error if error else 0


def poisson_score(before: Sample, after: Sample) -> float:
    """Return the z-score that the rise would have if every event were independent of the rest."""
    events = before.mean / before.step + after.mean / after.step
    error = sqrt(events * before.step * after.step)
    return (after.mean - before.mean) / error if error else 0


def paired_score(before: NDArray[np.int64], after: NDArray[np.int64]) -> float:
    """Return the z-score of the rise in a count that both sides have for the same seeds."""
    rises = (after - before).tolist()
    error = sqrt(sum([rise * rise for rise in rises]))
    return sum(rises) / error if error else 0
