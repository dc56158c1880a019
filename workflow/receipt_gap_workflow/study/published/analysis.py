"""The ceilings, limits and description of a case of the published model."""

from receipt_gap.model import CHANCES, HASH_RANGE, NEVER, most_sends, timeout_of
from receipt_gap.published.schedule import Schedule
from receipt_gap_workflow.harms import MISSED, Harm
from receipt_gap_workflow.study.analysis import (
    Analysis,
    Ceilings,
    EndlessWait,
    by_measure,
    sends_problem,
)
from receipt_gap_workflow.study.published import words
from receipt_gap_workflow.study.settings import PublishedCase, Tick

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

    def only_cause(self, harm: Harm) -> str:
        if harm is MISSED:
            return "no send got through before its attempts, credits or time ran out"
        if self._policy.keyed:
            return "a receipt was lost or late, and its key had gone or changed"
        return "a receipt was lost or late, and no key was there to stop the repeat"

    def parameter_texts(self, tick: Tick) -> dict[str, str]:
        return words.parameters(self._world, tick)

    def policy_text(self, tick: Tick) -> str:
        return words.policy_text(self._policy, tick)

    def how_computed(self, is_compiled: bool, sample: str, version: int) -> str:
        if is_compiled:
            return f"The kernel computed every run. model.py agreed on a sample of {sample}."
        return (
            "model.py computed every run. "
            "`receipt-gap verify` holds them to a second implementation."
        )
