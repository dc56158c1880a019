"""The service model's events as typed records, and each in words."""

from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from receipt_gap.service.engine.kinds import ANSWERS, EVENTS, NOTHING, TYPES
from receipt_gap.service.runs import Ints
from receipt_gap.service.spec import Stack
from receipt_gap_workflow.units import time_text

_WORDS = {kind.name: kind.words for kind in EVENTS}
SEEN_BY_SENDER = tuple(kind.name for kind in EVENTS if kind.is_seen_by_sender)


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


def job_events(columns: Mapping[str, Ints]) -> list[JobEvent]:
    names = {"type": TYPES, "answer": ANSWERS}
    lists = [
        [
            None if v == NOTHING else names[name][v] if name in names else v
            for v in columns[name].tolist()
        ]
        for name in JobEvent._fields
    ]
    return [JobEvent(*row) for row in zip(*lists, strict=True)]


def event_words(event: JobEvent, stack: Stack, tick: Fraction | None) -> str:
    wait = time_text((event.until or event.tick) - event.tick, tick)
    return _WORDS[event.type].format(
        layer=stack.layers[event.layer or 0].name,
        attempt=(event.attempt or 0) + 1,
        answer=(event.answer or "").replace("_", " "),
        wait=wait,
        lasts=f" for {wait}" if event.until else "",
        key="" if event.key is None else f", key {event.key + 1}",
        store=f" at store {event.store + 1}" if event.store else "",
    )
