"""From one policy's tally to its figures, their intervals and its verdict."""

from collections import Counter
from fractions import Fraction
from functools import partial

from receipt_gap.model import Policy, World
from receipt_gap.service.engine.recovery import NOT_RECOVERED as NO_RECOVERY
from receipt_gap.service.engine.recovery import NOT_WATCHED
from receipt_gap.service.spec import Service, Stack, jobs_are_independent
from receipt_gap.service.worst.window import can_duplicate
from receipt_gap_workflow.results import statistics, verdicts
from receipt_gap_workflow.results.ceilings import ceilings_of
from receipt_gap_workflow.results.spreadsheets import HARMS, figure_columns
from receipt_gap_workflow.results.statistics import Interval, rounded, tidy
from receipt_gap_workflow.results.tally import PolicyTally
from receipt_gap_workflow.results.verdicts import Evidence
from receipt_gap_workflow.study.study import (
    LATENCIES,
    MEASURES,
    NOT_RECOVERED,
    PER_JOB,
    PER_MILLION,
    RECOVERIES,
    RECOVERY_VALUES,
    SEED_QUANTILES,
    SHARES,
    Limit,
    Study,
    as_seen,
)
from receipt_gap_workflow.text import Json


class Figures:
    samples_jobs = False  # whether the job is the sample, and not the seed
    # Jobs that share something can tip into a storm in a rare seed, which a few seeds may not show.
    may_tip = False
    _unseen = 0.0  # the share of jobs that may meet a request slower than a file can show

    def __init__(
        self, study: Study, world: World | Service, policy: Policy | Stack, tally: PolicyTally
    ) -> None:
        self._study, self._world, self._policy, self._jobs = study, world, policy, tally.jobs
        self._seeds, self._tick = len(study.seeds), study.tick or Fraction(1)
        self.by_seed = dict(zip((*MEASURES, *RECOVERY_VALUES), tally.histograms, strict=False))
        self.run_ceilings, self._job_ceilings = ceilings_of(world, policy)
        if isinstance(world, Service) and isinstance(policy, Stack):
            self.samples_jobs = jobs_are_independent(world, policy)
            self.may_tip = not self.samples_jobs
            sends = statistics.mean_of(self.by_seed["attempts"]) / world.jobs
            draws = (world.receiver.work.unseen or 0) + 2 * (world.delay.unseen or 0)
            self._unseen = min(float(draws) * sends, 1)
            self._may_duplicate = bool(draws) and can_duplicate(world, policy)

    def evidence(self, measure: str) -> Evidence:
        """For a measure's mean in a run, from the finest samples that are independent."""
        if measure == "credits":
            sends = self.evidence("attempts")
            return sends._replace(scale=sends.scale * self._policy.cost)
        if not (self._jobs and self.samples_jobs):
            return Evidence(self.by_seed[measure], self.run_ceilings[measure])
        total = sum(value * times for value, times in self.by_seed[measure].items())
        yes_or_no = +Counter({0: self._world.jobs * self._seeds - total, 1: total})
        counts = self._jobs.jobs_by.get(measure, yes_or_no)
        return Evidence(counts, self._job_ceilings[measure], self._world.jobs)

    def interval(self, measure: str) -> Interval:
        evidence = self.evidence(measure)
        counts = Counter(evidence.counts)
        if self.may_tip or evidence.ceiling == 1 or not statistics.shows_its_spread(counts):
            return evidence.interval()
        low, high = statistics.student_interval(counts)
        return rounded((max(low, 0), min(high, evidence.ceiling)), evidence.scale)

    def summary(self) -> Json:
        summary: Json = {"policy": self._policy.name}
        for measure in MEASURES:
            summary[measure] = statistics.describe(
                self.by_seed[measure], 0, partial(self.interval, measure), self.may_tip
            )
            if self.may_tip:
                counts, ceiling, _ = self.evidence(measure)
                if needed := statistics.seeds_needed(Counter(counts), 0, ceiling):
                    summary[measure]["seeds_needed"] = needed
        for share in SHARES:
            summary[share] = statistics.describe_share(self._worlds(share), self._seeds)
        summary |= self._service_figures() if self._jobs else {}
        if self._study.require:
            summary["require"] = verdicts.overall(
                self._judge_on_what_is_stated(own, summary) for own in self._study.require
            )
        return summary

    def _worlds(self, share: str) -> int:
        if share == NOT_RECOVERED:
            return self.by_seed["recovery"][NO_RECOVERY]
        return self._seeds - self.by_seed[SHARES[share]][0]

    def _times(self, figure: str) -> tuple[Counter[int], int]:
        """The ticks that jobs or recoveries took, and how many never ended."""
        assert self._jobs
        if figure in LATENCIES:
            return self._jobs.latencies, self._jobs.unanswered
        recoveries = self.by_seed["recovery"].copy()
        return recoveries, recoveries.pop(NO_RECOVERY, 0)

    def _service_figures(self) -> Json:
        assert self._jobs
        figures: Json = {"sample": "job" if self.samples_jobs else "seed"}
        for name, measure in PER_JOB.items():
            mean = tidy(statistics.mean_of(self.by_seed[measure]) / self._world.jobs)
            low, high = rounded(self.interval(measure), 1 / self._world.jobs)
            if measure in HARMS:
                high = min(high + self._unseen_in(measure), 1)
            interval = rounded((low, high))
            figures[name] = {"mean": mean, "ci95": list(interval)}
        longest = self._jobs.longest_latency
        for name, share in (LATENCIES | RECOVERIES).items():
            counts, endless = self._times(name)
            ticks = statistics.quantile(counts, share, endless)
            figures[name] = self._seconds(
                ticks and min(ticks, longest) if name in LATENCIES else ticks
            )
        figures["latency_max_seconds"] = None if self._jobs.unanswered else self._seconds(longest)
        figures["jobs_unanswered"] = self._jobs.unanswered
        figures[NOT_RECOVERED] = statistics.describe_share(self._worlds(NOT_RECOVERED), self._seeds)
        watched = self.by_seed["watched"].keys() - {NOT_WATCHED}
        return figures | {
            "worlds_still_draining": self.by_seed["draining"][1],
            "worlds_with_no_later_job": self.by_seed["watched"][NOT_WATCHED],
            "watched_seconds": self._seconds(min(watched, default=None)),
        }

    def _seconds(self, ticks: int | None) -> float | None:
        return None if ticks is None else tidy(float(ticks * self._tick))

    def _judge(self, limit: Limit, summary: Json) -> Json:
        name, seeds = limit.measure, self._seeds
        if name in as_seen(self._study.is_service):
            return verdicts.judge_as_seen(limit, figure_columns(summary)[name])
        evidence, share_bound = self._evidence_on(limit)
        judged = verdicts.judge(limit, evidence, seeds, share_bound)
        if name in (NOT_RECOVERED, *RECOVERIES) and (unseen := self._ended_too_soon(limit)):
            counts = {0: evidence.counts[0] + unseen, 1: evidence.counts[1] - unseen}
            at_best = verdicts.judge(limit, Evidence(counts, 1), seeds, share_bound)
            if at_best["verdict"] != judged["verdict"]:
                return verdicts.doubted(judged, "the run ends too soon to tell; give more jobs")
        if judged["verdict"] == "meets" and not self._meets_despite_the_unseen(
            limit, judged, evidence
        ):
            return verdicts.doubted(judged, "finer than the samples show; give their file a `max`")
        return judged

    def _unseen_in(self, name: str) -> float:
        is_ruled_out = self._unseen and "duplicate" in name and not self._may_duplicate
        return 0 if is_ruled_out else self._unseen

    def _meets_despite_the_unseen(self, limit: Limit, judged: Json, evidence: Evidence) -> bool:
        share = self._unseen_in(limit.measure)
        if limit.measure in (*SHARES, NOT_RECOVERED, *RECOVERIES, *SEED_QUANTILES):
            share = min(share * self._world.jobs, 1)  # one such job is enough for a world
        slack, (low, high) = share * evidence.ceiling * evidence.scale, judged["ci95"]
        bound = judged.get("share_bound", limit.bound)
        return verdicts.verdict_of(limit.side, bound, (low - slack, high + slack)) == "meets"

    def _judge_on_what_is_stated(self, limit: Limit, summary: Json) -> Json:
        judged = self._judge(limit, summary)
        for layer in self._policy.layers if isinstance(self._policy, Stack) else ():
            if "key" in layer.unstated and judged["verdict"] != "fails":
                return verdicts.doubted(judged, f"{layer.name}'s key is assumed; state its `key`")
        return judged

    def _ended_too_soon(self, limit: Limit) -> int:
        """How many worlds that had not recovered might yet have done so within the limit."""
        watched = self.by_seed["watched"]
        is_past = limit.measure in RECOVERIES and all(
            ticks * self._tick >= limit.bound for ticks in watched.keys() - {NOT_WATCHED}
        )
        return watched[NOT_WATCHED] + (0 if is_past else self.by_seed["draining"][1])

    def _evidence_on(self, limit: Limit) -> tuple[Evidence, float | None]:
        """For a quantile, that is which samples reach the limit, and the share of them that may."""
        name = limit.measure
        if name in MEASURES:
            return self.evidence(name), None
        if measure := (PER_JOB | PER_MILLION).get(name):
            evidence, unit = self.evidence(measure), 1 if name in PER_JOB else 10**6
            return evidence._replace(scale=evidence.scale * unit / self._world.jobs), None
        if name in (*SHARES, NOT_RECOVERED):
            count = self._worlds(name)
            return Evidence({0: self._seeds - count, 1: count}, 1), None

        bound = Fraction(str(limit.bound))
        if name in SEED_QUANTILES:
            measure, share = SEED_QUANTILES[name]
            counts, endless = self.by_seed[measure], 0
        else:
            counts, endless = self._times(name)
            share, bound = (LATENCIES | RECOVERIES)[name], bound / self._tick
        past = endless + sum(
            times
            for value, times in counts.items()
            if value > bound or (value == bound and limit.side == "below")
        )
        samples: dict[int, float] = {0: counts.total() + endless - past, 1: past}
        if name in LATENCIES and not self.samples_jobs:
            samples = {value: times / self._world.jobs for value, times in samples.items()}
        return Evidence(samples, 1), float(1 - share)
