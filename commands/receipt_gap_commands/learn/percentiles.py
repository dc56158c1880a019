"""Choosing the few percentiles through which a study's curve follows some samples."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

# What nothing shows is assumed to take this many times as long as the longest that it was seen to.
UNSEEN_FACTOR = 10
UNSEEN_PERCENTILE = 99.999
_MOST_PERCENTILES = 8
_CLOSE_ENOUGH = 0.04  # as a share of the time
_SHORTEST, _LONGEST = 1e-5, 1e5  # seconds, within which a study can draw
# Finer toward the tail, since that is what meets a timeout.
_CANDIDATES = np.round(
    np.concatenate([np.arange(1, 80), np.arange(80, 99, 0.2), np.arange(99, 99.995, 0.01)]), 2
)
_NORMAL_QUANTILES = np.array([NormalDist().inv_cdf(each / 100) for each in _CANDIDATES])


def fit_percentiles(seconds: Sequence[float]) -> dict[float, float]:
    """Return times by percentile. The last is assumed, and stands for all that are yet slower.

    A study joins percentiles by straight lines in log time against the normal quantile. Starting
    from the ends and the median, this adds whichever percentile those lines miss by the most.
    """
    clipped = np.clip(seconds, _SHORTEST, _LONGEST)
    rarest = 100 / (len(seconds) + 1)
    is_shown = np.abs(_CANDIDATES - 50) <= 50 - rarest
    percentiles, normal = _CANDIDATES[is_shown], _NORMAL_QUANTILES[is_shown]
    # The curve may pass a couple of samples to either side, so that it does not chase single ones.
    shares = np.clip([percentiles + offset * rarest for offset in (-2, 0, 2)], 0, 100) / 100
    lowest, times, highest = np.quantile(clipped, shares, method="inverted_cdf")
    middle = int(np.searchsorted(percentiles, 50))
    chosen = sorted({0, middle, len(times) - 1})
    while len(chosen) < _MOST_PERCENTILES:
        curve = np.exp(np.interp(normal, normal[chosen], np.log(times[chosen])))
        # Times far below the median matter little.
        misses = np.abs(curve - np.clip(curve, lowest, highest)) / (
            np.minimum(curve, times) + times[middle] / 4
        )
        if misses.max() < _CLOSE_ENOUGH:
            break
        chosen = sorted([*chosen, int(misses.argmax())])
    fitted = {float(percentiles[index]): float(times[index]) for index in chosen}
    return fitted | {UNSEEN_PERCENTILE: UNSEEN_FACTOR * float(clipped.max())}
