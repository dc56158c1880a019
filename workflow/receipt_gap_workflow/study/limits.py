"""Why a study or a case cannot be run. Each `..._problem` returns the reason in words, or None."""

from typing import NamedTuple

from receipt_gap.model import CHANCES, HASH_RANGE, NEVER, timeout_of
from receipt_gap.presets import PRESETS
from receipt_gap.published.schedule import Schedule
from receipt_gap.service.engine.measurements import MAX_EVENTS, MAX_JOB_SENDS
from receipt_gap.service.graph import Link, graph_of
from receipt_gap.service.spec import ServiceWorld, most_run_sends
from receipt_gap_workflow.reading.sweeps import MAX_SETTINGS
from receipt_gap_workflow.study import workload
from receipt_gap_workflow.study.ceilings import most_sends
from receipt_gap_workflow.study.settings import (
    Case,
    PublishedCase,
    ServiceCase,
    ServiceSetting,
    Setting,
)
from receipt_gap_workflow.study.study import Study

MAX_POLICIES = 16
MAX_CASES = 20_000
MAX_RUNS = 10**9
MAX_SENDS = 10**12
MAX_HISTORY_VALUES = 10**9

# These hold in the published model only.
MAX_SENDS_PER_RUN = 10**8
MAX_HISTORY_VALUES_PER_RUN = 10**7
LEAST_CHANCE = 1e-7


def count_problem(settings: int, policies: int, seeds: range) -> str | None:
    """Refuse too many settings, policies, cases or runs."""
    for count, limit, what, fix in (
        (settings, MAX_SETTINGS, "settings, counting the sweep", "sweep fewer values"),
        (policies, MAX_POLICIES, "policies", "sweep a policy field instead"),
        (settings * policies, MAX_CASES, "pairs of setting and policy", "use fewer of either"),
        (settings * policies * len(seeds), MAX_RUNS, "runs", "use fewer seeds"),
    ):
        if count > limit:
            return f"the study has {count:,} {what}, past the limit of {limit:,}; {fix}"
    return None


def study_problem(study: Study) -> str | None:
    """Refuse too many sends in all, or kept seeds that have too many events."""
    if (sends := workload.total_sends(study)) > MAX_SENDS:
        return (
            f"the study has about {sends:,} sends, past the limit of {MAX_SENDS:,}; use fewer seeds"
        )
    if not study.trajectories:
        return None
    for case in study.cases:
        if problem := history_problem(case):
            return f"trajectories: {problem}, or see a run with `receipt-gap world --events`"
    if workload.total_history_values(study) > MAX_HISTORY_VALUES:
        limit = MAX_HISTORY_VALUES
        return f"trajectories: would pass the limit of {limit:,} values; pick fewer seeds"
    return None


def seeds_problem(setting: Setting, seeds: range) -> str | None:
    """Refuse what the published model's 32-bit random draws would repeat, or could not draw."""
    if isinstance(setting, ServiceSetting):
        return None
    world, use_tick = setting.world, "give the study a `tick`, whose model has 64-bit random draws"
    if world.jobs * len(seeds) > HASH_RANGE:
        return (
            f"{world.jobs:,} jobs x {len(seeds):,} seeds is past the 2^32 that the published "
            f"model's random draws can bear; use fewer, or {use_tick}"
        )
    for name in CHANCES:
        chance = getattr(world, name)
        if 0 < min(chance, 1 - chance) < LEAST_CHANCE * 0.999:
            return f"{name} is too near 0 or 1 for the published model (10^-7); {use_tick}"
    return None


def history_problem(case: Case) -> str | None:
    """Refuse to keep the events or frames of a run that has too many."""
    if isinstance(case, ServiceCase) and case.size.events > MAX_EVENTS:
        return f"one run's events would pass the limit of {MAX_EVENTS:,}; use fewer jobs"
    if isinstance(case, PublishedCase) and case.size.history_values > MAX_HISTORY_VALUES_PER_RUN:
        limit = MAX_HISTORY_VALUES_PER_RUN
        return f"one run's frames would pass the limit of {limit:,} values; use fewer jobs"
    return None


def may_outgrow_events(case: Case) -> bool:
    """Return whether a retry storm could give a run more events than can be kept."""
    if isinstance(case, PublishedCase) or case.setting.world.receiver.is_one_instant:
        return False
    world, events_per_send = case.setting.world, case.size.events // case.size.sends
    return world.jobs * events_per_send * sum(most_sends(world, case.policy).values()) > MAX_EVENTS


def timeout_problem(case: Case) -> str | None:
    """Refuse a case in which a sender could wait for ever."""
    if wait := _endless_wait(case):
        return f"{wait.sender} has no {wait.key}, so it would wait for ever; give a `{wait.key}`"
    return None


def run_problem(case: Case) -> str | None:
    """Refuse a case whose run might never end, or would be too large."""
    if sender := _endless_retrier(case):
        wait = _endless_wait(case)
        also = f", and a `{wait.key}`" if wait else ""
        return (
            f"{sender} has unlimited attempts and there is no horizon, so it might never "
            f"end; give `attempts` or a `horizon`{also}"
        )
    return timeout_problem(case) or _size_problem(case)


class _EndlessWait(NamedTuple):
    sender: str
    key: str  # that would end the wait


def _sender_of(link: Link) -> str:
    return f"{link.caller.name}'s call of {link.callee.name}" if link.caller else link.stack.name


def _endless_wait(case: Case) -> _EndlessWait | None:
    if isinstance(case, PublishedCase):
        if case.policy.attempts != 1 and timeout_of(case.setting.world, case.policy) == NEVER:
            return _EndlessWait(case.policy.name, "timeout")
        return None
    for link in graph_of(case.setting.world).links(case.policy):
        if _would_hang(case.setting.world, link):
            preset = PRESETS.get(link.stack.layers[-1].preset or "")
            key = "deadline" if preset and preset.has_only_a_deadline else "timeout"
            return _EndlessWait(_sender_of(link), key)
    return None


def _would_hang(world: ServiceWorld, link: Link) -> bool:
    layers, innermost, callee = link.stack.layers, link.stack.layers[-1], link.callee
    for layer in layers:
        if not layer.hears_failures and not layer.timeout and layer.attempts != 1:
            return True
    # A sender may be left waiting, but a handler would hold its worker for good.
    holds_a_worker = link.step and link.step.call
    is_harmless = not holds_a_worker and all(layer.attempts == 1 for layer in layers)
    hedges = not link.caller and innermost.hedge is not None
    if any(layer.timeout or layer.deadline for layer in layers) or is_harmless or hedges:
        return False
    if not innermost.hears_failures and link.caller:
        return True
    is_silent = callee.crashes == "silent" or not innermost.hears_crashes
    dies_unheard = callee.may_crash and is_silent and not innermost.loses_crashed_jobs
    losses = (callee.request_loss, callee.request_outage, callee.ack_loss, callee.ack_outage)
    if not innermost.heartbeat and (any(losses) or dies_unheard):
        return True
    # With no receiver, silence is the only failure, so retries without a timeout mean nothing.
    is_meant = any(layer.preset and PRESETS[layer.preset].has_no_timeout for layer in layers)
    return world.receiver.is_one_instant and not is_meant


def _endless_retrier(case: Case) -> str | None:
    """An outbox's relay may go on until it succeeds; the limit on one job's sends still holds."""
    if case.setting.world.horizon is not None:
        return None
    if isinstance(case, PublishedCase):
        return case.policy.name if case.policy.attempts is None else None
    for link in graph_of(case.setting.world).links(case.policy):
        is_unlimited = any(not layer.attempts and not layer.deadline for layer in link.stack.layers)
        needs_a_limit = link.step.call if link.step else case.setting.world.budget is None
        if is_unlimited and needs_a_limit:
            return _sender_of(link)
    return None


def _size_problem(case: Case) -> str | None:
    name = case.policy.name
    if isinstance(case, ServiceCase):
        sends, most = case.size.sends, most_run_sends(case.setting.world)
        if sends > MAX_JOB_SENDS * case.setting.world.jobs:
            return (
                f"{name} would pass the limit of {MAX_JOB_SENDS:,} sends for one job; "
                "give fewer attempts, or a wait between them"
            )
    else:
        world, sends, most = case.setting.world, case.size.sends, MAX_SENDS_PER_RUN
        if not world.horizon:
            schedule = Schedule(world, case.policy)
            if schedule.latest(max(schedule.attempts - 1, 0)) > NEVER // 2:
                return f"{name}'s last attempt could leave after 2^60 ticks; give a `horizon`"
    if sends > most:
        return (
            f"{name} would make about {sends:,} sends in a run, past the limit of "
            f"{most:,}; lower the jobs, budget, horizon or attempts"
        )
    return None
