"""Means, quantiles and 95% confidence intervals, from histograms of integer samples.

Sums are exact, and whatever a library returns is rounded to six figures before it is used. So no
figure depends on how the seeds were sharded, or on the last bits of a library.

The settings of a sweep often have equal histograms, so the costly functions are cached by value.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from functools import cache, lru_cache
from itertools import accumulate
from math import ceil, log, sqrt
from typing import NamedTuple

import numpy as np

Interval = tuple[float, float]
# Each value, in increasing order, with the number of samples that had it.
Histogram = tuple[tuple[int, int], ...]

CACHE_SIZE = 2**13

_TAIL = 0.025  # the chance that each end of an interval is wrong
_NORMAL_MULTIPLIER = 1.95996
_MOST_SEEDS = 10**12
_ENOUGH_TO_VARY = 10
# The betting interval mixes 21 bettors. Each bets a fixed share of its wealth on every sample.
_BET_SHARES = 0.5 ** np.arange(21)
_LOG_STARTING_WEALTH = np.log([1 / 2, *[1 / 40] * 20])
# Its margin is chosen from a geometric grid.
_STEPS_PER_HALVING, _HALVINGS = 256, 64


def _six_figures(value: float) -> float:
    return float(f"{value:.6g}")


def tidy(value: float) -> float:
    """Return a whole number as an int, so that it is written with no decimal point."""
    return int(value) if float(value).is_integer() else value


def twelve_figures(value: float) -> float:
    """Round away the noise of floating-point arithmetic."""
    return tidy(float(f"{value:.12g}"))


@lru_cache(maxsize=CACHE_SIZE)
def rounded(interval: Interval, scale: float = 1) -> Interval:
    """Multiply both ends by `scale`, and round them to twelve figures."""
    low, high = interval
    return twelve_figures(low * scale), twelve_figures(high * scale)


def histogram_of(counts: Mapping[int, int]) -> Histogram:
    """Sort and freeze a mapping from each value to its number of samples."""
    return tuple(sorted(counts.items()))


def zeros_and_ones(ones: int, samples: int) -> Histogram:
    """Return the histogram of samples that are each 0 or 1."""
    return (0, samples - ones), (1, ones)


def size_of(histogram: Histogram) -> int:
    """Return the number of samples."""
    return sum([times for _, times in histogram])


def total_of(histogram: Iterable[tuple[int, int]]) -> int:
    """Return the sum of the samples."""
    return sum([value * times for value, times in histogram])


def mean_of(histogram: Histogram) -> float:
    """Return the mean of the samples."""
    return total_of(histogram) / size_of(histogram)


def quantiles(
    counts: Mapping[int, int], shares: Iterable[Fraction], infinite: int = 0
) -> list[int | None]:
    """For each share, return the lowest value that at least that share of samples do not exceed.

    `infinite` is a number of further samples that exceed every value. A quantile that falls among
    those is None.
    """
    values = sorted(counts)
    samples_up_to = list(accumulate(map(counts.__getitem__, values)))
    samples = infinite + (samples_up_to[-1] if values else 0)
    results: list[int | None] = []
    for share in shares:
        rank = -(-share.numerator * samples // share.denominator)  # rounded up, in integers
        index = bisect_left(samples_up_to, rank)
        results.append(values[index] if index < len(values) else None)
    return results


def varies_enough(histogram: Histogram) -> bool:
    """Whether enough samples differ from the mode for Student's interval to be meaningful."""
    samples = size_of(histogram)
    differing = samples - max(times for _, times in histogram)
    return differing >= (_ENOUGH_TO_VARY if samples >= 2 * _ENOUGH_TO_VARY else 1)


@cache
def _t_multiplier(samples: int) -> float:
    from scipy.special import stdtrit  # slow to load, and most jobs never come here

    return _six_figures(stdtrit(samples - 1, 1 - _TAIL))


def student_interval(histogram: Histogram) -> Interval:
    """Return Student's t interval for the mean of two or more samples."""
    samples, total = size_of(histogram), total_of(histogram)
    squares = sum([value * value * times for value, times in histogram])
    error = sqrt((samples * squares - total * total) / (samples * samples * (samples - 1)))
    mean, margin = total / samples, _t_multiplier(samples) * error
    return mean - margin, mean + margin


@lru_cache(maxsize=CACHE_SIZE)
def exact_interval(count: int, samples: int) -> Interval:
    """Return the Clopper-Pearson interval for a share."""
    from scipy.special import betaincinv

    low = betaincinv(count, samples - count + 1, _TAIL) if count else 0.0
    high = betaincinv(count + 1, samples - count, 1 - _TAIL) if count < samples else 1.0
    return _rounded_share(low), _rounded_share(high)


def _rounded_share(share: float) -> float:
    if share < 0.99:
        return tidy(_six_figures(share))
    # Near 1, six figures would round a small chance of the opposite outcome to none.
    return tidy(round(1 - _six_figures(1 - share), 15))


@lru_cache(maxsize=CACHE_SIZE)
def distribution_free_interval(
    histogram: Histogram, floor: int, ceiling: int, repeats: int = 1, pooled: int | None = None
) -> Interval:
    """Return an interval that covers the mean of any distribution between these bounds.

    This is a betting confidence interval (Waudby-Smith and Ramdas). A candidate mean is rejected
    if bets against it, which would be fair if it were the true mean, grow forty-fold. By Markov's
    inequality the true mean is rejected with a chance of at most 2.5% on each side. Samples that
    can take only two values get the Clopper-Pearson interval, which is narrower.

    Each sample counts `repeats` times. If the samples are independent only in groups, such as the
    jobs of one seed, `pooled` is the size of a group, and each group counts as one sample.
    """
    floor = min(floor, histogram[0][0])
    ceiling = max(ceiling, floor + 1, histogram[-1][0])
    if ceiling - floor == 1 and pooled is None:
        at_ceiling = dict(histogram).get(ceiling, 0)
        low, high = exact_interval(at_ceiling * repeats, size_of(histogram) * repeats)
        return floor + low, floor + high
    weights = [
        (value, (times / pooled if pooled else times) * repeats)
        for value, times in histogram
        if times
    ]
    above = _margin(tuple([(ceiling - value, weight) for value, weight in weights]))
    below = _margin(tuple([(value - floor, weight) for value, weight in weights]))
    mean = _weighted_mean(weights)
    return max(mean - below, floor), min(mean + above, ceiling)


def _weighted_mean(samples: Sequence[tuple[int, float]]) -> float:
    total = sum([value * weight for value, weight in samples])
    return total / sum([weight for _, weight in samples])


@lru_cache(maxsize=CACHE_SIZE)
def _margin(distances: tuple[tuple[int, float], ...]) -> float:
    """Return how much nearer to a bound the true mean may be than the samples' mean.

    `distances` has each sample's distance from that bound, with its weight.
    """
    mean_distance = _weighted_mean(distances)
    if not mean_distance:
        return 0
    gaps, weights = np.array(distances, np.float64).T

    def margin_at(step: int) -> float:
        return _six_figures(mean_distance * 0.5 ** (step / _STEPS_PER_HALVING))

    def is_plausible(step: int) -> bool:
        payoffs = gaps / (mean_distance - margin_at(step)) - 1
        log_growth = np.log1p(_BET_SHARES[:, None] * payoffs) @ weights
        return bool(np.logaddexp.reduce(log_growth + _LOG_STARTING_WEALTH) < -log(_TAIL))

    steps = range(1, _STEPS_PER_HALVING * _HALVINGS)
    with np.errstate(divide="ignore", invalid="ignore"):  # a bettor may lose everything
        last_rejected = bisect_left(steps, True, key=is_plausible)
    return margin_at(last_rejected) if last_rejected else mean_distance


class Allowance(NamedTuple):
    """What an interval must allow for besides its samples, where harms may come in clusters."""

    below: float = 0  # how far an unseen run may lie under the lowest sample
    above: float = 0  # and how far over the highest
    one_job: int = 1  # the most that a single job can add to a sample
    variance: float | None = None  # of a sample, if there is only one and so it cannot show that


@lru_cache(maxsize=CACHE_SIZE)
def cluster_interval(
    histogram: Histogram, floor: int, ceiling: int, allowance: Allowance, repeats: int = 1
) -> Interval:
    """Return an interval for the mean of counts that come in clusters, some of them unseen.

    Each end is the upper limit of Fay and Feuer's gamma interval for a weighted sum of Poisson
    counts, which allows for one more cluster of the largest weight. The upper end counts up from
    the lowest sample, and the lower end counts down from the highest.

    Each sample counts `repeats` times.
    """
    lowest, highest, mean = histogram[0][0], histogram[-1][0], mean_of(histogram)
    floor, ceiling = min(floor, lowest), max(ceiling, highest)
    largest_rise = max(highest - mean + allowance.above, allowance.one_job, 1)
    largest_fall = max(mean - lowest + allowance.below, 1)
    size = size_of(histogram)
    samples = size * repeats
    if allowance.variance is None:
        squares = sum([(value - mean) ** 2 * times for value, times in histogram])
        # The variance is itself estimated, which Korn and Graubard allow for in this way.
        variance = squares / (size - 1) * (_t_multiplier(samples) / _NORMAL_MULTIPLIER) ** 2
    else:
        variance, lowest, highest = allowance.variance, floor, ceiling
    above = _gamma_margin((mean - lowest) * samples, variance * samples, largest_rise)
    below = _gamma_margin((highest - mean) * samples, variance * samples, largest_fall)
    return max(mean - below / samples, floor), min(mean + above / samples, ceiling)


def _gamma_margin(total: float, variance: float, largest: float) -> float:
    """Return how far Fay and Feuer's upper limit lies above a total that has this variance."""
    from scipy.special import gammaincinv

    # A sum of clusters is never below its standard deviation. If it were, the gamma distribution
    # would be so skewed that its limit fell as the variance grew.
    total = max(total, sqrt(variance))
    mean, variance = total + largest, variance + largest**2
    return _six_figures(gammaincinv(mean**2 / variance, 1 - _TAIL) * variance / mean - total)


class Evidence(NamedTuple):
    """Independent samples from 0 to `ceiling`, whose mean times `scale` estimates a figure."""

    histogram: Histogram
    ceiling: int
    scale: float = 1
    pooled: int | None = None  # as in distribution_free_interval
    allowance: Allowance | None = None  # given if jobs share state, and the system has headroom

    def interval(self, repeats: int = 1) -> Interval:
        """Return the interval that a limit is judged on, if each sample came `repeats` times."""
        histogram, ceiling = self.histogram, self.ceiling
        if self.allowance:
            interval = cluster_interval(histogram, 0, ceiling, self.allowance, repeats)
        else:
            interval = distribution_free_interval(histogram, 0, ceiling, repeats, self.pooled)
        return rounded(interval, self.scale)


def seeds_for(is_enough: Callable[[int], bool], seeds: int) -> int | None:
    """Estimate how many seeds would be enough, if more seeds were like the ones that were run.

    `is_enough` is given a multiple of `seeds`. None means that no feasible number is enough.
    """
    multiples = _feasible_multiples(seeds)
    index = bisect_left(multiples, True, key=is_enough)
    return seeds * multiples[index] if index < len(multiples) else None


@lru_cache(maxsize=16)
def _feasible_multiples(seeds: int) -> list[int]:
    return [ceil(1.1**step) for step in range(1, 300) if seeds * 1.1**step < _MOST_SEEDS]


@lru_cache(maxsize=CACHE_SIZE)
def seeds_needed(histogram: Histogram, floor: int, ceiling: int) -> int | None:
    """Estimate how many seeds would make the distribution-free interval useful.

    It is useful if it spans at most a tenth of the possible range. None means that it already is.
    """
    possible_range = max(ceiling, histogram[-1][0]) - min(floor, histogram[0][0])

    def is_useful(repeats: int) -> bool:
        low, high = distribution_free_interval(histogram, floor, ceiling, repeats, None)
        return 10 * (high - low) <= possible_range

    return None if is_useful(1) else seeds_for(is_useful, size_of(histogram))
