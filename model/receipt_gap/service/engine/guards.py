"""A layer's guards, which are its quota, retry budget, throttling and breaker.

Each hook takes the row of a call. mechanisms.py describes the settings.

Each change of a breaker's state starts a new epoch, and an attempt counts only in the epoch in
which it began.
"""

from receipt_gap.service.engine import draws, kinds
from receipt_gap.service.engine.event_log import is_watched, log_breaker, log_call
from receipt_gap.service.engine.kinds import NOTHING, SUCCESS, THROTTLED
from receipt_gap.service.engine.measurements import MAX_BREAKER_EVENTS
from receipt_gap.service.engine.portable import portable, portable_large
from receipt_gap.service.engine.rules import GuardRules
from receipt_gap.service.engine.state import CLOSED, HALF_OPEN, OPEN, Guards, Sim
from receipt_gap.service.mechanisms import THROTTLING_TOKEN


@portable
def _rules(sim: Sim, row: int) -> GuardRules:
    return sim.rules.layers[sim.state.calls[row].layer].guards


@portable
def _guards(sim: Sim, row: int) -> Guards:
    return sim.state.guards[sim.state.guard_marks[row].guards]


@portable
def reset(guards: Guards) -> None:
    """Fill the buckets, clear the counts and close the breaker, for a new seed."""
    guards.quota_spent = guards.throttling_spent = 0
    guards.open_calls = guards.waiting_calls = guards.retries = 0
    guards.breaker.state, guards.breaker.seen, guards.breaker.failed = CLOSED, 0, 0


@portable_large
def before_call(sim: Sim, row: int) -> None:
    """Pick the instance of the layer that a new call's job uses, and count the call as open."""
    call, marks = sim.state.calls[row], sim.state.guard_marks[row]
    layer = sim.rules.layers[call.layer]
    marks.guards, marks.is_in_attempt = layer.first_guards, 0
    if layer.extra_instances:
        job_seed = draws.mix(sim.state.root_seed, sim.state.jobs[call.job].number)
        rolled = draws.roll(job_seed, layer.number, draws.INSTANCE)
        marks.guards += draws.pick(rolled, 1 + layer.extra_instances)
    if layer.is_guarded:
        marks.is_open, marks.holds_budget, marks.is_waiting = 1, 0, 0
        _guards(sim, row).open_calls += 1


@portable_large
def allows_attempt(sim: Sim, row: int) -> bool:
    """Return whether the breaker lets an attempt through."""
    breaker, marks = _guards(sim, row).breaker, sim.state.guard_marks[row]
    if breaker.state == OPEN and sim.state.now >= breaker.until:
        _change_breaker(sim, row, HALF_OPEN, kinds.HALF_OPENS)
    breaker.let_through += 1
    is_trial = breaker.state == HALF_OPEN and breaker.let_through <= _rules(sim, row).trials
    is_allowed = breaker.state == CLOSED or is_trial
    marks.is_in_attempt, marks.epoch = is_allowed, breaker.epoch
    if is_watched(sim, sim.state.calls[row].job):
        if not is_allowed:
            log_breaker(sim, kinds.BREAKER_OPEN, row)
        elif is_trial and sim.rules.explains:
            log_breaker(sim, kinds.TRIAL, row)
    return is_allowed


@portable_large
def _change_breaker(sim: Sim, row: int, state: int, event_kind: int) -> None:
    """Start a breaker's next epoch. The change is logged whichever job's call has made it."""
    breaker = _guards(sim, row).breaker
    breaker.state, breaker.epoch = state, breaker.epoch + 1
    breaker.let_through = breaker.seen = breaker.failed = 0
    breaker.until = sim.state.now + _rules(sim, row).open_for if state == OPEN else NOTHING
    if sim.rules.explains and sim.measured.event_count < MAX_BREAKER_EVENTS:
        log_breaker(sim, event_kind, row, breaker.until)


@portable_large
def after_attempt(sim: Sim, row: int, answer: int, is_retriable: bool) -> None:
    """Count how an attempt ended, unless it was refused or has already been counted."""
    call, marks = sim.state.calls[row], sim.state.guard_marks[row]
    rules, guards = _rules(sim, row), _guards(sim, row)
    if not marks.is_in_attempt:
        return
    marks.is_in_attempt = 0
    is_a_branch = sim.rules.layers[call.layer].is_a_branch != 0
    lost_to_hedge = is_a_branch and sim.state.calls[call.parent].succeeded != 0
    failed = answer != SUCCESS and not lost_to_hedge
    if rules.breaker_window and marks.epoch == guards.breaker.epoch:
        _count_in_breaker(sim, row, failed)
    if not failed:
        guards.throttling_spent = max(guards.throttling_spent - rules.throttling_refund, 0)
    elif is_retriable:
        spent = guards.throttling_spent + THROTTLING_TOKEN
        guards.throttling_spent = min(spent, rules.throttling_tokens)


@portable
def _count_in_breaker(sim: Sim, row: int, failed: bool) -> None:
    """Count an attempt, and open or close the breaker if it has seen enough of them."""
    rules, breaker = _rules(sim, row), _guards(sim, row).breaker
    if breaker.state == CLOSED:
        oldest = breaker.seen % rules.breaker_window
        if breaker.seen >= rules.breaker_window:
            breaker.failed -= breaker.outcomes[oldest]
        breaker.outcomes[oldest] = failed
    breaker.seen += 1
    breaker.failed += failed
    is_half_open = breaker.state == HALF_OPEN
    if breaker.seen < (rules.trials if is_half_open else rules.breaker_window):
        return
    if breaker.failed >= (rules.reopens_at if is_half_open else rules.opens_at):
        _change_breaker(sim, row, OPEN, kinds.OPENS)
    elif is_half_open:
        _change_breaker(sim, row, CLOSED, kinds.CLOSES)


@portable_large
def pay_for_retry(sim: Sim, row: int, answer: int) -> bool:
    """Ask the budget, the throttling and the quota for a retry. If all agree, pay for it."""
    rules, guards, marks = _rules(sim, row), _guards(sim, row), sim.state.guard_marks[row]
    guards.retries -= marks.holds_budget
    marks.holds_budget = marks.is_waiting = 0
    active_calls = guards.open_calls - (0 if rules.counts_waiting_calls else guards.waiting_calls)
    budget = max(rules.least_budget, active_calls * rules.budget_millionths // 10**6)
    if guards.retries >= budget:
        log_call(sim, kinds.BUDGET_FULL, sim.state.calls[row], answer)
        return False
    cost = rules.throttled_retry_cost if answer == THROTTLED else rules.retry_cost
    has_spent_half = 0 < rules.throttling_tokens <= 2 * guards.throttling_spent
    if has_spent_half or guards.quota_spent + cost > rules.quota:
        log_call(sim, kinds.QUOTA_EMPTY, sim.state.calls[row], answer)
        return False
    marks.holds_budget, marks.is_waiting, marks.retry_cost = 1, 1, cost
    guards.quota_spent += cost
    guards.retries += 1
    guards.waiting_calls += 1
    return True


@portable
def after_wait(sim: Sim, row: int) -> None:
    """Count a call as no longer waiting to retry."""
    marks = sim.state.guard_marks[row]
    _guards(sim, row).waiting_calls -= marks.is_waiting
    marks.is_waiting = 0


@portable_large
def after_call(sim: Sim, row: int, succeeded: bool) -> None:
    """Settle a call that has ended. A late success ends it again, so this can be called twice."""
    rules, guards, marks = _rules(sim, row), _guards(sim, row), sim.state.guard_marks[row]
    if succeeded:
        refunds_retry = rules.refunds_retry != 0 and sim.state.calls[row].attempts > 1
        refund = marks.retry_cost if refunds_retry else rules.refund
        guards.quota_spent = max(guards.quota_spent - refund, 0)
    after_wait(sim, row)
    guards.open_calls -= marks.is_open
    guards.retries -= marks.holds_budget
    marks.is_open = marks.holds_budget = 0
