"""Jobs arriving, and time passing.

Within a tick, messages land and work ends first, then new jobs start, and then timers run out. So
an answer that lands as its timeout ends is in time.
"""

from receipt_gap.service.distributions import FINE
from receipt_gap.service.engine import agenda, luck, recovery
from receipt_gap.service.engine import calls as layers
from receipt_gap.service.engine import handlers as receiver
from receipt_gap.service.engine.portable import portable
from receipt_gap.service.engine.state import (
    ANSWER,
    ARRIVE,
    ATTEMPTS,
    CREDITS,
    FINISH,
    LAST_TICK,
    NEVER,
    RESUME,
    TOO_LATE,
    TOO_MUCH_WORK,
    TOTALS,
    Sim,
)

_TIMER, _JOB, _NOTHING_LEFT = range(-3, 0)  # what may be due, besides a request's stage


def run_seeds(holder: list[Sim]) -> None:
    sim = holder[0]  # numba is slow to take so large a record by itself
    for column in range(sim.seed_count):
        _begin(sim, sim.first_seed + column)
        while not sim.trouble:
            due, row = _take_next(sim)
            if due == ARRIVE:
                receiver.on_arrival(sim, row)
            elif due == FINISH:
                receiver.on_finish(sim, row)
            elif due == ANSWER:
                layers.on_answer(sim, row)
            elif due == _JOB:
                layers.start_job(sim, row)
            elif due == _TIMER:
                layers.on_timer(sim, row)
            elif due == RESUME:
                receiver.on_resume(sim, row)
            else:
                break
            if sim.work > sim.work_limit:
                sim.trouble = TOO_MUCH_WORK
        if sim.trouble:
            sim.first_seed += column
            return
        sim.totals[CREDITS] = sim.totals[ATTEMPTS] * sim.cost
        recovery.judge(sim)
        for index in range(TOTALS):
            sim.outcomes[column * TOTALS + index] = sim.totals[index]


@portable
def _begin(sim: Sim, seed: int) -> None:
    sim.seed_luck = luck.mixed(0, seed)
    sim.now = sim.order = sim.work = sim.started = sim.arrival_fraction = 0
    sim.arrival_clock = 1
    recovery.begin(sim)
    for index in range(TOTALS):
        sim.totals[index] = 0
    for index in range(sim.innermost + 1):
        sim.layers[index].tokens = sim.layers[index].capacity
    _plan_next_job(sim)


@portable
def _take_next(sim: Sim) -> tuple[int, int]:
    """Moves the clock on to what is next due. Says what that is, and whose."""
    message_at = agenda.next_message_at(sim)
    if message_at > sim.now:
        timer_at, timed_call = agenda.next_timer(sim)
        # Jobs that cannot meet are run one at a time, which keeps the agenda tiny.
        may_start = sim.jobs_meet or min(message_at, timer_at) == NEVER
        ready_at = sim.next_ready if may_start else NEVER
        if not _pass_time(sim, min(message_at, ready_at, timer_at)):
            return _NOTHING_LEFT, 0
        if message_at > sim.now == ready_at:
            sim.started, sim.last_ready = sim.started + 1, sim.now
            _plan_next_job(sim)
            return _JOB, sim.started - 1
        if message_at > sim.now:
            return _TIMER, timed_call
    request = agenda.take_message(sim)
    return sim.requests[request].stage, request


@portable
def _pass_time(sim: Sim, until: int) -> bool:
    recovery.on_time_passing(sim, until)
    if LAST_TICK < until < NEVER:
        sim.trouble = TOO_LATE
    sim.now = until
    return until <= LAST_TICK


@portable
def _plan_next_job(sim: Sim) -> None:
    """Jobs arrive by a clock of their own, which runs faster during a surge."""
    if sim.started == sim.job_count:
        sim.next_ready = NEVER
        return
    if sim.arrives_at_random:
        job_luck = luck.mixed(sim.seed_luck, sim.started)
        gap = sim.arrival_fraction + luck.draw(sim.gaps, job_luck, 0, luck.GAP)
        sim.arrival_clock += gap >> FINE
        sim.arrival_fraction = gap & (2**FINE - 1)
    elif sim.started:
        sim.arrival_clock += sim.job_interval
    into_surge = sim.arrival_clock - sim.surge.start
    if into_surge >= sim.surge_length:
        sim.next_ready = sim.surge.end + into_surge - sim.surge_length
    elif into_surge >= 0:
        thousandths = 1000 * into_surge + (1000 * sim.arrival_fraction >> FINE)
        sim.next_ready = sim.surge.start + thousandths // sim.surge.thousandths
    else:
        sim.next_ready = sim.arrival_clock
