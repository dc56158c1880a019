"""Summarising and judging how one case's runs recover from its disturbances.

A run recovers, or it does not, or it cannot tell. It cannot tell if there is nothing to recover
from, if no job comes afterwards, or if it only gets back to failing as it did before.
"""

from collections.abc import Callable, Mapping
from fractions import Fraction

from receipt_gap.service.engine.recovery import NOT_RECOVERED as NO_RECOVERY
from receipt_gap.service.engine.recovery import NOT_WATCHED
from receipt_gap_workflow.stats import intervals, verdicts
from receipt_gap_workflow.stats.estimator import samples_past, seed_share
from receipt_gap_workflow.stats.intervals import Evidence, total_of, zeros_and_ones
from receipt_gap_workflow.stats.summary import CannotTell, RecoverySummary
from receipt_gap_workflow.stats.verdicts import Doubt, LimitVerdict
from receipt_gap_workflow.study.measures import NOT_RECOVERED, RECOVERIES
from receipt_gap_workflow.study.study import Limit


class Recoveries:
    """The recoveries of one case, from the histograms of its seeds."""

    def __init__(
        self, histograms: Mapping[str, Mapping[int, int]], is_disturbed: bool, tick: Fraction
    ) -> None:
        self._tick, self._seeds = tick, sum(histograms["recovery"].values())
        self._ticks = dict(histograms["recovery"])
        # The seeds with no time of recovery, which include those with no later job.
        self._untimed = self._ticks.pop(NO_RECOVERY, 0)
        self._watched = dict(histograms["watched"])
        self._no_later_job = self._watched.pop(NOT_WATCHED, 0)
        self._draining = histograms["draining"].get(1, 0)
        self._failing_before = histograms.get("failing_before", {}).get(1, 0)
        # Results before format 4 lack that measure, and count a run that cannot tell as a failure.
        self._tells_apart = "failing_before" in histograms
        self._is_disturbed = is_disturbed

    def evidence_on(self, limit: Limit) -> tuple[Evidence, float | None]:
        """Return a limit's evidence, in which a seed with no later job counts against it."""
        if limit.measure == NOT_RECOVERED:
            return self._of_seeds(self._untimed), None
        evidence = samples_past(limit, self._ticks, self._untimed, self._tick)
        return evidence, float(1 - RECOVERIES[limit.measure])

    def summary(self, seconds: Callable[[int | None], float | None]) -> RecoverySummary:
        """Summarise the seeds. `seconds` converts ticks."""
        never, unsure, reason = self._untimed, 0, None
        if self._tells_apart:
            never -= self._no_later_job
            unsure, reason = self._unsure()
        share = seed_share(never, self._seeds)
        at_worst = seed_share(min(never + unsure, self._seeds), self._seeds)
        not_recovered = share._replace(ci95=(share.ci95[0], at_worst.ci95[1]))
        most_cannot_tell = 2 * unsure > self._seeds
        ticks = intervals.quantiles(self._ticks, RECOVERIES.values(), self._untimed)
        return RecoverySummary(
            quantiles={
                name: None if most_cannot_tell else seconds(at)
                for name, at in zip(RECOVERIES, ticks, strict=True)
            },
            not_recovered=None if most_cannot_tell and not never else not_recovered,
            seeds_still_draining=self._draining,
            seeds_with_no_later_job=self._no_later_job,
            watched_seconds=seconds(min(self._watched, default=None)),
            seeds_failing_before=self._failing_before if self._tells_apart else None,
            cannot_tell=reason,
        )

    def _unsure(self) -> tuple[int, CannotTell | None]:
        """Return how many seeds cannot tell, at least, and the commonest reason."""
        if not self._is_disturbed:
            return self._seeds, "no-disturbance"
        failing_again = max(self._failing_before - self._untimed, 0)
        if failing_again > self._no_later_job:
            return failing_again + self._no_later_job, "already-failing"
        return failing_again + self._no_later_job, "no-later-job" if self._no_later_job else None

    def with_doubts(self, judged: LimitVerdict) -> LimitVerdict:
        """Leave a limit on recovery undecided, if the seeds that cannot tell could change it."""
        limit = judged.limit
        if not limit.measure.startswith((*RECOVERIES, NOT_RECOVERED)):
            return judged
        if self._tells_apart and not self._is_disturbed:
            return judged.doubted(Doubt("no-disturbance"))
        if judged.is_as_seen:
            reason = self._unsure()[1] if self._tells_apart else None
            if reason and (judged.verdict == "meets" or judged.seen is None):
                is_failing = reason == "already-failing"
                return judged.doubted(Doubt("already-failing" if is_failing else "ends-too-soon"))
            return judged
        past = total_of(self.evidence_on(limit)[0].histogram)
        at_worst = self._judged(judged, past + self._failing_before)
        at_best = self._judged(judged, past - self._might_yet_recover(limit))
        if at_worst.verdict != judged.verdict:
            doubt = Doubt("already-failing")
        elif at_best.verdict != judged.verdict:
            doubt = Doubt("ends-too-soon")
        else:
            return judged
        if self._tells_apart and at_best.ci95 and at_worst.ci95:
            judged = judged._replace(ci95=(at_best.ci95[0], at_worst.ci95[1]))
        return judged.doubted(doubt)

    def _might_yet_recover(self, limit: Limit) -> int:
        """Count the seeds that could have recovered in time, had their runs been longer."""
        is_watched_past_limit = limit.measure in RECOVERIES and all(
            ticks * self._tick >= limit.bound for ticks in self._watched
        )
        return self._no_later_job + (0 if is_watched_past_limit else self._draining)

    def _judged(self, judged: LimitVerdict, seeds_past: int) -> LimitVerdict:
        evidence = self._of_seeds(min(seeds_past, self._seeds))
        return verdicts.judge(judged.limit, evidence, self._seeds, judged.share_bound)

    def _of_seeds(self, count: int) -> Evidence:
        return Evidence(zeros_and_ones(count, self._seeds), 1)
