"""Reading durations: whole ticks in a study without `tick`, and times with units in one with it."""

import re
from fractions import Fraction

from receipt_gap.backoff import nearest_tick
from receipt_gap.model import MAX_TICKS
from receipt_gap_workflow.reading.document import NUMBER, Node
from receipt_gap_workflow.units import SECONDS_IN, duration_text


def split_unit(text: str) -> tuple[Fraction, str] | None:
    """Return the number and the unit of time in a text, or None. The unit may be empty."""
    match = re.fullmatch(rf"({NUMBER})\s*([^\W\d]*)", text)
    if not match or (match[2] and match[2].lower() not in SECONDS_IN):
        return None
    return Fraction(match[1]), match[2].lower()


def read_seconds(node: Node) -> Fraction:
    """Read a duration such as 250ms, in exact seconds. Only 0 needs no unit."""
    text = node.text()
    number, unit = split_unit(text) or node.fail(
        f"{text!r} is not a duration; write one such as 250ms, 30s, 5min or 24h"
    )
    if number and not unit:
        node.fail(f"{text} needs a unit, such as {text}ms or {text}s")
    if number < 0:
        node.fail(f"{text} is negative; give 0 or more")
    return number * SECONDS_IN[unit or "s"]


def read_tick(node: Node) -> Fraction:
    """Read the length of a tick, in seconds."""
    seconds = read_seconds(node)
    if not seconds:
        node.fail("must be longer than nothing, such as 1ms")
    return seconds


def read_rate(node: Node) -> Fraction:
    """Read a rate such as 50/s or 3000/min, in jobs per second."""
    count, slash, period = (part.strip() for part in node.text().partition("/"))
    if not slash or not period:
        node.fail(f"{node.text()!r} is not a rate; write one such as 50/s or 3000/min")
    seconds = read_seconds(node.holding(f"1{period}" if period[0].isalpha() else period))
    jobs = node.holding(count or "none").number(0, 10**15)
    if not jobs or not seconds:
        node.fail("must be more than nothing")
    return jobs / seconds


def exact_ticks(node: Node, tick: Fraction | None, low: int = 0, high: int = MAX_TICKS) -> Fraction:
    """Read a duration as an exact number of ticks. With no `tick`, it must be a bare count."""
    text = node.text()
    if tick is None:
        if (parts := split_unit(text)) and parts[1]:
            node.fail(f"{text} has a unit, but there is no `tick`; add `tick: 1ms`, or count ticks")
        return node.number(low, high, whole=True)
    ticks = read_seconds(node) / tick
    if ticks and not nearest_tick(ticks):
        node.fail(f"{text} rounds to no ticks of {duration_text(tick)}; use a finer tick")
    if not low <= nearest_tick(ticks) <= high:
        node.fail(
            f"must be from {duration_text(low * tick)} to {duration_text(high * tick)} "
            f"at a tick of {duration_text(tick)}, not {text}"
        )
    return ticks


def read_ticks(node: Node, tick: Fraction | None, low: int = 0, high: int = MAX_TICKS) -> int:
    """Read a duration, rounded to whole ticks."""
    return nearest_tick(exact_ticks(node, tick, low, high))
