"""Refusing to pass a limit only because the study gives no chance to the faults behind its harm."""

from receipt_gap.service.worst.variants import names_each_step
from receipt_gap_workflow.harms import DUPLICATE
from receipt_gap_workflow.stats.summary import CaseSummary
from receipt_gap_workflow.stats.verdicts import Doubt
from receipt_gap_workflow.study.measures import measure_behind
from receipt_gap_workflow.study.possible import Possible, checked_case, outcomes_limited_by
from receipt_gap_workflow.study.settings import ServiceCase
from receipt_gap_workflow.study.study import Limit


def doubt_of_omission(case: ServiceCase, limit: Limit, summary: CaseSummary) -> Doubt | None:
    """Return a doubt if the runs could not have broken this limit, though a real system can."""
    outcomes = outcomes_limited_by(limit, case)
    if not outcomes:
        return None
    world = case.setting.world
    checked = checked_case(world, case.policy)
    # The study says that these happen, so its other faults cannot stand in for them.
    repeated = (effect for effect, harm in outcomes if harm == DUPLICATE.name)
    if layers := [name for effect in repeated for name in checked.redeliverers_of(effect)]:
        return Doubt("unrated-redelivery", layers[0])
    if _has_seen_duplicates(limit, summary):
        return None
    answers = [checked.possibility(*outcome) for outcome in outcomes]
    if any(answer.possible is Possible.YES for answer in answers):
        return None
    unstated = (answer for answer in answers if answer.possible is Possible.IF_UNSTATED)
    keys = tuple(dict.fromkeys(key for answer in unstated for key in answer.keys))
    if not keys:
        return None
    has_steps = any(names_each_step(key, world) for key in keys)
    return Doubt("unstated-step-faults" if has_steps else "unstated-faults", limit.measure, keys)


def _has_seen_duplicates(limit: Limit, summary: CaseSummary) -> bool:
    """Asking whether a duplicate is possible takes a search, which a run that had one can spare."""
    if measure_behind(limit.measure) not in (DUPLICATE.measure, DUPLICATE.jobs):
        return False
    if (effect := limit.measure.rpartition(".")[0]) and summary.jobs:
        return summary.jobs.effects[effect][DUPLICATE.jobs].mean > 0
    return summary.measures[DUPLICATE.jobs].max > 0
