"""Fitting each service: its calls and their order, its own work, and its failures."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil
from statistics import NormalDist, mean, median, median_high
from typing import NamedTuple

import numpy as np

from receipt_gap.service.graph import MAX_CALLS
from receipt_gap.service.spec import MAX_SERVICES
from receipt_gap_commands.learn.calls import Call, Link, Observer, Run
from receipt_gap_commands.learn.jobs import Observation
from receipt_gap_commands.learn.layers import FittedLayer, fit_layers
from receipt_gap_commands.learn.spans import FAILED, GAVE_UP, OK, REFUSED, Kind, Operation, Outcome

_FAILED_ANSWERS = (Outcome.UNAVAILABLE, Outcome.ERROR)  # even if the handler itself succeeded
_SAMPLE_SIZE = 500  # This many runs are enough to show what is usual.
_MOST_AT_ONCE = 4  # calls of one callee that are written side by side

# Work whose end was not seen is assumed to take this many times as long as was seen.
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


class Share(NamedTuple):
    """How often something was seen."""

    times: int
    of: int


class FittedCall(NamedTuple):
    """A handler's calls of one operation."""

    callee: Operation
    made: Share  # of the handler's runs that succeeded
    calls_per_run: int  # in a usual run that makes any
    at_once: int
    is_async: bool  # whether the handler goes on without waiting
    survived: Share  # of the runs in which it failed, those that still succeeded

    @property
    def is_optional(self) -> bool:
        """Whether the handler usually goes on when this call fails."""
        return 2 * self.survived.times > self.survived.of

    @property
    def rounds(self) -> int:
        """How many times in a row it is made."""
        return ceil(self.calls_per_run / self.at_once)


@dataclass
class Stage:
    """Calls that run side by side, for equal rounds. A stage with none is the handler's work."""

    calls: list[FittedCall] = field(default_factory=list)
    errors: Share = Share(0, 0)  # the handler's own, after this stage


class FittedService(NamedTuple):
    """One operation, as a study's service."""

    operation: Operation
    is_traced: bool  # whether it has spans of its own
    work: dict[float, float]  # seconds by percentile
    cut_off: Share  # of the samples of work, those whose true length nothing shows
    refused: Share
    fails_as_unavailable: bool
    stages: list[Stage]  # The first is its own work.


class System(NamedTuple):
    """All that a study is written from."""

    services: list[FittedService]  # The first is the entry point.
    layers: dict[Link, list[FittedLayer]]  # for every link, even one that the services leave out
    writes_left_out: list[Operation]  # for a cycle of calls, or for the limits of a study

    @property
    def only_reads(self) -> bool:
        """Whether none of the services writes."""
        return all(service.operation.is_read for service in self.services)


def fit_system(seen: Observation, samples: Observer) -> System:
    """Fit the entry point and all that it calls."""
    # This comes first, since it corrects the outcomes of the attempts.
    layers = {link: fit_layers(each.values(), seen) for link, each in samples.layers.items()}
    planner = _Planner(samples)
    planner.plan(seen.entry, ())
    services = [_fit(each, samples.runs[each], stages) for each, stages in planner.stages.items()]
    return System(services, layers, list(planner.writes_left_out))


class _Planner:
    """Decides which calls each handler makes, within the limits of a study."""

    def __init__(self, samples: Observer) -> None:
        self.stages: dict[Operation, list[Stage]] = {}
        self.writes_left_out: dict[Operation, None] = {}
        self._runs, self._calls_left = samples.runs, MAX_CALLS
        self._callees = defaultdict[Operation | None, list[Operation]](list)
        for caller, callee in samples.layers:
            self._callees[caller].append(callee)
        # The operations that write, or lead to one that does.
        self._writers: set[Operation | None] = set()
        reached: set[Operation | None] = {each for each in samples.runs if not each.is_read}
        while not reached <= self._writers:
            self._writers |= reached
            reached = {caller for caller, callee in samples.layers if callee in self._writers}

    def plan(self, operation: Operation, callers: tuple[Operation, ...]) -> None:
        """Plan a handler, and then those that it calls."""
        self.stages[operation] = [Stage()]
        if not self._callees[operation]:
            return
        callers, runs = (*callers, operation), self._runs[operation]
        runs_by_callee = defaultdict(list)
        for run in runs:
            for callee in {call.callee for call in run.calls}:
                runs_by_callee[callee].append(run)
        succeeded = sum(run.is_traced and run.outcome is OK for run in runs)
        kept, samples = [], {}
        for callee in sorted(self._callees[operation], key=lambda each: each not in self._writers):
            calling = runs_by_callee[callee]
            complete = [run for run in calling if run.outcome is OK] or calling
            samples[callee] = complete[:: len(complete) // _SAMPLE_SIZE + 1]
            call = _fit_call(callee, calling, samples[callee], succeeded)
            # The model has no branches. A rare read joins the handler's own work, and in the worse
            # case a rare write is made every time.
            if callee not in self._writers and 2 * call.made.times < call.made.of:
                continue
            is_full = callee not in self.stages and len(self.stages) == MAX_SERVICES
            if callee in callers or is_full or call.at_once > self._calls_left:
                if callee in self._writers:
                    self.writes_left_out[callee] = None
                continue
            self._calls_left -= call.at_once
            kept.append(call)
            if callee not in self.stages:
                self.plan(callee, callers)
        self.stages[operation] += _in_stages(kept, samples)


def _fit_call(callee: Operation, runs: list[Run], sample: list[Run], succeeded: int) -> FittedCall:
    """Fit the calls of one callee, from the runs that made any and a sample of those runs."""
    calls = [run.calls_to(callee) for run in sample]
    failed = [r for r in runs if any(c.callee == callee and c.has_failed for c in r.calls)]
    is_async = mean(_is_async(each[0], run) for each, run in zip(calls, sample, strict=True)) > 0.5
    at_once = 1 if is_async else median_high(map(_most_at_once, calls))
    return FittedCall(
        callee,
        Share(sum(run.outcome is OK for run in runs), succeeded),
        median_high(map(len, calls)),
        min(at_once, _MOST_AT_ONCE),
        is_async,
        Share(sum(run.outcome not in FAILED for run in failed), len(failed)),
    )


def _is_async(call: Call, run: Run) -> bool:
    """Return whether the run went on without waiting for the callee's work."""
    if call.spans[0].kind is Kind.PRODUCER:
        return call.runs[0].is_traced
    return call.spans[0].kind is Kind.CLIENT and call.end > run.span.end + 0.001


def _overlap(one: Call, other: Call) -> bool:
    """Return whether they overlap by more than the rounding of a clock would explain."""
    shared = min(one.end, other.end) - max(one.start, other.start)
    return shared > 0.25 * min(one.end - one.start, other.end - other.start)


def _most_at_once(calls: list[Call]) -> int:
    first = calls[: 2 * _MOST_AT_ONCE]
    return max(1 + sum(_overlap(a, b) for a in first[:index]) for index, b in enumerate(first))


def _in_stages(calls: list[FittedCall], samples: Mapping[Operation, list[Run]]) -> list[Stage]:
    """Put calls in their usual order. `samples` has some runs that called each callee."""
    stages: list[Stage] = []
    for call in sorted(calls, key=lambda each: _usual_place(each.callee, samples[each.callee])):
        previous = stages[-1].calls if stages else []
        if any(_is_beside(call, other, samples[call.callee]) for other in previous):
            previous.append(call)
        else:
            stages.append(Stage([call]))
    return stages


def _usual_place(callee: Operation, runs: list[Run]) -> float:
    """Return how many calls usually come before the first to this callee."""
    return mean([call.callee for call in run.calls].index(callee) for run in runs)


def _is_beside(call: FittedCall, other: FittedCall, runs: list[Run]) -> bool:
    """Return whether two calls can share a stage, and usually overlap."""
    if call.is_async or other.is_async or call.rounds != other.rounds:
        return False
    pairs = ((run.calls_to(call.callee), run.calls_to(other.callee)) for run in runs)
    overlaps = [_overlap(ours[0], theirs[0]) for ours, theirs in pairs if theirs]
    return 2 * sum(overlaps) > len(overlaps)


def _fit(operation: Operation, runs: list[Run], stages: list[Stage]) -> FittedService:
    reached = [run for run in runs if run.outcome is not REFUSED]
    cut_off, failed, answered = [], [], []
    for run in reached:
        if run.attempt.outcome in GAVE_UP and _is_cut_off(run):
            cut_off.append(run)
        elif run.outcome in FAILED or run.attempt.outcome in _FAILED_ANSWERS:
            failed.append(run)
        else:
            answered.append(run)
    _count_errors(failed, len(failed) + len(answered), stages)

    awaited = {call.callee for stage in stages for call in stage.calls if not call.is_async}
    assumed = [
        UNSEEN_FACTOR * run.attempt.seconds
        for run in cut_off
        # If a call failed, the time went there, and the callee has the sample.
        if not any(call.has_failed and call.callee in awaited for call in run.calls)
    ]
    seconds = assumed + _work_times(answered, awaited, _usual_network_time(reached))
    seconds = seconds or [run.span.seconds for run in runs]
    return FittedService(
        operation=operation,
        is_traced=any(run.is_traced for run in runs),
        work=fit_percentiles(seconds),
        cut_off=Share(len(assumed), len(seconds)),
        refused=Share(len(runs) - len(reached), len(runs)),
        # A study's service has one answer for its failures, and this is the more often retried.
        fails_as_unavailable=any(
            Outcome.UNAVAILABLE in (run.outcome, run.attempt.outcome) for run in cut_off + failed
        ),
        stages=stages,
    )


def _is_cut_off(run: Run) -> bool:
    """Return whether nothing shows how long the answer would have taken, had its sender waited."""
    served, waited = run.span.seconds, run.attempt.seconds
    if run.outcome not in FAILED:
        return served < 0.8 * waited  # The time went elsewhere, or the answer was lost.
    return run.outcome in GAVE_UP or served < 1.2 * waited


def _count_errors(failed: Iterable[Run], finished: int, stages: list[Stage]) -> None:
    """Put each of the handler's own errors after the last stage that it had begun.

    `finished` is the number of runs that failed or were answered.
    """
    places = {call.callee: place for place, stage in enumerate(stages) for call in stage.calls}
    needed = {
        c.callee for stage in stages for c in stage.calls if not (c.is_optional or c.is_async)
    }
    errors, failed_calls = Counter[int](), Counter[int]()
    for run in failed:
        if causes := [call for call in run.calls if call.has_failed and call.callee in needed]:
            failed_calls[places[causes[0].callee]] += 1
        elif run.is_traced:
            errors[max((places.get(call.callee, 0) for call in run.calls), default=0)] += 1
        else:
            errors[len(stages) - 1] += 1
    remaining = finished
    for place, stage in enumerate(stages):
        remaining -= failed_calls[place]
        stage.errors = Share(errors[place], remaining)
        remaining -= errors[place]


def _usual_network_time(runs: Sequence[Run]) -> float:
    """Return the seconds that a sender's span usually has beyond the server's."""
    sample = runs[:: len(runs) // _SAMPLE_SIZE + 1]
    excess = [run.attempt.seconds - run.span.seconds for run in sample if run.attempt.outcome is OK]
    return max(median(excess), 0) if excess else 0


def _work_times(runs: Iterable[Run], awaited: set[Operation], network: float) -> list[float]:
    """Return the seconds that answered runs spent outside their calls, with the network's time."""
    times = []
    for run in runs:
        if awaited and not run.is_traced:
            continue
        served, waited = run.span.seconds, run.attempt.seconds
        if run.attempt.outcome in GAVE_UP:
            served = max(served + network, 1.01 * waited)
        in_calls = _time_in(c for c in run.calls if c.callee in awaited) if run.calls else 0
        times.append(max(max(served, waited) - in_calls, 0))
    return times


def _time_in(calls: Iterable[Call]) -> float:
    """Return for how long any of these calls, which are in order of their starts, was open."""
    total = covered_to = 0.0
    for call in calls:
        if (end := call.end) > covered_to:
            total += end - max(call.start, covered_to)
            covered_to = end
    return total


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
