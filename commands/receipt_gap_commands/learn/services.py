"""Fitting each service: its calls and their order, its own work, and its failures."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import mean, median, median_high
from typing import NamedTuple

from receipt_gap.service.graph import MAX_CALLS
from receipt_gap.service.spec import MAX_SERVICES
from receipt_gap_commands.learn.calls import GAVE_UP, Call, Link, Observer, Run
from receipt_gap_commands.learn.jobs import Observation
from receipt_gap_commands.learn.layers import FittedLayer, fit_layers
from receipt_gap_commands.learn.percentiles import UNSEEN_FACTOR, fit_percentiles
from receipt_gap_commands.learn.spans import (
    CLIENT,
    ERROR,
    OK,
    PRODUCER,
    REFUSED,
    REJECTED,
    UNAVAILABLE,
    Operation,
)

_RUNS_FOR_ORDER = 500  # are enough to show the usual order of a callee's calls
_MOST_AT_ONCE = 4  # calls of one callee that are written side by side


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


@dataclass
class Stage:
    """Calls that run side by side, or with none, the handler's own work."""

    calls: list[FittedCall] = field(default_factory=list)
    errors: Share = Share(0, 0)  # the handler's own, after this stage

    @property
    def rounds(self) -> int:
        """How many times in a row its calls are made."""
        return max(-(-call.calls_per_run // call.at_once) for call in self.calls)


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

    def __init__(self, seen: Observer) -> None:
        self.stages: dict[Operation, list[Stage]] = {}
        self.writes_left_out: dict[Operation, None] = {}
        self._seen, self._calls_left = seen, MAX_CALLS
        self._callees = defaultdict[Operation | None, list[Operation]](list)
        for caller, callee in seen.layers:
            self._callees[caller].append(callee)
        # The operations that write, or lead to one that does.
        self._writers = {operation for operation in seen.runs if not operation.is_read}
        while more := {a for a, b in seen.layers if a and b in self._writers} - self._writers:
            self._writers |= more

    def plan(self, operation: Operation, callers: tuple[Operation, ...]) -> None:
        """Plan a handler, and then those that it calls."""
        stages = self.stages[operation] = [Stage()]
        if not self._callees[operation]:
            return
        callers, runs = (*callers, operation), self._seen.runs[operation]
        runs_by_callee = defaultdict(list)
        for run in runs:
            for callee in {call.callee for call in run.calls}:
                runs_by_callee[callee].append(run)
        succeeded = sum(run.is_traced and run.outcome is OK for run in runs)
        kept, samples = [], {}
        for callee in sorted(self._callees[operation], key=lambda each: each not in self._writers):
            calling = runs_by_callee[callee]
            complete = [run for run in calling if run.outcome is OK] or calling
            samples[callee] = complete[:: len(complete) // _RUNS_FOR_ORDER + 1]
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
        for call in sorted(kept, key=lambda each: _usual_place(each.callee, samples[each.callee])):
            if any(_is_beside(call, other, samples[call.callee]) for other in stages[-1].calls):
                stages[-1].calls.append(call)
            else:
                stages.append(Stage([call]))


def _fit_call(callee: Operation, runs: list[Run], sample: list[Run], succeeded: int) -> FittedCall:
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
        Share(sum(run.outcome <= REJECTED for run in failed), len(failed)),
    )


def _is_async(call: Call, run: Run) -> bool:
    if call.spans[0].kind is PRODUCER:
        return call.runs[0].is_traced
    return call.spans[0].kind is CLIENT and call.end > run.span.end + 0.001


def _overlap(one: Call, other: Call) -> bool:
    """Return whether they overlap by more than the rounding of a clock would explain."""
    shared = min(one.end, other.end) - max(one.start, other.start)
    return shared > 0.25 * min(one.end - one.start, other.end - other.start)


def _most_at_once(calls: list[Call]) -> int:
    first = calls[: 2 * _MOST_AT_ONCE]
    return max(1 + sum(_overlap(a, b) for a in first[:index]) for index, b in enumerate(first))


def _usual_place(callee: Operation, runs: list[Run]) -> float:
    """Return how many calls usually come before the first to this callee."""
    return mean([call.callee for call in run.calls].index(callee) for run in runs)


def _is_beside(call: FittedCall, other: FittedCall, runs: list[Run]) -> bool:
    """Return whether two calls can share a stage, and usually overlap."""
    if call.is_async or other.is_async or Stage([call]).rounds != Stage([other]).rounds:
        return False
    pairs = ((run.calls_to(call.callee), run.calls_to(other.callee)) for run in runs)
    overlaps = [_overlap(ours[0], theirs[0]) for ours, theirs in pairs if theirs]
    return 2 * sum(overlaps) > len(overlaps)


def _fit(operation: Operation, runs: list[Run], stages: list[Stage]) -> FittedService:
    reached = [run for run in runs if run.outcome is not REFUSED]
    _count_errors(reached, stages)
    seconds, cut_off = _work_samples(reached, stages)
    return FittedService(
        operation,
        any(run.is_traced for run in runs),
        fit_percentiles(seconds or [run.span.end - run.span.start for run in runs]),
        Share(cut_off, len(seconds) or len(runs)),
        Share(len(runs) - len(reached), len(runs)),
        # A study's service has one answer for its failures, and this is the more often retried.
        any(UNAVAILABLE in (run.outcome, run.attempt.outcome) for run in reached),
        stages,
    )


def _is_cut_off(run: Run) -> bool:
    """Return whether its sender gave up, and nothing shows how long the answer would have taken."""
    if run.attempt.outcome not in GAVE_UP:
        return False
    served, waited = run.span.end - run.span.start, run.attempt.end - run.attempt.start
    if run.outcome <= REJECTED:
        return served < 0.8 * waited  # The time went elsewhere, or the answer was lost.
    return run.outcome in GAVE_UP or served < 1.2 * waited


def _has_failed(run: Run) -> bool:
    """Return whether the handler failed, or its answer did on the way back."""
    answer_failed = run.attempt.outcome in (UNAVAILABLE, ERROR)
    return run.outcome > REJECTED or answer_failed


def _count_errors(runs: Iterable[Run], stages: list[Stage]) -> None:
    """Put each of the handler's own errors after the last stage that it had begun."""
    places = {call.callee: place for place, stage in enumerate(stages) for call in stage.calls}
    needed = {
        c.callee for stage in stages for c in stage.calls if not (c.is_optional or c.is_async)
    }
    errors, failed_calls, remaining = Counter[int](), Counter[int](), 0
    for run in runs:
        if _is_cut_off(run):
            continue
        remaining += 1
        if not _has_failed(run):
            continue
        if failed := [call for call in run.calls if call.has_failed and call.callee in needed]:
            failed_calls[places[failed[0].callee]] += 1
        elif run.is_traced:
            errors[max((places.get(call.callee, 0) for call in run.calls), default=0)] += 1
        else:
            errors[len(stages) - 1] += 1
    for place, stage in enumerate(stages):
        remaining -= failed_calls[place]
        stage.errors = Share(errors[place], remaining)
        remaining -= errors[place]


def _work_samples(runs: Sequence[Run], stages: list[Stage]) -> tuple[list[float], int]:
    """Return the seconds that runs spent outside their calls, and how many of those are assumed.

    They include the network's time, which is what the sender's span has beyond the server's.
    """
    awaited = {call.callee for stage in stages for call in stage.calls if not call.is_async}
    network = [
        run.attempt.end - run.attempt.start - (run.span.end - run.span.start)
        for run in runs[:: len(runs) // _RUNS_FOR_ORDER + 1]
        if run.attempt.outcome is OK
    ]
    usual_network = max(median(network), 0) if network else 0
    samples, cut_off = [], 0
    for run in runs:
        served, waited = run.span.end - run.span.start, run.attempt.end - run.attempt.start
        calls = [call for call in run.calls if call.callee in awaited] if run.calls else ()
        if _is_cut_off(run):
            if not any(call.has_failed for call in calls):  # or else the callee has the sample
                samples.append(UNSEEN_FACTOR * waited)
                cut_off += 1
        elif not _has_failed(run) and (run.is_traced or not awaited):
            if run.attempt.outcome in GAVE_UP:
                served = max(served + usual_network, 1.01 * waited)
            samples.append(max(max(served, waited) - _time_in(calls), 0))
    return samples, cut_off


def _time_in(calls: Iterable[Call]) -> float:
    """Return for how long any of these calls, which are in order of their starts, was open."""
    total = covered_to = 0.0
    for call in calls:
        if (end := call.end) > covered_to:
            total += end - max(call.start, covered_to)
            covered_to = end
    return total
