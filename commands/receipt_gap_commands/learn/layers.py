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
from receipt_gap_commands.learn.spans import (
    CANCELLED,
    ERROR,
    INNER_TIMEOUT,
    REFUSED,
    REJECTED,
    TIMED_OUT,
    UNAVAILABLE,
)
from receipt_gap_commands.retry_fitting import fit_timeout, fit_waits
from receipt_gap_workflow.text import Json

ASSUMED_ATTEMPTS = 3
_SHORTEST_WAIT = 0.001
_ANSWERS = {
    TIMED_OUT: "timeout",
    INNER_TIMEOUT: "timeout",
    UNAVAILABLE: "unavailable",
    REFUSED: "unavailable",
    ERROR: "error",
}
_FAILURES = tuple(dict.fromkeys(_ANSWERS.values()))


class FittedLayer(NamedTuple):
    """One retrying layer."""

    sender: str  # empty if it has no spans
    calls_by_attempts: Counter[int]
    attempts: int
    # Whether a call used up its attempts, or some were retried but none did, or none was retried.
    attempts_basis: Literal["measured", "at least", "unseen"]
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
    timeouts = _settle_timeouts(samples)
    calls_by_attempts = Counter(map(len, samples.other_calls))
    calls_by_attempts += Counter({1: len(samples.answered_at_once)})
    most = max(calls_by_attempts)
    retried, waits = set(), defaultdict(list)
    for call in (call for call in samples.other_calls if len(call) > 1):
        for number, (attempt, following) in enumerate(pairwise(call)):
            retried.add(_ANSWERS.get(attempt.outcome))
            waits[number].append(max(following.start - attempt.end, 0))
    endings = {(call[-1].outcome, len(call)) for call in samples.other_calls}
    failed = {(_ANSWERS[outcome], count) for outcome, count in endings if outcome in _ANSWERS}
    # Any failure is taken to be retried, unless it was seen to end a call with attempts left.
    final = {answer for answer, count in failed if count < most or most == 1} - retried
    retry_on = [answer for answer in _FAILURES if answer not in final or seen.hides_retries]
    has_waits = any(median(each) >= _SHORTEST_WAIT for each in waits.values())
    basis: Literal["measured", "at least", "unseen"]
    if not retry_on or any(answer in retried and count == most for answer, count in failed):
        attempts, basis = most, "measured"
    else:
        attempts, basis = max(most + 1, ASSUMED_ATTEMPTS), "at least" if most > 1 else "unseen"
    return FittedLayer(
        samples.sender,
        calls_by_attempts,
        attempts,
        basis,
        fit_timeout(timeouts) if timeouts else None,
        len(timeouts),
        not samples.has_own_spans or seen.attempts_shown == "counted",
        fit_waits(list(waits.values())) if has_waits else {},
        retry_on if 0 < len(retry_on) < len(_FAILURES) else None,
        any(outcome is CANCELLED for outcome, _ in endings),
    )


def _settle_timeouts(samples: LayerSamples) -> list[float]:
    """Return the durations of the attempts that the timeout ended, and correct the attempts.

    One that was given up far sooner than others were answered had its connection broken.
    """
    attempts = [attempt for call in samples.other_calls for attempt in call]
    given_up = [attempt for attempt in attempts if attempt.outcome is TIMED_OUT]
    if not given_up:
        return []
    answered = [each.end - each.start for each in attempts if each.outcome <= REJECTED]
    answered += samples.answered_at_once
    slow_answer = float(np.quantile(answered or [0], 0.99))
    shortest = 0.8 * slow_answer
    if not samples.has_own_spans and median(a.end - a.start for a in given_up) <= slow_answer:
        shortest = inf  # Only a retry suggests that these timed out, and most were not slow.
    for attempt in given_up:
        if attempt.end - attempt.start < shortest:
            attempt.outcome = UNAVAILABLE
    timed_out = [attempt for attempt in given_up if attempt.outcome is TIMED_OUT]
    if timed_out and not samples.has_own_spans:
        # These run on into the wait that follows, so only the shortest are near the timeout.
        timeout = float(np.quantile([each.end - each.start for each in timed_out], 0.1))
        for attempt in timed_out:
            attempt.end = attempt.start + timeout
    return [attempt.end - attempt.start for attempt in timed_out]
