"""What a run measures, over all of its seeds. Every count adds across seeds and shards."""

from dataclasses import dataclass
from typing import NamedTuple

from receipt_gap.measures import Totals
from receipt_gap.service.engine.portable import Int32, rows
from receipt_gap.service.graph import MAX_EFFECTS, graph_of
from receipt_gap.service.spec import ServiceWorld

MAX_SEEDS = 2**15
MAX_JOB_SENDS = 1_000_000
MAX_EVENTS = 3_000_000
MAX_LISTED_JOBS = 1_000_000
MAX_STEPS = 1000
LATENCY_BUCKETS = 2**15
MAX_PARTS = 2**19  # seeds times effects, or seeds times services
DUPLICATE_BUCKETS = 256


def most_seeds(world: ServiceWorld) -> int:
    """In one call; a power of two."""
    parts = max(len(graph_of(world).effects), len(world.every_service))
    return min(MAX_PARTS >> (parts - 1).bit_length(), MAX_SEEDS)


@dataclass(slots=True)
class TimelineStep:
    """One step of the timeline."""

    ready: int = 0
    sends: int = 0
    confirmed: int = 0
    duplicates: int = 0
    queue_change: int = 0


@dataclass(slots=True)
class Event:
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


@dataclass(slots=True)
class ListedJob:
    ready: int = 0
    latency: int = 0
    number: Int32 = 0
    sends: Int32 = 0
    effects: Int32 = 0
    duplicates: Int32 = 0
    missing: Int32 = 0
    confirmed: Int32 = 0


@dataclass(slots=True)
class EffectTotals:
    duplicates: int = 0
    duplicated_jobs: int = 0
    missed: int = 0  # jobs that lack it, for any item


@dataclass(slots=True)
class ServiceTotals:
    sends: int = 0
    busy: int = 0  # workers' ticks, while jobs were still arriving
    wasted: int = 0  # those of them in runs whose attempt had been given up by their end
    ticks: int = 0  # how long that was
    longest_queue: int = 0
    peak_sends: int = 0  # in one second


@dataclass(slots=True)
class CauseCount:
    count: int = 0
    seed_index: Int32 = 0  # the first seed that shows it, and its first job there
    job: Int32 = 0


class Why(NamedTuple):
    harm: str
    effect: str  # empty for an unconfirmed job, which had them all
    fault: str
    gap: str


class Witnessed(NamedTuple):
    times: int
    seed: int  # the first that shows it, and its first job there
    job: int


@dataclass(slots=True)
class Measurements:
    step_shift: int = 0  # a step of the timeline is 2^this ticks
    most_in_a_job: int = 0  # of sends, duplicates or suppressed requests
    unanswered: int = 0
    longest_latency: int = 0
    event_count: int = 0
    timeline: list[TimelineStep] = rows(MAX_STEPS, TimelineStep)
    latencies: list[int] = rows(LATENCY_BUCKETS)
    totals: list[Totals] = rows(MAX_SEEDS, Totals)
    jobs_by_attempts: list[int] = rows(MAX_JOB_SENDS + 2)
    jobs_by_duplicates: list[int] = rows(MAX_JOB_SENDS + 2)
    jobs_by_suppressed: list[int] = rows(MAX_JOB_SENDS + 2)
    effects: list[EffectTotals] = rows(MAX_PARTS, EffectTotals)  # by seed, and then effect
    services: list[ServiceTotals] = rows(MAX_PARTS, ServiceTotals)
    jobs_by_effect_duplicates: list[int] = rows(MAX_EFFECTS * DUPLICATE_BUCKETS)
    causes: list[CauseCount] = rows(MAX_EFFECTS * 1024, CauseCount)
    events: list[Event] = rows(MAX_EVENTS, Event)
    listed: list[ListedJob] = rows(MAX_LISTED_JOBS, ListedJob)
