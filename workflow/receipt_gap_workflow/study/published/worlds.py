"""Reading a world of the published model, whether from a study file, options or a link."""

from collections.abc import Mapping
from typing import Any

from receipt_gap.model import CHANCES, HASH_RANGE, RANGES, Delays, Outage, World
from receipt_gap.presets import KEY_WINDOWS
from receipt_gap_workflow.latency.distributions import names_a_file, read_marks
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.durations import read_ticks
from receipt_gap_workflow.study.measures import ORIGINAL_NAMES

ALIASES = {original: name for name, original in ORIGINAL_NAMES.items()}
_WORDS: dict[str, dict[str, int | None]] = {
    "horizon": {"unlimited": None},
    "budget": {"unlimited": None},
    "retention": {"forever": 0},
    "reset_at": {"never": 0},
    "request_outage": {"none": None},
    "ack_outage": {"none": None},
}


def read_world(nodes: Mapping[str, Node]) -> World:
    """Read a world. A parameter that is not given has the frozen study's default."""
    return World(**{name: _read_parameter(name, node) for name, node in nodes.items()})


def _read_parameter(name: str, node: Node) -> Any:
    if node.is_word(*_WORDS.get(name, ())):
        return _WORDS[name][node.text()]
    if name in CHANCES:
        return float(node.number(*RANGES[name]))
    if name in ("seed", "jobs", "budget"):
        return node.count(*RANGES[name])
    if name == "delay" and names_a_file(node):
        node.fail("measured delays are times, so the study needs a tick; add `tick: 1ms`")
    if name == "delay" and not isinstance(node.value, str):
        return _read_bands(node)
    if name == "retention" and node.is_word(*KEY_WINDOWS):
        node.fail(f"{node.text()}'s window is a time, but there is no `tick`; add `tick: 1ms`")
    if name.endswith("outage"):
        span = node.fields(("from", "to"), required=("from", "to"))
        outage = Outage(read_ticks(span["from"], None), read_ticks(span["to"], None))
        if outage.end < outage.start:
            node.fail("the outage ends before it starts; `to` must not be earlier than `from`")
        return outage
    return read_ticks(node, None, *RANGES[name])


def _read_bands(node: Node) -> Delays:
    """Read percentiles as bands of delays, in each of which every delay is equally likely."""
    marks = read_marks(node, lambda value: read_ticks(value, None, *RANGES["delay"]))
    if marks[-1][0] != 1:
        node.fail("the slowest messages have to land some time; add `max`")
    ends, lows, highs = [], [], []
    low = 1
    for share, ticks in marks:
        high = int(ticks)
        if share:
            ends.append(int(share * HASH_RANGE))
            lows.append(min(low, high))
            highs.append(high)
        low = high + 1 if share else high
    return Delays(tuple(ends), tuple(lows), tuple(highs))
