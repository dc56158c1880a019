"""The `diff` command, which prints a comparison for a terminal, as Markdown or as JSON."""

import re
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from textwrap import shorten

from receipt_gap_commands.diff.studies import CaseDiff, Outcome, StudyDiff, compare_studies
from receipt_gap_workflow.errors import InputError, inert
from receipt_gap_workflow.present import before_after as words
from receipt_gap_workflow.present import wording
from receipt_gap_workflow.stats.before_after import CaseChange
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.study.changed_inputs import InputChange
from receipt_gap_workflow.study.phrases import shown_label
from receipt_gap_workflow.study.settings import Case
from receipt_gap_workflow.study.stored import is_stored, read_stored
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.study.study_file import read_study
from receipt_gap_workflow.text import (
    SCREEN_LINES,
    Json,
    counted,
    first_few,
    json_text,
    listed,
    wrapped,
)

_MOST_NAMES = 3
_MOST_INPUTS = 8  # lines of them, in a terminal
_MOST_IN_MARKDOWN = 20  # inputs, and also cases
_LONGEST_IN_MARKDOWN = 300  # characters of one name or sentence


def diff(options: Namespace) -> int:
    """Compare a head with its base, and return the exit code of the outcome."""
    comparison = compare_studies(_read(options.base), _read(options.head))
    if options.json:
        print(json_text(_as_json(comparison)), end="")
    else:
        print(_as_markdown(comparison) if options.markdown else _as_text(comparison))
    return comparison.outcome.value


def _read(path: Path) -> Study:
    """Read a study file, or the resolved study that a results folder keeps."""
    stored = path / layout.STUDY if path.is_dir() else path
    if stored.name == layout.STUDY and is_stored(stored):
        return read_stored(stored)
    if path.is_dir():
        raise InputError(
            f"{path} has no run's {layout.STUDY}; give a results folder or a study file"
        )
    return read_study(path)


def _case_name(case: Case) -> str:
    return f"{shown_label(case.setting)}, {case.policy.name}"


def _some(names: Sequence[str]) -> str:
    return listed(first_few(names, _MOST_NAMES))


def _some_cases(cases: Sequence[Case]) -> str:
    return _some([f"({_case_name(case)})" for case in cases])


def _is_slower_or_busier(change: CaseChange) -> bool:
    return any(each.trend == "worse" and each.figure.kind != "harm" for each in change.figures)


def _headline(diff: StudyDiff) -> str:
    if not diff.cases:
        return "Needs review: the two have no case in common, so nothing was compared."
    worse = sum(case.outcome is Outcome.WORSE for case in diff.cases)
    unchanged = sum(not case.change for case in diff.cases)
    cases = counted(len(diff.cases), "case")
    if worse:
        finding = f"a harm or a limit is worse in {worse:,} of {cases}."
    elif unchanged == len(diff.cases):
        finding = f"nothing has changed in the {cases} that both have."
    else:
        finding = f"no harm is surely worse in the {cases} that both have."
    others = [case.change for case in diff.cases if case.change and case.outcome != Outcome.WORSE]
    if worse and (suspects := sum(change.may_be_worse for change in others)):
        finding += f" It may be in {suspects:,} more."
    if not worse and (slower := sum(map(_is_slower_or_busier, others))):
        finding += f" Latency or load is worse in {slower:,}."
    if 0 < unchanged < len(diff.cases):
        finding += f" {counted(unchanged, 'is', 'are')} unchanged."
    return f"{str(diff.outcome).capitalize()}: {finding}"


def _notes(diff: StudyDiff) -> Iterator[str]:
    """Yield what the head no longer checks, and then what else has come or been renamed."""
    if limits := diff.weakened_limits:
        yield f"Limits dropped or loosened: {_some(list(map(wording.limit, limits)))}."
    if diff.dropped_cases:
        yield f"Cases dropped: {_some_cases(diff.dropped_cases)}."
    if shrunken := diff.shrunken_cases:
        yield f"Under half as many jobs are run, which can hide a harm: {_some_cases(shrunken)}."
    if effects := dict.fromkeys(name for case in diff.cases for name in case.dropped_effects):
        yield f"Effects dropped: {_some(list(effects))}."
    if any(case.tolerates_other_harms for case in diff.cases):
        yield "What is tolerated has changed, so harms are compared only for each effect."
    for matched_by, heading in (("guess", "Taken to be renamed"), ("inputs", "Renamed")):
        pairs = [case for case in diff.cases if case.matched_by == matched_by]
        if names := [f"({_case_name(pair.base)}) -> ({_case_name(pair.head)})" for pair in pairs]:
            yield f"{heading}: {_some(names)}."
    if diff.added_cases:
        yield f"Cases added, and not run: {_some_cases(diff.added_cases)}."


def _inputs(diff: StudyDiff) -> list[tuple[str, str]]:
    """Return each changed input, the most widespread first, and the cases that it reaches."""
    counts = Counter(change for case in diff.cases for change in case.inputs)
    last_case = {change: case.head for case in diff.cases for change in case.inputs}

    def reach(change: InputChange) -> str:
        if counts[change] == len(diff.cases):
            return ""
        if counts[change] == 1:
            return f" (in {_case_name(last_case[change])})"
        return f" (in {counts[change]:,} cases)"

    of_cases = [(words.input_text(change), reach(change)) for change, _ in counts.most_common()]
    return [*((words.input_text(change), "") for change in diff.inputs), *of_cases]


def _gravest_first(diff: StudyDiff) -> list[tuple[CaseDiff, CaseChange]]:
    """Order the simulated cases by outcome, by the largest rise in a harm, and by what moved."""

    def gravity(shown: tuple[CaseDiff, CaseChange]) -> tuple[int, float, int, int]:
        case, change = shown
        worse = [each for each in change.figures if each.trend == "worse"]
        harms = [each for each in change.harms if each.trend == "worse"]
        rise = max(((each.after or 0) - (each.before or 0) for each in harms), default=0)
        moved = sum(each.trend != "unchanged" for each in change.figures)
        return list(Outcome).index(case.outcome), -rise, -len(worse), -moved

    return sorted(((case, case.change) for case in diff.cases if case.change), key=gravity)


def _findings(case: CaseDiff, change: CaseChange) -> Iterator[str]:
    yield from words.findings(change)
    for judged, was_met in case.unmet_new_limits:
        heading = "no longer met, now that it is tighter" if was_met else "new, not met"
        yield f"{heading}: {wording.limit(judged.limit)} ({judged.verdict})"


def _how_compared(case: CaseDiff, change: CaseChange) -> str:
    seeds = "paired seeds" if change.is_paired else "unpaired seeds"
    fresh = f", and {change.fresh_seeds:,} more to decide" if change.fresh_seeds else ""
    return f"{case.outcome} ({seeds}{fresh})"


def _left_out(count: int, noun: str) -> str:
    return f"... and {counted(count, f'more {noun}')}, which --json lists."


def _as_text(diff: StudyDiff) -> str:
    """Write the comparison on one screen, with as many of the gravest cases as fit."""

    def two_lines(text: str, indent: str = "") -> list[str]:
        return wrapped(text, indent, most_lines=2, later_indent="    ").split("\n")

    lines = two_lines(_headline(diff))
    lines += [line for note in _notes(diff) for line in two_lines(note)]
    if inputs := _inputs(diff):
        lines += ["", "Changed inputs"]
        shown = [two_lines(text + reach, "  ") for text, reach in inputs[:_MOST_INPUTS]]
        lines += _as_many_as_fit(shown, len(inputs), _MOST_INPUTS, "  ", "input")
    blocks = []
    cases = _gravest_first(diff)
    for case, change in cases[:SCREEN_LINES]:
        heading = f"{_case_name(case.head)}: {_how_compared(case, change)}"
        details = [*_findings(case, change), *words.figure_lines(words.shown_figures(change))]
        parts = [two_lines(line, "  ") for line in details]
        block = ["", *two_lines(heading)]
        room = SCREEN_LINES - len(lines) - len(block) - 2
        blocks.append(block + _as_many_as_fit(parts, len(parts), room, "  ", "figure"))
    lines += _as_many_as_fit(blocks, len(cases), SCREEN_LINES - len(lines), "", "case")
    return inert("\n".join(lines))


def _as_many_as_fit(
    blocks: list[list[str]], total: int, room: int, indent: str, noun: str
) -> list[str]:
    """Join whole blocks of lines, the first of `total`, and say how many there was no room for."""
    lines: list[str] = []
    for count, block in enumerate(blocks):
        needs_a_last_line = count + 1 < total
        if len(lines) + len(block) + needs_a_last_line > room:
            return [*lines, indent + _left_out(total - count, noun)]
        lines += block
    return lines


def _escaped(text: str) -> str:
    """Keep text from acting as Markdown or HTML. A word joiner breaks up mentions and links."""
    text = re.sub(r"[\\`*_\[\]<|~&$#]", r"\\\g<0>", inert(shorten(text, _LONGEST_IN_MARKDOWN)))
    return re.sub(r"(?i)([@#:]|www|gh-)(?=\S)", r"\1&#8288;", text)


def _code(text: str) -> str:
    text = inert(shorten(text, _LONGEST_IN_MARKDOWN))
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _as_markdown(diff: StudyDiff) -> str:
    """Write the comparison as a comment on a pull request."""
    lines = [f"**{_headline(diff)}**", "", *(f"- {_escaped(note)}" for note in _notes(diff))]
    if inputs := _inputs(diff):
        lines += ["", "### Changed inputs", ""]
        for text, reach in inputs[:_MOST_IN_MARKDOWN]:
            lines.append(f"- {_code(text)} {_escaped(reach)}".rstrip())
        if len(inputs) > _MOST_IN_MARKDOWN:
            lines.append(f"- {_left_out(len(inputs) - _MOST_IN_MARKDOWN, 'input')}")
    cases = _gravest_first(diff)
    for case, change in cases[:_MOST_IN_MARKDOWN]:
        lines += ["", f"### {_code(_case_name(case.head))}: {_how_compared(case, change)}", ""]
        lines += [f"- {_escaped(finding)}" for finding in _findings(case, change)]
        lines += ["", "| figure | base -> head |", "|---|---|"]
        for each in words.shown_figures(change):
            text = words.figure_text(each)
            cell = f"**{text}**" if each.trend == "worse" else text
            lines.append(f"| {_escaped(words.figure_name(each.figure))} | {cell} |")
    if len(cases) > _MOST_IN_MARKDOWN:
        lines += ["", _left_out(len(cases) - _MOST_IN_MARKDOWN, "case")]
    return re.sub(r"\n{3,}", "\n\n", "\n".join([*lines, "", wording.SCOPE]))


def _as_json(diff: StudyDiff) -> Json:
    """Return the whole comparison, with nothing left out."""
    return {
        "outcome": str(diff.outcome),
        "inputs": [change._asdict() for change in diff.inputs],
        "weakened_limits": [limit._asdict() for limit in diff.weakened_limits],
        "dropped_cases": list(map(_names_json, diff.dropped_cases)),
        "shrunken_cases": list(map(_names_json, diff.shrunken_cases)),
        "added_cases": list(map(_names_json, diff.added_cases)),
        "cases": list(map(_case_json, diff.cases)),
    }


def _names_json(case: Case) -> Json:
    return {"setting": case.setting.label, "policy": case.policy.name}


def _case_json(case: CaseDiff) -> Json:
    record = _names_json(case.head) | {
        "base": _names_json(case.base) | {"matched_by": case.matched_by},
        "outcome": str(case.outcome),
        "unchanged": not case.change,
        "inputs": [change._asdict() for change in case.inputs],
        "dropped_effects": case.dropped_effects,
    }
    if case.change:
        unmet = [words.verdict_json(new.judged) for new in case.unmet_new_limits]
        record |= words.change_json(case.change) | {"unmet_new_limits": unmet}
    return record
