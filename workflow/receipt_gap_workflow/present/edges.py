"""Where, along a swept number, each policy stops meeting its limits."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import groupby
from typing import NamedTuple

from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.durations import read_rate, read_seconds
from receipt_gap_workflow.reading.sweeps import Swept
from receipt_gap_workflow.study.phrases import shown_value
from receipt_gap_workflow.study.settings import Setting
from receipt_gap_workflow.study.study import Study

_VERBS = {"meets": "meets", "fails": "fails", "undecided": "is undecided"}


class Case(NamedTuple):
    point: Setting
    policy: str
    verdict: str | None


def _size(key: str, value: Swept) -> Fraction | float | None:
    if shown_value(key, value) in ("forever", "never", "unlimited", "none"):
        return float("inf")
    if not isinstance(value, str):
        return value
    with suppress(InputError):
        return (read_rate if "/" in value else read_seconds)(Node(value, ""))
    return None


def edges(study: Study, rows: Iterable[Case]) -> Iterator[tuple[str, str]]:
    """Each case's name and its edge, along the number that is swept most finely."""
    axes = {key: {p.swept[key] for p in study.settings} for key in study.settings[0].swept}
    numbers = [
        k for k, own in axes.items() if len(own) > 1 and all(_size(k, v) is not None for v in own)
    ]
    if not (study.require and numbers):
        return
    key, cases = max(numbers, key=lambda own: len(axes[own])), defaultdict(list)
    has_settings = study.settings[0].name != study.settings[-1].name
    for row in rows:
        others = (f"{k}={shown_value(k, v)}" for k, v in row.point.swept.items() if k != key)
        cases[", ".join([*[row.point.name][:has_settings], row.policy, *others])].append(row)
    for name, own in cases.items():
        own.sort(key=lambda row: _size(key, row.point.swept[key]) or 0)
        yield f"{name}, by {key}", _words(key, own)


def _words(key: str, rows: Sequence[Case]) -> str:
    stretches = [
        (str(verdict), [shown_value(key, row.point.swept[key]) for row in own])
        for verdict, own in groupby(rows, key=lambda row: row.verdict)
    ]
    parts = []
    for place, (verdict, values) in enumerate(stretches):
        where = f"from {values[0]} to {values[-1]}" if values[1:] else f"at {values[0]}"
        if len(stretches) > 1 and place in (0, len(stretches) - 1):
            where = f"from {values[0]}" if place else f"up to {values[-1]}"
        parts.append(f"{_VERBS[verdict]} {where}")
    decided = list(groupby(verdict for verdict, _ in stretches if verdict != "undecided"))
    return "changes more than once: " * (len(decided) > 2) + ", ".join(parts)
