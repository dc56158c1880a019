"""Exact counts of a setting's runs. The tallies of consecutive seeds can be added."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import NamedTuple

import numpy as np

from receipt_gap.service.engine.measurements import Why, Witnessed
from receipt_gap.service.runs import Ints, Measured
from receipt_gap_workflow import codec
from receipt_gap_workflow.codec import TEXT, WHOLE, Codec, many, mapping, optional, record
from receipt_gap_workflow.study.measures import MEASURES, TIMELINE_COUNTS, WORST_BY
from receipt_gap_workflow.study.runs import Block

Counts = Mapping[int, int]  # how many samples had each value
Histograms = Mapping[str, Counts]  # by the name of what was counted
PARTS_PER_WORKER = 10_000  # a mean number of busy workers is tallied as a whole number of parts


class TableHash(NamedTuple):
    """The number of a table's rows, and a hash of their values."""

    rows: int
    sha256: str


class TimelineSums(NamedTuple):
    """A timeline in its published form, which ends at the last step in which anything happens."""

    step: int  # in ticks
    sums: dict[str, list[int]]  # over the seeds, for each of TIMELINE_COUNTS and each step


@dataclass(frozen=True)
class Timeline:
    """What happened in each step of time, summed over the seeds."""

    shift: int  # a step is 2^shift ticks
    counts: Ints  # rows of ready, sends, confirmed, duplicates, and the change in the queue

    def _coarsened(self, shift: int) -> Ints:
        merged = np.zeros_like(self.counts)
        steps = np.arange(self.counts.shape[1]) >> (shift - self.shift)
        np.add.at(merged.T, steps, self.counts.T)
        return merged

    def __add__(self, other: "Timeline") -> "Timeline":
        shift = max(self.shift, other.shift)
        return Timeline(shift, self._coarsened(shift) + other._coarsened(shift))

    def sums(self) -> TimelineSums:
        """Drop the idle steps at the end, and turn the queue's changes into its length."""
        active = np.flatnonzero(self.counts.any(axis=0))
        used = self.counts[:, : active[-1] + 1 if len(active) else 1]
        rows = [*used[:-1].tolist(), used[-1].cumsum().tolist()]
        return TimelineSums(1 << self.shift, dict(zip(TIMELINE_COUNTS, rows, strict=True)))


def _add_counts(earlier: Counts, later: Counts) -> Counts:
    return {**earlier, **{value: earlier.get(value, 0) + times for value, times in later.items()}}


def _add_histograms(earlier: Histograms, later: Histograms) -> Histograms:
    return {name: _add_counts(counts, later[name]) for name, counts in earlier.items()}


def _add_each(
    earlier: Mapping[str, Histograms], later: Mapping[str, Histograms]
) -> dict[str, Histograms]:
    return {name: _add_histograms(each, later[name]) for name, each in earlier.items()}


def _add_causes(earlier: dict[Why, Witnessed], later: dict[Why, Witnessed]) -> dict[Why, Witnessed]:
    """A cause keeps the earliest seed and job that show it."""
    causes = later | earlier
    for why in earlier.keys() & later.keys():
        causes[why] = earlier[why]._replace(times=earlier[why].times + later[why].times)
    return causes


@dataclass(frozen=True)
class JobTally:
    """What the service model counts job by job, and for each effect and service."""

    jobs_by: Histograms  # jobs by their numbers of duplicates, attempts and suppressed requests
    latencies: Counts  # confirmed jobs by their latency in ticks
    unanswered: int
    longest_latency: int
    timeline: Timeline
    effects: Mapping[str, Histograms]  # for each effect, seeds by each of its harms
    jobs_by_effect_duplicates: Histograms  # for each effect, the jobs that repeated it
    services: Mapping[str, Histograms]  # for each service, seeds by each measure of its load
    causes: dict[Why, Witnessed]

    def __add__(self, other: "JobTally") -> "JobTally":
        return JobTally(
            _add_histograms(self.jobs_by, other.jobs_by),
            _add_counts(self.latencies, other.latencies),
            self.unanswered + other.unanswered,
            max(self.longest_latency, other.longest_latency),
            self.timeline + other.timeline,
            _add_each(self.effects, other.effects),
            _add_histograms(self.jobs_by_effect_duplicates, other.jobs_by_effect_duplicates),
            _add_each(self.services, other.services),
            _add_causes(self.causes, other.causes),
        )


@dataclass(frozen=True)
class PolicyTally:
    """The counts of one policy's runs."""

    histograms: Histograms  # seeds by each value that a run counts
    worst: tuple[int, ...]  # the worst run's count of each harm, and then minus its seed
    jobs: JobTally | None

    def __add__(self, other: "PolicyTally") -> "PolicyTally":
        return PolicyTally(
            _add_histograms(self.histograms, other.histograms),
            max(self.worst, other.worst),
            self.jobs + other.jobs if self.jobs and other.jobs else None,
        )


@dataclass(frozen=True)
class Tally:
    """The counts of some consecutive seeds of one setting. Add tallies in order of seed."""

    policies: tuple[PolicyTally, ...]
    pairs: tuple[Histograms, ...]  # for each compared pair, seeds by each measure's difference
    block_hashes: tuple[str, ...]
    runs: tuple[list[list[int]], ...]  # by seed, policy and measure, in a study that lists them
    best_case: "Tally | None" = None  # of the same seeds, if the setting has one

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            tuple(a + b for a, b in zip(self.policies, other.policies, strict=True)),
            tuple(map(_add_histograms, self.pairs, other.pairs)),
            self.block_hashes + other.block_hashes,
            self.runs + other.runs,
            self.best_case + other.best_case if self.best_case and other.best_case else None,
        )

    @property
    def values_sha256(self) -> str:
        """A hash of all the outcomes that were tallied."""
        return sha256("".join(self.block_hashes).encode()).hexdigest()


def tally(block: Block, pairs: Sequence[tuple[int, int]], lists_runs: bool) -> Tally:
    """Count a block's outcomes. `pairs` has the positions of the policies to compare."""
    values, names = block.values, block.names
    # The published model ranks its runs by duplicates and missed jobs alone.
    ranked_by = WORST_BY if block.measured else WORST_BY[:2]
    harms = [names.index(name) for name in ranked_by if name in names]
    lows, highs = values.min(axis=2).tolist(), values.max(axis=2).tolist()
    policies = []
    for position, rows in enumerate(values):
        histograms = map(_histogram, rows, lows[position], highs[position])
        policies.append(
            PolicyTally(
                dict(zip(names, histograms, strict=True)),
                _worst(rows, block.seeds, harms),
                _job_tally(block.measured[position]) if block.measured else None,
            )
        )
    differences = []
    for first, second in pairs:
        named = zip(names, values[first] - values[second], strict=True)
        differences.append(_histograms({name: row for name, row in named if name in MEASURES}))
    return Tally(
        tuple(policies),
        tuple(differences),
        (_block_hash(values, min(map(min, lows)), max(map(max, highs))),),
        tuple(values.transpose(2, 0, 1).tolist()) if lists_runs else (),
    )


def _histogram(row: Ints, low: int, high: int) -> Counts:
    if low == high:
        return {low: len(row)}
    if high - low < len(row):  # binning beats sorting, unless the values are far apart
        bins = _bins(row, low, high - low + 1)
        seen = bins.nonzero()[0]
        values, times = seen + low, bins[seen]
    else:
        values, times = np.unique(row, return_counts=True)
    return dict(zip(values.tolist(), times.tolist(), strict=True))


def _bins(row: Ints, low: int, width: int) -> Ints:
    """Count how often each value occurs, from `low` up."""
    if row.itemsize > 1 or len(row) % 2 or len(row) < 512 * width:
        return np.bincount(np.subtract(row, low, dtype=np.intp))
    # Many bytes are counted two at a time, which takes half as long.
    pairs = np.bincount((row - low).view(np.uint16), minlength=256 * width)
    square = pairs.reshape(width, 256)[:, :width]
    both: Ints = square.sum(axis=0) + square.sum(axis=1)
    return both


def _worst(values: Ints, seeds: range, harms: list[int]) -> tuple[int, ...]:
    candidates = (values[harms[0]] == values[harms[0]].max()).nonzero()[0]
    for harm in harms[1:]:
        counts = values[harm][candidates]
        candidates = candidates[counts == counts.max()]
    return (*values[harms, candidates[0]].tolist(), -seeds[candidates[0]])


def _block_hash(values: Ints, low: int, high: int) -> str:
    """Hash the values by policy, measure and seed, in the fewest bytes that hold them all."""
    size = next(size for size in (1, 2, 4, 8) if max(high, -low) < 2 ** (8 * size - 1))
    return sha256(values.astype(f"<i{size}", order="C").data).hexdigest()


def _job_tally(run: Measured) -> JobTally:
    return JobTally(
        jobs_by=run.jobs_by,
        latencies=run.latencies,
        unanswered=run.unanswered,
        longest_latency=run.longest_latency,
        timeline=Timeline(run.step_shift, run.timeline),
        effects={name: _histograms(columns) for name, columns in run.effects.items()},
        jobs_by_effect_duplicates=run.jobs_by_effect_duplicates,
        services={name: _service_histograms(columns) for name, columns in run.services.items()},
        causes=run.causes,
    )


def _histograms(columns: dict[str, Ints]) -> Histograms:
    return {name: _histogram(row, int(row.min()), int(row.max())) for name, row in columns.items()}


def _service_histograms(columns: dict[str, Ints]) -> Histograms:
    """`busy` and `wasted` go from worker-ticks to the mean number of workers, in parts."""
    columns = dict(columns)
    ticks = np.maximum(columns.pop("ticks"), 1)
    for name in ("busy", "wasted"):
        if columns[name].any():  # the product may need more than 64 bits
            parts = columns[name].astype(object) * PARTS_PER_WORKER // ticks
            columns[name] = parts.astype(np.int64)
    return _histograms(columns)


def _write_counts(counts: Counts) -> list[list[int]]:
    """Two flat lists are much quicker to write and parse than a list of pairs."""
    values = sorted(counts)
    return [values, [counts[value] for value in values]]


_COUNTS = Codec(_write_counts, lambda lists: dict(zip(*lists, strict=True)))
_HISTOGRAMS = mapping(_COUNTS)
_TUPLE = Codec(list, tuple)
_JOBS = record(
    JobTally,
    jobs_by=_HISTOGRAMS,
    latencies=_COUNTS,
    unanswered=WHOLE,
    longest_latency=WHOLE,
    timeline=record(Timeline, shift=WHOLE, counts=Codec(np.ndarray.tolist, np.array)),
    effects=mapping(_HISTOGRAMS),
    jobs_by_effect_duplicates=_HISTOGRAMS,
    services=mapping(_HISTOGRAMS),
    causes=Codec(
        lambda causes: sorted(causes.items()),
        lambda pairs: {Why(*why): Witnessed(*seen) for why, seen in pairs},
    ),
)
TALLY: Codec = record(
    Tally,
    policies=many(record(PolicyTally, histograms=_HISTOGRAMS, worst=_TUPLE, jobs=optional(_JOBS))),
    pairs=many(_HISTOGRAMS),
    block_hashes=many(TEXT),
    runs=_TUPLE,
    best_case=optional(codec.later(lambda: TALLY)),
)
