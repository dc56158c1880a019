"""What the service model adds to a policy's figures: rates a job, latency and recovery."""

from collections import Counter
from typing import Any

from receipt_gap.service.engine.measurements import DUPLICATE_BUCKETS
from receipt_gap.service.engine.recovery import NOT_RECOVERED as NO_RECOVERY
from receipt_gap.service.engine.recovery import NOT_WATCHED
from receipt_gap.service.graph import graph_of
from receipt_gap.service.receivers import Service
from receipt_gap.service.spec import ServiceWorld, jobs_are_independent
from receipt_gap_workflow.present.causes import cause_rows
from receipt_gap_workflow.stats import intervals as statistics
from receipt_gap_workflow.stats import verdicts
from receipt_gap_workflow.stats.best_case import lacks_best_case
from receipt_gap_workflow.stats.estimator import Figures, reaching
from receipt_gap_workflow.stats.intervals import rounded, tidy, total_of, twelve_figures
from receipt_gap_workflow.stats.tally import WORKER, PolicyTally
from receipt_gap_workflow.stats.verdicts import Evidence
from receipt_gap_workflow.study import ceilings, layout
from receipt_gap_workflow.study.measures import (
    COUNTS_OF_JOBS,
    HARMS,
    LATENCIES,
    NOT_RECOVERED,
    OF_AN_EFFECT,
    PER_JOB,
    PER_MILLION,
    RECOVERIES,
    SEED_QUANTILES,
    WORLD_SHARES,
    measures_in,
)
from receipt_gap_workflow.study.service import guesses
from receipt_gap_workflow.study.settings import ServiceSetting, Setting
from receipt_gap_workflow.study.study import Limit, Study
from receipt_gap_workflow.text import Json

_NEEDS_A_MAX = "finer than the samples show; give their file a `max`"


def figures_of(study: Study, point: Setting, policy: Any, tally: PolicyTally) -> Figures:
    return (ServiceFigures if tally.jobs else Figures)(study, point, policy, tally)


def _unseen_draws(world: ServiceWorld, service: Service) -> float:
    steps = graph_of(world).steps[service.name]
    times = [own.step.work for own in steps if own.step.work] or [service.work]
    return float(sum(own.unseen or 0 for own in (*times, service.delay, service.delay)))


class ServiceFigures(Figures):
    def __init__(self, study: Study, point: Setting, policy: Any, tally: PolicyTally) -> None:
        super().__init__(study, point, policy, tally)
        assert tally.jobs and study.tick and isinstance(point, ServiceSetting)
        self.world: ServiceWorld = point.world
        self.by_job, self.tick, world = tally.jobs, study.tick, point.world
        self.samples_jobs = jobs_are_independent(world, policy)
        self.may_tip = not self.samples_jobs
        draws = sum(
            _unseen_draws(world, own) * statistics.mean_of(self.by_job.services[own.name]["sends"])
            for own in world.every_service
        )
        # The share of jobs that may meet a request slower than a file can show.
        self._unseen = min(draws / world.jobs, 1)
        self._lacks_best_case = lacks_best_case(study, point)
        self._most_duplicates = ceilings.most_duplicates(world, policy)

    def evidence(self, measure: str) -> Evidence:
        jobs, counts = self.world.jobs, self.by_job.jobs_by.get(measure)
        if not self.samples_jobs or (counts is None and measure not in COUNTS_OF_JOBS):
            return super().evidence(measure)
        total = total_of(self.by_seed[measure])
        yes_or_no = +Counter({0: jobs * self.seeds - total, 1: total})
        return Evidence(counts or yes_or_no, self.job_ceilings[measure], jobs)

    def effect_evidence(self, effect: str, measure: str) -> Evidence:
        jobs, by_seed = self.world.jobs, self.by_job.effects[effect][measure]
        repeats = self._most_duplicates.get(effect, 0)
        each = {"duplicates": repeats, "duplicated_jobs": min(repeats, 1), "missed": 1}[measure]
        total = total_of(by_seed)
        counts = (
            self.by_job.jobs_by_effect_duplicates[effect] if measure == "duplicates" else {1: total}
        )
        if not self.samples_jobs or DUPLICATE_BUCKETS - 1 in counts:
            return Evidence(by_seed, max(each * jobs, 1))
        return Evidence(
            +Counter({0: jobs * self.seeds - sum(counts.values()), **counts}), max(each, 1), jobs
        )

    def _effect_row(self, effect: str) -> Json:
        row: Json = {"effect": effect}
        for name, measure in OF_AN_EFFECT.items():
            scale = 10**6 / self.world.jobs
            low, high = rounded(self.interval_from(self.effect_evidence(effect, measure)), scale)
            high += 10**6 * self._unseen_in(f"{effect}.{measure}")
            mean = statistics.mean_of(self.by_job.effects[effect][measure]) * scale
            interval = rounded((low, high if measure == "duplicates" else min(high, 10**6)))
            row[name] = {"mean": twelve_figures(mean), "ci95": list(interval)}
        return row

    def _service_row(self, service: Service, most_sends: int) -> Json:
        own, jobs = self.by_job.services[service.name], self.world.jobs

        def figure(name: str, ceiling: int, unit: int) -> Json:
            mean = statistics.mean_of(own[name]) / unit
            interval = self.interval_from(Evidence(own[name], max(ceiling, 1), 1 / unit))
            return {"mean": twelve_figures(mean), "ci95": list(interval)}

        whole, unknown = WORKER * (service.workers or 0), {"mean": None, "ci95": None}
        return {
            "service": service.name,
            "sends_per_job": figure("sends", most_sends * jobs, jobs),
            "busy_share": figure("busy", whole, whole) if whole else unknown,
            "wasted_share": figure("wasted", whole, whole) if whole else unknown,
            "longest_queue": max(own["longest_queue"]),
            "peak_sends_per_second": max(own["peak_sends"]),
        }

    def summary(self) -> Json:
        if self.study.format_version < layout.BREAKDOWNS_SINCE:
            return super().summary()
        most, jobs = ceilings.most_sends(self.world, self.policy), self.world.jobs * self.seeds
        return super().summary() | {
            "effects": [self._effect_row(effect) for effect in self.by_job.effects],
            "services": [
                self._service_row(one, most[one.name]) for one in self.world.every_service
            ],
            "causes": cause_rows(self.by_job.causes, jobs),
        }

    def worlds(self, share: str) -> int:
        return (
            self.by_seed["recovery"][NO_RECOVERY]
            if share == NOT_RECOVERED
            else super().worlds(share)
        )

    def _times(self, figure: str) -> tuple[Counter[int], int]:
        """The ticks that jobs or recoveries took, and how many never ended."""
        if figure in LATENCIES:
            return self.by_job.latencies, self.by_job.unanswered
        recoveries = self.by_seed["recovery"].copy()
        return recoveries, recoveries.pop(NO_RECOVERY, 0)

    def figures(self) -> Json:
        found: Json = super().figures() | {"sample": "job" if self.samples_jobs else "seed"}
        for measure in measures_in(self.study.values):
            evidence = self.evidence(measure)
            found[f"{measure}_per_job"] = self.per_job(measure, evidence)
            counts, ceiling, _ = evidence
            if self.may_tip and (needed := statistics.seeds_needed(Counter(counts), 0, ceiling)):
                found[measure]["seeds_needed"] = needed
        longest, unanswered = self.by_job.longest_latency, self.by_job.unanswered
        for name, share in (LATENCIES | RECOVERIES).items():
            counts, endless = self._times(name)
            ticks = statistics.quantile(counts, share, endless)
            found[name] = self._seconds(
                ticks and min(ticks, longest) if name in LATENCIES else ticks
            )
        watched = self.by_seed["watched"]
        return found | {
            "latency_max_seconds": None if unanswered else self._seconds(longest),
            "jobs_unanswered": unanswered,
            NOT_RECOVERED: statistics.describe_share(self.worlds(NOT_RECOVERED), self.seeds),
            "worlds_still_draining": self.by_seed["draining"][1],
            "worlds_with_no_later_job": watched[NOT_WATCHED],
            "watched_seconds": self._seconds(min(watched.keys() - {NOT_WATCHED}, default=None)),
        }

    def per_job(self, measure: str, evidence: Evidence) -> Json:
        low, high = rounded(self.interval_from(evidence), 1 / self.world.jobs)
        if measure in HARMS:
            high = min(high + self._unseen_in(measure), 1)
        mean = statistics.mean_of(self.by_seed[measure]) / self.world.jobs
        return {"mean": tidy(mean), "ci95": list(rounded((low, high)))}

    def _seconds(self, ticks: int | None) -> float | None:
        return None if ticks is None else tidy(float(ticks * self.tick))

    def evidence_on(self, limit: Limit) -> tuple[Evidence, float | None]:
        (effect, _, name), jobs = limit.measure.rpartition("."), self.world.jobs
        if effect:
            evidence = self.effect_evidence(effect, OF_AN_EFFECT[name])
            return evidence._replace(scale=evidence.scale * 10**6 / jobs), None
        if measure := (PER_JOB | PER_MILLION).get(name):
            evidence, unit = self.evidence(measure), 1 if name in PER_JOB else 10**6
            return evidence._replace(scale=evidence.scale * unit / jobs), None
        if (share := (LATENCIES | RECOVERIES).get(name)) is None:
            return super().evidence_on(limit)
        evidence = reaching(*self._times(name), limit, self.tick)
        if name in LATENCIES and not self.samples_jobs:
            evidence = Evidence({own: times / jobs for own, times in evidence.counts.items()}, 1)
        return evidence, float(1 - share)

    def judge(self, limit: Limit, summary: Json) -> Json:
        judged = super().judge(limit, summary)
        doubt = self._doubt(limit, judged)
        return verdicts.doubted(judged, doubt) if doubt else judged

    def _doubt(self, limit: Limit, judged: Json) -> str | None:
        """Why the verdict would say more than was seen, if it would."""
        for layer in self.policy.layers:
            if "key" in layer.unstated and judged["verdict"] != "fails":
                return f"{layer.name}'s key is assumed; state its `key`"
        if self._lacks_best_case and judged["verdict"] == "fails":
            return "this older folder kept only the worst case; run the study from its latency file"
        if self.study.format_version >= 4 and self._rests_on_unseen_times(limit, judged):
            return _NEEDS_A_MAX
        if judged["verdict"] != "fails":
            most_sends = max(self.by_job.jobs_by["attempts"])
            if guess := guesses.guess_behind(self.world, self.policy, limit.measure, most_sends):
                return guess
        if "ci95" not in judged:
            return None
        evidence, share_bound = self.evidence_on(limit)
        if limit.measure in (NOT_RECOVERED, *RECOVERIES) and (
            unseen := self._ended_too_soon(limit)
        ):
            counts = {0: evidence.counts[0] + unseen, 1: evidence.counts[1] - unseen}
            at_best = verdicts.judge(limit, Evidence(counts, 1), self.seeds, share_bound)
            if at_best["verdict"] != judged["verdict"]:
                return "the run ends too soon to tell; give more jobs"
        if (
            judged["verdict"] == "meets"
            and self._verdict_with_the_unseen(limit, judged, evidence) != "meets"
        ):
            return _NEEDS_A_MAX
        return None

    def _rests_on_unseen_times(self, limit: Limit, judged: Json) -> bool:
        """Whether slower requests could push the figure across its limit.

        A file with no `max` is run as it stands. Slower requests are taken to lower a success,
        and to raise any other figure.
        """
        if not self._unseen:
            return False
        is_success = limit.measure.startswith(("confirmed", "delivered"))
        slower_helps = (limit.side == "below") == is_success
        verdict = "fails" if slower_helps else "meets"
        if judged["verdict"] != verdict:
            return False
        if "ci95" not in judged:
            jobs: int = self.world.jobs * self.seeds
            return self._unseen_in(limit.measure) * jobs >= 1
        evidence, _ = self.evidence_on(limit)
        return self._verdict_with_the_unseen(limit, judged, evidence) != verdict

    def _unseen_in(self, name: str) -> float:
        effect, _, measure = name.rpartition(".")
        may_repeat = effect in self._most_duplicates if effect else self._most_duplicates
        return 0 if "duplicate" in measure and not may_repeat else self._unseen

    def _verdict_with_the_unseen(self, limit: Limit, judged: Json, evidence: Evidence) -> str:
        share = self._unseen_in(limit.measure)
        if limit.measure in (*WORLD_SHARES, *RECOVERIES, *SEED_QUANTILES):
            share = min(share * self.world.jobs, 1)  # one such job is enough for a world
        slack, (low, high) = share * evidence.ceiling * evidence.scale, judged["ci95"]
        bound = judged.get("share_bound", limit.bound)
        return verdicts.verdict_of(limit.side, bound, (low - slack, high + slack))

    def _ended_too_soon(self, limit: Limit) -> int:
        """How many worlds that had not recovered might yet have done so within the limit."""
        watched = self.by_seed["watched"]
        is_past = limit.measure in RECOVERIES and all(
            ticks * self.tick >= limit.bound for ticks in watched.keys() - {NOT_WATCHED}
        )
        return watched[NOT_WATCHED] + (0 if is_past else self.by_seed["draining"][1])
