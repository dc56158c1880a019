"""Choosing the entry point, and counting what happened to each of its jobs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from statistics import mode

import numpy as np
from numpy.typing import NDArray

from receipt_gap_commands.learn.calls import (
    Call,
    Callees,
    Link,
    Observer,
    Run,
    link_spans,
    with_descendants,
)
from receipt_gap_commands.learn.spans import (
    OK,
    PROXY,
    REFUSED,
    REJECTED,
    SERVER,
    AttemptsShown,
    Operation,
    Recording,
    Span,
)
from receipt_gap_workflow.errors import InputError, suggest

# The calls that lead from a job to a run. Each is a callee, and which of the calls to it this is.
_Place = tuple[tuple[Operation, int], ...]
_Entry = tuple[str, list[Span]]  # a trace's ID, and the outermost attempts of a job in it


@dataclass
class Repeats:
    """The IDs of the jobs in which one operation ran more than once."""

    completed: list[str] = field(default_factory=list)  # two runs were seen to succeed
    # These include the above. A run that failed or was not seen may still have had its effect.
    possible: list[str] = field(default_factory=list)


@dataclass
class Observation:
    """What happened to the jobs of one entry point. It holds no spans."""

    entry: Operation
    other_entries: list[tuple[Operation, int]]  # with their jobs, the busiest first
    jobs: int
    jobs_per_second: float | None
    confirmed_seconds: NDArray[np.float64]  # the latency of each job that did not fail
    sends: dict[Operation, int]
    repeats: dict[Operation, Repeats]
    jobs_with_possible_repeats: int  # of any operation but a read
    writes_sent_again: Counter[Operation]  # calls that may be repeats, with no failure before them
    broken_traces: int  # those in which a span in the middle is missing
    sampled_share: float | None  # if the spans state one. It is 0 if the sample is uneven.
    # The rest are the recording's.
    records: int
    is_log: bool
    attempts_shown: AttemptsShown

    @property
    def hides_retries(self) -> bool:
        """Whether it is from a log with nothing by which a retry would show."""
        return self.attempts_shown == "hidden"


def observe(recording: Recording, root_name: str | None) -> tuple[Observation, Observer]:
    """Follow each job of the named entry point, or else of the busiest."""
    roots = {trace_id: link_spans(spans) for trace_id, spans in recording.traces.items()}
    recording.traces.clear()
    callees = Callees(chain.from_iterable(roots.values()))
    entries = _entries(roots, callees, recording.is_log)
    if not entries:
        raise InputError("no trace has a first span, since their parents form loops")
    others = Counter({operation: len(jobs) for operation, jobs in entries.items()})
    entry = others.most_common(1)[0][0]
    if root_name is not None:
        if not any(_is_named(operation, root_name) for operation in entries):
            entries = _inner_entries(roots, callees) | entries
        entry = _busiest_named(entries, root_name)
    del others[entry]
    trace_ids, first_attempts = zip(*entries[entry], strict=True)

    observer = Observer(callees)
    jobs = [observer.call(spans, None, entry) for spans in first_attempts]
    if loops := _loops_taken_for_retries(observer):
        jobs.clear()  # to free their memory first
        observer = Observer(callees, loops)
        jobs += (observer.call(spans, None, entry) for spans in first_attempts)

    writes_sent_again = _mark_writes_sent_again(observer)
    repeats = defaultdict[Operation, Repeats](Repeats)
    jobs_with_repeats = 0
    for trace_id, job in zip(trace_ids, jobs, strict=True):
        jobs_with_repeats += _add_repeats(trace_id, job, repeats)
    seconds = max(job.start for job in jobs) - min(job.start for job in jobs)
    shares = {recording.sampling.get(trace_id) for trace_id in trace_ids}
    observation = Observation(
        entry=entry,
        other_entries=others.most_common(),
        jobs=len(jobs),
        jobs_per_second=(len(jobs) - 1) / seconds if seconds else None,
        confirmed_seconds=np.array([job.end - job.start for job in jobs if not job.has_failed]),
        sends={operation: len(runs) for operation, runs in observer.runs.items()},
        repeats=dict(repeats),
        jobs_with_possible_repeats=jobs_with_repeats,
        writes_sent_again=writes_sent_again,
        broken_traces=sum(_is_broken(roots[trace_id]) for trace_id in set(trace_ids)),
        sampled_share=shares.pop() if len(shares) == 1 else 0,
        records=recording.records,
        is_log=recording.is_log,
        attempts_shown=recording.attempts_shown,
    )
    return observation, observer


def _is_broken(roots: Sequence[Span]) -> bool:
    """Return whether some spans have lost their parents, other than the sends of the job itself."""
    return any(root.parent for root in roots) and len({root.operation for root in roots}) > 1


def _busiest_named(entries: Mapping[Operation, list[_Entry]], name: str) -> Operation:
    named = [operation for operation in entries if _is_named(operation, name)]
    if not named:
        names = sorted(map(str, entries))
        raise InputError(f"--root: nothing is called {name!r}; {suggest(name, names)}")
    return max(named, key=lambda operation: len(entries[operation]))


def _is_named(operation: Operation, name: str) -> bool:
    names = str(operation), operation.service, operation.name, operation.name.partition(" ")[2]
    return name.casefold() in map(str.casefold, names)


def _entries(
    roots: Mapping[str, list[Span]], callees: Callees, is_log: bool
) -> dict[Operation, list[_Entry]]:
    """Return the jobs with which traces begin, by the operation that they call."""
    entries = defaultdict(list)
    for trace_id, spans in roots.items():
        if len(spans) > 1 and not is_log:
            # The others have lost their parents, and are part of the same job.
            first = next((span for span in spans if not span.parent), spans[0])
            spans = [span for span in spans if span.operation == first.operation]
            for span in spans:
                # The sender has no spans here, so in the worse case it sent the request again.
                span.is_resend |= bool(span.parent) and span.kind in (SERVER, PROXY)
        for callee, attempts in callees.calls_among(spans, None):
            entries[callee].append((trace_id, attempts))
    return entries


def _inner_entries(
    roots: Mapping[str, list[Span]], callees: Callees
) -> dict[Operation, list[_Entry]]:
    """Return every call that a handler makes as a job, by the operation that it calls."""
    entries = defaultdict(list)
    for trace_id, spans in roots.items():
        for span in with_descendants(spans):
            if span.kind is SERVER:
                for callee, attempts in callees.calls_among(span.children, span.operation):
                    entries[callee].append((trace_id, attempts))
    return entries


def _loops_taken_for_retries(observer: Observer) -> set[Link]:
    """Return the links whose handler makes a fixed number of sends, whether or not some fail."""
    loops = set[Link]()
    for (caller, callee), layers in observer.layers.items():
        calls = (call for layer in layers.values() for call in layer.other_calls)
        if not caller or all(len(call) == 1 for call in calls):
            continue
        clean, retried = [], []
        for run in observer.runs[caller]:
            attempts = [len(call.spans) for call in run.calls_to(callee)]
            if attempts and max(attempts) > 1:
                retried.append(sum(attempts))
            elif attempts:
                clean.append(len(attempts))
        if clean and len(retried) >= 3 and set(retried) == {mode(clean)}:
            loops.add((caller, callee))
    return loops


def _mark_writes_sent_again(observer: Observer) -> Counter[Operation]:
    """Mark and count the further calls to one target, where a handler usually writes only once.

    A hedge looks like this, and so does a retry of several calls, or of one that is still running.
    """
    marked = Counter[Operation]()
    for caller, callee in observer.layers:
        if not caller or callee.is_read:
            continue
        runs = observer.runs.get(caller, ())
        by_run = [calls for run in runs if (calls := run.calls_to(callee))]
        several = [calls for calls in by_run if len(calls) > 1]
        if 2 * len(several) >= len(by_run):
            continue
        for calls in several:
            targets = set[int]()
            for call in calls:
                last = call.spans[-1]
                if last.target in targets:
                    call.may_be_repeat = True
                    marked[callee] += 1
                if last.outcome is not REJECTED:
                    targets.add(last.target)
    return marked


def _has_retry(calls: Sequence[Call]) -> bool:
    return any(
        len(call.runs) > 1 or call.may_be_repeat or _has_retry(call.runs[0].calls) for call in calls
    )


def _add_repeats(trace_id: str, job: Call, repeats: dict[Operation, Repeats]) -> bool:
    """Add the job's ID to the operations that it repeated, and return whether one is a write."""
    if not _has_retry([job]):
        return False
    runs = _placed_runs([job], assume_repeats=False)
    completed = _repeated(place for place, run in runs if run.outcome is OK)
    runs = _placed_runs([job], assume_repeats=True)
    possible = _repeated(place for place, run in runs if run.outcome not in (REJECTED, REFUSED))
    for operation in completed:
        repeats[operation].completed.append(trace_id)
    for operation in possible:
        repeats[operation].possible.append(trace_id)
    return not all(operation.is_read for operation in possible)


def _repeated(places: Iterable[_Place]) -> dict[Operation, None]:
    """Return the operations that ran more than once in one place, in order."""
    return dict.fromkeys(place[-1][0] for place, runs in Counter(places).items() if runs > 1)


def _placed_runs(
    calls: Sequence[Call], assume_repeats: bool, parent: _Place = ()
) -> Iterator[tuple[_Place, Run]]:
    """Yield every run below these calls. With `assume_repeats`, a possible repeat is one."""
    numbers = Counter[Operation]()
    for call in calls:
        if not (assume_repeats and call.may_be_repeat):
            numbers[call.callee] += 1
        place = (*parent, (call.callee, numbers[call.callee]))
        for run in call.runs:
            yield place, run
            yield from _placed_runs(run.calls, assume_repeats, place)
