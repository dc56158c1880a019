"""The service model's events as typed records, and each in words."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from receipt_gap.service.engine.kinds import ANSWERS, EVENTS, NOTHING, TYPES
from receipt_gap.service.graph import graph_of
from receipt_gap.service.receivers import FIRST_SERVICE
from receipt_gap.service.runs import Ints
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld, every_layer
from receipt_gap_workflow.units import time_text

_WORDS = {kind.name: kind.words for kind in EVENTS}
_SEEN_BY_SENDER = tuple(kind.name for kind in EVENTS if kind.is_seen_by_sender)


class JobEvent(NamedTuple):
    tick: int
    type: str
    job: int | None
    layer: int | None
    attempt: int | None  # from 0: a layer's own count, or else the job's count of sends
    answer: str | None
    key: int | None
    store: int | None
    until: int | None
    service: str
    effect: str | None


def event_names(world: ServiceWorld) -> dict[str, Sequence[str]]:
    """For the columns that hold a place in a list."""
    graph = graph_of(world)
    return {"type": TYPES, "answer": ANSWERS, "service": [*graph.services], "effect": graph.effects}


def job_events(columns: Mapping[str, Ints], world: ServiceWorld) -> list[JobEvent]:
    names = event_names(world)
    lists = [
        [
            None if v == NOTHING else names[name][v] if name in names else v
            for v in columns[name].tolist()
        ]
        for name in JobEvent._fields
    ]
    return [JobEvent(*row) for row in zip(*lists, strict=True)]


def known_to_sender(events: Sequence[JobEvent], stack: Stack) -> list[JobEvent]:
    """The sender is the outermost layer. What an inner one heard may never have reached it."""
    own = (0,) if stack.layers[1:] else (0, None)
    return [
        event
        for event in events
        if event.type in _SEEN_BY_SENDER and event.layer in own and event.service == FIRST_SERVICE
    ]


class Narrator:
    def __init__(self, world: ServiceWorld, stack: Stack, tick: Fraction | None) -> None:
        self._layers, self._tick = every_layer(world, stack), tick
        designs = {own.name: own.design for own in world.every_service}
        self._with_stores = {name for name, own in designs.items() if own and own.stores > 1}

    def words(self, event: JobEvent) -> str:
        wait = time_text((event.until or event.tick) - event.tick, self._tick)
        name, is_inner = self._layers[event.layer or 0].name, event.service != FIRST_SERVICE
        key = "" if event.key is None else f"key {event.key + 1}"
        has_store = event.store is not None and event.service in self._with_stores
        return _WORDS[event.type].format(
            layer=f"{name} to {event.service}" if is_inner and name != event.service else name,
            attempt=(event.attempt or 0) + 1,
            answer=(event.answer or "").replace("_", " "),
            wait=wait,
            lasts=f" for {wait}" if event.until else "",
            key=key and f", {key}",
            the_key=key or "the key",
            store=f" at store {(event.store or 0) + 1}" if has_store else "",
            to=f" to {event.service}" if is_inner else "",
            effect=event.effect,
        )
