"""Message diagrams of the published model and the lab. Time runs down, a row for each event."""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction

from markupsafe import Markup

from receipt_gap.model import NEVER, Event, Policy, World, last_tick
from receipt_gap_workflow.present.diagrams.svg import arrow, diagram, kept_rows, tag, text
from receipt_gap_workflow.study.published.events import published_job_events
from receipt_gap_workflow.text import Json, counted
from receipt_gap_workflow.units import time_text

MAX_ROWS = 90
_WIDTH, _TOP, _ROW, _SENDER, _RECEIVER = 364, 48, 24, 140, 216
_KEY_ROOM, _MOST_KEYS = 9, 4
_ARRIVALS = {
    "delivered": "effect",
    "duplicate": "duplicate effect",
    "suppressed": "repeat suppressed",
}
_ACKS = {"ack": "ack: confirmed", "ack-ignored": "late ack: ignored"}


def _lifelines(lanes: Mapping[str, int], height: float) -> Iterator[Markup]:
    """Draw a titled vertical line for each participant, at its x."""
    for name, x in lanes.items():
        yield text(name, x, 16, "middle strong")
        yield tag("line", x1=x, y1=24, x2=x, y2=height, class_="lifeline")


def _stub(x: int, y: float, toward: int, words: str, style: str) -> Markup:
    """Draw a message that is seen to leave, and never to arrive."""
    end = x + 20 * toward
    line = tag("g", tag("line", x1=x, y1=y, x2=end, y2=y + 4), class_=f"arrow {style}")
    return line + text(
        words, end + 3 * toward, y + 8, f"small {style} {'end' if toward < 0 else ''}"
    )


def _key_ends(world: World, policy: Policy, events: Sequence[Event]) -> dict[Event, int]:
    """For each arrival that recorded a key, return the tick from which that key is gone."""
    key_ends = {}
    for event in events:
        if policy.keyed and event.type in ("delivered", "duplicate"):
            expiry = event.tick + world.retention if world.retention else NEVER
            key_ends[event] = min(expiry, world.reset_at if event.tick < world.reset_at else NEVER)
    return key_ends


def message_diagram(
    world: World, policy: Policy, job: int, tick: Fraction | None, sender_only: bool = False
) -> Markup:
    """Draw one job. Each event has a `data-tick`, which is when the replay reveals it."""
    events = published_job_events(world, policy, job)
    if sender_only:
        events = [event for event in events if event.type in ("send", "ack")]
    key_ends = _key_ends(world, policy, events)
    run_end = last_tick(world) or NEVER - 1
    expiries = {at for at in key_ends.values() if at <= run_end and at != world.reset_at}
    shown = [event for event in events if not event.type.endswith("-lost")]
    every_row = sorted([*(Event(at, "expiry") for at in expiries), *shown], key=lambda e: e.tick)
    first_duplicate = next((n for n, e in enumerate(every_row) if e.type == "duplicate"), None)
    places = kept_rows(len(every_row), MAX_ROWS, first_duplicate)
    kept = {_TOP + _ROW * n: at for n, at in enumerate(places)}  # by their y
    rows = {every_row[at]: y for y, at in kept.items() if isinstance(at, int)}
    gaps = {y: at for y, at in kept.items() if isinstance(at, range)}
    height, first_gap = _TOP + _ROW * max(len(kept), 1), min(gaps, default=_TOP)
    keys = list(dict.fromkeys(policy.key_of(e.attempt or 0) for e in rows if e in key_ends))
    label_x = _RECEIVER + 11 + _KEY_ROOM * min(len(keys) or 1, _MOST_KEYS)
    happened = {(event.type, event.attempt) for event in events}
    sent = {event.attempt: y for event, y in rows.items() if event.type == "send"}
    landed = {event.attempt: y for event, y in rows.items() if event.type in _ARRIVALS}

    def draw(event: Event, y: int) -> Iterator[Markup]:
        if event.attempt is None:
            words = "key expires" if event.type == "expiry" else "all keys forgotten"
            yield text(words, label_x, y + 4, "note")
        elif event.type == "send":
            key = f", key {(policy.key_of(event.attempt) or 0) + 1}" if policy.sends_per_key else ""
            if event.attempt and policy.key_of(event.attempt) != policy.key_of(event.attempt - 1):
                key = ", new key"
            yield text(f"attempt {event.attempt + 1}{key}", _SENDER - 8, y + 4, "end")
            if sender_only:
                yield _stub(_SENDER, y, 1, "?", "request")
            elif ("request-lost", event.attempt) in happened:
                yield _stub(_SENDER, y, 1, "\u00d7 request lost", "lost")
        elif event.type in _ACKS:
            if sender_only:
                yield arrow(_SENDER + 34, y - 6, _SENDER, y, "ack")
            else:
                yield arrow(_RECEIVER, landed.get(event.attempt, first_gap), _SENDER, y, "ack")
            yield text(_ACKS[event.type], _SENDER - 8, y + 4, "end strong")
        else:
            if event in key_ends:
                gone = (top for later, top in rows.items() if later.tick >= key_ends[event])
                key_number = policy.key_of(event.attempt)
                x = _RECEIVER + 9 + _KEY_ROOM * (keys.index(key_number) % _MOST_KEYS)
                bar = {"x": x, "y": y, "width": 7, "height": next(gone, height) - y}
                title = tag("title", f"the receiver holds key {(key_number or 0) + 1}")
                yield tag("rect", title, class_="key", **bar)
            yield arrow(_SENDER, sent.get(event.attempt, first_gap), _RECEIVER - 4, y, "request")
            if ("ack-lost", event.attempt) in happened:
                yield _stub(_RECEIVER, y + 4, -1, "ack lost \u00d7", "lost")
            yield tag("circle", cx=_RECEIVER, cy=y, r=5, class_=event.type)
            words = _ARRIVALS[event.type]
            if event in key_ends and event.type == "delivered":
                words += ", key kept"
            yield text(words, label_x, y + 4, f"strong {event.type}")

    parts = [text("time" if tick else "tick", 0, 16, "note")]
    parts += _lifelines({"Sender": _SENDER, "Receiver": _RECEIVER}, height)
    for event, y in rows.items():
        when = text(time_text(event.tick, tick), 0, y + 4, "note")
        parts.append(tag("g", when, *draw(event, y), data_tick=event.tick))
    notes = {y: f"{counted(len(at), 'event')} left out" for y, at in gaps.items()}
    if not rows:
        notes = {_TOP: "This job is never sent."}
    for y, note in notes.items():
        parts.append(text(note, (_SENDER + _RECEIVER) / 2, y + 4, "middle note"))
    if not sender_only and not any(event.type == "delivered" for event in events):
        # Until the run has ended, the effect may still come.
        missed = text("missed: no effect", label_x, height + 4, "strong duplicate")
        parts.append(tag("g", missed, data_tick=last_tick(world) or 0))
        height += _ROW
    description = "; ".join(f"{time_text(e.tick, tick)}: {e.type}" for e in events[:MAX_ROWS])
    width = _WIDTH + label_x - _RECEIVER - 11 - _KEY_ROOM
    return diagram(
        parts, width, height, f"Messages of job {job} under {policy.name}. {description}"
    )


def ordering_diagram(moments: Sequence[Json]) -> Markup:
    """Draw one of the lab's counterexamples, with a lane for each request and for the receiver."""
    names = list(dict.fromkeys(moment["request"] for moment in moments))
    lanes = {name: 50 + 66 * n for n, name in enumerate(names)}
    height, effects = _TOP + 30 * len(moments), 0
    parts = list(_lifelines(lanes | {"Receiver": _RECEIVER}, height))
    for n, moment in enumerate(moments):
        x, y, event = lanes[moment["request"]], _TOP + 30 * n, moment["event"]
        parts.append(text(str(n + 1), 0, y + 4, "note"))
        if event in ("lose", "fail"):
            ending = "dies" if event == "lose" else "throws"
            parts.append(text(f"\u00d7 {ending}", x - 4, y + 4, "lost strong"))
            continue
        if event not in ("lapse", "expire", "forget"):
            parts += [arrow(x, y, _RECEIVER, y, "request"), text(event, x + 6, y - 5, "small")]
        words, style = moment["result"], ""
        if moment["effects"] > effects:
            effects = moment["effects"]
            style = "delivered" if effects == 1 else "duplicate"
            words = _ARRIVALS[style]
        parts.append(text(words, _RECEIVER + 10, y + 4, f"strong {style}"))
    description = ", ".join(f"{moment['event']} {moment['request']}" for moment in moments)
    return diagram(parts, _WIDTH, height, description)
