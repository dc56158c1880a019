"""Where, along a swept number, each policy stops meeting its limits."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import groupby
from math import inf
from operator import attrgetter
from typing import NamedTuple

from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.durations import read_rate, read_seconds
from receipt_gap_workflow.reading.sweeps import Swept
from receipt_gap_workflow.study.phrases import has_several_names, shown_value
from receipt_gap_workflow.study.settings import Setting
from receipt_gap_workflow.study.study import Study


class JudgedCase(NamedTuple):
    """One policy in one setting, with its verdict or any phrase such as "shows no harm"."""

    setting: Setting
    policy: str
    verdict: str | None


class Edge(NamedTuple):
    """How the verdict changes along a series of cases that differ in one swept number."""

    name: str
    words: str
    verdicts: set[str | None]


def edges(study: Study, cases: Iterable[JudgedCase]) -> list[Edge]:
    """Follow each series of cases along the most finely swept number, and describe its verdicts.

    Only the first few may be shown. So those whose verdict changes come first, and those that
    always meet come last.
    """
    key = _finest_numeric_key(study)
    if key is None:
        return []
    series = defaultdict[str, list[JudgedCase]](list)
    for case in cases:
        names = [case.setting.name, case.policy] if has_several_names(study) else [case.policy]
        series[", ".join([*names, *other_values(case.setting, [key])])].append(case)
    described = (_edge(f"{name}, by {key}", key, members) for name, members in series.items())
    return sorted(described, key=lambda edge: (len(edge.verdicts) == 1, edge.verdicts == {"meets"}))


def other_values(setting: Setting, keys: Container[str]) -> list[str]:
    """Write each of a setting's swept values as "key=value", apart from those of these keys."""
    others = (key for key in setting.swept if key not in keys)
    return [f"{key}={shown_value(key, setting.swept[key])}" for key in others]


def _finest_numeric_key(study: Study) -> str | None:
    sizes = {}
    for key in study.settings[0].swept:
        values = {setting.swept[key] for setting in study.settings}
        if len(values) > 1 and all(magnitude(key, value) is not None for value in values):
            sizes[key] = len(values)
    return max(sizes, key=sizes.__getitem__, default=None)


@lru_cache(maxsize=1024)
def magnitude(key: str, value: Swept) -> Fraction | float | None:
    """Return a number by which to sort a swept value, or None if it is not a quantity."""
    if shown_value(key, value) in ("forever", "never", "unlimited", "none"):
        return inf
    if not isinstance(value, str):
        return value
    read = read_rate if "/" in value else read_seconds
    try:
        return read(Node(value, ""))
    except InputError:
        return None


def _edge(name: str, key: str, cases: Sequence[JudgedCase]) -> Edge:
    in_order = sorted(cases, key=lambda case: magnitude(key, case.setting.swept[key]) or 0)
    stretches = [
        (verdict, [shown_value(key, case.setting.swept[key]) for case in alike])
        for verdict, alike in groupby(in_order, key=attrgetter("verdict"))
    ]
    parts, last = [], len(stretches) - 1
    for position, (verdict, values) in enumerate(stretches):
        if last and position == 0:
            where = f"up to {values[-1]}"
        elif last and position == last:
            where = f"from {values[0]}"
        elif len(values) > 1:
            where = f"from {values[0]} to {values[-1]}"
        else:
            where = f"at {values[0]}"
        parts.append(f"is undecided {where}" if verdict == "undecided" else f"{verdict} {where}")
    return Edge(name, ", ".join(parts), {case.verdict for case in cases})
