"""The few figures of each setting and policy that the terminal and the report show."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from heapq import nlargest
from math import inf
from typing import NamedTuple

from receipt_gap_workflow.present.causes import main_rows
from receipt_gap_workflow.present.edges import Case, edges
from receipt_gap_workflow.results.reduced import Reduced
from receipt_gap_workflow.results.spreadsheets import differences, figure_columns
from receipt_gap_workflow.stats.best_case import bound_words
from receipt_gap_workflow.study.measures import (
    NOT_RECOVERED,
    PER_JOB,
    PER_MILLION,
    RECOVERIES,
    WORST_BY,
)
from receipt_gap_workflow.study.settings import Setting
from receipt_gap_workflow.study.study import Limit, Study
from receipt_gap_workflow.text import Json

HEADLINE_MEASURES = ("delivered", "duplicates", "confirmed", "credits")
EFFECT_HARMS = ("duplicated_jobs_per_job", "missed_per_job")
COMPARED_MEASURES = ("delivered", "duplicates", "credits")
_AFTER_A_DISTURBANCE = ("confirmed_per_job", "recovery_p50_seconds", NOT_RECOVERED)
_OF_A_STORM = (NOT_RECOVERED, "recovery_p50_seconds")
_FEW_EFFECTS = 4
_LEFT_OUT_THEN = ("unconfirmed_per_job", "latency_p50_seconds")
_MOST_PAIRS, _MOST_DETAILED, MOST_TIMELINES = 2000, 200, 8


class TooFew(NamedTuple):
    """In place of an interval that holds, but is too wide to be of use."""

    least: float
    most: float
    seeds_needed: int


class Figure(NamedTuple):
    value: float | None  # None is a time that never came
    low: float | None = None
    high: float | None = None
    absence: tuple[float | None, bool] | None = None  # of a recovery: seconds watched, and draining
    too_few: TooFew | None = None
    bound: str = ""  # "at most" or "at least", if it is a worst case and the best case differs


class Judged(NamedTuple):
    limit: Limit
    verdict: str
    value: float | None
    absence: tuple[float | None, bool] | None
    interval: Sequence[float] | None
    allowed_share: float | None  # for a quantile, whose interval is of the share past the limit
    bound: str = ""  # as a Figure's


class Load(NamedTuple):
    sends_per_job: float
    busy: float | None  # shares of its workers' time, if they are limited
    wasted: float | None
    longest_queue: int
    bound: str = ""  # of `busy`, as a Figure's


class Row(NamedTuple):
    point: Setting
    policy: str
    figures: dict[str, Figure]
    verdict: str | None
    seeds_to_decide: int | None
    because: str | None  # why no number of seeds would decide
    worst: Json | None
    sample: str | None  # of a rate a job: "job" or "seed"
    causes: list[Json]  # the commonest of each harm
    limits: list[Judged]
    loads: dict[str, Load]  # by service
    # The rest is kept for a study's first rows only, unless it is small.
    spreads: dict[str, list[int]]  # by measure: the least, p5, p25, p50, p75, p95 and the most
    effects: dict[str, dict[str, Figure]]  # by name and by harm, a job


class Pair(NamedTuple):
    point: Setting
    title: str
    figures: dict[str, Figure]
    signs: dict[str, tuple[int, int, int]]  # seeds in which the first has more, the same, fewer
    by_seed: list[Json]


@dataclass
class Overview:
    study: Study
    rows: list[Row] = field(default_factory=list)
    pairs: list[Pair] = field(default_factory=list)
    timelines: dict[int, Json] = field(default_factory=dict)  # of the worst rows, by their places

    @cached_property
    def has_recovery(self) -> bool:
        return any(p.disturbances for p in self.study.settings)

    @property
    def columns(self) -> list[str]:
        """What a table of results leads with."""
        usual = list(self.study.model.headline)
        usual += ["credits"] if self.study.model.has_clock and self.has_credits else []
        if not self.has_recovery:
            return usual
        return [*_AFTER_A_DISTURBANCE, *(m for m in usual if m not in _LEFT_OUT_THEN)]

    @property
    def cost(self) -> str:
        return "credits" if self.has_credits else "attempts_per_job"

    @property
    def swept_figures(self) -> list[str]:
        first = ["confirmed_per_job", NOT_RECOVERED] if self.has_recovery else []
        return [*first, *self.study.model.swept_figures]

    @cached_property
    def has_credits(self) -> bool:
        """Without a cost or a budget, they only repeat the sends."""
        return (
            any(
                p.world.budget is not None or any(own.cost > 1 for own in p.policies)
                for p in self.study.settings
            )
            or not self.study.model.has_clock
        )

    @property
    def loaded_services(self) -> list[str]:
        """Those that have a limit on workers."""
        every = (item for row in self.rows for item in row.loads.items())
        return list({name: None for name, own in every if own.busy is not None})

    def badness(self, place: int) -> list[float]:
        """A storm comes before any other harm, and an earlier row before an equal one."""
        figures = self.rows[place].figures
        names = [*_OF_A_STORM * self.has_recovery, *self.study.model.harms]
        return [*(inf if (v := figures[name].value) is None else v for name in names), -place]

    def worst(self) -> Row | None:
        """The row with the most duplicates in one world, then missed, then unconfirmed jobs."""

        def harms(row: Row) -> list[int]:
            return [(row.worst or {}).get(name, 0) for name in WORST_BY]

        return max((row for row in self.rows if row.worst), key=harms, default=None)

    def most_harmed(self, count: int) -> list[Row]:
        """In the study's own order."""
        places = (place for place, row in enumerate(self.rows) if self.harms_of(row))
        return [self.rows[place] for place in sorted(nlargest(count, places, key=self.badness))]

    def harms_of(self, row: Row) -> list[str]:
        """Those that were seen, in the worst case or in the best."""
        harms = self.study.model.harms
        return [name for name in harms if row.figures[name].value or row.figures[name].bound]

    def edges(self) -> list[tuple[str, str]]:
        return list(edges(self.study, (Case(r.point, r.policy, r.verdict) for r in self.rows)))

    def by_verdict(self) -> dict[str, list[Row]]:
        """Cheapest first."""
        rows = sorted(self.rows, key=lambda row: row.figures["credits"].value or 0)
        return {v: [r for r in rows if r.verdict == v] for v in ("meets", "undecided", "fails")}


def _figure(entry: Json | float | None) -> Figure:
    if not isinstance(entry, dict):
        return Figure(entry)
    low, high = entry["ci95"] or (None, None)
    return Figure(entry["mean" if "mean" in entry else "share"], low, high, None, _too_few(entry))


def _too_few(entry: Json, jobs: int = 1) -> TooFew | None:
    if "seeds_needed" not in entry:
        return None
    return TooFew(entry["min"] / jobs, entry["max"] / jobs, entry["seeds_needed"])


def _named_figure(summary: Json, name: str, jobs: int) -> Figure:
    if name in PER_JOB:
        return _figure(summary[name])._replace(too_few=_too_few(summary[PER_JOB[name]], jobs))
    if name not in RECOVERIES or summary[name] is not None:
        return _figure(summary[name])
    # What most of the worlds that did not recover were doing.
    half = summary[NOT_RECOVERED]["count"] / 2
    watched = None if summary["worlds_with_no_later_job"] > half else summary["watched_seconds"]
    return Figure(None, absence=(watched, summary["worlds_still_draining"] > half))


def _spread(figure: Json) -> list[int]:
    inner = (figure["quantiles"][f"p{share}"] for share in (5, 25, 50, 75, 95))
    return [figure["min"], *inner, figure["max"]]


def _judged(judged: Json, summary: Json) -> Judged:
    limit = Limit(*(judged[key] for key in Limit._fields))
    effect, _, name = limit.measure.rpartition(".")
    if effect:
        value = next(own for own in summary["effects"] if own["effect"] == effect)[name]["mean"]
    elif name in PER_MILLION:
        value = 10**6 * summary[f"{PER_MILLION[name]}_per_job"]["mean"]
    else:
        columns = figure_columns(summary)
        value = next(
            columns[name + end] for end in ("", "_mean", "_share") if name + end in columns
        )
    absence = _named_figure(summary, name, 1).absence if name in RECOVERIES else None
    interval, allowed = judged.get("ci95"), judged.get("share_bound")
    return Judged(limit, judged["verdict"], value, absence, interval, allowed)


def _load(service: Json) -> Load:
    means = (service[name]["mean"] for name in ("sends_per_job", "busy_share", "wasted_share"))
    sends, busy, wasted = means
    return Load(sends, busy, wasted, service["longest_queue"])


def _effects(summary: Json) -> dict[str, dict[str, Figure]]:
    def per_job(own: Json) -> Figure:
        mean, low, high = (value / 10**6 for value in (own["mean"], *own["ci95"]))
        return Figure(mean, low, high)

    return {
        own["effect"]: {m: per_job(own[m.removesuffix("job") + "million"]) for m in EFFECT_HARMS}
        for own in summary.get("effects", ())
    }


def _bounded(figure: Figure, best: Figure) -> Figure:
    return figure._replace(bound=bound_words(figure.value, best.value, (best.low, best.high)))


def _with_bounds(row: Row, best: Json) -> Row:
    """The row, with a mark on each figure that differs in the summary of its best case."""
    jobs, best_effects = row.point.world.jobs, _effects(best)
    figures = {
        name: _bounded(figure, _named_figure(best, name, jobs))
        for name, figure in row.figures.items()
    }
    effects = {
        effect: {harm: _bounded(harms[harm], best_effects[effect][harm]) for harm in harms}
        for effect, harms in row.effects.items()
    }
    limits, loads = [], {}
    for judged, entry in zip(row.limits, best.get("require", {}).get("limits", ()), strict=True):
        at_best = _judged(entry, best)
        interval = at_best.interval if at_best.allowed_share is None else None
        limits.append(judged._replace(bound=bound_words(judged.value, at_best.value, interval)))
    for service in best["services"]:
        load, busy = row.loads[service["service"]], service["busy_share"]
        bound = bound_words(load.busy, busy["mean"], busy["ci95"])
        loads[service["service"]] = load._replace(bound=bound)
    return row._replace(figures=figures, effects=effects, limits=limits, loads=loads)


def overview(study: Study, points: Iterable[Reduced]) -> Overview:
    found = Overview(study)
    names = [*HEADLINE_MEASURES, *study.model.harms, *found.columns]
    for point, (batch, _, timelines) in zip(study.settings, points, strict=True):
        detailed = len(found.rows) < _MOST_DETAILED
        for index, summary in enumerate(batch["summary"]):
            require = summary.get("require", {})
            row = Row(
                point=point,
                policy=summary["policy"],
                figures={name: _named_figure(summary, name, point.world.jobs) for name in names},
                verdict=require.get("verdict"),
                seeds_to_decide=require.get("seeds_to_decide"),
                because=require.get("because"),
                worst=summary["worst"],
                sample=summary.get("sample"),
                causes=main_rows(summary.get("causes", ())),
                limits=[_judged(own, summary) for own in require.get("limits", ())],
                loads={own["service"]: _load(own) for own in summary.get("services", ())},
                effects=_effects(summary)
                if detailed or len(summary.get("effects", ())) <= _FEW_EFFECTS
                else {},
                spreads={m: _spread(summary[m]) for m in HEADLINE_MEASURES} if detailed else {},
            )
            if "best_case" in summary:
                row = _with_bounds(row, summary["best_case"])
            found.rows.append(row)
            if timelines:
                found.timelines[len(found.rows) - 1] = timelines[index]
            if len(found.timelines) > MOST_TIMELINES:
                del found.timelines[min(found.timelines, key=found.badness)]
        for pair in batch["comparisons"] if len(found.pairs) < _MOST_PAIRS else ():
            first, second, listed = (
                pair["policy"],
                pair["minus"],
                "runs" in batch and not found.pairs,
            )
            found.pairs.append(
                Pair(
                    point,
                    f"{first} minus {second}",
                    {m: _figure(pair[m]) for m in COMPARED_MEASURES},
                    {
                        m: (pair[m]["wins"], pair[m]["ties"], pair[m]["losses"])
                        for m in COMPARED_MEASURES
                    },
                    list(differences(batch, first, second)) if listed else [],
                )
            )
    return found
