"""The text that a run prints when it ends."""

from collections.abc import Iterator
from itertools import groupby, islice
from operator import attrgetter
from textwrap import fill

from receipt_gap_workflow.present import wording
from receipt_gap_workflow.present.causes import explained, hidden_key_notes
from receipt_gap_workflow.present.findings import StudyFindings, row_name
from receipt_gap_workflow.present.overview import (
    EFFECT_RATES,
    HEADLINE_MEASURES,
    CaseRow,
    Overview,
)
from receipt_gap_workflow.results import notes
from receipt_gap_workflow.results.replay_commands import ReplayCommands
from receipt_gap_workflow.study.measures import PER_JOB, SHARES
from receipt_gap_workflow.study.phrases import short_label
from receipt_gap_workflow.text import counted, table

_MOST_PAIRS, _MOST_ROWS, _MOST_EXPLAINED = 10, 64, 4
_MOST_JUDGED_IN_FULL, _MOST_PER_VERDICT = 24, 6
_VERDICT_WIDTH = 70
_VERDICT_MARKS = {"meets": "", "fails": " (fails)", "undecided": " (undecided)"}


def results_text(overview: Overview) -> str:
    """Write a study's results, with its answer first. The frozen study's answer is its table."""
    study = overview.study
    parts = [] if study.is_frozen else ["\n".join(_answer_lines(overview))]
    parts.append(figures_text(overview))
    if any(len(row.effects) > 1 for row in overview.rows):
        parts.append(_effects_text(overview))
    if any(row.causes for row in overview.rows):
        parts.append("\n".join(_causes_lines(overview)))
    if study.require:
        parts.append(_requirements_text(overview))
    remarks = [
        *hidden_key_notes(study),
        *wording.sample_notes(overview),
        *notes.assumptions(study),
        *notes.omissions(study),
        wording.SCOPE,
    ]
    return "\n\n".join([*parts, "\n".join(remarks), "\n".join(_replay_lines(overview))])


def _answer_lines(overview: Overview) -> Iterator[str]:
    findings = StudyFindings(overview)
    yield from findings.sentences()
    yield from (f"  {item.name}: {item.words}" for item in findings.harmed())
    yield from (f"  {item.name} {item.words}" for item in findings.assumed())
    yield from (f"{name}: {words}" for name, words in overview.edges[:_MOST_ROWS])
    if rest := len(overview.edges[_MOST_ROWS:]):
        yield f"... and {counted(rest, 'more edge')}; results.csv has every verdict."


def figures_text(overview: Overview) -> str:
    """Write the table of each case's figures, and then the paired differences."""
    study, rows, pairs, columns = overview.study, overview.rows, overview.pairs, overview.columns
    if study.is_frozen:  # only its default setting is shown
        rows, pairs, columns = rows[: len(study.policy_names)], pairs[:1], list(HEADLINE_MEASURES)
    has_settings, loaded = rows[0].setting is not rows[-1].setting, overview.loaded_services
    name_headers = ["setting", "policy"] if has_settings else ["policy"]
    headers = [*name_headers, *map(wording.title, columns), *(f"{name} load" for name in loaded)]
    cells = []
    for row in rows[:_MOST_ROWS]:
        names = [short_label(study, row.setting), row.policy] if has_settings else [row.policy]
        loads = [wording.load(row.loads.get(name)).replace(" (", "\n(") for name in loaded]
        cells.append([*names, *(_figure_cell(measure, row) for measure in columns), *loads])

    seeds = counted(len(study.seeds), "seed")
    if any(column in PER_JOB for column in overview.columns):
        headers = [fill(header, 16 if "million" in header else 10) for header in headers]
        title = f"{study.name}: {seeds}, with 95% intervals"
    else:
        title = f"{study.name if has_settings else rows[0].setting.label}: means over {seeds}"
    lines = [title, table(headers, cells, text_columns=len(name_headers))]
    if rest := len(rows) - len(cells):
        lines.append(f"... and {counted(rest, 'more row')}, in results.csv")
    if len(pairs) <= _MOST_PAIRS:
        for pair in pairs:
            where = f"{pair.setting.label}, " if has_settings else ""
            differences = (
                f"{measure} {wording.in_full(measure, pair.figures[measure])}"
                for measure in ("delivered", "duplicates")
            )
            lines.append(f"{where}{pair.title}: {', '.join(differences)}")
    return "\n".join(lines)


def _figure_cell(measure: str, row: CaseRow) -> str:
    figure = row.figures[measure]
    if measure in wording.SHOWN_PER_MILLION:
        within = wording.interval(measure, figure).replace("; ", "\n")
        return f"{wording.estimate(measure, figure)}\n{within}"
    if measure in SHARES:
        return wording.in_full(measure, figure)
    return wording.estimate(measure, figure)


def _effects_text(overview: Overview) -> str:
    effects = ((row, effect) for row in overview.rows for effect in row.effects)
    cells = []
    for row, effect in islice(effects, _MOST_ROWS):
        rates = [wording.in_full(name, rate) for name, rate in row.effects[effect].items()]
        cells.append([short_label(overview.study, row.setting), row.policy, effect, *rates])
    headers = ["setting", "policy", "effect", *map(wording.title, EFFECT_RATES)]
    rest = "\neffects.csv has the rest." if next(effects, None) else ""
    return table(headers, cells, text_columns=3) + rest


def _causes_lines(overview: Overview) -> Iterator[str]:
    for row in overview.most_harmed(_MOST_EXPLAINED):
        causes = (explained(overview.study, row.case, cause) for cause in row.causes)
        for harm, of_harm in groupby(causes, key=attrgetter("harm")):
            yield f"Why {row_name(overview, row)} has {harm.plural}:"
            for cause in of_harm:
                yield f"  {cause.share}: {cause.words}"
                yield f"    See one: {cause.in_terminal}"
    yield "causes.csv has every cause."


def _requirements_text(overview: Overview) -> str:
    study, cost = overview.study, overview.cost
    most = _MOST_ROWS if len(overview.rows) <= _MOST_JUDGED_IN_FULL else _MOST_PER_VERDICT
    rows = [row for group in overview.by_verdict.values() for row in group[:most]]
    cells = []
    for row in rows:
        names = [_verdict_cell(row), short_label(study, row.setting), row.policy]
        limits = [wording.judged_figure(s) + _VERDICT_MARKS[s.judged.verdict] for s in row.limits]
        cells.append([*names, *limits, wording.estimate(cost, row.figures[cost])])
    titles = [*map(wording.limited, study.require), wording.title(cost)]
    headers = ["verdict", "setting", "policy", *(fill(title, 16) for title in titles)]
    lines = [
        f"Required: {'; '.join(map(wording.limit, study.require))}",
        table(headers, cells, text_columns=3),
    ]
    if rest := len(overview.rows) - len(rows):
        lines.append(f"... and {counted(rest, 'more case')}, in results.csv")
    return "\n".join(lines)


def _verdict_cell(row: CaseRow) -> str:
    assert row.require
    if row.require.verdict != "undecided":
        return row.require.verdict
    words = f"undecided: {wording.to_decide(row.require)}"
    return fill(words, _VERDICT_WIDTH, break_on_hyphens=False)


def _replay_lines(overview: Overview) -> Iterator[str]:
    """Setting to the worst run or, if no job was harmed, to the first."""
    row = overview.worst() or overview.rows[0]
    commands, seed = ReplayCommands(overview.study, row.setting), overview.study.seeds[0]
    if row.worst:
        seed, harms = row.worst.seed, wording.harms_text(row.worst)
        yield f"Worst world, with {harms}: {commands.in_terminal(row.policy, seed)}"
    yield f"In the browser: {commands.in_browser(row.policy, seed)}"
