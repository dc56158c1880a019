"""The ceilings, limits and description of a case of the published model."""

from fractions import Fraction
from functools import cached_property

from receipt_gap.model import (
    CHANCES,
    HASH_RANGE,
    NEVER,
    Delays,
    Policy,
    World,
    most_sends,
    timeout_of,
)
from receipt_gap.published import window
from receipt_gap.published.schedule import Schedule
from receipt_gap.service.distributions import Ticks
from receipt_gap.service.worst.variants import Assumption, AssumptionKind
from receipt_gap_workflow.harms import DUPLICATE, MISSED, Harm
from receipt_gap_workflow.study.analysis import (
    ABSENT,
    Analysis,
    Ceilings,
    EndlessWait,
    InputKeys,
    by_measure,
    sends_problem,
)
from receipt_gap_workflow.study.phrases import (
    attempts_text,
    chance_text,
    common_parameters,
    list_text,
    listed_retries,
    time_range,
    waits_text,
)
from receipt_gap_workflow.study.possible import PUBLISHED_EFFECT, EffectHarm, Possibility, Possible
from receipt_gap_workflow.study.settings import PublishedCase, Tick
from receipt_gap_workflow.text import counted
from receipt_gap_workflow.units import time_text

MAX_SENDS_PER_RUN = 10**8
MAX_HISTORY_VALUES_PER_RUN = 10**7
LEAST_CHANCE = 1e-7


class PublishedAnalysis(Analysis):
    """The `Analysis` of a case of the published model."""

    def __init__(self, case: PublishedCase) -> None:
        self._case, self._world, self._policy = case, case.setting.world, case.policy

    def ceilings(self, has_duplicated: bool) -> Ceilings:
        world, policy = self._world, self._policy
        attempts = Schedule(world, policy).attempts
        sends = min(attempts * world.jobs, most_sends(world, policy), world.horizon or NEVER)
        forgets = world.retention or world.reset_at
        can_repeat = attempts > 1 and bool(forgets or not policy.keyed or policy.sends_per_key)
        return Ceilings(by_measure(world.jobs, sends, policy.cost, can_repeat), {}, {}, {})

    def seeds_problem(self, seeds: range) -> str | None:
        world = self._world
        use_tick = "give the study a `tick`, whose model has 64-bit random draws"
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

    def size_problem(self) -> str | None:
        name = self._policy.name
        if not self._world.horizon:
            schedule = Schedule(self._world, self._policy)
            if schedule.latest(max(schedule.attempts - 1, 0)) > NEVER // 2:
                return f"{name}'s last attempt could leave after 2^60 ticks; give a `horizon`"
        return sends_problem(name, self._case.size.sends, MAX_SENDS_PER_RUN)

    def history_problem(self) -> str | None:
        limit = MAX_HISTORY_VALUES_PER_RUN
        if self._case.size.history_values > limit:
            return f"one run's frames would pass the limit of {limit:,} values; use fewer jobs"
        return None

    def may_outgrow_events(self) -> bool:
        return False

    def endless_wait(self) -> EndlessWait | None:
        if self._policy.attempts != 1 and timeout_of(self._world, self._policy) == NEVER:
            return EndlessWait(self._policy.name, "timeout")
        return None

    def endless_retrier(self) -> str | None:
        return self._policy.name if self._policy.attempts is None else None

    def harms(self) -> list[EffectHarm]:
        return list(self._possibilities)

    def possibility(self, outcome: EffectHarm) -> Possibility | None:
        return self._possibilities.get(outcome)

    @cached_property
    def _possibilities(self) -> dict[EffectHarm, Possibility]:
        return _possibilities(self._world, self._policy)

    def only_cause(self, harm: Harm) -> str:
        if harm is MISSED:
            return "no send got through before its attempts, credits or time ran out"
        if self._policy.keyed:
            return "a receipt was lost or late, and its key had gone or changed"
        return "a receipt was lost or late, and no key was there to stop the repeat"

    def parameter_texts(self, tick: Tick) -> dict[str, str]:
        return _parameter_texts(self._world, tick)

    def policy_text(self, tick: Tick) -> str:
        return _policy_text(self._policy, tick)

    def inputs(self, tick: Tick) -> tuple[InputKeys, InputKeys]:
        world, policy = self._world, self._policy
        chances = {name: chance_text(Fraction(str(getattr(world, name)))) for name in CHANCES}
        key = {None: "per-operation", 1: "per-attempt"}.get(policy.sends_per_key, "per-call")
        return {**_parameter_texts(world, tick), **chances}, {
            "attempts": str(policy.attempts or "unlimited"),
            "timeout": time_text(policy.timeout, tick) if policy.timeout else ABSENT,
            "waits": list_text([time_range(*wait, tick) for wait in policy.waits]),
            "key": key if policy.keyed else "none",
            "late_acks": "accepted" if policy.accepts_late_acks else "ignored",
            "preset": "random" if policy.picks_at_random else ABSENT,
            "cost": str(policy.cost),
        }

    def how_computed(self, is_compiled: bool, sample: str, version: int) -> str:
        if is_compiled:
            return f"The kernel computed every run. model.py agreed on a sample of {sample}."
        return (
            "model.py computed every run. "
            "`receipt-gap verify` holds them to a second implementation."
        )


def _possibilities(world: World, policy: Policy) -> dict[EffectHarm, Possibility]:
    """Every fault of this model has a chance by default, so a chance of 0 is a stated one."""

    def impossible(*assumptions: Assumption) -> Possibility:
        return Possibility(Possible.NO, find_assumptions=lambda: assumptions)

    worst = window.assess(world, policy)
    is_late = timeout_of(world, policy) <= 2 * max(world.delays.highs)
    sent_once = Assumption(AssumptionKind.NO_REDELIVERY)
    if worst.safe and (worst.attempts or 2) < 2:
        duplicate = impossible(sent_once)
    elif worst.safe:
        kinds = (AssumptionKind.ONE_STEP, AssumptionKind.RETENTION, AssumptionKind.KEY)
        duplicate = impossible(*map(Assumption, kinds))
    elif world.ack_loss or world.ack_outage or is_late:
        duplicate = Possibility(Possible.YES)
    else:
        duplicate = impossible(Assumption(AssumptionKind.NO_FAULT, name="ack_loss"), sent_once)
    if world.request_loss or world.request_outage or world.horizon or world.budget is not None:
        missed = Possibility(Possible.YES)
    else:
        missed = impossible(Assumption(AssumptionKind.NO_FAULT, name="request_loss"))
    return {
        EffectHarm(PUBLISHED_EFFECT, DUPLICATE.name): duplicate,
        EffectHarm(PUBLISHED_EFFECT, MISSED.name): missed,
    }


def _parameter_texts(world: World, tick: Tick) -> dict[str, str]:
    """Put into words each parameter that applies to the world."""
    delays = world.delays
    delay = time_range(min(delays.lows), max(delays.highs), tick)
    if isinstance(world.delay, Delays):
        delay += f" (median {time_text(delays.travel(2**31 - 1), tick)})"
    words = common_parameters(world, tick)
    if world.reset_at:
        words["reset_at"] = time_text(world.reset_at, tick)
    for name in ("request_outage", "ack_outage"):
        if outage := getattr(world, name):
            words[name] = time_range(outage.start, outage.end, tick)
    words["delay"] = delay
    if world.timeout:
        words["timeout"] = time_text(world.timeout, tick)
    return {name: str(text) for name, text in words.items() if text}


def _policy_text(policy: Policy, tick: Tick) -> str:
    """Describe a policy's attempts, waits, key and cost."""
    parts = [attempts_text(policy.attempts)]
    if policy.loop > 1:
        parts[0] += f", as a wrapper's calls of {policy.loop}"
    if policy.timeout:
        parts.append(f"timeout {time_text(policy.timeout, tick)}")
    waits: list[tuple[Ticks, Ticks]] = [
        policy.wait_before(n + 1) for n in listed_retries(policy.attempts)
    ]
    parts += waits_text(waits, policy.attempts, tick)
    if not policy.keyed:
        parts.append("no key")
    elif policy.sends_per_key and policy.sends_per_key != policy.attempts:
        parts.append(f"a new key every {counted(policy.sends_per_key, 'attempt')}")
    else:
        parts.append("one key for all attempts")
    if policy.picks_at_random:
        parts.append("picks jobs at random")
    if not policy.accepts_late_acks:
        parts.append("ignores late acknowledgements")
    return "; ".join([*parts, f"{counted(policy.cost, 'credit')} a send"])
