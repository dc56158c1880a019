"""What is counted of a point's runs. Tallies add, so reducing is a sum in order of seed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256

import numpy as np

from receipt_gap.service.engine.measurements import Why, Witnessed
from receipt_gap.service.runs import Ints, Measured
from receipt_gap_workflow import codec
from receipt_gap_workflow.codec import TEXT, WHOLE, Codec, many, mapping, optional, record
from receipt_gap_workflow.study.measures import MEASURES, WORST_BY
from receipt_gap_workflow.study.runs import Block

Histograms = dict[str, Counter[int]]  # by measure: how many seeds gave each value
WORKER = 10_000


def _sum_each(ours: Histograms, theirs: Histograms) -> Histograms:
    return {name: own + theirs[name] for name, own in ours.items()}


@dataclass(frozen=True)
class Timeline:
    shift: int  # a step is 2^shift ticks
    counts: Ints  # rows of ready, sends, confirmed, duplicates, and the change in the queue

    def coarsened(self, shift: int) -> Ints:
        merged = np.zeros_like(self.counts)
        steps = np.arange(self.counts.shape[1]) >> (shift - self.shift)
        np.add.at(merged.T, steps, self.counts.T)
        return merged

    def __add__(self, other: "Timeline") -> "Timeline":
        shift = max(self.shift, other.shift)
        return Timeline(shift, self.coarsened(shift) + other.coarsened(shift))


@dataclass(frozen=True)
class JobTally:
    """What the service model counts job by job."""

    jobs_by: dict[str, Counter[int]]
    latencies: Counter[int]
    unanswered: int
    longest_latency: int
    timeline: Timeline
    effects: dict[str, Histograms]
    jobs_by_effect_duplicates: Histograms
    services: dict[str, Histograms]
    causes: dict[Why, Witnessed]

    def __add__(self, other: "JobTally") -> "JobTally":
        return JobTally(
            _sum_each(self.jobs_by, other.jobs_by),
            self.latencies + other.latencies,
            self.unanswered + other.unanswered,
            max(self.longest_latency, other.longest_latency),
            self.timeline + other.timeline,
            {name: _sum_each(own, other.effects[name]) for name, own in self.effects.items()},
            _sum_each(self.jobs_by_effect_duplicates, other.jobs_by_effect_duplicates),
            {name: _sum_each(own, other.services[name]) for name, own in self.services.items()},
            _sum_causes(self.causes, other.causes),
        )


def _sum_causes(ours: dict[Why, Witnessed], later: dict[Why, Witnessed]) -> dict[Why, Witnessed]:
    both = {
        why: own._replace(times=own.times + later[why].times)
        for why, own in ours.items()
        if why in later
    }
    return later | ours | both


@dataclass(frozen=True)
class PolicyTally:
    histograms: Histograms
    worst: tuple[int, ...]  # duplicates, missed, unconfirmed, and minus the seed
    jobs: JobTally | None

    def __add__(self, other: "PolicyTally") -> "PolicyTally":
        return PolicyTally(
            _sum_each(self.histograms, other.histograms),
            max(self.worst, other.worst),
            self.jobs and other.jobs and self.jobs + other.jobs,
        )


@dataclass(frozen=True)
class Tally:
    policies: tuple[PolicyTally, ...]
    pairs: tuple[Histograms, ...]
    block_hashes: tuple[str, ...]
    runs: tuple[list[list[int]], ...]  # by seed, policy and measure, in a study that lists them
    best_case: "Tally | None" = None  # of the same seeds, if the point has one

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            tuple(one + own for one, own in zip(self.policies, other.policies, strict=True)),
            tuple(map(_sum_each, self.pairs, other.pairs)),
            self.block_hashes + other.block_hashes,
            self.runs + other.runs,
            self.best_case and other.best_case and self.best_case + other.best_case,
        )

    @property
    def values_sha256(self) -> str:
        return sha256("".join(self.block_hashes).encode()).hexdigest()


def tally(block: Block, pairs: Sequence[tuple[int, int]], lists_runs: bool) -> Tally:
    values, names = block.values, block.names
    harms = [names.index(name) for name in WORST_BY[: None if block.measured else 2]]
    lows, highs = values.min(axis=2).tolist(), values.max(axis=2).tolist()
    policies = [
        PolicyTally(
            dict(
                zip(names, map(_histogram, values[index], lows[index], highs[index]), strict=True)
            ),
            _worst(values[index], block.seeds, harms),
            _job_tally(block.measured[index]) if block.measured else None,
        )
        for index in range(len(values))
    ]
    differences = (zip(names, values[one] - values[other], strict=True) for one, other in pairs)
    return Tally(
        tuple(policies),
        tuple(
            _histograms({name: row for name, row in rows if name in MEASURES})
            for rows in differences
        ),
        (_block_hash(values, min(map(min, lows)), max(map(max, highs))),),
        tuple(values.transpose(2, 0, 1).tolist()) if lists_runs else (),
    )


def _histogram(row: Ints, low: int, high: int) -> Counter[int]:
    if low == high:
        return Counter({low: len(row)})
    if high - low < len(row):  # binning beats sorting, unless the values are far apart
        bins = _bins(row, low, high - low + 1)
        seen = bins.nonzero()[0]
        values, times = seen + low, bins[seen]
    else:
        values, times = np.unique(row, return_counts=True)
    return Counter(dict(zip(values.tolist(), times.tolist(), strict=True)))


def _bins(row: Ints, low: int, width: int) -> Ints:
    """How often each value occurs, from `low` up."""
    if row.itemsize > 1 or len(row) % 2 or len(row) < 512 * width:
        return np.bincount(np.subtract(row, low, dtype=np.intp))
    # Many bytes are counted two at a time, which takes half as long.
    pairs = np.bincount((row - low).view(np.uint16), minlength=256 * width)
    square = pairs.reshape(width, 256)[:, :width]
    both: Ints = square.sum(axis=0) + square.sum(axis=1)
    return both


def _worst(values: Ints, seeds: range, harms: list[int]) -> tuple[int, ...]:
    places = (values[harms[0]] == values[harms[0]].max()).nonzero()[0]
    for measure in harms[1:]:
        own = values[measure][places]
        places = places[own == own.max()]
    return (*values[harms, places[0]].tolist(), -seeds[places[0]])


def _block_hash(values: Ints, low: int, high: int) -> str:
    """Of the values by policy, measure and seed, in the fewest bytes that hold them all."""
    size = next(size for size in (1, 2, 4, 8) if max(high, -low) < 2 ** (8 * size - 1))
    return sha256(values.astype(f"<i{size}", order="C").data).hexdigest()


def _job_tally(own: Measured) -> JobTally:
    timeline = Timeline(own.step_shift, own.timeline)
    return JobTally(
        *(own.jobs_by, own.latencies, own.unanswered, own.longest_latency, timeline),
        effects={name: _histograms(columns) for name, columns in own.effects.items()},
        jobs_by_effect_duplicates=own.jobs_by_effect_duplicates,
        services={name: _service_histograms(columns) for name, columns in own.services.items()},
        causes=own.causes,
    )


def _histograms(columns: dict[str, Ints]) -> Histograms:
    return {name: _histogram(row, int(row.min()), int(row.max())) for name, row in columns.items()}


def _service_histograms(columns: dict[str, Ints]) -> Histograms:
    """`busy` and `wasted` become the mean number of workers, in parts of WORKER."""
    ticks, own = np.maximum(columns["ticks"], 1), {k: v for k, v in columns.items() if k != "ticks"}
    for name in ("busy", "wasted"):
        own[name] = (
            (own[name].astype(object) * WORKER // ticks).astype(np.int64)
            if own[name].any()
            else own[name]
        )
    return _histograms(own)


_COUNTS = Codec(lambda counts: sorted(counts.items()), lambda pairs: Counter(dict(pairs)))
_HISTOGRAMS = mapping(_COUNTS)
_AS_IS = Codec(lambda value: value, tuple)
_JOBS = record(
    JobTally,
    jobs_by=mapping(_COUNTS),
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
    policies=many(record(PolicyTally, histograms=_HISTOGRAMS, worst=_AS_IS, jobs=optional(_JOBS))),
    pairs=many(_HISTOGRAMS),
    block_hashes=many(TEXT),
    runs=_AS_IS,
    best_case=optional(codec.later(lambda: TALLY)),
)
