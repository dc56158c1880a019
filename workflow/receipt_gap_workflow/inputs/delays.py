"""Reading `delay`: a longest delay, percentiles, or a file of samples."""

import re
from collections import Counter
from fractions import Fraction
from functools import lru_cache
from itertools import accumulate
from pathlib import Path

from receipt_gap.clients import nearest_tick
from receipt_gap.model import HASH_RANGE, RANGES, Delays
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.inputs.document import Node
from receipt_gap_workflow.inputs.durations import read_ticks
from receipt_gap_workflow.inputs.latency_csv import read_samples
from receipt_gap_workflow.units import SECONDS_IN, duration_text

_FILE_KEYS = ("csv", "column", "unit", "decimal")


def read_delay(node: Node, tick: Fraction | None, folder: Path) -> int | Delays:
    if isinstance(node.value, str):
        if not node.text().lower().endswith((".csv", ".tsv", ".txt")):
            return read_ticks(node, tick, *RANGES["delay"])
        node = node.holding({"csv": node})
    if node.entries().keys().isdisjoint((*_FILE_KEYS, "file")):
        return _from_percentiles(node, tick)
    fields = node.fields(_FILE_KEYS, required=["csv"], aliases={"file": "csv"})
    if tick is None:
        node.fail("measured delays are times, so the study needs a tick; add `tick: 1ms`")
    path = folder / fields["csv"].text()
    column = fields["column"].text() if "column" in fields else None
    unit = fields["unit"].choice(SECONDS_IN, "unit") if "unit" in fields else None
    decimal = fields["decimal"].choice(("point", "comma")) if "decimal" in fields else None
    # A sweep asks for one file at each of its points; a change to the file must still show.
    stamp = path.stat().st_mtime_ns if path.exists() else None
    try:
        return _from_samples(path.absolute(), stamp, column, unit, decimal, tick)
    except InputError as error:
        node.fail(str(error))


def _from_percentiles(node: Node, tick: Fraction | None) -> Delays:
    """Between two percentiles, every delay is equally likely."""
    marks: dict[Fraction, tuple[str, Node]] = {}
    for key, value in node.entries().items():
        spelt = {"min": "p0", "median": "p50", "max": "p100"}.get(key, key)
        if not re.fullmatch(r"p(100|\d\d?(\.\d{1,6})?)", spelt):
            value.fail("unknown key; use min, max, a percentile such as p50 or p99.9, or csv")
        if (share := Fraction(spelt[1:]) / 100) in marks:
            value.fail(f"is the same percentile as {marks[share][0]}; keep one")
        marks[share] = key, value
    if 1 not in marks:
        node.fail("the slowest messages have to land some time; add `max`")
    ends, lows, highs = [], [], []
    floor, floor_key, low = 1, "", 1
    for share, (key, value) in sorted(marks.items()):
        high = read_ticks(value, tick, *RANGES["delay"])
        if high < floor:
            value.fail(f"is below {floor_key}, but percentiles cannot decrease; correct one")
        if share:
            ends.append(int(share * HASH_RANGE))
            lows.append(min(low, high))
            highs.append(high)
        floor, floor_key, low = high, key, high + bool(share)
    return Delays(tuple(ends), tuple(lows), tuple(highs))


@lru_cache(maxsize=64)
def _from_samples(
    path: Path,
    _stamp: int | None,
    column: str | None,
    unit: str | None,
    decimal: str | None,
    tick: Fraction,
) -> Delays:
    """Every sample is equally likely, and takes at least a tick."""
    counts: Counter[int] = Counter()
    for seconds, times in read_samples(path, column, unit, decimal).items():
        counts[nearest_tick(seconds / tick)] += times
    total = counts.total()
    if 2 * counts[0] > total:
        raise InputError(
            f"{path}: most samples round to no ticks of {duration_text(tick)}; "
            "use a finer tick, or check the unit"
        )
    if max(counts) > RANGES["delay"][1]:
        raise InputError(
            f"{path}: a sample of {duration_text(max(counts) * tick)} is past the limit of "
            f"{RANGES['delay'][1]:,} ticks; check the column and the unit"
        )
    if instant := counts.pop(0, 0):
        counts[1] += instant
    ticks = tuple(sorted(counts))
    seen = accumulate(counts[value] for value in ticks)
    return Delays(tuple(count * HASH_RANGE // total for count in seen), ticks, ticks)
