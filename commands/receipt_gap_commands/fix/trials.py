"""Trying candidates: reading each with the ordinary reader, checking it and simulating it.

All candidates get the same random draws. Work is counted in sends and not in seconds, so that a
search ends at the same point on every machine.
"""

from collections.abc import Collection
from dataclasses import replace
from math import ceil
from typing import NamedTuple

from receipt_gap.service.graph import graph_of
from receipt_gap.service.spec import uses_entities
from receipt_gap_commands.fix import ranking
from receipt_gap_commands.fix.case_file import CaseFile
from receipt_gap_commands.fix.changes import NO_CHANGES, Changes, applied, is_kept
from receipt_gap_commands.fix.sites import Sites
from receipt_gap_workflow import progress
from receipt_gap_workflow.errors import Failure
from receipt_gap_workflow.stats.evaluation import evaluate
from receipt_gap_workflow.stats.summary import CaseSummary
from receipt_gap_workflow.stats.verdicts import CaseVerdict
from receipt_gap_workflow.study.changed_inputs import changed_inputs
from receipt_gap_workflow.study.measures import OF_SINGLE_JOBS
from receipt_gap_workflow.study.possible import EffectHarm
from receipt_gap_workflow.study.settings import ServiceCase
from receipt_gap_workflow.study.study import Limit, Study

FIRST_SEARCH_SEED = 2_000_000_001
_SMALLEST_SAMPLE = 40_000  # sends
_GROWTH = 10


class OutOfBudget(Exception):
    """The search has done as much work as it was allowed."""


class Sample(NamedTuple):
    """The runs on which candidates are compared."""

    jobs_per_run: int
    runs: int

    @property
    def jobs(self) -> int:
        """The jobs of all the runs."""
        return self.jobs_per_run * self.runs


class Trial(NamedTuple):
    """What one candidate did on one sample."""

    changes: Changes
    case: ServiceCase
    sample: Sample
    seen: dict[EffectHarm, float]  # how many jobs suffered each harm
    shares_of_limits: dict[Limit, float]
    cost: ranking.Cost

    @property
    def meets_limits(self) -> bool:
        """Whether every figure was within its limit. Only a confirming run gives a verdict."""
        return all(share < 1 for share in self.shares_of_limits.values())


class Trials:
    """Tries changes to one case, and keeps every answer. None stands for an invalid candidate."""

    def __init__(self, case_file: CaseFile, budget: int, keep: Collection[str] = ()) -> None:
        self.case_file, self.study, self.budget = case_file, case_file.study, budget
        self.today, self.sites = case_file.case, Sites(case_file)
        self.spent = self.simulated_jobs = 0
        self.stop_at, self.keep = budget, keep
        self._cases: dict[Changes, ServiceCase | None] = {NO_CHANGES: self.today}
        self._possible: dict[Changes, ranking.PossibleHarms] = {}
        self._trials: dict[tuple[Changes, Sample], Trial | None] = {}
        self._verdicts: dict[tuple[Changes, Sample], CaseVerdict | None] = {}
        # Reading and checking a candidate take about as long as simulating this many sends.
        slots = len(graph_of(self.today.setting.world).job_slots)
        self._overhead = 30_000 + 10_000 * len(self.today.setting.services) + 300 * slots
        self.samples = self._growing_samples()
        # No answer is accepted on less than this.
        self.usual_sample = self.samples[:2][-1]

    @property
    def candidates(self) -> int:
        """How many sets of changes have been looked at."""
        return len(self._cases) - 1

    def _growing_samples(self) -> list[Sample]:
        """Return samples that grow tenfold, up to one that the budget can pay for 25 times."""
        world, samples = self.today.setting.world, list[Sample]()
        sends_per_job, sends = self.today.size.sends / world.jobs, _SMALLEST_SAMPLE
        while len(samples) < 2 or sends <= self.budget / 25:
            jobs = ceil(sends / sends_per_job)
            per_run = min(jobs, world.jobs) if self._runs_can_be_shortened() else world.jobs
            samples.append(Sample(per_run, max(jobs // per_run, 1)))
            sends *= _GROWTH
        return list(dict.fromkeys(samples))

    def _runs_can_be_shortened(self) -> bool:
        """Whether a run's first jobs fare as its last do, and no limit is on whole runs."""
        world, stack = self.today.setting.world, self.today.policy
        figures = (limit.measure.rpartition(".")[2] for limit in self.study.require)
        limits_whole_runs = any(figure not in OF_SINGLE_JOBS for figure in figures)
        has_timed_events = world.disturbances or world.horizon or world.budget is not None
        builds_up = any(each.workers or each.reset_at for each in world.every_service)
        if limits_whole_runs or has_timed_events or builds_up or uses_entities(world, stack):
            return False
        return self.today.has_independent_jobs or world.jobs > _SMALLEST_SAMPLE

    def _spend(self, changes: Changes, sends: float) -> None:
        """Refuse new work once the budget is spent. The unchanged case is always paid for."""
        if changes and self.spent >= self.stop_at:
            raise OutOfBudget
        self.spent += ceil(sends)
        line = f"Tried {self.candidates:,} candidates, on {self.simulated_jobs:,} jobs in all."
        progress.report(min(self.spent, self.budget), self.budget, line)

    def case(self, changes: Changes) -> ServiceCase | None:
        """Return the changed case, unless the reader refuses it or a kept input has changed."""
        if changes not in self._cases:
            self._spend(changes, self._overhead / 2)
            try:
                case = applied(self.case_file, changes).case
            except Failure:
                case = None
            # A rewritten step changes inputs under paths that its change does not name.
            inputs = changed_inputs(self.today, case) if case and self.keep else []
            is_forbidden = any(is_kept(each.path, self.keep) for each in inputs)
            self._cases[changes] = None if is_forbidden else case
        return self._cases[changes]

    def possible(self, changes: Changes) -> ranking.PossibleHarms:
        """Return the harms that the checker cannot rule out. An invalid candidate has none."""
        if changes not in self._possible:
            case = self.case(changes)
            self._spend(changes, 2 * self._overhead)
            self._possible[changes] = ranking.possible_harms(case) if case else {}
        return self._possible[changes]

    def trial(self, changes: Changes, sample: Sample) -> Trial | None:
        """Return what the changed case does on a sample, unless it cannot be run."""
        if (changes, sample) not in self._trials:
            case = self.case(changes)
            self._spend(changes, self._overhead)
            try:
                self._trials[changes, sample] = case and self._simulate(changes, case, sample)
            except Failure:  # as when a relay passes the limit on one job's sends
                if not changes:
                    raise
                self._trials[changes, sample] = None
                self.spent += self.budget // 50
        return self._trials[changes, sample]

    def today_on(self, sample: Sample) -> Trial:
        """Return what the unchanged case does. For a large sample, a smaller one is scaled up."""
        small = min(sample, self.usual_sample, key=lambda each: each.jobs)
        trial = self.trial(NO_CHANGES, small)
        assert trial
        scale = sample.jobs / small.jobs
        return trial._replace(seen={harm: count * scale for harm, count in trial.seen.items()})

    def verdict(self, trial: Trial) -> CaseVerdict | None:
        """Judge the study's limits on a trial's sample, with the intervals of a run."""
        key = trial.changes, trial.sample
        if self.study.require and key not in self._verdicts:
            self.simulated_jobs += trial.sample.jobs
            self._verdicts[key] = _evaluate(trial.case, trial.sample, self.study).require
        return self._verdicts.get(key)

    def _simulate(self, changes: Changes, case: ServiceCase, sample: Sample) -> Trial:
        # A verdict on jobs that share state takes stress runs, and so is made only on demand.
        if sample != self.samples[0] and case.has_independent_jobs:
            summary = _evaluate(case, sample, self.study)
            self._verdicts[changes, sample] = summary.require
        else:
            unjudged = replace(self.study, require=(), makes_stress_runs=False)
            summary = _evaluate(case, sample, unjudged)
        assert summary.jobs
        cost = ranking.Cost.of(summary.jobs)
        self.simulated_jobs += sample.jobs
        self.spent += ceil(max(cost.sends, 1) * sample.jobs)
        seen, limits = ranking.seen_harms(case, summary.jobs, sample.jobs), self.study.require
        shares = {limit: ranking.share_of_limit(limit, summary, *sample) for limit in limits}
        return Trial(changes, case, sample, seen, shares, cost)


def _evaluate(case: ServiceCase, sample: Sample, study: Study) -> CaseSummary:
    setting = replace(case.setting, world=replace(case.setting.world, jobs=sample.jobs_per_run))
    seeds = range(FIRST_SEARCH_SEED, FIRST_SEARCH_SEED + sample.runs)
    return evaluate(setting.cases[0], seeds, study)
