"""What a run prints at its end."""

from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter
from textwrap import fill

from receipt_gap_workflow.present import wording
from receipt_gap_workflow.present.causes import HEADINGS, explained, hidden_key_notes
from receipt_gap_workflow.present.findings import Findings, row_name
from receipt_gap_workflow.present.overview import EFFECT_HARMS, HEADLINE_MEASURES, Overview, Row
from receipt_gap_workflow.results.documents import notes, omissions
from receipt_gap_workflow.results.replay_command import play_command
from receipt_gap_workflow.study.measures import SHARES
from receipt_gap_workflow.study.phrases import short_label
from receipt_gap_workflow.text import Json, counted, listed, table

MAX_PAIRS_SHOWN = 10
MAX_ROWS_SHOWN = 64
MAX_ROWS_EXPLAINED = 4
_MOST_JUDGED_IN_FULL, _MOST_OF_A_VERDICT = 24, 6
_VERDICT_WIDTH = 70


def _cell(measure: str, row: Row) -> str:
    figure = row.figures[measure]
    if measure in wording.PER_MILLION:
        within = wording.interval(measure, figure).replace("; ", "\n")
        return f"{wording.estimate(measure, figure)}\n{within}"
    return (wording.in_full if measure in SHARES else wording.estimate)(measure, figure)


def figures_text(overview: Overview) -> str:
    study, rows, columns = overview.study, overview.rows, overview.columns
    if study.is_frozen and len(study.settings) > 1:
        rows = rows[: len(study.policy_names)]
    columns = list(HEADLINE_MEASURES) if study.is_frozen else columns
    shown, seeds = rows[:MAX_ROWS_SHOWN], counted(len(study.seeds), "seed")
    settings = ["setting"] if rows[0].point is not rows[-1].point else []
    loaded = overview.loaded_services
    cells = [
        [
            *(short_label(study, row.point) for _ in settings),
            row.policy,
            *(_cell(m, row) for m in columns),
            *(wording.load(row.loads.get(name)).replace(" (", "\n(") for name in loaded),
        ]
        for row in shown
    ]
    headers = [*settings, "policy", *map(wording.title, columns), *(f"{n} load" for n in loaded)]
    title = f"{study.name if settings else rows[0].point.label}: means over {seeds}"
    if study.model.has_clock:
        headers = [fill(header, 16 if "million" in header else 10) for header in headers]
        title = f"{study.name}: {seeds}, with 95% intervals"
    lines = [
        title,
        table(headers, cells, text_columns=len(settings) + 1),
    ]
    if len(shown) < len(rows):
        lines.append(f"... and {counted(len(rows) - len(shown), 'more row')}, in results.csv")
    pairs = overview.pairs[:1] if study.is_frozen else overview.pairs
    for pair in pairs if len(pairs) <= MAX_PAIRS_SHOWN else ():
        gaps = (f"{m} {wording.in_full(m, pair.figures[m])}" for m in ("delivered", "duplicates"))
        where = f"{pair.point.label}, " if settings else ""
        lines.append(f"{where}{pair.title}: {', '.join(gaps)}")
    return "\n".join(lines)


def _verdict_cell(row: Row) -> str:
    if row.verdict != "undecided":
        return str(row.verdict)
    return fill(f"undecided: {wording.to_decide(row)}", _VERDICT_WIDTH, break_on_hyphens=False)


def _requirements_text(overview: Overview) -> str:
    study, groups = overview.study, overview.by_verdict()
    cost = overview.cost
    most = MAX_ROWS_SHOWN if len(overview.rows) <= _MOST_JUDGED_IN_FULL else _MOST_OF_A_VERDICT
    marks = {"meets": "", "fails": " (fails)", "undecided": " (undecided)"}
    rows = [
        [
            _verdict_cell(row),
            short_label(study, row.point),
            row.policy,
            *(wording.judged_figure(j) + marks[j.verdict] for j in row.limits),
            wording.estimate(cost, row.figures[cost]),
        ]
        for verdict, group in groups.items()
        for row in group[:most]
    ]
    titles = (*map(wording.limited, study.require), wording.title(cost))
    lines = [
        f"Required: {'; '.join(map(wording.limit, study.require))}",
        table(["verdict", "setting", "policy", *(fill(own, 16) for own in titles)], rows, 3),
    ]
    if len(rows) < len(overview.rows):
        lines.append(
            f"... and {counted(len(overview.rows) - len(rows), 'more case')}, in results.csv"
        )
    return "\n".join(lines)


def _effects_text(overview: Overview) -> str:
    rows = [
        [
            short_label(overview.study, row.point),
            row.policy,
            effect,
            *(wording.in_full(harm, figure) for harm, figure in harms.items()),
        ]
        for row in overview.rows
        for effect, harms in row.effects.items()
    ]
    headers = ["setting", "policy", "effect", *map(wording.title, EFFECT_HARMS)]
    rest = "\neffects.csv has the rest." if len(rows) > MAX_ROWS_SHOWN else ""
    return table(headers, rows[:MAX_ROWS_SHOWN], text_columns=3) + rest


def _answer_lines(overview: Overview, findings: Findings) -> Iterator[str]:
    yield from findings.sentences()
    yield from (f"  {own.name}: {own.words}" for own in findings.harmed())
    yield from (f"  {own.name} {own.words}" for own in findings.assumed())
    every = overview.edges()
    yield from (f"{name}: {words}" for name, words in every[:MAX_ROWS_SHOWN])
    if rest := len(every[MAX_ROWS_SHOWN:]):
        yield f"... and {counted(rest, 'more edge')}; results.csv has every verdict."


def _causes_lines(overview: Overview) -> Iterator[str]:
    study = overview.study
    for row in overview.most_harmed(MAX_ROWS_EXPLAINED):
        found = (explained(study, row.point, row.policy, own) for own in row.causes)
        for harm, causes in groupby(found, key=attrgetter("harm")):
            yield f"Why {row_name(overview, row)} has {HEADINGS[harm]}:"
            for cause in causes:
                yield f"  {cause.share:.0%}: {cause.words}"
                yield f"    See one: {cause.command}"
                yield f"    The lab's smallest fix: {cause.fix}"
    yield "causes.csv has every cause."


def sample_notes(overview: Overview) -> Iterator[str]:
    """Why a bound can be wide although a great many jobs were run."""
    shown = [row.figures[measure] for row in overview.rows for measure in overview.columns]
    shown += [figure for pair in overview.pairs for figure in pair.figures.values()]
    needed = max((figure.too_few.seeds_needed for figure in shown if figure.too_few), default=0)
    if any(row.sample == "seed" for row in overview.rows):
        advice = f"{wording.about_seeds(needed)} would do" if needed else "more seeds narrow it"
        yield (
            "Where jobs share anything, a seed is one sample, and an interval allows for a rare "
            f"seed that tips into a storm; {advice}."
        )
    if any(figure.bound for figure in shown) or any(
        judged.bound for row in overview.rows for judged in row.limits
    ):
        yield (
            'Figures marked "at most", "at least" or "at worst" take the times that a latency file '
            "leaves open at their slowest, as do the causes and replays. Intervals also cover the "
            "best case, whose figures are in results.csv."
        )


def harms_text(worst: Json) -> str:
    harms = [counted(worst["duplicates"], "duplicate"), f"{worst['missed']:,} missed"]
    if "unconfirmed" in worst:
        harms.append(f"{worst['unconfirmed']:,} unconfirmed")
    return listed(harms)


def results_text(overview: Overview) -> str:
    """The answer stands first. The frozen study's is its table."""
    study, findings = overview.study, Findings(overview)
    parts = [] if study.is_frozen else ["\n".join(_answer_lines(overview, findings))]
    parts.append(figures_text(overview))
    if any(len(row.effects) > 1 for row in overview.rows):
        parts.append(_effects_text(overview))
    if any(row.causes for row in overview.rows):
        parts.append("\n".join(_causes_lines(overview)))
    if study.require:
        parts.append(_requirements_text(overview))
    remarks = [*hidden_key_notes(study), *sample_notes(overview), *notes(study), *omissions(study)]
    parts.append("\n".join([*remarks, wording.SCOPE]))
    row, seed, links = overview.rows[0], study.seeds[0], []
    if (worst := overview.worst()) and worst.worst:
        row, seed = worst, worst.worst["seed"]
        links.append(f"Worst world, with {harms_text(worst.worst)}: {worst.worst['replay']}")
    links.append(f"In the browser: {play_command(study, row.point, row.policy, seed)}")
    return "\n\n".join([*parts, "\n".join(links)])
