"""What a run measures over all of its seeds. Results from different shards can be merged."""

from dataclasses import dataclass
from typing import NamedTuple

from receipt_gap.measures import Totals
from receipt_gap.service.engine.portable import Int32, Row, rows
from receipt_gap.service.graph import MAX_EFFECTS, graph_of
from receipt_gap.service.spec import ServiceWorld

MAX_SEEDS = 2**15
MAX_JOB_SENDS = 1_000_000
MAX_EVENTS = 3_000_000
MAX_BREAKER_EVENTS = 1_000_000  # Once a log is this long, it takes no more changes of a breaker.
MAX_LISTED_JOBS = 1_000_000
MAX_STEPS = 1000
LATENCY_BUCKETS = 2**15
MAX_PARTS = 2**19  # Rows for seeds times effects, or for seeds times services.
DUPLICATE_BUCKETS = 256
MAX_CAUSES = 2**20
CAUSE_BUCKETS = 1021  # A prime, so that every part of a key counts, and one page of memory.


def most_seeds(world: ServiceWorld) -> int:
    """Return how many seeds fit in one `Sim` of this world. It is a power of two."""
    parts = max(len(graph_of(world).effects), len(world.every_service))
    return min(MAX_PARTS >> (parts - 1).bit_length(), MAX_SEEDS)


@dataclass(slots=True)
class TimelineStep:
    """What happened in one step of the timeline, summed over the seeds."""

    ready: int = 0
    sends: int = 0
    confirmed: int = 0
    duplicates: int = 0
    queue_change: int = 0


@dataclass(slots=True)
class Event:
    """One line of the event log. A field that does not apply holds NOTHING."""

    tick: int = 0
    until: int = 0
    type: Int32 = 0
    job: Int32 = 0
    layer: Int32 = 0
    attempt: Int32 = 0
    answer: Int32 = 0
    key: Int32 = 0
    store: Int32 = 0
    service: Int32 = 0
    effect: Int32 = 0
    other_job: Int32 = 0  # another job of the same entity
    slot: Int32 = 0  # the job's slot that an effect is in, or the first that a send is for
    sender: Int32 = 0  # the layer that sent the request
    in_second_call: Int32 = 0
    instance: Int32 = 0  # the copy of the layer whose breaker acts


@dataclass(slots=True)
class ListedJob:
    """The outcome of one job, for a run that lists its jobs."""

    ready: int = 0
    latency: int = 0
    number: Int32 = 0
    sends: Int32 = 0
    effects: Int32 = 0
    duplicates: Int32 = 0
    missing: Int32 = 0
    confirmed: Int32 = 0
    stale: Int32 = 0


@dataclass(slots=True)
class EffectTotals:
    """The harms to one named effect in one seed."""

    duplicates: int = 0
    duplicated_jobs: int = 0
    missed: int = 0  # jobs that lack the effect for any of their items
    stale_jobs: int = 0


@dataclass(slots=True)
class ServiceTotals:
    """The load on one service in one seed."""

    sends: int = 0
    busy: int = 0  # worker ticks spent while jobs were still arriving
    wasted: int = 0  # the busy ticks of handlers whose attempt was given up before they ended
    ticks: int = 0  # how long jobs were arriving
    longest_queue: int = 0
    peak_sends: int = 0  # in any one second


@dataclass(slots=True)
class CauseCount:
    """How often one cause was seen, and its first example. It is a row of a hash table."""

    key: int = 0
    count: int = 0
    next: Row = 0  # the next row in its bucket
    seed_index: Int32 = 0
    job: Int32 = 0


class Why(NamedTuple):
    """The cause of a harm, by the names in causes.py."""

    harm: str
    effect: str  # empty for an unconfirmed job, which had all of its effects
    fault: str
    service: str  # where the fault struck
    step: str  # empty if it struck outside the handler's steps
    gap: str
    answer: str  # the one that was not in `retry_on`, if that is the gap


class Witnessed(NamedTuple):
    """How many times a cause was seen, with the first seed and job that show it."""

    times: int
    seed: int
    job: int


@dataclass(slots=True)
class Measurements:
    """The tables that a run fills."""

    step_shift: int = 0  # a step of the timeline lasts 2^step_shift ticks
    most_in_a_job: int = 0  # the most sends or duplicates of any job, which bounds the histograms
    unanswered: int = 0  # jobs that were never confirmed
    longest_latency: int = 0
    event_count: int = 0
    cause_count: int = 0
    timeline: list[TimelineStep] = rows(MAX_STEPS, TimelineStep)
    latencies: list[int] = rows(LATENCY_BUCKETS)
    totals: list[Totals] = rows(MAX_SEEDS, Totals)
    jobs_by_attempts: list[int] = rows(MAX_JOB_SENDS + 2)
    jobs_by_duplicates: list[int] = rows(MAX_JOB_SENDS + 2)
    jobs_by_suppressed: list[int] = rows(MAX_JOB_SENDS + 2)
    effects: list[EffectTotals] = rows(MAX_PARTS, EffectTotals)  # by seed, and then by effect
    services: list[ServiceTotals] = rows(MAX_PARTS, ServiceTotals)
    jobs_by_effect_duplicates: list[int] = rows(MAX_EFFECTS * DUPLICATE_BUCKETS)
    cause_buckets: list[int] = rows(CAUSE_BUCKETS, Row)
    causes: list[CauseCount] = rows(1 + MAX_CAUSES, CauseCount)  # from row 1
    events: list[Event] = rows(MAX_EVENTS, Event)
    listed: list[ListedJob] = rows(MAX_LISTED_JOBS, ListedJob)
