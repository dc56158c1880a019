"""Fitting the retrying layers of one link to the attempts that were seen."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise
from math import inf
from statistics import median
from typing import Literal, NamedTuple

import numpy as np

from receipt_gap_commands.learn.calls import LayerSamples
from receipt_gap_commands.learn.jobs import Observation
from receipt_gap_commands.learn.spans import FAILED, Outcome
from receipt_gap_commands.retry_fitting import fit_timeout, fit_waits
from receipt_gap_workflow.text import Json

ASSUMED_ATTEMPTS = 3
_SHORTEST_WAIT = 0.001
# The word in a study's `retry_on` for each outcome that a layer may retry.
_FAILURE_OF = {
    Outcome.TIMED_OUT: "timeout",
    Outcome.INNER_TIMEOUT: "timeout",
    Outcome.UNAVAILABLE: "unavailable",
    Outcome.REFUSED: "unavailable",
    Outcome.ERROR: "error",
}
_FAILURES = tuple(dict.fromkeys(_FAILURE_OF.values()))

# Whether a call used up its attempts, or some were retried but none did, or none was retried.
AttemptsBasis = Literal["measured", "at least", "unseen"]


class FittedLayer(NamedTuple):
    """One retrying layer."""

    sender: str  # empty if it has no spans
    calls_by_attempts: Counter[int]
    attempts: int
    attempts_basis: AttemptsBasis
    timeout: str | None
    timeouts_seen: int
    is_timeout_implied: bool  # rather than timed by the sender
    waits: Json  # its `waits` or its `backoff`
    retry_on: list[str] | None  # None for every failure
    stops_when_abandoned: bool

    @property
    def retries(self) -> int:
        """How many retries were seen."""
        return sum((attempts - 1) * calls for attempts, calls in self.calls_by_attempts.items())


def fit_layers(samples: Iterable[LayerSamples], seen: Observation) -> list[FittedLayer]:
    """Return the layers that retried or timed out, outermost first, or else the one that might."""
    layers = [_fit(layer, seen) for layer in sorted(samples, key=lambda s: s.depth)]
    active = [layer for layer in layers if layer.retries or layer.timeout]
    return active or [layer for layer in layers if layer.sender][:1]


def _fit(samples: LayerSamples, seen: Observation) -> FittedLayer:
    timeouts = _correct_timeouts(samples)
    calls_by_attempts = Counter(map(len, samples.other_calls))
    calls_by_attempts += Counter({1: len(samples.answered_at_once)})
    most_attempts = max(calls_by_attempts)
    retried, waits = set(), defaultdict(list)
    for call in samples.other_calls:
        for number, (attempt, following) in enumerate(pairwise(call)):
            retried.add(_FAILURE_OF.get(attempt.outcome))
            waits[number].append(max(following.start - attempt.end, 0))
    endings = {(call[-1].outcome, len(call)) for call in samples.other_calls}
    failed = {(_FAILURE_OF[outcome], count) for outcome, count in endings if outcome in _FAILURE_OF}
    # Any failure is taken to be retried, unless it was seen to end a call with attempts left.
    final = {failure for failure, count in failed if count < most_attempts or count == 1} - retried
    retry_on = [failure for failure in _FAILURES if failure not in final or seen.hides_retries]
    has_waits = any(median(each) >= _SHORTEST_WAIT for each in waits.values())
    basis: AttemptsBasis
    if not retry_on or any((failure, most_attempts) in failed for failure in retried):
        attempts, basis = most_attempts, "measured"
    else:
        attempts = max(most_attempts + 1, ASSUMED_ATTEMPTS)
        basis = "at least" if most_attempts > 1 else "unseen"
    return FittedLayer(
        sender=samples.sender,
        calls_by_attempts=calls_by_attempts,
        attempts=attempts,
        attempts_basis=basis,
        timeout=fit_timeout(timeouts) if timeouts else None,
        timeouts_seen=len(timeouts),
        is_timeout_implied=not samples.has_own_spans or seen.attempts_shown == "counted",
        waits=fit_waits(list(waits.values())) if has_waits else {},
        retry_on=retry_on if 0 < len(retry_on) < len(_FAILURES) else None,
        stops_when_abandoned=any(outcome is Outcome.CANCELLED for outcome, _ in endings),
    )


def _correct_timeouts(samples: LayerSamples) -> list[float]:
    """Return the durations of the attempts that the timeout ended, and correct the attempts.

    One that was given up far sooner than others were answered had its connection broken.
    """
    attempts = [attempt for call in samples.other_calls for attempt in call]
    given_up = [attempt for attempt in attempts if attempt.outcome is Outcome.TIMED_OUT]
    if not given_up:
        return []
    answered = [each.seconds for each in attempts if each.outcome not in FAILED]
    answered += samples.answered_at_once
    slow_answer = float(np.quantile(answered or [0], 0.99))
    shortest = 0.8 * slow_answer
    if not samples.has_own_spans and median(a.seconds for a in given_up) <= slow_answer:
        shortest = inf  # Only a retry suggests that these timed out, and most were not slow.
    for attempt in given_up:
        if attempt.seconds < shortest:
            attempt.outcome = Outcome.UNAVAILABLE
    timed_out = [attempt for attempt in given_up if attempt.outcome is Outcome.TIMED_OUT]
    if timed_out and not samples.has_own_spans:
        # These run on into the wait that follows, so only the shortest are near the timeout.
        timeout = float(np.quantile([each.seconds for each in timed_out], 0.1))
        for attempt in timed_out:
            attempt.end = attempt.start + timeout
    return [attempt.seconds for attempt in timed_out]
