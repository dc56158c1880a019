"""Reading a distribution of times: a constant, a mean, a range, percentiles or a file."""

import re
from collections.abc import Callable
from fractions import Fraction

from receipt_gap.service.distributions import MAX_DRAW, Distribution, Ticks, constant
from receipt_gap_workflow.latency import files, plain_csv
from receipt_gap_workflow.latency.exports import TOOLS, UNSUPPORTED_TOOLS
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.durations import exact_ticks, read_seconds
from receipt_gap_workflow.reading.values import Context, reads
from receipt_gap_workflow.sources import hash_json

_FILE_KEYS = ("csv", "file", *plain_csv.OPTIONS, *TOOLS, *UNSUPPORTED_TOOLS)


def names_a_file(node: Node) -> bool:
    """Return whether a distribution is given as a file, and not as figures."""
    if isinstance(node.value, str):
        return node.text().lower().endswith((".csv", ".tsv", ".txt"))
    return not node.entries().keys().isdisjoint(_FILE_KEYS)


@reads("processing")
@reads("work")
@reads("after")
@reads("for")
def read_processing(node: Node, context: Context, _: object = None) -> Distribution:
    """Read a distribution of work times. A lone duration is a constant."""
    if isinstance(node.value, str) and not names_a_file(node):
        return constant(exact_ticks(node, context.tick, high=MAX_DRAW))
    return _read_distribution(node, context)


@reads("delay")
def _read_delay(node: Node, context: Context, _: object) -> Distribution:
    """Read a one-way delay. A lone duration is the top of a uniform range from one tick."""
    if isinstance(node.value, str) and not names_a_file(node):
        longest = exact_ticks(node, context.tick, high=MAX_DRAW)
        return Distribution("uniform", (min(longest, Fraction(1)), longest))
    keys = () if isinstance(node.value, str) else node.entries()
    if tool := next((key for key in keys if key in TOOLS), None):
        node.fail(
            f"{tool} measures round trips, and `delay` is one way, drawn apart for each leg; "
            f"write `receiver: {{processing: {{{tool}: FILE}}}}`, and leave `delay` out"
        )
    return _read_distribution(node, context)


def _read_distribution(node: Node, context: Context) -> Distribution:
    def ticks(value: Node) -> Ticks:
        length = read_seconds(value) / context.tick
        return length if length <= MAX_DRAW else exact_ticks(value, context.tick, high=MAX_DRAW)

    if names_a_file(node):
        return _read_file(node, context)
    if "mean" in node.entries():
        if len(node.entries()) > 1:
            node.fail("`mean` stands alone, for an exponential; give percentiles without it")
        mean = exact_ticks(node.entries()["mean"], context.tick, low=1, high=MAX_DRAW // 100)
        return Distribution("exponential", (mean,))
    marks = read_marks(node, ticks)
    shares, values = (tuple(column) for column in zip(*marks, strict=True))
    if shares == (1,):
        return Distribution("uniform", (min(values[0], 1), values[0]))
    if shares == (0, 1):
        return Distribution("uniform", values)
    # Log time has no zero, and a curve with no `min` nears it anyway.
    if shares[0] == 0 and values[0] == 0:
        shares, values = shares[1:], values[1:]
    if len(shares) < 2:
        node.fail("one figure does not make a curve; add another, such as p99 or `max`")
    return Distribution("percentiles", values, shares)


def read_marks(node: Node, read: Callable[[Node], Ticks]) -> list[tuple[Fraction, Ticks]]:
    """Read percentiles such as {p50: 1s, max: 9s} as (share, ticks), in rising order."""
    if not node.entries():
        node.fail("is empty; give a duration")
    given: dict[Fraction, tuple[str, Node]] = {}
    for key, value in node.entries().items():
        spelt = {"min": "p0", "median": "p50", "max": "p100"}.get(key, key)
        if not re.fullmatch(r"p(100|\d\d?(\.\d{1,6})?)", spelt):
            value.fail(
                "unknown key; use mean, min, max, a percentile such as p50 or p99.9, "
                f"or a file as one of csv, {', '.join(TOOLS)}"
            )
        if (share := Fraction(spelt[1:]) / 100) in given:
            value.fail(f"is the same percentile as {given[share][0]}; keep one")
        given[share] = key, value
    marks: list[tuple[Fraction, Ticks]] = []
    for share, (_, value) in sorted(given.items()):
        if marks and read(value) < marks[-1][1]:
            earlier = given[marks[-1][0]][0]
            value.fail(f"is below {earlier}, but percentiles cannot decrease; correct one")
        marks.append((share, read(value)))
    return marks


def _read_file(node: Node, context: Context) -> Distribution:
    if isinstance(node.value, str):
        node = node.holding({"csv": node})
    request = hash_json(node.plain())[:16]
    if request in context.stored:
        context.readings[request] = context.stored[request]
    elif request not in context.readings:
        context.readings[request] = files.read(node, request, context.folder, context.tick)
    return context.readings[request].distribution
