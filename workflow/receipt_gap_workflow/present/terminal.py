"""The text that a run prints when it ends: its verdict, and what the user needs in order to act."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from textwrap import fill
from typing import NamedTuple

from receipt_gap.presets import KEY_WINDOWS, PRESETS
from receipt_gap_workflow.present import wording
from receipt_gap_workflow.present.case_account import CaseAccount, HarmLine
from receipt_gap_workflow.present.causes import hidden_key_notes, unused_key_notes
from receipt_gap_workflow.present.findings import StudyFindings, undecided_reasons
from receipt_gap_workflow.present.overview import HEADLINE_MEASURES, CaseRow, Overview
from receipt_gap_workflow.results import notes
from receipt_gap_workflow.results.replay_commands import ReplayCommands
from receipt_gap_workflow.study.phrases import short_label
from receipt_gap_workflow.text import SCREEN_COLUMNS, counted, table, wrapped

# A screen has 40 lines. The rest are for the study's size, its progress and the closing lines.
_MOST_LINES = 32
_LINES_FOR_A_REASON = 6
_NAME_COLUMNS, _HEADER_COLUMNS, _CELL_COLUMNS = 40, 11, 21


class _Room(NamedTuple):
    """The most that the text may have of each of its parts."""

    cases_in_full: int = 1
    table_rows: int = 0
    edges: int = 6  # It also bounds the comparisons, and the reasons for undecided cases.
    # The next three are for each case that is given in full.
    harms: int = 3
    limits: int = 2
    causes: int = 1
    paragraph_lines: int = 2
    has_notes: bool = False

    def wrapped(self, words: str, indent: str = "") -> str:
        """Wrap a paragraph, and cut it short if it has too many lines."""
        return wrapped(words, indent, self.paragraph_lines)


_VERBOSE = _Room(
    cases_in_full=64,
    table_rows=64,
    edges=64,
    harms=1000,
    limits=1000,
    causes=1000,
    paragraph_lines=1000,
    has_notes=True,
)
_THREE_CASES = _Room(cases_in_full=3, table_rows=3, harms=20, limits=8)
_LONG_TABLE = _Room(table_rows=12, harms=12, limits=6, causes=2)
# These are tried in order, from the most generous, until the text fits on the screen.
_ROOMS = (
    _THREE_CASES._replace(causes=3, paragraph_lines=6, has_notes=True),
    _THREE_CASES._replace(causes=2, paragraph_lines=4),
    _LONG_TABLE._replace(paragraph_lines=4, has_notes=True),
    _LONG_TABLE._replace(paragraph_lines=3),
    _Room(table_rows=8, harms=8, limits=4, paragraph_lines=3),
    _Room(table_rows=6, harms=6, limits=3),
    _Room(table_rows=4, harms=4, limits=3),
    _Room(table_rows=2),
    _Room(),
    _Room(edges=3, harms=2),
    _Room(edges=1, harms=1, limits=1, paragraph_lines=1),
)


def results_text(overview: Overview, is_verbose: bool = False) -> str:
    """Write a study's results, on one screen unless `is_verbose`."""
    if overview.study.is_frozen:
        replays = "\n".join(_replay_lines(overview, overview.worst() or overview.rows[0]))
        return "\n\n".join([figures_text(overview), wording.SCOPE, replays])
    screen = _Screen(overview)
    for room in [_VERBOSE] if is_verbose else _ROOMS:
        text = screen.text(room)
        if text.count("\n") < _MOST_LINES:
            break
    return text


def figures_text(overview: Overview) -> str:
    """Write the first setting's table of means, and then its paired differences."""
    study = overview.study
    rows, pairs = overview.rows[: len(study.policy_names)], len(study.compare)
    columns = HEADLINE_MEASURES if study.is_frozen else overview.columns
    title = f"{rows[0].setting.label}: means over {counted(len(study.seeds), 'seed')}"
    figures = _cases_table(overview, rows, columns)
    return "\n".join([title, figures, *_pair_lines(overview, 1 if study.is_frozen else pairs)])


class _Screen:
    """Words a study's results once, and lays them out in any room."""

    def __init__(self, overview: Overview) -> None:
        self._overview, self._study = overview, overview.study
        self._answer = f"{self._study.name}: {' '.join(StudyFindings(overview).answer())}"
        self._account = cache(partial(CaseAccount, overview))
        self._reasons = cache(self._undecided_reasons)
        self._sample_notes = list(wording.sample_notes(overview))
        unused_keys = unused_key_notes(self._study)
        key_notes = [*unused_keys, *hidden_key_notes(self._study)]
        self._assumptions = [*key_notes, *notes.assumptions(self._study)]
        # These qualify the figures, so they are said however little room there is.
        self._essential_notes = [*unused_keys, *notes.tolerated(self._study)]
        [worst] = overview.most_urgent(1)
        self._replay_lines = list(_replay_lines(overview, worst, has_job=bool(worst.causes)))

    def text(self, room: _Room) -> str:
        """Return the verdict, a table of the cases, some cases in full, and the notes."""
        in_full = self._overview.rows
        if len(in_full) > room.cases_in_full:
            in_full = self._overview.most_urgent(room.cases_in_full)
        paragraphs = [
            [room.wrapped(self._answer), *self._edges(room), *self._undecided(in_full, room)],
            list(self._table(room)),
            *(list(self._case(self._account(row), room)) for row in in_full),
            [*self._notes(room), wording.SCOPE, *self._replay_lines],
        ]
        return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)

    def _undecided_reasons(self, *first: CaseRow) -> list[str]:
        rows = dict.fromkeys([*first, *self._overview.by_verdict["undecided"]])
        return undecided_reasons(self._overview, rows)

    def _undecided(self, in_full: Sequence[CaseRow], room: _Room) -> Iterator[str]:
        # A reason ends with the keys to state, so it is cut short later than other paragraphs are.
        most_lines = max(room.paragraph_lines, _LINES_FOR_A_REASON)
        for reason in self._reasons(*in_full)[: max(room.edges // 2, 1)]:
            yield wrapped(reason, most_lines=most_lines)

    def _edges(self, room: _Room) -> Iterator[str]:
        """Say where the verdicts change."""
        edges = self._overview.edges
        yield from (
            room.wrapped(f"{edge.name}: {edge.words}", "  ") for edge in edges[: room.edges]
        )
        if rest := edges[room.edges :]:
            meeting = sum(edge.verdicts == {"meets"} for edge in rest)
            aside = f" ({counted(meeting, 'meets', 'meet')} at every value)" if meeting else ""
            yield f"  ... and {len(rest):,} more{aside}, in the report."

    def _table(self, room: _Room) -> Iterator[str]:
        overview = self._overview
        if len(overview.rows) > room.cases_in_full and room.table_rows:
            rows = overview.best_and_worst(room.table_rows)
            yield _cases_table(overview, rows, overview.columns)
            if rest := len(overview.rows) - len(rows):
                yield f"... and {counted(rest, 'more case')}, in the report."
        if len(overview.pairs) <= room.edges:
            yield from map(room.wrapped, _pair_lines(overview, len(overview.pairs)))

    def _case(self, account: CaseAccount, room: _Room) -> Iterator[str]:
        if len(self._overview.rows) > 1:
            mark = f": {wording.MARKS[account.row.verdict]}" if account.row.verdict else ""
            which = " (the worst of the cases)" if room.cases_in_full == 1 else ""
            yield room.wrapped(f"{account.name}{mark}{which}")
        yield from self._harms(account.harms, room)
        yield from (room.wrapped(words, "  ") for words in account.unstated)
        limits = account.other_limits
        yield from (room.wrapped(f"Limit: {words}", "  ") for words in limits[: room.limits])
        if rest := len(limits[room.limits :]):
            yield f"  ... and {counted(rest, 'more limit')}, in the report."
        yield room.wrapped(account.performance, "  ")
        if account.assumptions:
            yield room.wrapped(account.assumptions, "  ")
        for cause in account.causes[: room.causes]:
            yield room.wrapped(f"{cause.heading}: {cause.words}.", "  ")
            yield f"    See one: {cause.in_terminal}"

    def _harms(self, lines: list[HarmLine], room: _Room) -> Iterator[str]:
        def urgency(line: HarmLine) -> tuple[bool, bool, bool]:
            return line.verdict in ("fails", "undecided"), line.was_seen, bool(line.limit)

        kept = sorted(lines, key=urgency, reverse=True)[: room.harms]
        unit = self._study.model.harm_unit
        headers = ["effect", "harm", f"{unit} (95% interval)", "possible?", "limit"]
        cells = [
            [line.effect, line.harm, line.rate, line.possible, line.limit]
            for line in lines
            if line in kept
        ]
        used = [column for column in range(len(headers)) if any(row[column] for row in cells)]
        yield _plain_table([[row[column] for column in used] for row in (headers, *cells)])
        if rest := len(lines) - len(kept):
            yield f"  ... and {rest:,} more, in the report."

    def _notes(self, room: _Room) -> Iterator[str]:
        yield from map(room.wrapped, self._sample_notes)
        if room is _VERBOSE:
            yield from map(wrapped, self._assumptions)
            yield from notes.omissions(self._study)
            return
        # A preset's note is the same in every study, and would bury what is particular to this one.
        general = [self._study.assumptions.get(name) for name in (*PRESETS, *KEY_WINDOWS)]
        particular = [note for note in self._assumptions if note not in general]
        shown = particular if room.has_notes else self._essential_notes
        yield from map(wrapped if room.has_notes else room.wrapped, shown)
        if len(shown) < len(self._assumptions):
            yield "Presets, designs or files bring more assumptions, which --verbose lists."


def _plain_table(rows: Sequence[Sequence[str]]) -> str:
    """Indent a table that has no rule, and fold its widest cells until it fits on the screen."""
    for width in (60, 36, 28, 22, 16):
        cells = [[fill(cell, width) for cell in row] for row in rows]
        lines = table(cells[0], cells[1:], len(cells[0]), has_rule=False).splitlines()
        if max(map(len, lines)) + 2 <= SCREEN_COLUMNS:
            break
    return "\n".join(f"  {line}".rstrip() for line in lines)


def _cases_table(overview: Overview, rows: Sequence[CaseRow], measures: Sequence[str]) -> str:
    """Tabulate these cases: the figures that have limits, and then as many others as fit."""
    study = overview.study
    if study.is_frozen or len(study.settings) == 1:
        columns = {"policy": [row.policy for row in rows]}
    else:
        names = map(overview.name, rows)
        columns = {"case": [fill(name, _NAME_COLUMNS, break_on_hyphens=False) for name in names]}
    if study.require:
        columns["verdict"] = [wording.MARKS[row.verdict] for row in rows if row.verdict]
    text_columns = len(columns)
    for position, rule in enumerate(study.require):
        columns[wording.limited(rule)] = [wording.judged_figure(r.limits[position]) for r in rows]
    limited = {rule.measure for rule in study.require}
    for measure in (name for name in measures if name not in limited):
        figures = [wording.estimate(measure, row.figures[measure]) for row in rows]
        columns.setdefault(wording.title(measure), figures)

    headers = [fill(title, _HEADER_COLUMNS, break_long_words=False) for title in columns]
    cells = [
        [name, *(fill(cell, _CELL_COLUMNS) for cell in rest)]
        for name, *rest in zip(*columns.values(), strict=True)
    ]
    for count in range(len(headers), text_columns - 1, -1):
        text = table(headers[:count], [line[:count] for line in cells], text_columns)
        if max(map(len, text.splitlines())) <= SCREEN_COLUMNS:
            break
    return text


def _pair_lines(overview: Overview, count: int) -> Iterator[str]:
    study = overview.study
    for pair in overview.pairs[:count]:
        has_settings = len(study.settings) > 1 and not study.is_frozen
        where = f"{short_label(study, pair.setting)}, " if has_settings else ""
        differences = (
            f"{measure} {wording.in_full(measure, pair.figures[measure])}"
            for measure in ("delivered", "duplicates")
        )
        yield f"{where}{pair.title}: {', '.join(differences)}"


def _replay_lines(overview: Overview, row: CaseRow, has_job: bool = False) -> Iterator[str]:
    """Give the commands that show a case's worst run, or its first if no job was harmed."""
    commands = ReplayCommands(overview.study, row.setting)
    seed = row.worst.seed if row.worst else overview.study.seeds[0]
    if row.worst and not has_job:
        harms = wording.harms_text(row.worst)
        yield f"Worst world, with {harms}: {commands.in_terminal(row.policy, seed)}"
    yield f"In the browser: {commands.in_browser(row.policy, seed)}"
