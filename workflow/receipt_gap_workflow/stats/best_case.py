"""The best case of a point whose latency files leave some times open.

A point takes such times at their slowest: a request that was cut off lasts until `max`, say. That
worst case cannot show that a limit is broken, so the same seeds are also run with those times at
their fastest. Intervals span both cases, and a verdict stands only if both give it.

The best case is run even if the worst meets every limit, because slower is not always worse. Work
that is cancelled at its timeout has no effect, and so cannot be duplicated.
"""

from collections.abc import Sequence
from math import inf, isclose
from typing import Any

from receipt_gap_workflow.stats import intervals as statistics
from receipt_gap_workflow.stats import verdicts
from receipt_gap_workflow.stats.estimator import Figures
from receipt_gap_workflow.study.settings import Setting
from receipt_gap_workflow.study.study import Limit, Study
from receipt_gap_workflow.text import Json

_NEGLIGIBLE_DIFFERENCE = 0.02  # as a share of the figure


def what_files_leave_open(study: Study, point: Setting) -> str:
    """What the point's latency files cannot show, and what the user can do about it."""
    used = point.distributions
    gaps = (reading.gap for reading in study.readings if reading.distribution in used)
    return "; ".join(dict.fromkeys(filter(None, gaps)))


def lacks_best_case(study: Study, point: Setting) -> bool:
    """Whether a study of today's format has a worst case alone, taken from an older folder."""
    return study.format_version >= 4 and any(
        reading.distribution.unseen == 0  # which only a `max` gives
        and not reading.distribution.best_case
        and reading.distribution in point.distributions
        for reading in study.readings
    )


def summary_of_both(worst: Figures, best: Figures, gap: str) -> Json:
    """The worst case's summary, with the intervals and verdicts that hold for both cases.

    The best case's summary is kept under `best_case`. `gap` is the reason that is given for a
    verdict on which the cases disagree.
    """
    best_summary = {
        key: value for key, value in best.summary().items() if key not in ("policy", "causes")
    }
    summary: Json = spanning(worst.summary(), best_summary)
    if worst.study.require:
        judged = summary["require"]["limits"], best_summary["require"]["limits"]
        summary["require"] = verdicts.overall(
            _judged_on_both(at_worst, at_best)
            if _leaning(worst, limit, at_worst) == _leaning(best, limit, at_best)
            else verdicts.doubted(at_worst, gap)
            for limit, at_worst, at_best in zip(worst.study.require, *judged, strict=True)
        )
    return summary | {"best_case": best_summary}


def spanning(worst: Any, best: Any) -> Any:
    """A copy of `worst` in which every interval also covers its counterpart in `best`."""
    if isinstance(worst, list) and isinstance(best, list):
        return [spanning(*pair) for pair in zip(worst, best, strict=True)]
    if not (isinstance(worst, dict) and isinstance(best, dict)):
        return worst
    widened = {key: spanning(value, best.get(key)) for key, value in worst.items()}
    if worst.get("ci95") and best.get("ci95"):
        ends = [*worst["ci95"], *best["ci95"]]
        widened["ci95"] = [min(ends), max(ends)]
    return widened


def _leaning(figures: Figures, limit: Limit, judged: Json) -> str:
    """The verdict that one case gives, or else the one that more seeds are likely to give it."""
    if judged["verdict"] != "undecided":
        return str(judged["verdict"])
    if "ci95" not in judged:
        return str(verdicts.judge_as_seen(limit, judged["seen"])["verdict"])
    evidence, _ = figures.evidence_on(limit)
    mean = statistics.mean_of(evidence.counts) * evidence.scale
    return verdicts.verdict_of(limit.side, judged.get("share_bound", limit.bound), (mean, mean))


def _judged_on_both(at_worst: Json, at_best: Json) -> Json:
    """For cases that lean the same way. If either is undecided, so is the limit."""
    undecided = [judged for judged in (at_worst, at_best) if judged["verdict"] == "undecided"]
    if not undecided:
        return at_worst
    together = verdicts.overall(undecided)
    return at_worst | {key: value for key, value in together.items() if key != "limits"}


def bound_words(
    worst: float | None, best: float | None, best_interval: Sequence[float | None] | None
) -> str:
    """Whether the worst case's figure is "at most" or "at least" the true one.

    It is neither if the two cases agree. None is a time that never came.
    """
    worst, best = (inf if value is None else value for value in (worst, best))
    low, high = best_interval or (None, None)
    is_inside = low is None or high is None or low <= worst <= high
    if worst == best or (is_inside and isclose(worst, best, rel_tol=_NEGLIGIBLE_DIFFERENCE)):
        return ""
    return "at most" if worst > best else "at least"
