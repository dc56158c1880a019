"""The sequence diagram of one job in the service model, with a lane for each layer and service."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from math import ceil

from markupsafe import Markup

from receipt_gap.service.graph import graph_of
from receipt_gap.service.receivers import FIRST_SERVICE
from receipt_gap_workflow.present.diagrams.svg import (
    arrow,
    diagram,
    kept_rows,
    tag,
    text,
    text_lines,
    text_width,
)
from receipt_gap_workflow.present.narration import Narrator
from receipt_gap_workflow.study.service.events import (
    BREAKER_STATES,
    JobEvent,
    events_around_job,
    known_to_sender,
)
from receipt_gap_workflow.study.settings import ServiceCase, Tick
from receipt_gap_workflow.text import counted
from receipt_gap_workflow.units import clock_text

MAX_ROWS = 200
_ROW, _LINE, _FONT_SIZE, _NARROW = 21, 14, 12, 356
_RECORD_ROOM, _MOST_RECORDS = 9, 6
# Each bar's style, by the event that starts it, and the events of its send that end it.
_CUT_SHORT = ("fenced", "error", "crash", "killed", "cancelled")
_ANSWERS = ("ack", "ack-ignored", "ack-lost")
_BARS = {
    "admitted": ("work", (*_CUT_SHORT, *_ANSWERS)),
    "claimed": ("claim", ("completed", "released", "rolled-back", "lapsed")),
    "completed": ("key", ("expired",)),
}
_EFFECTS, _HARMS = ("delivered", "duplicate"), ("duplicate", "stale")
# The style of each event that changes an effect, for its circle and its words.
_CIRCLES = {
    "delivered": "delivered",
    "duplicate": "duplicate",
    "stale": "duplicate",
    **dict.fromkeys(("undone", "repeat-undone", "superseded"), "suppressed"),
}
_TURNING_POINTS = ("beat-missed", "second-call", "disconnected", "undoing", *BREAKER_STATES)


class _DrawnEvents:
    """The events that are drawn, and which record each bar belongs to."""

    def __init__(
        self, case: ServiceCase, seed: int, job: int, tick: Tick, sender_only: bool
    ) -> None:
        self.world, self.stack, self.tick = case.setting.world, case.policy, tick
        events = events_around_job(case, seed, job)
        self.ready = next(event for event in events if (event.type, event.job) == ("ready", job))
        has_keys = self.stack.key_depth is not None or self.world.is_graph
        events = [
            event
            for event in events
            if event.type != "ledger-reset" or (has_keys and event.tick > self.ready.tick)
        ]
        if sender_only:
            events = list(known_to_sender(events, self.stack, job))
        self.events, self.narrator = events, Narrator(self.world, self.stack, tick)
        harms = (n for n, event in enumerate(events) if event.job == job and event.type in _HARMS)
        self.rows = kept_rows(len(events), MAX_ROWS, must_show=next(harms, None))
        sentences = list(self.narrator.describe_all(events, job))
        self.words = {n: sentences[n] for n in self.rows if isinstance(n, int)}
        self.newer_job = next((event.job for event in events if self.is_of_newer_job(event)), None)
        self.records = defaultdict[str, list[tuple[int | None, int | None]]](list)  # by service
        for event in (events[n] for n in self.words if events[n].type in ("claimed", "completed")):
            if (event.key, event.store) not in self.records[event.service]:
                self.records[event.service].append((event.key, event.store))

    def is_of_newer_job(self, event: JobEvent) -> bool:
        """Return whether this is an event of the job whose write came before this job's."""
        return event.job not in (self.ready.job, None) and event.type not in BREAKER_STATES

    def when(self, place: int) -> str:
        """Write an event's time from the job's start. A breaker may have opened before that."""
        ticks = self.events[place].tick - self.ready.tick
        return ("\u2212" if ticks < 0 else "") + clock_text(abs(ticks), self.tick)

    def bars_room(self, service: str) -> int:
        """Return the width that a service's bars need beside its lifeline."""
        return 28 + _RECORD_ROOM * min(len(self.records[service]), _MOST_RECORDS)

    def end_of_bar(self, place: int) -> int | None:
        """Find the event that ends the bar that starts at `place`, or None if it is not drawn."""
        start, (style, endings) = self.events[place], _BARS[self.events[place].type]
        service = graph_of(self.world).services[start.service]
        # Such work may end later than was foreseen, and such a claim may be renewed.
        varies = service.steps or service.stalls or service.renew

        def ends_it(event: JobEvent) -> bool:
            has_fixed_end = style == "key" or not varies
            if has_fixed_end and start.until is not None and event.tick > start.until:
                return True
            if event.service != start.service or self.is_of_newer_job(event):
                return False
            if event.type in _ANSWERS and event.answer == "unavailable":
                return False  # The connection has broken, and the work goes on.
            if event.type == "ledger-reset" and style != "work":
                return True
            is_same_claim = style == "claim" and event.key == start.key
            is_its_send = event.attempt == start.attempt or is_same_claim
            is_done = style == "work" and not varies and event.type in (*_EFFECTS, "repeat-ignored")
            return (is_done or event.type in endings) and is_its_send and event.store == start.store

        later = range(place + 1, max(self.words) + 1)
        return next((n for n in later if ends_it(self.events[n])), None)


class _Lanes:
    """The policy's layers, the services and any newer job. A service's layers stand on its line."""

    def __init__(self, log: _DrawnEvents, sender_only: bool, is_narrow: bool) -> None:
        world, stack = log.world, log.stack
        services = [FIRST_SERVICE] if sender_only else [each.name for each in world.every_service]
        names = [*(layer.name for layer in stack.layers), "Receiver", *services[1:]]
        self.depth, self.places = len(stack.layers), list[int]()  # `places` has each lane's x
        bars = [0] * self.depth + [log.bars_room(name) for name in services]
        if log.newer_job is not None:
            names.append(f"job {log.newer_job}")
            bars.append(0)
        size = 1.1 * _FONT_SIZE  # since a title is bold
        self.titles = [text_lines(name, size, _NARROW / 2) for name in names]
        widths = (max(text_width(line, size) for line in title) for title in self.titles)
        halves = [ceil(width / 2) + 5 for width in widths]  # of each title's width
        share = (_NARROW - 24 - sum(bars)) // len(halves)  # of a narrow page, for each lane
        time_width = max(text_width(log.when(row), _FONT_SIZE) for row in log.words)
        x = 24 if is_narrow else max(60, ceil(time_width)) + halves[0]
        for half, next_half, bar in zip(halves, [*halves[1:], 0], bars, strict=True):
            self.places.append(x)
            x += bar + max(share, 16) if is_narrow else max(half + next_half, bar + 24, 56)
        self.end = self.places[-1] + bars[-1]
        # On a narrow page the titles take turns on several lines.
        least_gap = min(right - left for left, right in pairwise(self.places))
        turns = min(ceil(2 * max(halves) / least_gap), len(halves)) if is_narrow else 1
        self._lines_per_title = max(map(len, self.titles))
        self.title_lines = turns * self._lines_per_title
        self._halves, self.width = halves, max(self.end, self.places[-1] + halves[-1])
        self.services = dict(zip(services, self.places[self.depth :], strict=False))
        self.layers = self.places[: self.depth]
        inner_links = [] if sender_only else graph_of(world).every_link(stack)[1:]
        for link in inner_links:
            assert link.caller
            self.layers += [self.services[link.caller.name]] * len(link.stack.layers)

    def lifelines(self, bottom: int) -> Iterator[Markup]:
        """Draw each lane's line and title."""
        ends = [
            22 + _LINE * (n * self._lines_per_title % self.title_lines + self._lines_per_title)
            for n in range(len(self.places))
        ]
        for x, y in zip(self.places, ends, strict=True):
            yield tag("line", x1=x, y1=y + 5, x2=x, y2=bottom, class_="lifeline")
        for title, x, y, half in zip(self.titles, self.places, ends, self._halves, strict=True):
            for above, line in enumerate(title, start=1 - len(title)):
                yield text(line, max(x, half), y + _LINE * above, "middle strong")


def layer_diagram(case: ServiceCase, seed: int, job: int, tick: Tick, sender_only: bool) -> Markup:
    """Say how a job ended, and draw it in a wide and a narrow layout, of which CSS shows one."""
    log = _DrawnEvents(case, seed, job, tick, sender_only)
    outcome = tag("p", log.narrator.outcome(log.events, job, sender_only), class_="outcome")
    wide = _drawn(log, sender_only, is_narrow=False)
    return outcome + wide + _drawn(log, sender_only, is_narrow=True)


def _drawn(log: _DrawnEvents, sender_only: bool, is_narrow: bool) -> Markup:
    lanes = _Lanes(log, sender_only, is_narrow)
    ready, tops, lines = log.ready, dict[int, int](), dict[int, list[str]]()
    parts = [text(f"It began at {clock_text(ready.tick, log.tick)}; times are from then.", 0, 14)]
    y = 46 + _LINE * lanes.title_lines
    for row in log.rows:
        if isinstance(row, range):
            parts.append(text(f"{counted(len(row), 'event')} left out", 0, y + 4, "note"))
        else:
            tops[row], lines[row] = y, [log.when(row), log.words[row]]
            if is_narrow:
                lines[row] = text_lines(": ".join(lines[row]), _FONT_SIZE, _NARROW)
                y += _LINE * len(lines[row])
        y += _ROW
    places = list(tops)
    for row, top in tops.items():
        event = log.events[row]
        if event.type in _BARS:
            end = log.end_of_bar(row)
            bottom = y if end is None else tops[places[bisect_left(places, end)]]
            parts.append(_bar(log, row, lanes.services[event.service], top, bottom))
    for row, top in tops.items():
        event = log.events[row]
        style = "strong" if event.type in _TURNING_POINTS or log.is_of_newer_job(event) else ""
        if event.type in _CIRCLES and not style:
            style = f"strong {_CIRCLES[event.type]}"
        if is_narrow:  # the words stand under their row
            numbered = enumerate(lines[row], start=1)
            words = [text(line, 0, top + 4 + _LINE * n, style) for n, line in numbered]
        else:
            when, what = lines[row]
            words = [text(when, 0, top + 4, "note"), text(what, lanes.end + 8, top + 4, style)]
        parts.append(tag("g", _mark(log, event, lanes, top), *words))
    longest = max(text_width(words, _FONT_SIZE) for words in log.words.values())
    width = max(lanes.width, _NARROW, 0 if is_narrow else lanes.end + 12 + ceil(longest))
    label = f"Messages of job {ready.job} under {log.stack.name}. {'; '.join(log.words.values())}"
    style = "narrow" if is_narrow else "wide"
    return diagram([*lanes.lifelines(y), *parts], width, y, label, style)


def _mark(log: _DrawnEvents, event: JobEvent, lanes: _Lanes, y: int) -> Markup:
    """Draw an event as an arrow between two lanes, or as a mark on one."""
    caller, service = lanes.layers[event.sender or 0], lanes.services[event.service]
    if log.is_of_newer_job(event):
        if event.type == "ready":
            return tag("circle", cx=lanes.places[-1], cy=y, r=2.5, class_="dot")
        write = tag("circle", cx=service, cy=y, r=5, class_="delivered")
        return arrow(lanes.places[-1], y, service + 5, y, "request") + write
    layer, request = event.layer, "request second" if event.in_second_call else "request"
    answer = "lost" if event.type == "ack-ignored" or log.narrator.deaf_layer(event) else "ack"
    if layer is not None and layer < lanes.depth:
        x = lanes.layers[layer]
        if event.type == "call" and layer + 1 < lanes.depth:
            return arrow(x, y, lanes.layers[layer + 1], y, request)
        if event.type == "return":
            return arrow(x, y, lanes.layers[layer - 1] if layer else x - 22, y, answer)
    if event.type == "send":
        return arrow(caller, y, service, y, request)
    if event.type.endswith("-lost") or event.type == "disconnected":
        return text("\u00d7", (caller + service) / 2, y + 4, "middle strong lost")
    if event.type in _ANSWERS:
        return arrow(service, y, caller, y, answer)
    x = service if layer is None else lanes.layers[layer]
    if event.type in _CIRCLES:
        return tag("circle", cx=x, cy=y, r=5, class_=_CIRCLES[event.type])
    return tag("circle", cx=x, cy=y, r=2.5, class_="dot")


def _bar(log: _DrawnEvents, row: int, lane: int, top: int, bottom: int) -> Markup:
    """Each key, at each store, has a column of its own."""
    event, style = log.events[row], _BARS[log.events[row].type][0]
    x, width = lane + 8 + 5 * ((event.attempt or 0) % 3), 4
    if style != "work":
        column = log.records[event.service].index((event.key, event.store)) % _MOST_RECORDS
        x, width = lane + 26 + _RECORD_ROOM * column, 6
    title = tag("title", log.words[row])
    return tag("rect", title, class_=style, x=x, y=top, width=width, height=bottom - top)
