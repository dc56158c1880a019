"""Judging a limit. "Meets" is wrong at most one time in forty, and so is "fails"."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from receipt_gap_workflow.stats.intervals import Interval, rounded, seeds_for, sure_interval
from receipt_gap_workflow.study.study import Limit
from receipt_gap_workflow.text import Json

VERDICTS = ("fails", "undecided", "meets")


class Evidence(NamedTuple):
    """Independent samples from 0 to `ceiling`, whose mean times `scale` is the figure."""

    counts: Mapping[int, float]
    ceiling: int
    scale: float = 1

    def interval(self, repeats: int = 1) -> Interval:
        counts = {value: times * repeats for value, times in self.counts.items()}
        return rounded(sure_interval(counts, 0, self.ceiling), self.scale)


def verdict_of(side: str, bound: float, interval: Interval) -> str:
    low, high = interval
    if side == "below":
        return "meets" if high < bound else "fails" if low >= bound else "undecided"
    return "meets" if low > bound else "fails" if high <= bound else "undecided"


def judge(limit: Limit, evidence: Evidence, seeds: int, share_bound: float | None = None) -> Json:
    """For a quantile, the evidence is the share of samples past the limit, and that has a bound."""
    bound = limit.bound if share_bound is None else share_bound
    interval = evidence.interval()
    judged = {"measure": limit.measure, "side": limit.side, "bound": limit.bound}
    judged |= {"ci95": list(interval), "verdict": verdict_of(limit.side, bound, interval)}
    if share_bound is not None:
        judged["share_bound"] = share_bound
    if judged["verdict"] == "undecided":
        judged["seeds_to_decide"] = _seeds_to_decide(limit.side, bound, evidence, seeds)
    return judged


def judge_as_seen(limit: Limit, value: float | None) -> Json:
    """None is a time that never came, or an interval that one seed cannot give."""
    judged = {"measure": limit.measure, "side": limit.side, "bound": limit.bound, "seen": value}
    if value is None:
        return judged | {"verdict": "fails"}
    return judged | {"verdict": verdict_of(limit.side, limit.bound, (value, value))}


def doubted(judged: Json, because: str) -> Json:
    """Undecided for a reason that more seeds would not remove."""
    return judged | {"verdict": "undecided", "seeds_to_decide": None, "because": because}


def _seeds_to_decide(side: str, bound: float, evidence: Evidence, seeds: int) -> int | None:
    """None if the figure stands on its limit."""
    return seeds_for(lambda n: verdict_of(side, bound, evidence.interval(n)) != "undecided", seeds)


def overall(limits: Iterable[Json]) -> Json:
    judged = list(limits)
    verdict = min((limit["verdict"] for limit in judged), key=VERDICTS.index)
    if verdict != "undecided":
        return {"verdict": verdict, "limits": judged}
    needed = [limit["seeds_to_decide"] for limit in judged if limit["verdict"] == "undecided"]
    seeds = None if None in needed else max(needed)
    because = next(({"because": own["because"]} for own in judged if "because" in own), {})
    return {"verdict": verdict, "seeds_to_decide": seeds, **because, "limits": judged}
