"""Estimating what the service model adds: rates per job, latency, recovery, load and causes."""

from collections import Counter
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache

from receipt_gap.service.engine.measurements import DUPLICATE_BUCKETS, Why, Witnessed
from receipt_gap.service.graph import graph_of
from receipt_gap.service.receivers import Service
from receipt_gap_workflow.harms import DUPLICATE, HARMS, STALE
from receipt_gap_workflow.stats import intervals, verdicts
from receipt_gap_workflow.stats.best_case import lacks_best_case
from receipt_gap_workflow.stats.estimator import Estimator, mean_interval, samples_past
from receipt_gap_workflow.stats.headroom import Headroom, with_collapse_as_doubt
from receipt_gap_workflow.stats.intervals import (
    CACHE_SIZE,
    Evidence,
    Histogram,
    histogram_of,
    mean_of,
    rounded,
    tidy,
    total_of,
    twelve_figures,
    zeros_and_ones,
)
from receipt_gap_workflow.stats.omissions import doubt_of_omission
from receipt_gap_workflow.stats.recovery import Recoveries
from receipt_gap_workflow.stats.summary import (
    CaseSummary,
    CauseSummary,
    Estimate,
    JobSummary,
    LatencySummary,
    ServiceSummary,
)
from receipt_gap_workflow.stats.tally import PARTS_PER_WORKER, PolicyTally
from receipt_gap_workflow.stats.verdicts import Doubt, LimitVerdict, Verdict
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.study.measures import (
    CONFIRMED_LATENCIES,
    COUNTS_OF_JOBS,
    HARMED_JOBS,
    LATENCIES,
    NOT_RECOVERED,
    OF_AN_EFFECT,
    PER_JOB,
    PER_MILLION,
    RECOVERIES,
    SEED_QUANTILES,
    WORLD_SHARES,
)
from receipt_gap_workflow.study.service import guesses
from receipt_gap_workflow.study.settings import ServiceCase
from receipt_gap_workflow.study.study import Limit, Study


class ServiceEstimator(Estimator):
    """Turns one policy's tally of the service model into its summary."""

    def __init__(self, study: Study, case: ServiceCase, tally: PolicyTally, compiled: bool) -> None:
        """With `compiled`, any stress runs are compiled however small they are."""
        super().__init__(study, case, tally)
        assert tally.jobs and study.tick
        self.world, self.stack = case.setting.world, case.policy
        self._by_job, self._tick = tally.jobs, study.tick
        self._all_jobs = self.world.jobs * self.seeds
        self.samples_jobs = case.has_independent_jobs
        self.may_collapse = not self.samples_jobs
        self._headroom = self._near_collapse = None
        has_stress_runs = study.makes_stress_runs and study.format_version >= layout.HEADROOM_SINCE
        if has_stress_runs and not self.samples_jobs:
            headroom = Headroom(study, case, tally, compiled)
            self._near_collapse = headroom.collapse_sign
            if not self._near_collapse:
                self._headroom, self.may_collapse = headroom, False
        self._unseen_share = self._share_of_jobs_with_unseen_times()
        self._lacks_best_case = lacks_best_case(study, case.setting)
        self._case = case
        self._recoveries = Recoveries(tally.histograms, bool(self.world.disturbances), study.tick)
        self._most_duplicates = self.ceilings.duplicates_by_effect
        self._unchecked_writes = self.world.unchecked_writes

    def _share_of_jobs_with_unseen_times(self) -> float:
        """Bound the share of jobs that meet a request slower than any in a latency file."""
        draws_per_run = 0.0
        steps_by_service = graph_of(self.world).steps
        for service in self.world.every_service:
            steps = steps_by_service[service.name]
            work = [placed.step.work for placed in steps if placed.step.work] or [service.work]
            per_send = sum(times.unseen or 0 for times in (*work, service.delay, service.delay))
            sends = total_of(self._by_job.services[service.name]["sends"].items())
            draws_per_run += float(per_send) * (sends / self.seeds)
        return min(draws_per_run / self.world.jobs, 1)

    def _unseen_share_in(self, figure: str) -> float:
        """Slower requests cannot add duplicates or stale writes where none is possible."""
        effect, _, measure = figure.rpartition(".")
        may_repeat = effect in self._most_duplicates if effect else bool(self._most_duplicates)
        if DUPLICATE.name in measure and not may_repeat:
            return 0
        if measure.startswith(STALE.jobs) and not self._can_be_stale(effect):
            return 0
        return self._unseen_share

    def _can_be_stale(self, effect: str) -> bool:
        """Say it of one effect or, given no name, of any."""
        return effect in self._unchecked_writes if effect else bool(self._unchecked_writes)

    # Evidence

    def evidence(self, measure: str) -> Evidence:
        """Use each job as a sample if jobs are independent, and the tally says enough."""
        if self.samples_jobs and measure in self._by_job.jobs_by:
            by_job = histogram_of(self._by_job.jobs_by[measure])
        elif self.samples_jobs and measure in COUNTS_OF_JOBS:
            by_job = zeros_and_ones(total_of(self.by_seed[measure]), self._all_jobs)
        elif self._headroom and measure != "credits":
            return self._headroom.on_measure(super().evidence(measure), measure, self.ceilings)
        else:
            return super().evidence(measure)
        return Evidence(by_job, self.ceilings.job[measure], self.world.jobs)

    def _effect_evidence(self, effect: str, measure: str) -> Evidence:
        by_seed = histogram_of(self._by_job.effects[effect][measure])
        most_duplicates = self._most_duplicates.get(effect, 0)
        if measure == DUPLICATE.measure:
            job_ceiling, harmed = most_duplicates, self._by_job.jobs_by_effect_duplicates[effect]
        else:
            is_possible = {
                DUPLICATE.jobs: most_duplicates > 0,
                STALE.jobs: self._can_be_stale(effect),
            }
            job_ceiling = int(is_possible.get(measure, True))
            harmed = {1: total_of(by_seed)}
        has_uncounted_duplicates = DUPLICATE_BUCKETS - 1 in harmed  # the last bucket is open
        if not self.samples_jobs or has_uncounted_duplicates:
            evidence = Evidence(by_seed, max(job_ceiling * self.world.jobs, 1))
            if self._headroom:
                return self._headroom.on_effect(evidence, effect, measure, job_ceiling)
            return evidence
        by_job = histogram_of({0: self._all_jobs - sum(harmed.values()), **harmed})
        return Evidence(by_job, max(job_ceiling, 1), self.world.jobs)

    def evidence_on(self, limit: Limit) -> tuple[Evidence, float | None]:
        """Also cover limits on rates, effects, latency and recovery."""
        effect, _, name = limit.measure.rpartition(".")
        if effect:
            evidence, unit = self._effect_evidence(effect, OF_AN_EFFECT[name]), 10**6
        elif name in PER_MILLION:
            evidence, unit = self.evidence(PER_MILLION[name]), 10**6
        elif name in PER_JOB:
            evidence, unit = self.evidence(PER_JOB[name]), 1
        elif name in RECOVERIES or name == NOT_RECOVERED:
            return self._recoveries.evidence_on(limit)
        elif name in LATENCIES:
            latencies, unanswered = self._by_job.latencies, self._by_job.unanswered
            evidence = samples_past(limit, latencies, unanswered, self._tick)
            if not self.samples_jobs:
                evidence = evidence._replace(pooled=self.world.jobs)
            return evidence, float(1 - LATENCIES[name])
        else:
            return super().evidence_on(limit)
        return evidence._replace(scale=evidence.scale * unit / self.world.jobs), None

    # Figures

    def job_summary(self, evidence: Mapping[str, Evidence]) -> JobSummary:
        """Estimate the rates per job, latency and recovery, and break them down."""
        per_job = {}
        for measure, by_seed in self.by_seed.items():
            unseen = self._unseen_share_in(measure) if measure in HARMED_JOBS else None
            per_job[measure] = _rate_per_job(
                by_seed, evidence[measure], self.may_collapse, self.world.jobs, unseen
            )
        has_breakdowns = self.study.format_version >= layout.BREAKDOWNS_SINCE
        causes = {
            why: seen
            for why, seen in self._by_job.causes.items()
            if (why.effect, why.harm) not in self.world.tolerated
        }
        return JobSummary(
            sample="job" if self.samples_jobs else "seed",
            per_job=per_job,
            latency=self._latency(),
            recovery=self._recoveries.summary(self._seconds),
            effects=self._effects() if has_breakdowns else {},
            services=self._services() if has_breakdowns else {},
            causes=summarise_causes(causes, self._all_jobs) if has_breakdowns else (),
            near_collapse=self._near_collapse,
        )

    def _seconds(self, ticks: int | None) -> float | None:
        if ticks is None:
            return None
        return tidy(ticks * self._tick.numerator / self._tick.denominator)

    def _latency(self) -> LatencySummary:
        latencies, longest = self._by_job.latencies, self._by_job.longest_latency
        unanswered = self._by_job.unanswered

        def quantiles(shares: Mapping[str, Fraction], endless: int) -> dict[str, float | None]:
            ticks = intervals.quantiles(latencies, shares.values(), endless)
            # Latencies are tallied in buckets and rounded up, which may take one past the longest.
            seconds = [None if at is None else self._seconds(min(at, longest)) for at in ticks]
            return dict(zip(shares, seconds, strict=True))

        return LatencySummary(
            quantiles=quantiles(LATENCIES, unanswered),
            of_confirmed=quantiles(CONFIRMED_LATENCIES, 0),
            longest=None if unanswered else self._seconds(longest),
            jobs_unanswered=unanswered,
        )

    def _effects(self) -> dict[str, dict[str, Estimate]]:
        measures = [name for name in OF_AN_EFFECT.values() if name in self.study.values]
        return {
            effect: {name: self._effect_rate(effect, name) for name in measures}
            for effect in self._by_job.effects
        }

    def _effect_rate(self, effect: str, measure: str) -> Estimate:
        scale = 10**6 / self.world.jobs
        evidence = self._effect_evidence(effect, measure)
        low, high = rounded(mean_interval(evidence, self.may_collapse), scale)
        high += 10**6 * self._unseen_share_in(f"{effect}.{measure}")
        if measure in HARMED_JOBS:
            high = min(high, 10**6)
        mean = total_of(self._by_job.effects[effect][measure].items()) / self.seeds * scale
        return Estimate(twelve_figures(mean), rounded((low, high)))

    def _services(self) -> dict[str, ServiceSummary]:
        most_sends = self.ceilings.sends_by_service
        return {
            service.name: self._service(service, most_sends[service.name])
            for service in self.world.every_service
        }

    def _service(self, service: Service, most_sends_per_job: int) -> ServiceSummary:
        by_seed, jobs = self._by_job.services[service.name], self.world.jobs

        def estimate(name: str, ceiling: int, unit: int) -> Estimate:
            histogram = histogram_of(by_seed[name])
            evidence = Evidence(histogram, max(ceiling, 1), 1 / unit)
            if self._headroom:
                evidence = self._headroom.on_service(evidence, service.name, name)
            mean = twelve_figures(mean_of(histogram) / unit)
            return Estimate(mean, mean_interval(evidence, self.may_collapse))

        all_workers = PARTS_PER_WORKER * (service.workers or 0)
        return ServiceSummary(
            sends_per_job=estimate("sends", most_sends_per_job * jobs, jobs),
            busy_share=estimate("busy", all_workers, all_workers) if all_workers else None,
            wasted_share=estimate("wasted", all_workers, all_workers) if all_workers else None,
            longest_queue=max(by_seed["longest_queue"]),
            peak_sends_per_second=max(by_seed["peak_sends"]),
        )

    # Verdicts

    def judge(self, limit: Limit, summary: CaseSummary) -> LimitVerdict:
        """Leave a limit undecided if its verdict would say more than the runs show."""
        if self._headroom and limit.measure in LATENCIES:
            pooled, share_bound = self.evidence_on(limit)
            evidence = self._headroom.on_latency(pooled, limit, self._tick)
            judged = verdicts.judge(limit, evidence, self.seeds, share_bound)
        else:
            judged = super().judge(limit, summary)
        doubt = self._doubt(judged)
        if not doubt and judged.verdict != "fails" and self.study.format_version >= 4:
            doubt = doubt_of_omission(self._case, limit, summary)
        if doubt:
            return judged.doubted(doubt)
        judged = self._recoveries.with_doubts(judged)
        if judged.doubt:
            return judged
        if self._near_collapse and judged.verdict == "undecided":
            return with_collapse_as_doubt(judged, self.evidence_on(limit)[0], self._near_collapse)
        return judged

    def _doubt(self, judged: LimitVerdict) -> Doubt | None:
        for layer in self.stack.layers:
            if "key" in layer.unstated and judged.verdict != "fails":
                return Doubt("assumed-key", layer.name)
        if self._lacks_best_case and judged.verdict == "fails":
            return Doubt("no-best-case")
        if self.study.format_version >= 4 and self._rests_on_unseen_times(judged):
            return Doubt("unseen-times")
        measure, most_sends = judged.limit.measure, max(self._by_job.jobs_by["attempts"])
        if judged.verdict == "fails":
            guess = guesses.guess_behind_failure(self.stack, measure, most_sends)
        else:
            guess = guesses.guess_behind_pass(self.world, self.stack, measure, most_sends)
        if guess:
            return Doubt("guessed-value", guess)
        if judged.is_as_seen:
            return None
        if judged.verdict == "meets" and self._verdict_with_unseen_times(judged) != "meets":
            return Doubt("unseen-times")
        return None

    def _rests_on_unseen_times(self, judged: LimitVerdict) -> bool:
        """Whether requests slower than any in a latency file could push a figure across its limit.

        A file with no `max` is run as it stands. Slower requests are taken to lower a figure of
        success, and to raise any other figure.
        """
        limit = judged.limit
        is_success = limit.measure.startswith(("confirmed", "delivered"))
        slower_helps = limit.side == ("below" if is_success else "above")
        verdict_at_risk = "fails" if slower_helps else "meets"
        if not self._unseen_share or judged.verdict != verdict_at_risk:
            return False
        if judged.is_as_seen:
            return self._unseen_share_in(limit.measure) * self._all_jobs >= 1
        return self._verdict_with_unseen_times(judged) != verdict_at_risk

    def _verdict_with_unseen_times(self, judged: LimitVerdict) -> Verdict:
        """Judge again, on an interval widened by all that the unseen times could change."""
        assert judged.ci95
        name = judged.limit.measure
        share = self._unseen_share_in(name)
        if not share:
            return judged.verdict
        if name in WORLD_SHARES or name in RECOVERIES or name in SEED_QUANTILES:
            share = min(share * self.world.jobs, 1)  # one such job is enough to change its run
        evidence, _ = self.evidence_on(judged.limit)
        slack, (low, high) = share * evidence.ceiling * evidence.scale, judged.ci95
        return judged.verdict_given((low - slack, high + slack))


@lru_cache(maxsize=CACHE_SIZE)
def _rate_per_job(
    by_seed: Histogram, evidence: Evidence, may_collapse: bool, jobs: int, unseen: float | None
) -> Estimate:
    """`unseen` is given for a share of harmed jobs, which unseen times could raise by that much."""
    low, high = rounded(mean_interval(evidence, may_collapse), 1 / jobs)
    if unseen is not None:
        high = min(high + unseen, 1)
    return Estimate(tidy(mean_of(by_seed) / jobs), rounded((low, high)))


def summarise_causes(causes: Mapping[Why, Witnessed], jobs: int) -> tuple[CauseSummary, ...]:
    """List the causes in the order of their harms, and then with the commonest first."""
    totals = Counter[tuple[str, str]]()
    for why, seen in causes.items():
        totals[why.harm, why.effect] += seen.times
    harm_order = list(HARMS)
    summaries = []
    for why in sorted(causes, key=lambda w: (harm_order.index(w.harm), -causes[w].times, w)):
        times, seed, job = causes[why]
        per_million = tidy(times * 10**6 / jobs)
        share = tidy(times / totals[why.harm, why.effect])
        summaries.append(CauseSummary(*why, times, per_million, share, seed, job))
    return tuple(summaries)
