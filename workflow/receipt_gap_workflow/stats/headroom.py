"""How far a system whose jobs share state is from collapse, and so how wide its intervals must be.

Such jobs can be harmed in clusters, and a cluster may be too rare for the study's seeds to show.
Some stress runs, of a harsher copy of the case, show how large a cluster can be. If any run
collapses, an interval has to allow for a run in which every job is harmed.

docs/statistics.md has the method and its measured coverage.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from math import sqrt

import numpy as np

from receipt_gap.fields import shares_anything
from receipt_gap.model import RANGES
from receipt_gap.service import runs
from receipt_gap.service.receivers import Service
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld, every_layer, most_run_sends
from receipt_gap_workflow.stats import intervals
from receipt_gap_workflow.stats.estimator import samples_past
from receipt_gap_workflow.stats.intervals import Allowance, Evidence
from receipt_gap_workflow.stats.summary import CollapseSign
from receipt_gap_workflow.stats.tally import (
    PARTS_PER_WORKER,
    Counts,
    Histograms,
    JobTally,
    PolicyTally,
    tally,
)
from receipt_gap_workflow.stats.verdicts import Doubt, LimitVerdict
from receipt_gap_workflow.study.analysis import Ceilings
from receipt_gap_workflow.study.runs import Block
from receipt_gap_workflow.study.service import stress
from receipt_gap_workflow.study.settings import ServiceCase
from receipt_gap_workflow.study.study import Limit, Study

# The share of the usual goodput that a run must lose to count as collapsed.
_GOODPUT_LOST = 0.1
# A run has also collapsed if it wastes this share of a pool's time, or this much more than usual.
_WASTED, _MORE_WASTED = 0.25, 0.05
_SATURATED = 0.9  # the share of its time for which a pool is busy
_CLOSER_LOOK = 4  # times as many stress runs are made if the first ones show how a storm begins


def stress_run_count(seeds: int) -> int:
    """Return how many stress runs go with this many seeds.

    More seeds make a narrower interval, which a rarer cluster could upset.
    """
    return min(max(seeds, 8), max(seeds // 5, 20), 128)


class Headroom:
    """What a case's runs, and its stress runs, show of collapse and of clusters of harm.

    The stress runs depend only on the case and the study's seeds, and are made when first needed.
    """

    def __init__(self, study: Study, case: ServiceCase, stated: PolicyTally, compiled: bool):
        """With `compiled`, the stress runs are compiled however small they are."""
        self._study, self._case, self._stated = study, case, stated
        self._world, self._seeds = case.setting.world, len(study.seeds)
        count, seeds_in_all = stress_run_count(self._seeds), RANGES["seed"][1] + 1
        most = _CLOSER_LOOK * count
        # On the study's own seeds they would miss the very same rare events. The product keeps
        # the stress runs of consecutive ranges of seeds apart too.
        first = (_CLOSER_LOOK * study.seeds[0] + seeds_in_all // 2) % seeds_in_all
        first = min(first, seeds_in_all - most)
        self._stress_seeds = range(first, first + count)
        self._further_seeds = range(first + count, first + most)
        cases = len(study.settings) * len(study.policy_names)
        sends = case.size.likely_sends * max(count, self._seeds) * cases
        self._compiled = compiled or sends > study.model.worth_compiling

    @cached_property
    def collapse_sign(self) -> CollapseSign | None:
        """Why the case counts as close to collapse, or None if it has headroom."""
        if self._has_collapse(self._stated, 1):
            return "collapsed"
        if any(self._is_saturated(service, load) for service, load in self._pools(self._stated)):
            return "saturated"
        if not self._needs_stress_runs:
            return None
        if not self._stressed or self._collapses_under_stress(self._stressed):
            return "collapsed-under-stress"
        return None

    # The evidence on each figure, for a case that has headroom

    def on_measure(self, by_seed: Evidence, measure: str, ceilings: Ceilings) -> Evidence:
        """Add the allowance for clusters to the evidence on a measure."""
        return self._allowing(by_seed, lambda run: run.histograms[measure], ceilings.job[measure])

    def on_effect(self, by_seed: Evidence, effect: str, measure: str, one_job: int) -> Evidence:
        """Add the allowance for a harm to one effect. One job can add at most `one_job` to it."""
        return self._allowing(by_seed, lambda run: _by_job(run).effects[effect][measure], one_job)

    def on_service(self, by_seed: Evidence, service: str, load: str) -> Evidence:
        """Add the allowance for one measure of a service's load."""
        return self._allowing(by_seed, lambda run: _by_job(run).services[service][load], 1)

    def _allowing(
        self, evidence: Evidence, counts_in: Callable[[PolicyTally], Counts], one_job: int
    ) -> Evidence:
        if not self._needs_stress_runs:
            return evidence._replace(allowance=Allowance(one_job=one_job))
        assert self._stressed
        scale = float(self._count_scale)
        under_stress = {value * scale: n for value, n in counts_in(self._stressed).items()}
        lowest, highest = evidence.histogram[0][0], evidence.histogram[-1][0]
        allowance = _allowance(under_stress, lowest, highest, one_job)
        if self._seeds == 1:
            allowance = allowance._replace(variance=_variance_about(lowest, under_stress))
        return evidence._replace(allowance=allowance)

    def on_latency(self, pooled: Evidence, limit: Limit, tick: Fraction) -> Evidence:
        """Return the evidence on the share of jobs past a limit on latency.

        A tally pools the latencies of all its seeds. So their total is the one sample, and the
        stress runs stand in for how much one seed differs from another.
        """
        if not self._stress_latencies:
            return pooled
        under_stress: dict[float, int] = {}
        for run in self._stress_latencies:
            past = samples_past(limit, run.latencies, run.unanswered, tick).histogram
            count = intervals.total_of(past) * float(self._count_scale)
            under_stress[count] = under_stress.get(count, 0) + 1
        total, all_jobs = intervals.total_of(pooled.histogram), self._world.jobs * self._seeds
        mean = total / self._seeds
        variance = self._seeds * _variance_about(mean, under_stress)
        allowance = _allowance(under_stress, mean, mean, 1)._replace(variance=variance)
        return Evidence(((total, 1),), all_jobs, 1 / all_jobs, allowance=allowance)

    # Signs of collapse

    def _pools(self, counted: PolicyTally) -> Iterator[tuple[Service, Histograms]]:
        """Yield each service whose workers are limited, with its load."""
        for service in self._world.every_service:
            if service.workers:
                yield service, _by_job(counted).services[service.name]

    def _has_collapse(self, counted: PolicyTally, scale: Fraction | int) -> bool:
        """Whether some run lost goodput, or spent its workers on requests that were given up.

        `scale` converts a count of jobs to one for a run of the stated length.
        """
        usual = _median(self._stated.histograms["confirmed"])
        least = float(min(counted.histograms["confirmed"]) * scale)
        if least < (1 - _GOODPUT_LOST) * usual - 3 * sqrt(self._world.jobs):
            return True
        for service, load in self._pools(counted):
            usual = _median(_by_job(self._stated).services[service.name]["wasted"])
            most_allowed = min(_share(usual, service) + _MORE_WASTED, _WASTED)
            if _has_queued(service, load) and _share(max(load["wasted"]), service) > most_allowed:
                return True
        return False

    def _collapses_under_stress(self, stressed: PolicyTally) -> bool:
        # Over the same length of time, a system with headroom confirms more jobs, and never fewer.
        return self._has_collapse(stressed, self._count_scale * stress.LOAD)

    def _is_saturated(self, service: Service, load: Histograms) -> bool:
        """Whether the queue could grow without end, although these runs end before it does harm."""
        if not self._world.job_interval or service.queue is not None or service.max_wait:
            return False
        has_queued = _median(load["longest_queue"]) > 0
        return has_queued and _share(_median(load["busy"]), service) >= _SATURATED

    # Stress runs

    @cached_property
    def _needs_stress_runs(self) -> bool:
        """False if jobs share only pools that are so idle that nothing could fill them."""
        world = self._world
        is_steady = world.job_interval and not (world.disturbances or world.horizon)
        if self._seeds == 1 or world.entities or not is_steady:
            return True
        pools = list(self._pools(self._stated))
        for service, load in pools:
            assert service.workers
            most_busy = max(load["busy"]) / PARTS_PER_WORKER
            if max(load["longest_queue"]) or service.workers < 4 * most_busy + 10:
                return True
        others = [replace(service, workers=None) for service in world.every_service]
        parts = (world, *others, *every_layer(world, self._case.policy))
        return not pools or any(map(shares_anything, parts))

    @cached_property
    def _harsher(self) -> tuple[ServiceWorld, Stack]:
        loads = _by_job(self._stated).services.items()
        busy = {name: Fraction(_median(load["busy"]), PARTS_PER_WORKER) for name, load in loads}
        return stress.stressed(self._world, self._case.policy, len(self._stress_seeds), busy)

    @cached_property
    def _count_scale(self) -> Fraction:
        """What to multiply a stress run's count by, for a run with the stated number of jobs."""
        return Fraction(self._world.jobs, self._harsher[0].jobs)

    @cached_property
    def _stressed(self) -> PolicyTally | None:
        """The tally of the stress runs, with more of them if a queue forms and work is wasted."""
        first = self._run(self._stress_seeds)
        if not first or self._collapses_under_stress(first):
            return first
        if not any(
            _has_queued(service, load) and max(load["wasted"])
            for service, load in self._pools(first)
        ):
            return first
        further = self._run(self._further_seeds)
        return first + further if further else None

    @cached_property
    def _stress_latencies(self) -> list[JobTally] | None:
        """The tally of each stress run alone, or None if any of them could not finish."""
        tallies = [self._run(range(seed, seed + 1)) for seed in self._stress_seeds]
        finished = [_by_job(run) for run in tallies if run]
        return finished if len(finished) == len(tallies) else None

    def _run(self, seeds: range) -> PolicyTally | None:
        """Tally some stress runs, or return None if one became a storm too large to finish."""
        world, stack = self._harsher
        usual_sends = sum(max(load["sends"]) for load in _by_job(self._stated).services.values())
        watch = runs.Watch(stop_after_sends=min(30 * usual_sends + 10**5, most_run_sends(world)))
        measured = runs.run(world, stack, seeds, self._compiled, 1, watch)
        totals, names = measured.totals, self._study.values
        if (totals["delivered"] + totals["missed"] != world.jobs).any():
            return None
        values = np.array([[totals[name] for name in names]])
        return tally(Block(seeds, names, values, [measured]), (), lists_runs=False).policies[0]


def with_collapse_as_doubt(
    judged: LimitVerdict, evidence: Evidence, sign: CollapseSign
) -> LimitVerdict:
    """Give collapse as the reason why a limit is undecided, if it widened the interval."""
    is_a_share_of_seeds = evidence.ceiling == 1 and not evidence.pooled
    return judged if is_a_share_of_seeds else judged._replace(doubt=Doubt("near-collapse", sign))


def _by_job(counted: PolicyTally) -> JobTally:
    assert counted.jobs
    return counted.jobs


def _median(counts: Counts) -> int:
    return intervals.quantiles(counts, [Fraction(1, 2)])[0] or 0


def _has_queued(service: Service, load: Histograms) -> bool:
    """Whether, in some run, more requests were waiting than the pool has workers."""
    return max(load["longest_queue"]) > (service.workers or 0)


def _share(parts: int, service: Service) -> float:
    """Turn a tallied number of workers into a share of the service's pool."""
    return parts / (PARTS_PER_WORKER * (service.workers or 1))


def _allowance(
    under_stress: dict[float, int], lowest: float, highest: float, one_job: int
) -> Allowance:
    """Measure how far the stress runs went outside the range of the study's own runs."""
    below, above = lowest - min(under_stress), max(under_stress) - highest
    return Allowance(max(below, 0), max(above, 0), one_job)


def _variance_about(centre: float, counts: dict[float, int]) -> float:
    squares = sum((value - centre) ** 2 * times for value, times in sorted(counts.items()))
    return squares / sum(counts.values())
