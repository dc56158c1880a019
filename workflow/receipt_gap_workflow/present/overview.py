"""The few figures of each case that the terminal and the report show.

A large sweep's full summaries would not fit in memory, so the overview keeps a short row of each.
"""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from heapq import nlargest
from math import inf, isclose
from typing import Literal, NamedTuple

from receipt_gap_workflow.harms import EFFECT_HARMS, HARMS
from receipt_gap_workflow.present.causes import SharedCause, main_causes
from receipt_gap_workflow.present.edges import Edge, JudgedCase, edges
from receipt_gap_workflow.results.reduction import Reduced
from receipt_gap_workflow.stats.figures import differences_by_seed, limited_figure
from receipt_gap_workflow.stats.summary import (
    CannotTell,
    CaseSummary,
    CollapseSign,
    Comparison,
    Estimate,
    MeasureSummary,
    RecoverySummary,
    ServiceSummary,
    WorstRun,
)
from receipt_gap_workflow.stats.tally import TimelineSums
from receipt_gap_workflow.stats.verdicts import VERDICTS, CaseVerdict, LimitVerdict, Verdict
from receipt_gap_workflow.study.measures import (
    CONFIRMED_LATENCIES,
    NOT_RECOVERED,
    PER_JOB,
    RECOVERIES,
)
from receipt_gap_workflow.study.phrases import case_words
from receipt_gap_workflow.study.settings import Case, Setting
from receipt_gap_workflow.study.study import Study

HEADLINE_MEASURES = ("delivered", "duplicates", "confirmed", "credits")
COMPARED_MEASURES = ("delivered", "duplicates", "credits")
MEDIAN_RECOVERY = "recovery_p50_seconds"
_RECOVERY_COLUMNS = ("confirmed_per_job", MEDIAN_RECOVERY, NOT_RECOVERED)
_REPLACED_BY_RECOVERY = ("unconfirmed_per_job", "confirmed_latency_p50_seconds")
_FEW_EFFECTS = 4  # Even a row that is not detailed keeps the figures of so many effects.
_MOST_PAIRS, _MOST_DETAILED_ROWS, _MOST_TIMELINES = 2000, 200, 8
_NEGLIGIBLE_DIFFERENCE = 0.02  # between a worst and a best case, as a share of the figure

# How a worst case's figure relates to the true one. It is empty if the best case agrees.
Bound = Literal["", "at most", "at least"]


class TooFewSeeds(NamedTuple):
    """What is shown in place of an interval that holds, but is too wide to be useful."""

    least: float
    most: float
    seeds_needed: int


class NoRecovery(NamedTuple):
    """Why most of the runs that have no time of recovery have none."""

    watched_seconds: float | None
    is_draining: bool
    cannot_tell: CannotTell | None


class Figure(NamedTuple):
    """One number to show, with its 95% interval if it has one."""

    value: float | None  # None is a time that never came
    low: float | None = None
    high: float | None = None
    no_recovery: NoRecovery | None = None
    too_few: TooFewSeeds | None = None
    bound: Bound = ""

    @property
    def severity(self) -> float:
        """Its value for ranking harms, in which a time that never came is the worst of all."""
        if self.is_inconclusive:
            return 0
        return inf if self.value is None else self.value

    @property
    def is_seen(self) -> bool:
        """Whether it is above zero, in the worst case or in the best."""
        return bool(self.value or self.bound)

    @property
    def is_inconclusive(self) -> bool:
        """Whether it is a figure of recovery, and the runs cannot tell if they recovered."""
        return bool(self.no_recovery and self.no_recovery.cannot_tell)


class ShownLimit(NamedTuple):
    """A limit's verdict, and the figure that it limits, with the interval that was judged."""

    judged: LimitVerdict
    figure: Figure


class Load(NamedTuple):
    """The load on a service. The shares are of its workers' time, if its workers are limited."""

    sends_per_job: float
    longest_queue: int
    busy: Figure | None = None
    wasted: float = 0


@dataclass(slots=True, eq=False)
class CaseRow:
    """What is shown of one case. Rows are equal only to themselves."""

    setting: Setting
    policy: str
    figures: dict[str, Figure]
    require: CaseVerdict | None
    limits: list[ShownLimit]
    worst: WorstRun | None
    near_collapse: CollapseSign | None = None
    cannot_tell: CannotTell | None = None  # why, if some run cannot tell whether it recovered
    causes: list[SharedCause] = field(default_factory=list)  # the main ones of each harm
    loads: dict[str, Load] = field(default_factory=dict)  # by service
    lost: float = 0  # the share of jobs that were missed, and confirmed all the same
    partial: float = 0  # the share that were missed, and left some effect standing
    watched_seconds: float | None = None  # the least time that a run went on after a disturbance
    # In a large study, only the first rows have these.
    effects: dict[str, dict[str, Figure]] = field(default_factory=dict)  # by name and by rate
    spreads: dict[str, list[int]] = field(default_factory=dict)  # min, p5, p25 to p95, and max

    @property
    def case(self) -> Case:
        """The policy and the setting."""
        return self.setting.case(self.policy)

    @property
    def verdict(self) -> Verdict | None:
        """The verdict on all its limits, if the study has any."""
        return self.require.verdict if self.require else None


class PairRow(NamedTuple):
    """What is shown of one comparison between two policies."""

    setting: Setting
    title: str
    figures: dict[str, Figure]
    signs: dict[str, tuple[int, int, int]]  # seeds in which the first has more, the same, fewer


@dataclass
class Overview:
    """A study's rows, and the choice of which figures to show."""

    study: Study
    rows: list[CaseRow] = field(default_factory=list)
    pairs: list[PairRow] = field(default_factory=list)
    # Only the worst rows have a timeline, and the worst of them comes first.
    timelines: dict[CaseRow, TimelineSums] = field(default_factory=dict)
    first_pair_by_seed: list[dict[str, int]] = field(default_factory=list)  # in a small study

    @cached_property
    def has_recovery(self) -> bool:
        """Whether any setting has a disturbance to recover from."""
        return any(setting.disturbances for setting in self.study.settings)

    @cached_property
    def has_credits(self) -> bool:
        """Whether credits are worth showing. With no cost or budget, they only repeat the sends."""
        return "credits" in self.study.model.headline or any(
            setting.world.budget is not None or any(policy.cost > 1 for policy in setting.policies)
            for setting in self.study.settings
        )

    @property
    def columns(self) -> list[str]:
        """The figures that a table of results has."""
        usual = self.study.worth_showing(self.study.model.headline)
        if self.has_credits and "credits" not in usual:
            usual.append("credits")
        if not self.has_recovery:
            return usual
        return [*_RECOVERY_COLUMNS, *(name for name in usual if name not in _REPLACED_BY_RECOVERY)]

    @property
    def effect_rates(self) -> list[str]:
        """The figures that a table of effects has."""
        return self.study.worth_showing(harm.rate for harm in EFFECT_HARMS)

    @property
    def cost(self) -> str:
        """The figure that stands for what a case costs."""
        return "credits" if self.has_credits else "attempts_per_job"

    @property
    def swept_figures(self) -> list[str]:
        """The figures that are drawn against a sweep's values."""
        first = ["confirmed_per_job", NOT_RECOVERED] if self.has_recovery else []
        return [*first, *self.study.worth_showing(self.study.model.swept_figures)]

    @property
    def loaded_services(self) -> list[str]:
        """The services that have a limit on workers."""
        loads = (item for row in self.rows for item in row.loads.items())
        return list(dict.fromkeys(name for name, load in loads if load.busy is not None))

    def name(self, row: CaseRow) -> str:
        """Name a case as a sentence would."""
        return case_words(self.study, row.setting, row.policy)

    def badness(self, row: CaseRow) -> list[float]:
        """Return a sort key in which a storm counts for more than any other harm."""
        storm = (NOT_RECOVERED, MEDIAN_RECOVERY) if self.has_recovery else ()
        figures = (row.figures[name] for name in (*storm, *self.study.harm_figures))
        values = [figure.severity for figure in figures]
        # Lost jobs rank after duplicates and before other missed jobs, since nobody knows of them.
        values.insert(len(storm) + 1, row.lost)
        return values

    def worst(self) -> CaseRow | None:
        """Return the row whose worst run is the worst of all, or None if no job was harmed."""

        def harms(row: CaseRow) -> list[int]:
            assert row.worst
            return [row.worst.harms.get(harm.measure, 0) for harm in HARMS.values()]

        return max((row for row in self.rows if row.worst), key=harms, default=None)

    def urgency(self, row: CaseRow) -> tuple[int, list[float]]:
        """Return a sort key that is highest for the most harmed of the cases that fail."""
        return (-VERDICTS.index(row.verdict) if row.verdict else 0), self.badness(row)

    def most_urgent(self, count: int) -> list[CaseRow]:
        """Return the rows that most need attention. A tie goes to the earlier row."""
        return self._most_urgent_first[:count]

    def best_and_worst(self, count: int) -> list[CaseRow]:
        """Take each policy's best and worst rows in turn, and return them in the study's order."""
        chosen = set(self._extremes_first[:count])
        return [row for row in self.rows if row in chosen]

    # The terminal tries several layouts, so a large sweep's rows are ranked only once.

    @cached_property
    def _most_urgent_first(self) -> list[CaseRow]:
        return sorted(self.rows, key=self.urgency, reverse=True)

    @cached_property
    def _extremes_first(self) -> list[CaseRow]:
        """Every policy's best row, then every policy's worst, then the second best, and so on."""
        policies, turns = len(self.study.policy_names), {}
        for first in range(policies):
            rows = self.rows[first::policies]
            for rank, row in enumerate(sorted(rows, key=self.urgency)):
                turns[row] = 2 * rank
            # Sorting again breaks ties as `most_urgent` does, so that its case is among these.
            for rank, row in enumerate(sorted(rows, key=self.urgency, reverse=True)):
                turns[row] = min(turns[row], 2 * rank + 1)
        return sorted(turns, key=turns.__getitem__)

    def harms_of(self, row: CaseRow) -> list[str]:
        """Name the figures of the harms that were seen, in the worst case or in the best."""
        return [name for name in self.study.harm_figures if row.figures[name].is_seen]

    @cached_property
    def edges(self) -> list[Edge]:
        """Where, along a swept number, each policy stops meeting its limits."""
        cases = (JudgedCase(row.setting, row.policy, row.verdict) for row in self.rows)
        return edges(self.study, cases) if self.study.require else []

    @cached_property
    def by_verdict(self) -> dict[Verdict, list[CaseRow]]:
        """The rows that have each verdict."""
        groups: dict[Verdict, list[CaseRow]] = {"meets": [], "undecided": [], "fails": []}
        for row in self.rows:
            if row.require:
                groups[row.require.verdict].append(row)
        return groups


def overview_of(study: Study, reduced: Iterable[Reduced]) -> Overview:
    """Read each of a study's settings once, and keep what will be shown."""
    overview = Overview(study)
    names = [*HEADLINE_MEASURES, *study.model.headline, *study.model.harms, *overview.columns]
    if study.tick:
        names.append("confirmed_per_job")
    names = study.worth_showing(dict.fromkeys(names))
    for setting, (summary, _, timelines) in zip(study.settings, reduced, strict=True):
        is_detailed = len(overview.rows) < _MOST_DETAILED_ROWS
        rows = [_case_row(setting, case, names, is_detailed) for case in summary.cases]
        overview.rows += rows
        overview.timelines.update(zip(rows, timelines, strict=False))
        if len(overview.timelines) > 8 * _MOST_TIMELINES:  # so that few rows are ranked twice
            _keep_worst_timelines(overview)
        if summary.comparisons and not overview.pairs:
            first_pair = summary.comparisons[0]
            overview.first_pair_by_seed = list(differences_by_seed(study, summary, first_pair))
        if len(overview.pairs) < _MOST_PAIRS:
            overview.pairs += (_pair_row(setting, each) for each in summary.comparisons)
    _keep_worst_timelines(overview)
    return overview


def _keep_worst_timelines(overview: Overview) -> None:
    worst = nlargest(_MOST_TIMELINES, overview.timelines, key=overview.badness)
    overview.timelines = {row: overview.timelines[row] for row in worst}


def _case_row(setting: Setting, case: CaseSummary, names: list[str], is_detailed: bool) -> CaseRow:
    figures = {name: _figure(case, name, setting.world.jobs) for name in names}
    limits = [_shown_limit(case, judged) for judged in case.require.limits] if case.require else []
    row = CaseRow(setting, case.policy, figures, case.require, limits, case.worst)
    if is_detailed:
        row.spreads = {name: _spread(case.measures[name]) for name in HEADLINE_MEASURES}
    if jobs := case.jobs:
        row.causes, row.near_collapse = main_causes(jobs.causes), jobs.near_collapse
        row.cannot_tell = jobs.recovery.cannot_tell
        row.watched_seconds = jobs.recovery.watched_seconds
        if "lost" in jobs.per_job:  # Format 2 counts neither these nor partial jobs.
            row.lost, row.partial = jobs.per_job["lost"].mean, jobs.per_job["partial"].mean
        row.loads = {name: _load(service) for name, service in jobs.services.items()}
        if is_detailed or len(jobs.effects) <= _FEW_EFFECTS:
            row.effects = {name: _rates(counts, names) for name, counts in jobs.effects.items()}
    if case.best_case:
        _mark_bounds(row, _case_row(setting, case.best_case, names, is_detailed))
    return row


def _load(service: ServiceSummary) -> Load:
    sends, busy, wasted = service.sends_per_job.mean, service.busy_share, service.wasted_share
    if busy and wasted:
        return Load(sends, service.longest_queue, Figure(busy.mean, *busy.ci95), wasted.mean)
    return Load(sends, service.longest_queue)


def _figure(case: CaseSummary, name: str, jobs_per_run: int) -> Figure:
    if name in case.measures:
        return _measure_figure(case.measures[name])
    if name in case.shares:
        return Figure(case.shares[name].share, *case.shares[name].ci95)
    assert case.jobs
    if name in PER_JOB:
        mean, (low, high) = case.jobs.per_job[PER_JOB[name]]
        too_few = _too_few_seeds(case.measures[PER_JOB[name]], jobs_per_run)
        return Figure(mean, low, high, too_few=too_few)
    if name in CONFIRMED_LATENCIES:
        return Figure(case.jobs.latency.of_confirmed[name])
    recovery = case.jobs.recovery
    if name == NOT_RECOVERED and recovery.not_recovered:
        return Figure(recovery.not_recovered.share, *recovery.not_recovered.ci95)
    seconds = recovery.quantiles.get(name)
    return Figure(seconds, no_recovery=_no_recovery(recovery) if seconds is None else None)


def _measure_figure(measure: MeasureSummary) -> Figure:
    low, high = measure.ci95 or (None, None)
    return Figure(measure.mean, low, high, too_few=_too_few_seeds(measure))


def _too_few_seeds(measure: MeasureSummary, unit: int = 1) -> TooFewSeeds | None:
    if not measure.seeds_needed:
        return None
    return TooFewSeeds(measure.min / unit, measure.max / unit, measure.seeds_needed)


def _no_recovery(recovery: RecoverySummary) -> NoRecovery:
    never = recovery.not_recovered.seeds if recovery.not_recovered else 0
    cannot_tell = None
    if recovery.cannot_tell == "already-failing" or never <= recovery.seeds_with_no_later_job:
        cannot_tell = recovery.cannot_tell or "no-later-job"
    is_draining = 2 * recovery.seeds_still_draining > never
    return NoRecovery(recovery.watched_seconds, is_draining, cannot_tell)


def _spread(measure: MeasureSummary) -> list[int]:
    p5, p25, p50, p75, p95, _ = measure.quantiles
    return [measure.min, p5, p25, p50, p75, p95, measure.max]


def _shown_limit(case: CaseSummary, judged: LimitVerdict) -> ShownLimit:
    # A limit on a quantile is judged on a share of the samples, whose interval is not the figure's.
    low, high = judged.ci95 if judged.ci95 and judged.share_bound is None else (None, None)
    if judged.limit.measure in (*RECOVERIES, NOT_RECOVERED):
        recovery = _figure(case, judged.limit.measure, jobs_per_run=1)
        return ShownLimit(judged, recovery._replace(low=low, high=high))
    return ShownLimit(judged, Figure(limited_figure(case, judged.limit), low, high))


def _rates(per_million: Mapping[str, Estimate], shown: Container[str]) -> dict[str, Figure]:
    """Return the share of jobs in which one effect suffered each of the harms that are shown."""
    figures = {}
    for harm in EFFECT_HARMS:
        if harm.rate in shown:
            mean, (low, high) = per_million[harm.jobs]
            figures[harm.rate] = Figure(mean / 10**6, low / 10**6, high / 10**6)
    return figures


def _pair_row(setting: Setting, comparison: Comparison) -> PairRow:
    differences = {name: comparison.differences[name] for name in COMPARED_MEASURES}
    return PairRow(
        setting,
        title=f"{comparison.policy} minus {comparison.minus}",
        figures={name: _measure_figure(each.summary) for name, each in differences.items()},
        signs={name: (each.wins, each.ties, each.losses) for name, each in differences.items()},
    )


def _mark_bounds(row: CaseRow, best: CaseRow) -> None:
    """Mark each of the row's figures that is different in the best case."""
    row.figures = {name: _bounded(each, best.figures[name]) for name, each in row.figures.items()}
    for effect, rates in row.effects.items():
        for name, rate in rates.items():
            rates[name] = _bounded(rate, best.effects[effect][name])
    for name, load in row.loads.items():
        if load.busy and (at_best := best.loads[name].busy):
            row.loads[name] = load._replace(busy=_bounded(load.busy, at_best))
    row.limits = [
        ShownLimit(shown.judged, _bounded(shown.figure, best_limit.figure))
        for shown, best_limit in zip(row.limits, best.limits, strict=True)
    ]


def _bounded(worst: Figure, best: Figure) -> Figure:
    """Mark a worst case's figure as a bound, unless the best case's is as good as equal to it."""
    at_worst, at_best = (inf if figure.value is None else figure.value for figure in (worst, best))
    is_inside = best.low is None or best.high is None or best.low <= at_worst <= best.high
    is_close = is_inside and isclose(at_worst, at_best, rel_tol=_NEGLIGIBLE_DIFFERENCE)
    if at_worst == at_best or is_close:
        return worst
    return worst._replace(bound="at most" if at_worst > at_best else "at least")
