"""One job in the service model: a lifeline for each layer and service, from its events alone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction

from markupsafe import Markup

from receipt_gap.service.graph import graph_of
from receipt_gap.service.spec import FIRST_SERVICE, ServiceWorld, Stack, every_layer
from receipt_gap_workflow.report.svg import arrow, diagram, lifelines, tag, text
from receipt_gap_workflow.study.service.stories import SEEN_BY_SENDER, JobEvent, event_words
from receipt_gap_workflow.units import time_text

MAX_ROWS = 200
_TOP, _ROW, _LEFT, _LETTER = 44, 21, 100, 7
# Each bar's style and meaning, by the event that starts it, and the events of its send that end it.
_CUT_SHORT = ("fenced", "error", "crash", "killed", "cancelled")
_ANSWERS = ("ack", "ack-ignored", "ack-lost")
_BARS = {
    "admitted": ("work", "work", (*_CUT_SHORT, *_ANSWERS)),
    "claimed": ("claim", "the claim", ("completed", "released", "rolled-back", "lapsed")),
    "completed": ("key", "the key's life", ("expired",)),
}
_EFFECTS = ("delivered", "duplicate")


class _Lanes:
    """The policy's layers, and then the services. A service's own layers stand on its lifeline."""

    def __init__(self, world: ServiceWorld, stack: Stack, sender_only: bool) -> None:
        services = [own.name for own in world.every_service[: 1 if sender_only else None]]
        names = [*(layer.name for layer in stack.layers), "Receiver", *services[1:]]
        self.by_title, x = dict[str, int](), _LEFT
        for index, name in enumerate(names):
            room = max(_LETTER * len(name) + 10, 56 if index < len(stack.layers) else 76)
            self.by_title[name + " " * index], x = x + room // 2 - 28, x + room
        places, self.depth = list(self.by_title.values()), len(stack.layers)
        self.services = dict(zip(services, places[self.depth :], strict=True))
        self.layers = places[: self.depth]
        callers = defaultdict(set, {FIRST_SERVICE: {self.layers[-1]}})
        for link in () if sender_only else graph_of(world).links(stack)[1:]:
            assert link.caller
            self.layers += [self.services[link.caller.name]] * len(link.stack.layers)
            callers[link.callee.name].add(self.layers[-1])
        # An event does not say which of several callers sent it, so its arrow starts nearby.
        self.callers = {
            name: own.pop() if len(own) == 1 else self.services[name] - 24
            for name, own in callers.items()
        }
        self.last = places[-1]


def layer_diagram(
    events: Sequence[JobEvent],
    world: ServiceWorld,
    stack: Stack,
    tick: Fraction | None,
    sender_only: bool = False,
) -> Markup:
    if stack.key_depth is None and not world.is_graph:
        events = [event for event in events if event.type != "ledger-reset"]
    if sender_only:
        events = [e for e in events if e.type in SEEN_BY_SENDER and e.service == FIRST_SERVICE]
    first = next(n for n, event in enumerate(events) if event.type == "ready")
    ready, left_out = events[first], len(events) - first - MAX_ROWS
    events = events[first : first + MAX_ROWS]
    lanes, layers = _Lanes(world, stack, sender_only), every_layer(world, stack)
    height = _TOP + _ROW * (len(events) + 1)
    words = [event_words(event, layers, tick) for event in events]
    # Such work may end later than was foreseen, and such a claim may be renewed.
    varies = {own.name for own in world.every_service if own.steps or own.stalls or own.renew}

    parts = [text("after", 0, 16, "note"), *lifelines(lanes.by_title, height - _ROW)]
    for row, event in enumerate(events):
        y, style = (
            _TOP + _ROW * row,
            f"strong {event.type}" if event.type in _EFFECTS else "",
        )
        drawn = [
            text(time_text(event.tick - ready.tick, tick), 0, y + 4, "note"),
            *_bar(
                events, row, lanes.services[event.service], height - _ROW, event.service in varies
            ),
            _mark(event, lanes, y),
            text(words[row], lanes.last + 46, y + 4, style),
        ]
        parts.append(tag("g", *drawn))
    if left_out > 0:
        parts.append(text(f"{left_out:,} later events are left out.", 0, height - 4, "note"))
    width = lanes.last + 50 + 6 * max(map(len, words))
    return diagram(
        parts, width, height, f"Messages of job {ready.job} under {stack.name}. {'; '.join(words)}"
    )


def _mark(event: JobEvent, lanes: _Lanes, y: int) -> Markup:
    caller, service, layer = (
        lanes.callers[event.service],
        lanes.services[event.service],
        event.layer,
    )
    if layer is not None and layer < lanes.depth:
        x = lanes.layers[layer]
        if event.type == "call" and layer + 1 < lanes.depth:
            return arrow(x, y, lanes.layers[layer + 1], y, "request")
        if event.type == "return":
            return arrow(x, y, lanes.layers[layer - 1] if layer else x - 22, y, "ack")
    if event.type == "send":
        return arrow(caller, y, service, y, "request")
    if event.type.endswith("-lost"):
        return text("\u00d7", (caller + service) / 2, y + 4, "middle strong lost")
    if event.type in _ANSWERS:
        return arrow(service, y, caller, y, "ack" if event.type == "ack" else "lost")
    x, is_effect = service if layer is None else lanes.layers[layer], event.type in _EFFECTS
    return tag(
        "circle", cx=x, cy=y, r=5 if is_effect else 2.5, class_=event.type if is_effect else "dot"
    )


def _bar(
    events: Sequence[JobEvent], row: int, receiver: int, bottom: int, varies: bool
) -> Iterator[Markup]:
    start = events[row]
    if start.type not in _BARS:
        return
    style, meaning, endings = _BARS[start.type]

    def ends_it(event: JobEvent) -> bool:
        its_own = event.attempt == start.attempt or (style == "claim" and event.key == start.key)
        forgotten = event.type == "ledger-reset" and style != "work"
        is_fixed = style == "key" or not varies
        over = is_fixed and start.until is not None and event.tick > start.until
        is_done = style == "work" and not varies and event.type in (*_EFFECTS, "repeat-ignored")
        ends = (is_done or event.type in endings) and its_own and event.store == start.store
        return over or (event.service == start.service and (forgotten or ends))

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
