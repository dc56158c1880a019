"""The typed summary of a case, which is one policy in one setting.

results.json, the CSV files, the terminal, the report and the audit are all made from these records.
The estimators share equal records between cases, so nothing in a summary may be modified.
"""

from typing import Literal, NamedTuple

from receipt_gap_workflow.stats.intervals import Interval
from receipt_gap_workflow.stats.verdicts import CaseVerdict

# Why a case counts as close to collapse.
CollapseSign = Literal[
    "collapsed",  # some of its own runs did
    "saturated",  # its workers are hardly ever idle, so the queue may grow for as long as jobs come
    "collapsed-under-stress",  # some did with 20% more load and tighter guards
]


class Estimate(NamedTuple):
    """A mean and its 95% confidence interval."""

    mean: float
    ci95: Interval


class MeasureSummary(NamedTuple):
    """The distribution of one measure over the seeds."""

    mean: float
    min: int
    max: int
    ci95: Interval | None  # of the mean; one seed gives none
    quantiles: tuple[int, ...]  # one for each of measures.QUANTILES
    seeds_needed: int | None = None  # given only if the interval is too wide to be useful


class SeedShare(NamedTuple):
    """The seeds in which something happened, as a count and as a share of all seeds."""

    seeds: int
    share: float
    ci95: Interval


class LatencySummary(NamedTuple):
    """The seconds from a job being ready to its confirmation. None stands for never."""

    quantiles: dict[str, float | None]  # by the names in measures.LATENCIES
    of_confirmed: dict[str, float | None]  # by the names in measures.CONFIRMED_LATENCIES
    longest: float | None
    jobs_unanswered: int


CannotTell = Literal["no-disturbance", "no-later-job", "already-failing"]


class RecoverySummary(NamedTuple):
    """The seconds that runs took to recover from their last disturbance."""

    # By the names in measures.RECOVERIES. None is never, or that most runs cannot tell.
    quantiles: dict[str, float | None]
    # None if most runs cannot tell, and none of the others failed to recover. Only the upper end
    # of the interval counts the runs that cannot tell.
    not_recovered: SeedShare | None
    seeds_still_draining: int
    seeds_with_no_later_job: int
    watched_seconds: float | None  # the least time that any run went on after the disturbance
    seeds_failing_before: int | None = None  # None in results before format 4
    cannot_tell: CannotTell | None = None  # the commonest reason, if any run cannot tell


class ServiceSummary(NamedTuple):
    """The load on one service. The shares are of its workers' time, if its workers are limited."""

    sends_per_job: Estimate
    busy_share: Estimate | None
    wasted_share: Estimate | None
    longest_queue: int
    peak_sends_per_second: int


class CauseSummary(NamedTuple):
    """How often one fault, and one gap in a design, led to a harm."""

    harm: str  # a key of harms.HARMS
    effect: str
    fault: str
    service: str  # where the fault struck
    step: str
    gap: str
    answer: str  # the one that was not in `retry_on`, if that is the gap
    times: int
    per_million: float  # of all jobs
    share: float  # of this harm's occurrences to this effect
    seed: int  # this seed and job show it
    job: int


class JobSummary(NamedTuple):
    """The figures that only a model that follows each job in real time can give."""

    sample: Literal["job", "seed"]  # which of them are independent, and so count as samples
    per_job: dict[str, Estimate]  # by measure
    latency: LatencySummary
    recovery: RecoverySummary
    # The rest is empty in results of format 2.
    effects: dict[str, dict[str, Estimate]]  # per million jobs, by effect and then by measure
    services: dict[str, ServiceSummary]
    causes: tuple[CauseSummary, ...]  # in the order of the harms, and then the commonest first
    # If it is given, the intervals allow for an unseen run in which every job is harmed.
    near_collapse: CollapseSign | None = None


class WorstRun(NamedTuple):
    """The run with the most of the worst harm. Later harms, and then the seed, break ties."""

    seed: int
    harms: dict[str, int]  # by the measure that counts each harm


class CaseSummary(NamedTuple):
    """Everything that a study's seeds show about one policy in one setting."""

    policy: str
    measures: dict[str, MeasureSummary]
    shares: dict[str, SeedShare]  # by the names in measures.SHARES
    jobs: JobSummary | None
    worst: WorstRun | None  # None if no job was harmed
    require: CaseVerdict | None = None  # None if the study has no limits
    # If a latency file leaves some times open, the figures above take them at their slowest, and
    # this takes them at their fastest. The intervals and verdicts above hold for both.
    best_case: "CaseSummary | None" = None


class PairedDifference(NamedTuple):
    """One policy's measure minus another's, seed by seed.

    A win is a seed in which the first policy has more, whether or not more is better.
    """

    summary: MeasureSummary
    wins: int
    ties: int
    losses: int


class Comparison(NamedTuple):
    """The paired differences between two policies in one setting."""

    policy: str
    minus: str
    differences: dict[str, PairedDifference]  # by measure


class SettingSummary(NamedTuple):
    """The summaries of all the policies in one setting."""

    cases: tuple[CaseSummary, ...]
    comparisons: tuple[Comparison, ...]
    runs: tuple[list[list[int]], ...]  # by seed, policy and value; empty unless the study is small
    values_sha256: str
