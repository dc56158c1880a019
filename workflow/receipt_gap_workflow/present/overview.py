"""The few figures of each case that the terminal and the report show.

A large sweep's full summaries would not fit in memory, so the overview keeps a short row of each.
"""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from math import inf, isclose
from typing import Literal, NamedTuple

from receipt_gap_workflow.harms import EFFECT_HARMS, HARMS
from receipt_gap_workflow.present.causes import SharedCause, main_causes
from receipt_gap_workflow.present.edges import Edge, JudgedCase, edges
from receipt_gap_workflow.results.reduction import Reduced
from receipt_gap_workflow.stats.figures import differences_by_seed, limited_figure
from receipt_gap_workflow.stats.intervals import Interval
from receipt_gap_workflow.stats.summary import (
    CannotTell,
    CaseSummary,
    CollapseSign,
    Comparison,
    MeasureSummary,
    RecoverySummary,
    ServiceSummary,
    SettingSummary,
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
from receipt_gap_workflow.study.settings import Case, Setting
from receipt_gap_workflow.study.study import Study

HEADLINE_MEASURES = ("delivered", "duplicates", "confirmed", "credits")
COMPARED_MEASURES = ("delivered", "duplicates", "credits")
MEDIAN_RECOVERY = "recovery_p50_seconds"
_RECOVERY_COLUMNS = ("confirmed_per_job", MEDIAN_RECOVERY, NOT_RECOVERED)
_REPLACED_BY_RECOVERY = ("unconfirmed_per_job", "confirmed_latency_p50_seconds")
_FEW_EFFECTS = 4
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
    def is_inconclusive(self) -> bool:
        """Whether it is a figure of recovery, and the runs cannot tell if they recovered."""
        return bool(self.no_recovery and self.no_recovery.cannot_tell)


class ShownLimit(NamedTuple):
    """A limit's verdict, and the figure that it limits."""

    judged: LimitVerdict
    figure: Figure


class Load(NamedTuple):
    """The load on a service. The shares are of its workers' time, if its workers are limited."""

    sends_per_job: float
    busy: float | None
    wasted: float | None
    longest_queue: int
    bound: Bound = ""  # of `busy`


@dataclass(slots=True, eq=False)
class CaseRow:
    """What is shown of one case. Rows are equal only to themselves."""

    setting: Setting
    policy: str
    figures: dict[str, Figure]
    require: CaseVerdict | None
    limits: list[ShownLimit]
    worst: WorstRun | None
    sample: Literal["job", "seed"] | None = None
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
    by_seed: list[dict[str, int]]  # only the first pair of a small study has this


@dataclass
class Overview:
    """A study's rows, and the choice of which figures to show."""

    study: Study
    rows: list[CaseRow] = field(default_factory=list)
    pairs: list[PairRow] = field(default_factory=list)
    timelines: dict[CaseRow, TimelineSums] = field(default_factory=dict)  # of the worst rows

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
            best_first = sorted(self.rows[first::policies], key=self.urgency)
            for from_best, row in enumerate(best_first):
                from_worst = len(best_first) - 1 - from_best
                turns[row] = min(2 * from_best, 2 * from_worst + 1)
        return sorted(turns, key=turns.__getitem__)

    def causes_to_act_on(self, row: CaseRow) -> list[SharedCause]:
        """Return a row's main causes, first those of any harm that does not meet its limit."""
        unmet = [each.judged.limit.measure for each in row.limits if each.judged.verdict != "meets"]

        def is_limited(cause: SharedCause) -> bool:
            names = (cause.harm.measure, cause.harm.jobs)
            return any(measure.rpartition(".")[2].startswith(names) for measure in unmet)

        return sorted(row.causes, key=is_limited, reverse=True)

    @cached_property
    def harmed_rows(self) -> list[CaseRow]:
        """The rows in which any harm was seen."""
        return [row for row in self.rows if self.harms_of(row)]

    def harms_of(self, row: CaseRow) -> list[str]:
        """Name the figures of the harms that were seen, in the worst case or in the best."""
        harms = self.study.harm_figures
        return [name for name in harms if row.figures[name].value or row.figures[name].bound]

    @cached_property
    def edges(self) -> list[Edge]:
        """Where, along a swept number, each policy stops meeting its limits."""
        return edges(self.study, (JudgedCase(r.setting, r.policy, r.verdict) for r in self.rows))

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
    badness_of_kept: dict[CaseRow, tuple[list[float], int]] = {}
    for setting, (summary, _, timelines) in zip(study.settings, reduced, strict=True):
        is_detailed = len(overview.rows) < _MOST_DETAILED_ROWS
        rows = [_case_row(setting, case, names, is_detailed) for case in summary.cases]
        for position, (row, timeline) in enumerate(zip(rows, timelines, strict=False)):
            overview.timelines[row] = timeline
            badness_of_kept[row] = overview.badness(row), -len(overview.rows) - position
            if len(badness_of_kept) > _MOST_TIMELINES:
                mildest = min(badness_of_kept, key=badness_of_kept.__getitem__)
                del overview.timelines[mildest], badness_of_kept[mildest]
        overview.rows += rows
        if len(overview.pairs) < _MOST_PAIRS:
            for comparison in summary.comparisons:
                is_first = not overview.pairs
                overview.pairs.append(_pair_row(study, setting, summary, comparison, is_first))
    return overview


def _case_row(setting: Setting, case: CaseSummary, names: list[str], is_detailed: bool) -> CaseRow:
    figures = {name: _figure(case, name, setting.world.jobs) for name in names}
    limits = [_shown_limit(case, judged) for judged in case.require.limits] if case.require else []
    row = CaseRow(setting, case.policy, figures, case.require, limits, case.worst)
    if is_detailed:
        row.spreads = {name: _spread(case.measures[name]) for name in HEADLINE_MEASURES}
    if case.jobs:
        row.sample, row.causes = case.jobs.sample, main_causes(case.jobs.causes)
        row.near_collapse = case.jobs.near_collapse
        row.cannot_tell = case.jobs.recovery.cannot_tell
        if "lost" in (rates := case.jobs.per_job):  # format 2 counts neither these nor partial jobs
            row.lost, row.partial = rates["lost"].mean, rates["partial"].mean
        row.watched_seconds = case.jobs.recovery.watched_seconds
        row.loads = {name: _load(service) for name, service in case.jobs.services.items()}
        if is_detailed or len(case.jobs.effects) <= _FEW_EFFECTS:
            row.effects = {
                effect: _effect_figures(case, effect, names) for effect in case.jobs.effects
            }
    if case.best_case:
        _mark_bounds(row, case.best_case)
    return row


def _load(service: ServiceSummary) -> Load:
    busy = service.busy_share.mean if service.busy_share else None
    wasted = service.wasted_share.mean if service.wasted_share else None
    return Load(service.sends_per_job.mean, busy, wasted, service.longest_queue)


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
    if judged.limit.measure in (*RECOVERIES, NOT_RECOVERED):
        return ShownLimit(judged, _figure(case, judged.limit.measure, 1))
    return ShownLimit(judged, Figure(limited_figure(case, judged.limit)))


def _effect_figures(case: CaseSummary, effect: str, shown: Container[str]) -> dict[str, Figure]:
    assert case.jobs
    figures = {}
    for harm in EFFECT_HARMS:
        if harm.rate in shown:
            mean, (low, high) = case.jobs.effects[effect][harm.jobs]
            figures[harm.rate] = Figure(mean / 10**6, low / 10**6, high / 10**6)
    return figures


def _pair_row(
    study: Study,
    setting: Setting,
    summary: SettingSummary,
    comparison: Comparison,
    with_seeds: bool,
) -> PairRow:
    differences = {name: comparison.differences[name] for name in COMPARED_MEASURES}
    return PairRow(
        setting,
        title=f"{comparison.policy} minus {comparison.minus}",
        figures={name: _measure_figure(each.summary) for name, each in differences.items()},
        signs={name: (each.wins, each.ties, each.losses) for name, each in differences.items()},
        by_seed=list(differences_by_seed(study, summary, comparison)) if with_seeds else [],
    )


def _mark_bounds(row: CaseRow, best: CaseSummary) -> None:
    """Mark each of the row's figures that is different in the best case."""
    assert best.jobs
    for name, figure in row.figures.items():
        row.figures[name] = _bounded(figure, _figure(best, name, row.setting.world.jobs))
    for effect, rates in row.effects.items():
        at_best = _effect_figures(best, effect, rates)
        row.effects[effect] = {name: _bounded(rate, at_best[name]) for name, rate in rates.items()}
    for name, load in row.loads.items():
        if busy := best.jobs.services[name].busy_share:
            row.loads[name] = load._replace(bound=_bound(load.busy, busy.mean, busy.ci95))
    if best.require:
        for position, judged in enumerate(best.require.limits):
            shown = row.limits[position]
            interval = judged.ci95 if judged.share_bound is None else None
            bound = _bound(shown.figure.value, limited_figure(best, judged.limit), interval)
            row.limits[position] = ShownLimit(shown.judged, shown.figure._replace(bound=bound))


def _bounded(worst: Figure, best: Figure) -> Figure:
    interval = None if best.low is None or best.high is None else (best.low, best.high)
    return worst._replace(bound=_bound(worst.value, best.value, interval))


def _bound(worst: float | None, best: float | None, best_interval: Interval | None) -> Bound:
    """None is a time that never came."""
    worst, best = (inf if value is None else value for value in (worst, best))
    is_inside = best_interval is None or best_interval[0] <= worst <= best_interval[1]
    if worst == best or (is_inside and isclose(worst, best, rel_tol=_NEGLIGIBLE_DIFFERENCE)):
        return ""
    return "at most" if worst > best else "at least"
