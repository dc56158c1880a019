"""One job in the service model: a lifeline for each layer, drawn from its recorded events alone."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

from markupsafe import Markup

from receipt_gap.service.spec import Stack
from receipt_gap_workflow.report.svg import arrow, diagram, lifelines, tag, text
from receipt_gap_workflow.study.service.stories import SEEN_BY_SENDER, JobEvent, event_words
from receipt_gap_workflow.units import time_text

MAX_ROWS = 200
_TOP, _ROW, _LEFT, _LETTER = 44, 21, 100, 7
# Each bar's style and meaning, by the event that starts it, and the events of its send that end it.
_BARS = {
    "admitted": (
        "work",
        "work",
        ("delivered", "duplicate", "repeat-ignored", "fenced", "error", "crash"),
    ),
    "claimed": ("claim", "the claim", ("completed", "released", "rolled-back", "lapsed")),
    "completed": ("key", "the key's life", ("expired",)),
}
_OUTWARD = ("return", "ack", "ack-ignored")


def layer_diagram(
    events: Sequence[JobEvent], stack: Stack, tick: Fraction | None, sender_only: bool = False
) -> Markup:
    if stack.key_depth is None:
        events = [event for event in events if event.type != "ledger-reset"]
    if sender_only:
        events = [event for event in events if event.type in SEEN_BY_SENDER]
    first = next(n for n, event in enumerate(events) if event.type == "ready")
    ready, left_out = events[first], len(events) - first - MAX_ROWS
    events = events[first : first + MAX_ROWS]
    names = [*(layer.name for layer in stack.layers), "Receiver "]
    lanes, x = {}, _LEFT
    for name in names:
        room = max(_LETTER * len(name) + 10, 56)
        lanes[name], x = x + room // 2 - 28, x + room
    places, height = list(lanes.values()), _TOP + _ROW * (len(events) + 1)
    words = [event_words(event, stack, tick) for event in events]

    parts = [text("after", 0, 16, "note"), *lifelines(lanes, height - _ROW)]
    for row, event in enumerate(events):
        y, style = (
            _TOP + _ROW * row,
            f"strong {event.type}" if event.type in ("delivered", "duplicate") else "",
        )
        drawn = [
            text(time_text(event.tick - ready.tick, tick), 0, y + 4, "note"),
            *_bar(events, row, places[-1], height - _ROW),
            _mark(event, places, y),
            text(words[row], places[-1] + 46, y + 4, style),
        ]
        parts.append(tag("g", *drawn))
    if left_out > 0:
        parts.append(text(f"{left_out:,} later events are left out.", 0, height - 4, "note"))
    width = places[-1] + 50 + 6 * max(map(len, words))
    return diagram(
        parts, width, height, f"Messages of job {ready.job} under {stack.name}. {'; '.join(words)}"
    )


def _mark(event: JobEvent, places: Sequence[int], y: int) -> Markup:
    innermost, receiver = places[-2:]
    if event.type == "call" and event.layer is not None:
        return arrow(places[event.layer], y, places[event.layer + 1], y, "request")
    if event.type == "send":
        return arrow(innermost, y, receiver, y, "request")
    if event.type in _OUTWARD:
        start = len(places) - 1 if event.layer is None else event.layer
        end = places[start - 1] if start else places[0] - 22
        return arrow(places[start], y, end, y, "lost" if event.type == "ack-ignored" else "ack")
    if event.type.endswith("-lost"):
        return text("\u00d7", (innermost + receiver) / 2, y + 4, "middle strong lost")
    x = receiver if event.layer is None else places[event.layer]
    is_effect = event.type in ("delivered", "duplicate")
    return tag(
        "circle", cx=x, cy=y, r=5 if is_effect else 2.5, class_=event.type if is_effect else "dot"
    )


def _bar(events: Sequence[JobEvent], row: int, receiver: int, bottom: int) -> Iterator[Markup]:
    start = events[row]
    if start.type not in _BARS:
        return
    style, meaning, endings = _BARS[start.type]

    def ends_it(event: JobEvent) -> bool:
        its_own = event.attempt == start.attempt or (style == "claim" and event.key == start.key)
        forgotten = event.type == "ledger-reset" and style != "work"
        over = start.until is not None and event.tick > start.until
        return (
            forgotten or over or (event.type in endings and its_own and event.store == start.store)
        )

    last = next((n for n in range(row + 1, len(events)) if ends_it(events[n])), None)
    top, end = _TOP + _ROW * row, bottom if last is None else _TOP + _ROW * last
    x = receiver + {"work": 8 + 5 * ((start.attempt or 0) % 3), "claim": 26, "key": 34}[style]
    yield tag(
        "rect",
        tag("title", meaning),
        class_=style,
        x=x,
        y=top,
        width=4 if style == "work" else 6,
        height=end - top,
    )
