"""Ordering candidates. The points are a device of the search, and are never shown as a result.

A limit that is not met outweighs everything else. Then each harm counts by the logarithm of how
often it was seen, and by whether the checker finds it possible. Each change counts too, so it is
kept only if it removes a possible harm, or about a third of a harm that was seen.
"""

from functools import cache
from math import inf, log2
from typing import NamedTuple

from receipt_gap_commands.fix.changes import Symptom
from receipt_gap_workflow.harms import EFFECT_HARMS, MISSED, UNCONFIRMED
from receipt_gap_workflow.stats.before_after import HARM_OF_MEASURE, PARTIAL, is_tolerated
from receipt_gap_workflow.stats.figures import limited_figure
from receipt_gap_workflow.stats.summary import CaseSummary, JobSummary
from receipt_gap_workflow.study.measures import OF_LATENCY, measure_behind
from receipt_gap_workflow.study.possible import LOST, WHOLE_JOB, EffectHarm, Possible, checked_case
from receipt_gap_workflow.study.requirements import largest_value
from receipt_gap_workflow.study.settings import ServiceCase
from receipt_gap_workflow.study.study import Limit

# By effect and harm. A harm here may also be LOST, STUCK or PARTIAL.
PossibleHarms = dict[EffectHarm, Possible]

STUCK = "stuck"  # the checker's word for a job whose every retry meets a dead worker's claim
_POINTS_IF_UNMET, _POINTS_WITHOUT_MARGIN = 1000, 20
# A figure must stay within this share of its limit. Counts of harms are noisier than times.
_MARGIN_OF_HARMS, _MARGIN_OF_OTHERS = 0.7, 0.9
_NEVER = 1024  # how many times its limit a latency or a recovery counts as, if it never ends
_NOISE = 2  # so many harmed jobs in a sample are no reason for a change

# Any job can be missed or unconfirmed once its attempts run out, so those are ranked only as seen.
_CHECKED = [harm.name for harm in EFFECT_HARMS if harm is not MISSED]
_POINTS_IF_POSSIBLE = {**dict.fromkeys(_CHECKED, 5.0), LOST: 3.0, STUCK: 0.4}
_POINTS_IF_NEW = 5
_SHARE_OF_POINTS = {Possible.YES: 1.1, Possible.IF_UNSTATED: 1, Possible.UNKNOWN: 0.15}
_POINTS_IF_SEEN = {
    **{harm.name: 2.0 for harm in EFFECT_HARMS},
    UNCONFIRMED.name: 1.5,
    LOST: 1.0,
    PARTIAL: 1.0,
}
# The harms that a limit on each measure keeps rare.
_LIMITED_HARMS = {
    **{measure: {harm.name} for measure, harm in HARM_OF_MEASURE.items()},
    **{measure: {MISSED.name, LOST, PARTIAL} for measure in ("delivered", "missed")},
    LOST: {LOST},
    PARTIAL: {PARTIAL},
    "confirmed": {MISSED.name, UNCONFIRMED.name, PARTIAL},
}


def symptom_of(harm: str) -> Symptom:
    """Return which kind of change may lessen a harm."""
    return Symptom.REPEATS if harm in _CHECKED else Symptom.FAILURES


def possible_harms(case: ServiceCase) -> PossibleHarms:
    """Return the harms that the checker cannot rule out, and that a design could."""
    checked = checked_case(case.setting.world, case.policy)
    answers = {
        EffectHarm(effect, harm): checked.possibility(effect, harm).possible
        for harm in _POINTS_IF_POSSIBLE
        for effect in case.setting.effects
    }
    return {
        outcome: answer
        for outcome, answer in answers.items()
        if answer is not Possible.NO and not is_tolerated(case, *outcome)
    }


def seen_harms(case: ServiceCase, jobs: JobSummary, sampled_jobs: int) -> dict[EffectHarm, float]:
    """Return how many jobs suffered each harm, leaving out those that are within the noise."""
    shares = {
        EffectHarm(effect, harm.name): rates[harm.jobs].mean / 10**6
        for effect, rates in jobs.effects.items()
        for harm in EFFECT_HARMS
        if not is_tolerated(case, effect, harm.name)
    }
    for name in (UNCONFIRMED.name, LOST, PARTIAL):
        shares[EffectHarm(WHOLE_JOB, name)] = jobs.per_job[name].mean
    counts = {outcome: round(share * sampled_jobs) for outcome, share in shares.items()}
    return {outcome: count for outcome, count in counts.items() if count > _NOISE}


def points_of_possible(possible: PossibleHarms, before: PossibleHarms) -> float:
    """Count the possible harms. Making one possible never pays for ruling another out."""
    return sum(
        (_POINTS_IF_POSSIBLE[outcome.harm] + _POINTS_IF_NEW * (outcome not in before))
        * _SHARE_OF_POINTS[answer]
        for outcome, answer in possible.items()
    )


def points_of_seen(outcome: EffectHarm, count: float) -> float:
    """Count a harm that so many jobs suffered."""
    return _POINTS_IF_SEEN[outcome.harm] * log2(1 + max(count - _NOISE, 0) / 4)


def is_limited(outcome: EffectHarm, limit: Limit) -> bool:
    """Return whether a limit is on this harm."""
    effect = limit.measure.rpartition(".")[0]
    return effect in ("", outcome.effect) and outcome.harm in _limited_harms(limit)


@cache
def _limited_harms(limit: Limit) -> set[str]:
    """Return the harms that a limit is on. A limit on latency, load or recovery has none."""
    measure = "confirmed" if limit.measure == "jobs_unanswered" else measure_behind(limit.measure)
    return _LIMITED_HARMS.get(measure or "", set())


def is_ruled_out(limit: Limit, possible: PossibleHarms) -> bool:
    """Return whether the checker shows that no number of jobs could break this limit."""
    harms = _limited_harms(limit)
    is_checked = bool(harms) and harms <= {*_CHECKED, LOST}
    return is_checked and not any(is_limited(outcome, limit) for outcome in possible)


def share_of_limit(limit: Limit, summary: CaseSummary, jobs: int, seeds: int) -> float:
    """Return how much of what a limit allows is used. At 1 or more, the limit is broken."""
    value, name = limited_figure(summary, limit), limit.measure.rpartition(".")[2]
    if value is None:
        return _NEVER
    if limit.side == "above":
        most = largest_value(name, jobs, seeds)
        used, allowed = (limit.bound, value) if most == inf else (most - value, most - limit.bound)
    elif name == "attempts_per_job" and limit.bound > 1:
        used, allowed = value - 1, limit.bound - 1  # the first send is no one's choice
    else:
        used, allowed = value, limit.bound
    return used / allowed if allowed > 0 else _NEVER


def points_of_limit(limit: Limit, share: float) -> float:
    """Count a limit that is broken, or that is met with too little margin."""
    margin = _MARGIN_OF_HARMS if _limited_harms(limit) else _MARGIN_OF_OTHERS
    if share <= margin:
        return 0
    return (_POINTS_IF_UNMET if share >= 1 else _POINTS_WITHOUT_MARGIN) + 6 * log2(share / margin)


class Cost(NamedTuple):
    """A candidate's sends per job to all services, and the p99 latency of its confirmed jobs."""

    sends: float
    seconds: float

    @classmethod
    def of(cls, jobs: JobSummary) -> "Cost":
        """Take the cost from a summary."""
        sends = sum(service.sends_per_job.mean for service in jobs.services.values())
        return cls(sends, jobs.latency.of_confirmed["confirmed_latency_p99_seconds"] or 0)

    def points_over(self, before: "Cost") -> float:
        """Count a rise in load or latency. A fall earns nothing, and only breaks ties."""
        more_load = (self.sends + 0.01) / (before.sends + 0.01)
        slower = (self.seconds + 0.5) / (before.seconds + 0.5)
        return 2 * log2(max(more_load, 1)) + log2(max(slower, 1)) / 2


def symptoms_of(limit: Limit) -> set[Symptom]:
    """Return which kinds of change may help to meet a limit."""
    # A latency never ends if too many jobs fail.
    others = {Symptom.LOAD, Symptom.FAILURES} if limit.measure in OF_LATENCY else {Symptom.LOAD}
    return set(map(symptom_of, _limited_harms(limit))) or others
