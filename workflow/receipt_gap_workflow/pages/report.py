"""report.html: one page with no script and nothing to fetch.

Each section that grows with the study has an allowance of bytes, and says what it leaves out, so
the page stays under 5 MB at any size.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from receipt_gap.model import Event, simulate
from receipt_gap_workflow.outputs import summary, wording
from receipt_gap_workflow.outputs.tally import Tally, differences
from receipt_gap_workflow.outputs.wording import HEADLINE_MEASURES
from receipt_gap_workflow.pages import charts, diagram
from receipt_gap_workflow.pages.svg import policy_colours
from receipt_gap_workflow.sources import PACKAGE, hash_folder
from receipt_gap_workflow.study import MEASURES, SHARES, Json, Study

RENDERER_MARK = r'<meta name="renderer" content="[0-9a-f]{64}">'
MAX_PICTURED = 10
MAX_CURVE_POINTS = 250
MAX_SEED_BARS = 200
# Shaded from zero, jobs delivered would all look alike where jobs missed do not.
_MAPPED = ("duplicates", "missed", "unconfirmed", "credits")
_PAGES = Path(__file__).parent


class Figure(NamedTuple):
    caption: str
    chart: Markup


class Section(NamedTuple):
    parts: list[Markup]
    left_out: int


def pictured_points(study: Study) -> set[int]:
    last = len(study.points) - 1
    return {last * n // (MAX_PICTURED - 1) for n in range(MAX_PICTURED)}


def _within(allowance: int, parts: Iterable[Markup], count: int) -> Section:
    kept: list[Markup] = []
    for part in parts:
        allowance -= len(part.encode())
        if allowance < 0 and kept:
            break
        kept.append(part)
    return Section(kept, count - len(kept))


def render(
    study: Study,
    batches: Sequence[Json],
    pictured: Sequence[Tally],
    verification: Json,
    lab: Json | None,
) -> str:
    colours = policy_colours(study.policy_names)
    pages = Environment(
        loader=FileSystemLoader([_PAGES / "templates", _PAGES / "static"]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.globals |= {"study": study, "say": wording, "colours": colours, "shares": list(SHARES)}
    parts: Any = pages.get_template("report-parts.html").module
    by_label = {batch["name"]: batch for batch in batches}
    verdicts = summary.by_verdict(batches) if study.require else {}
    meeting = verdicts.get("meets", [])
    axes = _axes(study)
    panels = _panels(batches, list(axes)[:2]) if axes else {}
    sweeps = (
        parts.sweep(name, _sweep_charts(study, axes, own, colours), n == 0)
        for n, (name, own) in enumerate(islice(panels.items(), MAX_PICTURED))
    )
    details = (
        parts.detail(
            tally.point.label,
            list(_distributions(tally, colours)),
            _paired(tally, by_label[tally.point.label], colours),
            n == 0,
        )
        for n, tally in enumerate(pictured)
    )
    return pages.get_template("report.html").render(
        renderer=hash_folder(PACKAGE),
        parts=parts,
        verification=verification,
        lab=lab,
        ordering_diagram=diagram.ordering_diagram,
        axes=axes,
        thinned=len(axes) == 1 and len(*axes.values()) > MAX_CURVE_POINTS,
        omissions=list(summary.omissions(study)),
        asked=_asked(study),
        verdicts=verdicts,
        meeting=_within(200_000, (parts.meeting_row(*pair) for pair in meeting), len(meeting)),
        means=_within(1_600_000, map(parts.mean_rows, batches), len(batches)),
        comparisons=_within(400_000, map(parts.comparison_rows, batches), len(batches)),
        sweeps=_within(1_200_000, sweeps, len(panels)),
        details=_within(700_000, details, len(batches)),
        worst=_worst(study, batches),
    )


def _axes(study: Study) -> dict[str, list[str]]:
    """The swept keys that take more than one value."""
    values = {
        key: list(dict.fromkeys(str(point.swept[key]) for point in study.points))
        for key in study.swept_types
    }
    return {key: own for key, own in values.items() if len(own) > 1}


def _asked(study: Study) -> Json:
    """What most settings share, and what each has of its own."""
    firsts = {point.setting: point for point in reversed(study.points)}
    swept = {key.partition(".")[0] for key in study.swept_types}
    worlds = {
        name: {
            k: v
            for k, v in wording.parameters(firsts[name].world, study.tick).items()
            if k not in swept
        }
        for name in dict.fromkeys(point.setting for point in study.points)
    }
    keys = dict.fromkeys(key for world in worlds.values() for key in world)
    common = {}
    for key in keys:
        [(value, count)] = Counter(w.get(key, "none") for w in worlds.values()).most_common(1)
        common[key] = value if 2 * count > len(worlds) else None
    own = {
        name: {k: world.get(k, "none") for k in keys if world.get(k, "none") != common[k]}
        for name, world in worlds.items()
    }
    return {"common": {k: v for k, v in common.items() if v not in (None, "none")}, "settings": own}


def _panels(batches: Sequence[Json], keys: Sequence[str]) -> dict[str, list[Json]]:
    """Batches that differ only in the keys that a chart has as axes."""
    panels = defaultdict(list)
    for batch in batches:
        rest = (f"{key}={value}" for key, value in batch["swept"].items() if key not in keys)
        panels[" ".join([batch["setting"], *rest])].append(batch)
    return panels


def _estimate(figure: Json) -> charts.Estimate:
    value = figure["mean" if "mean" in figure else "share"]
    return charts.Estimate(value, *(figure["ci95"] or (value, value)))


def _sweep_charts(
    study: Study, axes: dict[str, list[str]], batches: list[Json], colours: dict[str, str]
) -> list[tuple[str, list[Figure]]]:
    """Groups of figures, each under a heading."""
    if len(axes) == 1:
        return [("", list(_curves(study, next(iter(axes)), batches, colours)))]
    return list(_heat_maps(study, axes, batches))


def _lines(study: Study, batches: list[Json], measure: str) -> dict[str, list[charts.Estimate]]:
    return {
        name: [_estimate(batch["summary"][index][measure]) for batch in batches]
        for index, name in enumerate(study.policy_names)
    }


def _format(measure: str) -> charts.Format:
    return wording.percent if measure in SHARES else charts.brief


def _curves(
    study: Study, key: str, batches: list[Json], colours: dict[str, str]
) -> Iterator[Figure]:
    batches = batches[:: ceil(len(batches) / MAX_CURVE_POINTS)]
    values = [str(batch["swept"][key]) for batch in batches]
    for measure in (*HEADLINE_MEASURES, *SHARES):
        title, lines = wording.title(measure), _lines(study, batches, measure)
        chart = charts.curves(key, values, lines, colours, _format(measure), f"{title} by {key}")
        yield Figure(title, chart)


def _heat_maps(
    study: Study, axes: dict[str, list[str]], batches: list[Json]
) -> Iterator[tuple[str, list[Figure]]]:
    across, up = keys = list(axes)[:2]
    places = [(str(batch["swept"][across]), str(batch["swept"][up])) for batch in batches]
    for measure in (*_MAPPED, *SHARES):
        title, shown = wording.title(measure), _format(measure)
        lines, maps = _lines(study, batches, measure), []
        top = max(estimate.value for line in lines.values() for estimate in line)
        for name, line in lines.items():
            cells = {place: estimate.value for place, estimate in zip(places, line, strict=True)}
            label = f"{title} under {name}, by {across} and {up}"
            chart = charts.heat_map(keys, axes[across], axes[up], cells, top, shown, label)
            maps.append(Figure(name, chart))
        yield Markup("{} {}").format(title, charts.shade_key(top, shown)), maps


def _distributions(tally: Tally, colours: dict[str, str]) -> Iterator[Figure]:
    for measure in MEASURES:
        rows = {name: histograms[measure] for name, histograms in tally.policies.items()}
        yield Figure(
            measure, charts.histograms(rows, colours, f"Seeds by {measure}, for each policy")
        )


def _paired(tally: Tally, batch: Json, colours: dict[str, str]) -> list[tuple[str, list[Figure]]]:
    seeds, groups = tally.study.seeds, []
    by_seed = "runs" in batch and len(seeds) <= MAX_SEED_BARS
    for (first, second), histograms in islice(tally.pairs.items(), 6):
        title, figures = f"{first} minus {second}", []
        rows = differences(batch, first, second) if by_seed else []
        for measure in HEADLINE_MEASURES:
            label = f"{measure}, {title}"
            if by_seed:
                values = [row[measure] for row in rows]
                chart = charts.seed_bars(seeds, values, colours[first], label)
            else:
                chart = charts.histograms(
                    {"seeds": histograms[measure]}, {"seeds": colours[first]}, label
                )
            figures.append(Figure(measure, chart))
        groups.append((title + (", seed by seed" if by_seed else ", within each seed"), figures))
    return groups


def _worst(study: Study, batches: Sequence[Json]) -> Json:
    batch, entry = summary.worst_run(batches)
    point = next(point for point in study.points if point.label == batch["name"])
    policy = point.policies[study.policy_names.index(entry["policy"])]
    world = replace(point.world, seed=entry["worst"]["seed"])
    effects = [0] * world.jobs

    def count(event: Event) -> None:
        if event.job is not None:
            effects[event.job] += event.type in ("delivered", "duplicate")

    simulate(world, policy, count)
    job = effects.index(max(effects) if max(effects) > 1 else min(effects))
    return {
        **entry["worst"],
        "setting": point.label,
        "policy": policy.name,
        "job": job,
        "effects": effects[job],
        "diagram": diagram.message_diagram(world, policy, job, study.tick),
    }
