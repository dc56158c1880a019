"""Judging limits. A verdict of "meets" is wrong at most one time in forty, and so is "fails"."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, NamedTuple, get_args

from receipt_gap_workflow.stats.intervals import CACHE_SIZE, Evidence, Interval, seeds_for
from receipt_gap_workflow.study.study import Limit, Side

Verdict = Literal["fails", "undecided", "meets"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)  # the worst comes first


class Doubt(NamedTuple):
    """A reason why a limit is undecided. More seeds would remove only "near-collapse"."""

    kind: Literal[
        "assumed-key",  # a config does not say whether a layer sends a key
        "guessed-value",  # the figure rests on a value that a preset had to guess
        "no-best-case",  # an older results folder kept only a latency file's worst case
        "unseen-times",  # requests slower than any in a latency file could change the verdict
        "ends-too-soon",  # some runs might have recovered after their last job
        "no-disturbance",  # a limit on recovery, in a setting with nothing to recover from
        "already-failing",  # or in runs whose jobs were failing before the disturbance
        "unstated-faults",  # only faults with no stated chance can break the limit
        "unstated-step-faults",  # the same, where some of those chances belong to steps
        "unstated-times",  # it can be broken only if a time that a run takes as zero is long
        "unrated-redelivery",  # a layer has `delivers_twice: yes`, which a run never does
        "cases-disagree",  # a latency file's worst and best cases lean different ways
        "near-collapse",  # the interval allows for a run that collapses; the subject is the sign
    ]
    subject: str = ""  # the layer's name, the guess, or what the latency files leave open
    keys: tuple[str, ...] = ()  # of the unstated faults or times


class LimitVerdict(NamedTuple):
    """The verdict on one limit, and what it was judged on."""

    limit: Limit
    verdict: Verdict
    ci95: Interval | None = None
    # A limit on a quantile is judged on the share of samples past it. `ci95` is then that share's
    # interval, and this is the share that the quantile allows.
    share_bound: float | None = None
    # A figure such as a maximum describes these very seeds, so it is judged on its value alone.
    is_as_seen: bool = False
    seen: float | None = None
    seeds_to_decide: int | None = None
    doubt: Doubt | None = None

    def verdict_given(self, interval: Interval) -> Verdict:
        """Return the verdict that this limit would have with another interval."""
        bound = self.limit.bound if self.share_bound is None else self.share_bound
        return verdict_of(self.limit.side, bound, interval)

    def doubted(self, doubt: Doubt) -> "LimitVerdict":
        """Return a copy that is undecided because of the doubt."""
        return self._replace(verdict="undecided", seeds_to_decide=None, doubt=doubt)


class CaseVerdict(NamedTuple):
    """The verdict on all of a case's limits, which is the worst of theirs."""

    verdict: Verdict
    limits: tuple[LimitVerdict, ...]
    seeds_to_decide: int | None = None  # an estimate, if it is undecided and more seeds would do
    doubt: Doubt | None = None


def verdict_of(side: Side, bound: float, interval: Interval) -> Verdict:
    """Decide a limit only if the whole interval is on one side of its bound."""
    low, high = interval
    if side == "below":
        is_met, is_broken = high < bound, low >= bound
    else:
        is_met, is_broken = low > bound, high <= bound
    if is_met:
        return "meets"
    return "fails" if is_broken else "undecided"


def judge(
    limit: Limit, evidence: Evidence, seeds: int, share_bound: float | None = None
) -> LimitVerdict:
    """Judge a limit on the interval of its evidence."""
    bound = limit.bound if share_bound is None else share_bound
    interval = evidence.interval()
    verdict = verdict_of(limit.side, bound, interval)
    needed = None
    if verdict == "undecided":
        needed = _seeds_to_decide(limit.side, bound, evidence, seeds)
    return LimitVerdict(limit, verdict, interval, share_bound, seeds_to_decide=needed)


@lru_cache(maxsize=CACHE_SIZE)
def _seeds_to_decide(side: Side, bound: float, evidence: Evidence, seeds: int) -> int | None:
    def is_decided(repeats: int) -> bool:
        return verdict_of(side, bound, evidence.interval(repeats)) != "undecided"

    return seeds_for(is_decided, seeds)


def judge_as_seen(limit: Limit, value: float | None) -> LimitVerdict:
    """Judge a limit on a value alone.

    None fails. It is a time that never came, or an interval that one seed cannot give.
    """
    verdict = "fails" if value is None else verdict_of(limit.side, limit.bound, (value, value))
    return LimitVerdict(limit, verdict, is_as_seen=True, seen=value)


def overall(limit_verdicts: Iterable[LimitVerdict]) -> CaseVerdict:
    """Combine the verdicts on a case's limits."""
    limits = tuple(limit_verdicts)
    verdict = min((judged.verdict for judged in limits), key=VERDICTS.index)
    if verdict != "undecided":
        return CaseVerdict(verdict, limits)
    undecided = [judged for judged in limits if judged.verdict == "undecided"]
    needed = [judged.seeds_to_decide for judged in undecided if judged.seeds_to_decide]
    seeds_to_decide = max(needed) if len(needed) == len(undecided) else None
    # A limit that no number of seeds would decide is the one to explain.
    hardest = [judged for judged in undecided if not judged.seeds_to_decide] or undecided
    doubts = [judged.doubt for judged in hardest if judged.doubt]
    doubt = min(doubts, key=lambda doubt: doubt.kind == "near-collapse", default=None)
    if doubt and doubt.keys:  # so that one edit of the study settles every such limit
        keys = (key for other in doubts if other.kind == doubt.kind for key in other.keys)
        doubt = doubt._replace(keys=tuple(dict.fromkeys(keys)))
    return CaseVerdict(verdict, limits, seeds_to_decide, doubt)
