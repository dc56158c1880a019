"""The constants of a run: its services, their steps, and the links that call them.

setup.py builds these from a study. Flags are 0 or 1, and times are in ticks. A chance is stored as
a threshold, and the event happens if a roll is below it.
"""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass

from receipt_gap.backoff import MAX_ROWS
from receipt_gap.service import graph
from receipt_gap.service.distributions import MAX_BANDS
from receipt_gap.service.engine.portable import (
    NEVER,
    Int32,
    Row,
    part,
    rows,
    zero_if_plain,
    zero_unless_full,
)
from receipt_gap.service.senders import MAX_LAYERS
from receipt_gap.service.spec import MAX_SERVICES

GUIDE_BITS = 12
MAX_LINKS = 2 * graph.MAX_CALLS + 1  # Each call may have an undo.
MAX_ALL_LAYERS = 2 * MAX_LINKS * (MAX_LAYERS + 1)
MAX_GUARDS = 2**14
MAX_TABLES = 2048
MAX_ALL_BANDS = 4 * MAX_BANDS
MAX_ALL_WAITS = 32 * MAX_ROWS
MAX_ALL_STEPS = 2 * graph.MAX_STEPS + 6 * MAX_SERVICES

# The kinds of step. JOIN waits for parallel calls, and UNDO starts the next undo.
WORK, EFFECT, COMMIT, ANSWER, CALL, OUTBOX, CHECKPOINT, JOIN, UNDO = range(9)
# How an effect that sets a value of the job's entity does so.
ALWAYS, IF_NEWER = range(1, 3)
# Where a link's key comes from, if none of its layers makes one.
FORWARDED, PER_JOB = range(1, 3)
# What `slot_effects` holds for a slot that is not an expected effect; see graph.py.
OUTBOX_ROW, PLACEHOLDER = -1, -2


@dataclass(slots=True)
class DrawTable:
    """A distribution to draw from. `guide` gives the first band to try for a roll's top bits."""

    is_constant: int = 0
    constant: int = 0
    first_band: int = 0
    guide: Sequence[int] = rows(2**GUIDE_BITS + 1, Int32)


@dataclass(slots=True)
class SpanRules:
    """The ticks from `start` up to, but not including, `end`."""

    start: int = 0
    end: int = 0
    thousandths: int = 1000  # the factor of a slowdown or a surge


@dataclass(slots=True)
class GuardRules:
    """A layer's quota, retry budget, throttling and breaker. The defaults never refuse."""

    quota: int = 0  # the tokens in a full bucket
    retry_cost: int = 0
    throttled_retry_cost: int = 0
    refund: int = 0
    refunds_retry: Int32 = 0
    counts_waiting_calls: Int32 = 0
    budget_millionths: int = 0  # the share of active calls that may be retries
    least_budget: int = NEVER
    throttling_tokens: Int32 = 0  # in thousandths of a token, as is the next
    throttling_refund: Int32 = 0
    breaker_window: Int32 = 0
    opens_at: Int32 = 0  # how many failures in a full window open the breaker
    trials: Int32 = 0
    reopens_at: Int32 = 0  # how many failed trials open it again
    open_for: int = 0


@dataclass(slots=True)
class LayerRules:
    """One layer of retries.

    A layer that hedges takes two rows. The first fans out, and each of its attempts is a call of
    the second, which is a branch.
    """

    attempts: int = 0
    timeout: int = 0
    deadline: int = 0
    retry_on: Int32 = 0  # a bit for each answer
    hears_failures: Int32 = 0
    accepts_late_acks: Int32 = 0
    stops_when_abandoned: Int32 = 0
    timeout_answer: Int32 = 0
    succeeds_past_deadline: Int32 = 0
    is_guarded: Int32 = 0  # whether it has a quota, a budget, throttling or a breaker
    makes_key: Int32 = 0  # whether each of its calls makes a new key
    is_outermost: Int32 = 0
    is_innermost: Int32 = 0
    link: Row = zero_if_plain()
    number: Int32 = 0  # its index among the study's layers, as the event log gives it
    ignores_crashes: Int32 = zero_if_plain()
    beats_every: int = zero_if_plain()
    beat_timeout: int = zero_if_plain()
    # Only an innermost row uses the next three fields.
    times_first_beat: Int32 = zero_if_plain()
    stops_clock_in_queue: Int32 = zero_if_plain()
    loses_crashed_jobs: Int32 = zero_if_plain()
    fans_out: Int32 = zero_if_plain()
    is_a_branch: Int32 = zero_if_plain()
    guards_attempts: Int32 = zero_if_plain()  # whether its guards must see each attempt
    honours_retry_after: Int32 = zero_if_plain()
    extra_instances: Int32 = zero_if_plain()
    first_guards: Row = 0  # the row of its first instance in the state's `guards`
    first_wait: Row = 0  # its rows of `shortest_waits` and `wait_options`; the last one repeats
    last_wait: Row = 0
    other_waits_after: Int32 = zero_if_plain()  # the answer, if any, that has a separate backoff
    first_other_wait: Row = zero_if_plain()
    last_other_wait: Row = zero_if_plain()
    keys_by_entity: Int32 = zero_unless_full()
    second_call_below: int = zero_unless_full()
    second_call_delay: Row = zero_unless_full()  # a table
    second_call_keeps_key: Int32 = zero_unless_full()  # of the key that this layer makes
    guards: GuardRules = part(GuardRules)


@dataclass(slots=True)
class LinkRules:
    """A stack of layers, and the service that the stack calls."""

    first_layer: Row = 0
    service: Row = zero_if_plain()
    keys_each_send: Int32 = 0
    key_source: Int32 = zero_if_plain()
    must_succeed: Int32 = zero_if_plain()  # whether a failed call makes its handler throw
    is_parallel: Int32 = zero_unless_full()
    is_undo: Int32 = zero_unless_full()
    undo_link: Row = zero_unless_full()  # the link that undoes this one's calls, or 0


@dataclass(slots=True)
class StepRules:
    """One step of a handler.

    When the step is done, one roll decides its fate. The handler throws if the roll is in the range
    from `error_from` to `error_to`, and dies if it is in the range from `crash_from` to `crash_to`.
    """

    kind: Int32 = 0
    table: Row = 0  # the distribution of its length
    salt: int = zero_if_plain()  # gives the step separate random draws
    error_from: int = 0
    error_to: int = 0
    crash_from: int = 0
    crash_to: int = 0
    may_fail: Int32 = 0
    place: Int32 = 0  # its index in the graph's `places`, or 0 if the study has no such step
    throws_if_call_failed: Int32 = zero_if_plain()
    incident_applies: Int32 = zero_if_plain()
    link: Row = zero_if_plain()
    first_slot: Int32 = zero_if_plain()  # counted from its handler's first slot
    end_slot: Int32 = zero_if_plain()
    overwrites: Int32 = zero_unless_full()


@dataclass(slots=True)
class DesignRules:
    """What a service does with an idempotency key: the switches of a lab design, as flags."""

    keeps_keys: Int32 = 0
    keys_by_operation: Int32 = 0
    reserves: Int32 = 0
    reconciles: Int32 = 0
    fences: Int32 = 0
    releases_own: Int32 = 0
    releases_any: Int32 = 0
    stores_errors: Int32 = 0
    rolls_back_claim: Int32 = 0
    rolls_back_effect: Int32 = 0
    holds: Int32 = 0
    acknowledges: Int32 = 0
    forwards_key: Int32 = 0
    stores: Int32 = 1
    lease: int = 0
    retention: int = 0
    reset_at: int = 0


@dataclass(slots=True)
class ServiceRules:
    """One service, with the network in front of it."""

    request_lost_below: int = 0
    ack_lost_below: int = 0
    unavailable_below: int = 0
    workers: int = 0
    queue_limit: int = 0
    delay: Row = 0  # the table of one-way travel times
    has_delay: Int32 = 0
    first_step: Row = 0
    drops_abandoned: Int32 = 0
    crashes_silently: Int32 = 0
    error_answer: Int32 = 0
    has_steps: Int32 = zero_if_plain()
    is_interruptible: Int32 = zero_if_plain()  # whether interruptions.py times its handlers
    cancels: Int32 = zero_if_plain()
    # whether a held request must also watch for a handler that has lost its claim but still runs
    counts_handlers: Int32 = zero_if_plain()
    renews_every: int = zero_if_plain()
    kill_gaps: Row = zero_if_plain()  # a table, or 0 if there are no kills
    grace: int = zero_if_plain()
    stall_gaps: Row = zero_if_plain()  # the same for stalls
    stall_lengths: Row = zero_if_plain()
    is_lifo: Int32 = zero_if_plain()
    max_wait: int = zero_if_plain()
    # The rate limit's bucket, in units so small that a whole number of them arrive in each tick.
    units_per_token: int = zero_if_plain()  # 0 if there is no rate limit
    units_per_tick: int = zero_if_plain()
    most_units: int = zero_if_plain()
    incident_refuses_below: int = zero_if_plain()
    incident_throws_below: int = zero_if_plain()
    breaks_below: int = zero_unless_full()
    checkpoints_by_job: Int32 = zero_unless_full()
    # If its calls have undos, the row of its ANSWER, which the steps that run them follow.
    undoes_from: Row = zero_unless_full()
    has_joins: Int32 = zero_unless_full()
    takes_undos: Int32 = zero_unless_full()
    incident: SpanRules = part(SpanRules)
    request_outage: SpanRules = part(SpanRules)
    ack_outage: SpanRules = part(SpanRules)
    slowdown: SpanRules = part(SpanRules)
    pause: SpanRules = part(SpanRules)
    design: DesignRules = part(DesignRules)


@dataclass(slots=True)
class Rules:
    """Everything that a run reads and never changes. Jobs call the first service by link 0."""

    job_count: int = 0
    job_interval: int = 0
    arrives_at_random: int = 0
    gaps: int = 0  # the table of the gaps between random arrivals
    jobs_share_state: int = 0
    horizon: int = 0
    affordable: int = 0  # how many sends the budget pays for
    cost: int = 0
    disturbance_starts: int = 0
    disturbance_ends: int = 0  # when the last disturbance ends, or 0 if there is none
    surge_length: int = 0  # on the arrival clock, which runs faster during the surge
    surge: SpanRules = part(SpanRules)
    guard_count: int = 0
    # the count less one, as are the next two, so that 0 is plain
    extra_services: int = zero_if_plain()
    extra_effects: int = zero_if_plain()
    extra_slots: int = zero_if_plain()
    requests_have_timers: int = zero_if_plain()
    tolerates: int = zero_if_plain()  # whether any harm is left out of the job totals
    entities: int = zero_unless_full()  # 0 unless it matters which entity a job updates
    is_ordered: int = zero_unless_full()
    has_second_calls: int = zero_unless_full()
    expected_effects: int = 0
    max_open_jobs: int = 0
    second: int = 0  # the ticks in a second, and at least 1
    listed_layers: int = 0  # this many layers keep their timeouts in lists, and not in the heap

    first_seed: int = 0
    seed_count: int = 0
    timeline_steps: int = 0
    work_limit: int = 0
    watches_from: int = 0  # the range of jobs whose events are logged
    watches_to: int = 0
    explains: int = 0  # whether the log also has missed heartbeats, and what the breakers do
    lists_jobs: int = 0

    services: list[ServiceRules] = rows(MAX_SERVICES, ServiceRules)
    links: list[LinkRules] = rows(MAX_LINKS, LinkRules)
    layers: list[LayerRules] = rows(MAX_ALL_LAYERS, LayerRules)
    steps: list[StepRules] = rows(MAX_ALL_STEPS, StepRules)
    slot_effects: list[int] = rows(graph.MAX_SLOTS, Int32)  # the effect in each of a job's slots
    tolerated: list[int] = rows(graph.MAX_EFFECTS, Int32)  # by effect: a bit for each such harm
    # For a slot that overwrites, the first of a job's slots to set the same value.
    value_slots: list[int] = rows(graph.MAX_SLOTS, Int32)
    tables: list[DrawTable] = rows(MAX_TABLES, DrawTable)  # Row 0 takes no time.
    bands: "array[int]" = rows(3 * MAX_ALL_BANDS)  # the end, low and width of each band, in turn
    shortest_waits: list[int] = rows(MAX_ALL_WAITS)
    wait_options: list[int] = rows(MAX_ALL_WAITS)  # how many lengths each wait can have
