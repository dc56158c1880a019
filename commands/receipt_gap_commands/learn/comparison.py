"""Simulating a learned study, and setting its figures beside those that were observed."""

from math import inf, sqrt
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, bdtrc, ndtr

from receipt_gap.service.receivers import FIRST_SERVICE
from receipt_gap_commands.learn.jobs import Observation
from receipt_gap_commands.learn.services import System
from receipt_gap_commands.learn.study_text import service_names
from receipt_gap_workflow.stats.evaluation import evaluate
from receipt_gap_workflow.study.study import Study

Measure = Literal["sends", "failures", "repeats", "p50", "p99"]
Verdict = Literal["agrees", "disagrees", "too few jobs", "not in the data"]

_FEWEST_JOBS = 30
# Figures disagree if they differ by more than this many standard errors, and by a further share.
_STANDARD_ERRORS = 3
_TOLERANCE = 0.1


class Compared(NamedTuple):
    """A figure per job, or the latency of confirmed jobs in seconds. None stands for unknown."""

    measure: Measure
    service: str  # the one that gets the sends
    observed: float | None
    predicted: float | None
    verdict: Verdict


def compare(study: Study, seen: Observation, system: System) -> list[Compared]:
    """Compare the study's first case with the jobs that it was learned from."""
    case = study.settings[0].cases[0]
    predicted = evaluate(case, study.seeds[:1], study).jobs
    assert predicted
    jobs, confirmed, rows = seen.jobs, seen.confirmed_seconds, []
    for operation, name in service_names(system).items():
        sends = predicted.services[FIRST_SERVICE if operation == seen.entry else name].sends_per_job
        rows.append(_sends(name, seen.sends[operation], jobs, sends.mean))
    simulated = case.setting.world.jobs
    failed = 1 - predicted.per_job["confirmed"].mean
    rows.append(_share("failures", jobs - len(confirmed), jobs, failed, simulated))
    if not system.only_reads:
        duplicated = predicted.per_job["duplicated_jobs"].mean
        rows.append(_share("repeats", seen.jobs_with_possible_repeats, jobs, duplicated, simulated))
    for index, row in enumerate(rows):
        if seen.hides_retries and row.measure in ("sends", "repeats"):
            rows[index] = row._replace(observed=None, verdict="not in the data")
    latencies = predicted.latency.of_confirmed
    return [
        *rows,
        _latency("p50", confirmed, 0.5, latencies["confirmed_latency_p50_seconds"]),
        _latency("p99", confirmed, 0.99, latencies["confirmed_latency_p99_seconds"]),
    ]


def _verdict(agrees: bool, has_enough_jobs: bool) -> Verdict:
    if not agrees:
        return "disagrees"
    return "agrees" if has_enough_jobs else "too few jobs"


def _share(measure: Measure, count: int, jobs: int, predicted: float, simulated: int) -> Compared:
    """Compare a share of the jobs, by the binomial chance of the count if the study were right."""
    # The second term allows for what is too rare to have shown in the simulation.
    slack = _TOLERANCE * min(predicted, 1 - predicted) + _STANDARD_ERRORS / simulated
    as_few = bdtr(count, jobs, max(predicted - slack, 0))
    as_many = bdtrc(count - 1, jobs, min(predicted + slack, 1))
    verdict = _verdict(min(as_few, as_many) >= ndtr(-_STANDARD_ERRORS), jobs >= _FEWEST_JOBS)
    return Compared(measure, "", count / jobs, predicted, verdict)


def _sends(service: str, count: int, jobs: int, predicted: float) -> Compared:
    observed = count / jobs
    # The sends beyond a job's usual ones are taken as a Poisson count.
    usual = int(min(observed, predicted) + 0.1)
    varying = max(abs(observed - usual), abs(predicted - usual), 1 / jobs)
    margin = _STANDARD_ERRORS * sqrt(varying / jobs) + _TOLERANCE * varying
    verdict = _verdict(abs(predicted - observed) <= margin, jobs >= _FEWEST_JOBS)
    return Compared("sends", service, observed, predicted, verdict)


def _latency(
    measure: Measure, seconds: NDArray[np.float64], share: float, predicted: float | None
) -> Compared:
    if not len(seconds):
        return Compared(measure, "", None, predicted, "not in the data")
    margin = _STANDARD_ERRORS * sqrt(share * (1 - share) / len(seconds))
    shares = np.clip([share - margin, share, share + margin], 0, 1)
    low, observed, high = map(float, np.quantile(seconds, shares, method="inverted_cdf"))
    low = low * (1 - _TOLERANCE) if share > margin else 0
    high = high * (1 + _TOLERANCE) if share + margin < 1 else inf
    agrees = predicted is not None and low <= predicted <= high
    verdict = _verdict(agrees, len(seconds) >= _FEWEST_JOBS and high < inf)
    return Compared(measure, "", observed, predicted, verdict)
