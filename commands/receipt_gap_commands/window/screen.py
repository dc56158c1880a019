"""What `window` prints: one screen that leads with the verdict, or with `--verbose`, everything."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from receipt_gap.lab.search import WORST_FIRST, Verdict, worst_of
from receipt_gap_commands.window.answers import VERDICT_WORDS, Answer
from receipt_gap_workflow.present.edges import magnitude
from receipt_gap_workflow.study.analyses import analysis_of
from receipt_gap_workflow.text import SCREEN_LINES, counted, listed, wrapped

_LINES_OF_A_PARAGRAPH = 6
_MOST_SWEEP_ROWS, _MOST_REASONS, _MOST_NAMES = 8, 4, 3
_ASSUMES = "This is a property of the model. It assumes:"


def one_screen(answers: Sequence[Answer], assumes: Sequence[str]) -> list[str]:
    """Return the verdict, where it changes, and what to do about the first of the worst cases."""
    worst = min(answers, key=_rank)
    if len(answers) == 1:
        paragraphs = [_verdict(worst), ""]
    else:
        paragraphs = [_tally(answers), "", *_sweep_rows(answers), *_reasons(answers), ""]
        paragraphs.append(f"The first {_word(worst.verdict)} case is {_name(worst)}:")
    paragraphs += worst.lines()
    more = "every case" if len(answers) > 1 else "more"
    ending = ["", f"--verbose shows {more}, with its bounds and all that it assumes."]
    height = SCREEN_LINES - len(ending)
    # A safe verdict is only as good as its assumptions, so they are sure of half the screen.
    lines = _fitted(paragraphs, height // 2 if worst.verdict == "holds" else height - 1)
    if assumes:
        lines += _fitted(["", _ASSUMES, *(f"  {text}" for text in assumes)], height - len(lines))
    return lines + ending


def in_full(answers: Sequence[Answer], assumes: Sequence[str]) -> Iterator[str]:
    """Yield everything that is known of every case."""
    paragraphs = [_tally(answers), ""] if len(answers) > 1 else []
    for answer in answers:
        description = analysis_of(answer.case).policy_text(answer.tick)
        paragraphs += [_verdict(answer), f"{_name(answer)}: {description}"]
        paragraphs += [*answer.lines(), *answer.details(), ""]
    for paragraph in (*paragraphs, _ASSUMES, *(f"  {text}" for text in assumes)):
        yield wrapped(paragraph)


def _fitted(paragraphs: Iterable[str], height: int) -> list[str]:
    """Return the lines of as many paragraphs as fit, and a mark if some are left out."""
    lines: list[str] = []
    for paragraph in paragraphs:
        more = wrapped(paragraph, most_lines=_LINES_OF_A_PARAGRAPH).split("\n")
        if len(lines) + len(more) >= height:
            return [*lines, "[...]"]
        lines += more
    return lines


def _name(answer: Answer) -> str:
    setting, policy = answer.case  # the setting that options make has no name
    return f"{setting.label}, {policy.name}" if setting.label else policy.name


def _rank(answer: Answer) -> int:
    return WORST_FIRST.index(answer.verdict)


def _word(verdict: Verdict) -> str:
    return VERDICT_WORDS[verdict].lower()


def _verdict(answer: Answer) -> str:
    return f"{VERDICT_WORDS[answer.verdict]}: {answer.reason()}."


def _tally(answers: Sequence[Answer]) -> str:
    seen = Counter(answer.verdict for answer in answers)
    counts = ", ".join(f"{seen[verdict]:,} {_word(verdict)}" for verdict in VERDICT_WORDS)
    return f"{VERDICT_WORDS[worst_of(seen)]}: of {len(answers):,} cases, {counts}."


def _sweep_rows(answers: Sequence[Answer]) -> Iterator[str]:
    """Yield where the verdict changes along the swept key on which it most often depends."""
    swept = answers[0].case.setting.swept
    rows = max((_changes_along(key, answers) for key in swept), key=len, default=[])
    yield from rows[:_MOST_SWEEP_ROWS]
    if len(rows) > _MOST_SWEEP_ROWS:
        yield f"It changes in {counted(len(rows) - _MOST_SWEEP_ROWS, 'more combination')} too."
    if rows:
        yield ""


def _changes_along(key: str, answers: Sequence[Answer]) -> list[str]:
    """Return a row wherever this key changes the verdict, with all else held the same."""
    along = defaultdict(list)
    for answer in answers:
        setting, policy = answer.case
        others = (f"{other}={value}" for other, value in setting.swept.items() if other != key)
        along[f"{' '.join([setting.name, *others])}, {policy.name}"].append(answer)
    rows = []
    for name, line in along.items():
        # A range of values means little unless they are in order. Words keep their written order.
        line.sort(key=lambda answer: magnitude(key, answer.case.setting.swept[key]) or 0)
        stretches = []
        for verdict, alike in groupby(line, key=lambda answer: answer.verdict):
            values = [str(answer.case.setting.swept[key]) for answer in alike]
            where = (
                f"from {values[0]} to {values[-1]}" if len(values) > 2 else f"at {listed(values)}"
            )
            stretches.append(f"{_word(verdict)} {where}")
        if len(stretches) > 1:
            rows.append(f"{name}, by {key}: {', '.join(stretches)}")
    return rows


def _reasons(answers: Sequence[Answer]) -> Iterator[str]:
    """Yield each reason once, the worst first, with some of the cases that it holds for."""
    names = defaultdict(list)
    for answer in sorted(answers, key=_rank):
        names[answer.verdict, answer.reason(with_times=False)].append(_name(answer))
    groups = list(names.items())
    for (verdict, reason), cases in groups[:_MOST_REASONS]:
        yield f"{len(cases):,} {_word(verdict)}: {reason}."
        unnamed = len(cases) - _MOST_NAMES
        more = f"; and {unnamed:,} more" if unnamed > 0 else ""
        yield f"  {'; '.join(cases[:_MOST_NAMES])}{more}"
    others = [cases for (verdict, _), cases in groups[_MOST_REASONS:] if verdict != "holds"]
    if others:
        yield f"Other reasons keep {counted(sum(map(len, others)), 'more case')} from being safe."
