"""What a run reads and never changes: its services, their steps, and the links that reach them."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass

from receipt_gap.backoff import MAX_ROWS
from receipt_gap.service import graph
from receipt_gap.service.distributions import MAX_BANDS
from receipt_gap.service.engine.memory import Row, Small, part, rows, seldom
from receipt_gap.service.senders import MAX_LAYERS
from receipt_gap.service.spec import MAX_SERVICES

GUIDE_BITS = 12
MAX_LINKS = graph.MAX_CALLS + 1
MAX_ALL_LAYERS = 2 * MAX_LINKS * (MAX_LAYERS + 1)
MAX_GUARDS = 2**14
MAX_TABLES = 2048
MAX_ALL_BANDS = 4 * MAX_BANDS
MAX_ALL_WAITS = 32 * MAX_ROWS
MAX_ALL_STEPS = 2 * graph.MAX_STEPS + 4 * MAX_SERVICES

WORK, EFFECT, COMMIT, ANSWER, CALL, OUTBOX, CHECKPOINT = range(7)  # the kinds of step
FORWARDED, OF_THE_JOB = range(1, 3)  # where a link's key comes from, if no layer of it makes one
SAVED, PLACE = -1, -2  # in place of an effect that is due


@dataclass(slots=True)
class Table:
    """A distribution. `guide` has the first band for each value of a roll's top bits."""

    is_constant: int = 0
    constant: int = 0
    first_band: int = 0
    guide: Sequence[int] = rows(2**GUIDE_BITS + 1, Small)


@dataclass(slots=True)
class Stretch:
    start: int = 0
    end: int = 0
    thousandths: int = 1000  # its factor


@dataclass(slots=True)
class LayerRules:
    attempts: int = 0
    timeout: int = 0
    deadline: int = 0
    retry_on: Small = 0  # a bit for each answer
    hears_failures: Small = 0
    accepts_late_acks: Small = 0
    stops_when_abandoned: Small = 0
    timeout_answer: Small = 0
    succeeds_past_deadline: Small = 0
    is_guarded: Small = 0
    makes_key: Small = 0  # for each of its calls
    is_outermost: Small = 0
    is_innermost: Small = 0
    link: Row = seldom()
    number: Small = 0  # as events give it
    ignores_crashes: Small = seldom()
    beats_every: int = seldom()
    beat_timeout: int = seldom()
    # Only a row that sends has the next three.
    times_first_beat: Small = seldom()
    stops_clock_in_queue: Small = seldom()
    loses_crashed_jobs: Small = seldom()
    # A layer that hedges is two rows: one that fans out, and one whose calls are its attempts.
    fans_out: Small = seldom()
    is_a_branch: Small = seldom()
    watches_attempts: Small = seldom()  # whether its guards do
    honours_retry_after: Small = seldom()
    more_instances: Small = seldom()
    first_guards: Row = 0
    first_wait: Row = 0
    last_wait: Row = 0
    other_waits_after: Small = seldom()  # an answer that has waits of its own
    first_other_wait: Row = seldom()
    last_other_wait: Row = seldom()


@dataclass(slots=True)
class Link:
    """Some layers, and the service that they call."""

    first_layer: Row = 0
    service: Row = seldom()
    keys_each_send: Small = 0
    key_source: Small = seldom()


@dataclass(slots=True)
class Step:
    """Once it is done, a roll below `error_to` or `crash_to`, and not below its start, ends it."""

    kind: Small = 0
    table: Row = 0
    salt: int = seldom()  # makes its luck its own
    error_from: int = 0
    error_to: int = 0
    crash_from: int = 0
    crash_to: int = 0
    may_fail: Small = 0
    throws_if_call_failed: Small = seldom()
    meets_incident: Small = seldom()
    link: Row = seldom()
    first_due: Small = seldom()  # counted from its handler's first
    end_due: Small = seldom()


@dataclass(slots=True)
class DesignRules:
    keeps_keys: Small = 0
    files_by_operation: Small = 0
    reserves: Small = 0
    reconciles: Small = 0
    fences: Small = 0
    releases_own: Small = 0
    releases_any: Small = 0
    stores_errors: Small = 0
    rolls_back_claim: Small = 0
    rolls_back_effect: Small = 0
    holds: Small = 0
    acknowledges: Small = 0
    forwards_key: Small = 0
    stores: Small = 1
    lease: int = 0
    retention: int = 0
    reset_at: int = 0


@dataclass(slots=True)
class ServiceRules:
    request_lost_below: int = 0
    ack_lost_below: int = 0
    unavailable_below: int = 0
    workers: int = 0
    queue_room: int = 0
    delay: Row = 0
    least_delay: Small = 0
    first_step: Row = 0
    drops_abandoned: Small = 0
    crashes_silently: Small = 0
    error_answer: Small = 0
    has_steps: Small = seldom()
    has_life: Small = seldom()  # whether anything can befall a worker in mid-step
    cancels: Small = seldom()
    renews_every: int = seldom()
    kill_gaps: Small = seldom()  # one more than the row of a table
    grace: int = seldom()
    stall_gaps: Small = seldom()
    stall_lengths: Row = seldom()
    is_lifo: Small = seldom()
    max_wait: int = seldom()
    has_rate_limit: Small = seldom()
    incident_refuses_below: int = seldom()
    incident_throws_below: int = seldom()
    incident: Stretch = part(Stretch)
    request_outage: Stretch = part(Stretch)
    ack_outage: Stretch = part(Stretch)
    slowdown: Stretch = part(Stretch)
    pause: Stretch = part(Stretch)
    design: DesignRules = part(DesignRules)


@dataclass(slots=True)
class Rules:
    """The jobs call the first service by the first link."""

    job_count: int = 0
    job_interval: int = 0
    arrives_at_random: int = 0
    gaps: int = 0
    jobs_meet: int = 0
    horizon: int = 0
    affordable: int = 0
    cost: int = 0
    disturbed_at: int = 0
    calm_at: int = 0  # when the last disturbance ends
    surge_length: int = 0  # on the clock that jobs arrive by
    surge: Stretch = part(Stretch)
    guard_count: int = 0
    more_services: int = seldom()  # than one
    more_effects: int = seldom()
    more_dues: int = seldom()
    requests_have_timers: int = seldom()
    effects_due: int = 0
    most_jobs: int = 0  # open at once
    second: int = 0  # in ticks, and at least one
    listed_layers: int = 0  # the first so many keep their timeouts in lists

    first_seed: int = 0
    seed_count: int = 0
    timeline_steps: int = 0
    work_limit: int = 0
    watches_from: int = 0  # the jobs whose events are recorded
    watches_to: int = 0
    lists_jobs: int = 0

    services: list[ServiceRules] = rows(MAX_SERVICES, ServiceRules)
    links: list[Link] = rows(MAX_LINKS, Link)
    layers: list[LayerRules] = rows(MAX_ALL_LAYERS, LayerRules)
    steps: list[Step] = rows(MAX_ALL_STEPS, Step)
    due_effects: list[int] = rows(graph.MAX_DUES, Small)
    tables: list[Table] = rows(MAX_TABLES, Table)
    bands: "array[int]" = rows(3 * MAX_ALL_BANDS)  # each one's end, low and width
    shortest_waits: list[int] = rows(MAX_ALL_WAITS)
    wait_options: list[int] = rows(MAX_ALL_WAITS)
