"""Fitting a layer's timeout and waits to measured times, for `probe-client` and `learn`.

Times are in seconds, and the results are written as a study's layer takes them.
"""

from collections.abc import Sequence
from statistics import median, quantiles

from receipt_gap_workflow.text import Json

_MAX_WAITS = 10
_FEWEST_FOR_JITTER = 10
_SCHEDULING_NOISE = 0.01  # Waits that differ by less than this are taken as equal.


def fit_timeout(durations: Sequence[float]) -> str:
    """Return the timeout that is implied by the durations of attempts that were given up."""
    return _duration(max(median(durations), 0.001))


def fit_waits(waits_by_retry: Sequence[Sequence[float]]) -> Json:
    """Return a layer's `waits`, or its `backoff` if the samples show jitter.

    The first item has the waits that were seen before first retries, and so on.
    """
    if not waits_by_retry:
        return {}
    medians = [median(waits) for waits in waits_by_retry[:_MAX_WAITS]]
    jitter = _jitter(waits_by_retry[0])
    if jitter == "none":
        return {"waits": [_duration(wait) for wait in medians]}
    mean_share = {"full": 0.5, "equal": 0.75}[jitter]
    backoff: Json = {"base": _duration(medians[0] / mean_share), "jitter": jitter}
    # With few second retries, the factor keeps the usual default of 2.
    if len(medians) > 1 and len(waits_by_retry[1]) >= _FEWEST_FOR_JITTER:
        backoff["factor"] = max(round(2 * medians[1] / medians[0]) / 2, 1)
    return {"backoff": backoff}


def _jitter(waits: Sequence[float]) -> str:
    """Name the jitter by the ratio of the quartiles, which is 1/3 if full and 5/7 if equal."""
    if len(waits) < _FEWEST_FOR_JITTER:
        return "none"
    lower, middle, upper = quantiles(waits)
    if upper - lower < _SCHEDULING_NOISE or lower > 0.85 * upper or not middle:
        return "none"
    return "full" if lower < 0.55 * upper else "equal"


def _duration(seconds: float) -> str:
    """Format a duration in whole milliseconds, to two significant figures."""
    milliseconds = float(f"{1000 * seconds:.2g}")
    return f"{round(milliseconds)}ms"
