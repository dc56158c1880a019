"""What a run measures, over all of its seeds. Every count adds across seeds and shards."""

from dataclasses import dataclass

from receipt_gap.measures import Totals
from receipt_gap.service.engine.memory import Small, rows

MAX_SEEDS = 2**15
MAX_JOB_SENDS = 1_000_000
MAX_EVENTS = 3_000_000
MAX_LISTED_JOBS = 1_000_000
MAX_STEPS = 1000
LATENCY_BUCKETS = 2**15


@dataclass(slots=True)
class Moment:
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
    type: Small = 0
    job: Small = 0
    layer: Small = 0
    attempt: Small = 0
    answer: Small = 0
    key: Small = 0
    store: Small = 0


@dataclass(slots=True)
class ListedJob:
    ready: int = 0
    latency: int = 0
    number: Small = 0
    sends: Small = 0
    effects: Small = 0
    confirmed: Small = 0


@dataclass(slots=True)
class Measurements:
    step_shift: int = 0  # a step of the timeline is 2^this ticks
    most_in_a_job: int = 0  # of sends, duplicates or suppressed requests
    unanswered: int = 0
    longest_latency: int = 0
    event_count: int = 0
    timeline: list[Moment] = rows(MAX_STEPS, Moment)
    latencies: list[int] = rows(LATENCY_BUCKETS)
    totals: list[Totals] = rows(MAX_SEEDS, Totals)
    jobs_by_attempts: list[int] = rows(MAX_JOB_SENDS + 2)
    jobs_by_duplicates: list[int] = rows(MAX_JOB_SENDS + 2)
    jobs_by_suppressed: list[int] = rows(MAX_JOB_SENDS + 2)
    events: list[Event] = rows(MAX_EVENTS, Event)
    listed: list[ListedJob] = rows(MAX_LISTED_JOBS, ListedJob)
