"""Refusing to pass a limit only because the study leaves out what could break it."""

from collections.abc import Iterable

from receipt_gap.service.worst.unstated import taken_as_zero
from receipt_gap.service.worst.variants import names_each_step, without_claims, without_delays
from receipt_gap_workflow.harms import DUPLICATE, HARMS, MISSED
from receipt_gap_workflow.stats.summary import CaseSummary
from receipt_gap_workflow.stats.verdicts import Doubt
from receipt_gap_workflow.study.possible import (
    LOST,
    NOT_CONFIRMED,
    EffectHarm,
    Possibility,
    Possible,
    checked_case,
    outcomes_limited_by,
)
from receipt_gap_workflow.study.settings import ServiceCase
from receipt_gap_workflow.study.study import Limit


def doubt_of_omission(case: ServiceCase, limit: Limit, summary: CaseSummary) -> Doubt | None:
    """Return a doubt if the runs could not have broken this limit, though a real system can."""
    outcomes, world = outcomes_limited_by(limit, case), case.setting.world
    # The study says that these happen, so its other faults cannot stand in for them.
    for effect in (effect for effect, harm in outcomes if harm == DUPLICATE.name):
        if layers := checked_case(world, case.policy).redeliverers_of(effect):
            return Doubt("unrated-redelivery", layers[0])
    if any(_was_seen(outcome, summary, world.jobs) for outcome in outcomes):
        return None
    answers = [_possibility_by_faults(case, outcome) for outcome in outcomes]
    if any(answer.possible is Possible.YES for answer in answers):
        return None
    if faults := _keys_of(answers, Possible.IF_UNSTATED):
        has_steps = any(names_each_step(key, world) for key in faults)
        return Doubt("unstated-step-faults" if has_steps else "unstated-faults", keys=faults)
    # The other unknowns are guesses or the tails of latency files, which the estimator deals with.
    zeros = taken_as_zero(world, case.policy)
    times = tuple(key for key in _keys_of(answers, Possible.UNKNOWN) if key in zeros)
    return Doubt("unstated-times", keys=times) if times else None


def _possibility_by_faults(case: ServiceCase, outcome: EffectHarm) -> Possibility:
    """Answer for a harm that no run had, with "yes" only if a stated fault is enough for it.

    The checker's own "yes" may rest on a long queue, a far tail or a retry that meets a live claim.
    """
    world = case.setting.world
    answer = checked_case(world, case.policy).possibility(*outcome)
    if answer.possible is not Possible.YES:
        return answer
    world = without_delays(world)
    if outcome.harm == MISSED.name:
        world = without_claims(world)
    return checked_case(world, case.policy).possibility(*outcome)


def _keys_of(answers: Iterable[Possibility], possible: Possible) -> tuple[str, ...]:
    alike = (answer for answer in answers if answer.possible is possible)
    return tuple(dict.fromkeys(key for answer in alike for key in answer.keys))


def _was_seen(outcome: EffectHarm, summary: CaseSummary, jobs: int) -> bool:
    if outcome.harm == NOT_CONFIRMED:
        return summary.measures["confirmed"].min < jobs
    if outcome.harm == LOST:
        return summary.measures[LOST].max > 0
    measure = HARMS[outcome.harm].jobs
    if outcome.effect and summary.jobs:
        return summary.jobs.effects[outcome.effect][measure].mean > 0
    return summary.measures[measure].max > 0
