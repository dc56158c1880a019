"""The main loop, which starts jobs and advances the clock.

Within a tick, messages land and work ends first, then new jobs start, and then calls' timers fire.
So an answer that lands in the tick of its timeout is in time.
"""

from receipt_gap.service.distributions import FRACTION_BITS
from receipt_gap.service.engine import (
    agenda,
    calls,
    draws,
    guards,
    interruptions,
    network,
    pools,
    queues,
    records,
    recovery,
    starts,
)
from receipt_gap.service.engine.agenda import CALLS
from receipt_gap.service.engine.counting import service_totals, totals
from receipt_gap.service.engine.portable import NEVER, portable, portable_large
from receipt_gap.service.engine.state import (
    ANSWERED,
    BREAKING,
    LAST_TICK,
    PARKED,
    PLANNED,
    QUEUED,
    RUNNING,
    TOO_LATE,
    TOO_MUCH_SCHEDULED,
    TOO_MUCH_WORK,
    Sim,
)


@portable_large
def run_seeds(sim: Sim) -> None:
    """Run each seed to its end. If one passes a limit, set `stop_reason` and return early."""
    state = sim.state
    for seed_index in range(sim.rules.seed_count):
        _begin_seed(sim, seed_index)
        while _do_next_event(sim) and not state.stop_reason:
            if state.work > sim.rules.work_limit:
                state.stop_reason = TOO_MUCH_WORK
                return
            if state.order > agenda.MAX_SCHEDULED:
                state.stop_reason = TOO_MUCH_SCHEDULED
                return
        if LAST_TICK < state.now < NEVER:
            state.stop_reason = TOO_LATE
        if state.stop_reason:
            return
        seed_totals = totals(sim)
        seed_totals.credits = seed_totals.attempts * sim.rules.cost
        recovery.measure(sim, seed_totals)
        until = state.last_busy if state.loaded_until == NEVER else state.loaded_until
        for service in range(1 + sim.rules.extra_services):
            service_totals(sim, service).ticks = until - 1


@portable
def _begin_seed(sim: Sim, seed_index: int) -> None:
    state = sim.state
    state.seed_index, state.root_seed = seed_index, draws.mix(0, sim.rules.first_seed + seed_index)
    state.now = state.order = state.work = state.started = state.arrival_fraction = 0
    state.arrival_clock, state.loaded_until, state.last_busy = 1, NEVER, 0
    pools.reset(sim)
    recovery.begin(sim)
    for row in range(sim.rules.guard_count):
        guards.reset(state.guards[row])
    for service in range(1 + sim.rules.extra_services):
        state.services[service].units = sim.rules.services[service].most_units
        state.services[service].refilled_at = 0
    _plan_next_job(sim)


@portable
def _do_next_event(sim: Sim) -> bool:
    """Advance the clock to the next event and handle it. Return False if none is left."""
    state = sim.state
    message_at = agenda.next_message_at(state)
    # A request's timer and a message share the code at the end, so that it is inlined only once.
    row = stage = 0
    if message_at > state.now:
        owner = 0 if message_at <= state.no_timer_before else agenda.next_timer(sim)
        timer_at = state.no_timer_before if owner else NEVER
        # Jobs that share no state are run one at a time, which keeps the agenda tiny.
        may_start = sim.rules.jobs_share_state or min(message_at, timer_at) == NEVER
        ready_at = state.next_ready if may_start else NEVER
        until = min(message_at, ready_at, timer_at)
        if sim.rules.disturbance_ends:
            recovery.on_time_passing(sim, until)
        state.now = until
        if until > LAST_TICK:
            return False
        is_before_messages = until < message_at
        is_request_timer = timer_at == until and owner < CALLS
        if sim.rules.requests_have_timers and is_before_messages and is_request_timer:
            row, stage = owner, state.requests[owner].stage
            agenda.cancel_request_timer(state, row)
            if stage == PARKED:
                records.wake_parked(sim, row)
                return True
            if stage == QUEUED:
                queues.shed(sim, row)
                return True
            if stage == BREAKING:
                network.on_break(sim, row)
                return True
            stage = RUNNING
        elif is_before_messages and ready_at == until:
            _start_next_job(sim)
            return True
        elif is_before_messages:
            _on_call_timer(sim, owner - CALLS)
            return True
    if not row:
        row = agenda.take_message(state)
        stage = state.requests[row].stage
    if stage == ANSWERED:
        job = state.requests[row].job
        calls.on_answer(sim, row)
        _cancel_abandoned(sim, job)
    else:
        queues.serve(sim, row, stage)
    return True


@portable
def _on_call_timer(sim: Sim, row: int) -> None:
    job = sim.state.calls[row].job
    may_be_planned = sim.rules.is_ordered or sim.rules.has_second_calls
    if may_be_planned and sim.state.calls[row].state == PLANNED:
        starts.begin_planned(sim, row)
    else:
        calls.on_timer(sim, row)
    _cancel_abandoned(sim, job)


@portable
def _cancel_abandoned(sim: Sim, job: int) -> None:
    if sim.state.jobs[job].cancellable:
        interruptions.cancel_abandoned(sim, job)


@portable
def _start_next_job(sim: Sim) -> None:
    state = sim.state
    state.started, state.last_ready = state.started + 1, state.now
    if state.started == sim.rules.job_count and state.now > 1:
        state.loaded_until = state.now
    _plan_next_job(sim)
    starts.start_job(sim, state.started - 1)


@portable
def _plan_next_job(sim: Sim) -> None:
    """Set when the next job arrives, by an arrival clock that runs faster during a surge."""
    state, rules = sim.state, sim.rules
    if state.started == rules.job_count:
        state.next_ready = NEVER
        return
    if rules.arrives_at_random:
        job_seed = draws.mix(state.root_seed, state.started)
        gap = state.arrival_fraction + draws.draw(rules, rules.gaps, job_seed, 0, draws.GAP)
        state.arrival_clock += gap >> FRACTION_BITS
        state.arrival_fraction = gap & ((1 << FRACTION_BITS) - 1)
    elif state.started:
        state.arrival_clock += rules.job_interval
    into_surge = state.arrival_clock - rules.surge.start
    if into_surge >= rules.surge_length:
        state.next_ready = rules.surge.end + into_surge - rules.surge_length
    elif into_surge >= 0:
        thousandths = 1000 * into_surge + (1000 * state.arrival_fraction >> FRACTION_BITS)
        state.next_ready = rules.surge.start + thousandths // rules.surge.thousandths
    else:
        state.next_ready = state.arrival_clock
