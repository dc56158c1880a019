"""The service model's events as typed records, and each in words."""

from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from receipt_gap.service.engine.events import NOTHING, TYPES
from receipt_gap.service.runs import ANSWERS, Ints
from receipt_gap.service.spec import Stack
from receipt_gap_workflow.units import time_text

_WORDS = {
    "ready": "the job is ready",
    "call": "{layer}: attempt {attempt}",
    "timeout": "{layer}: attempt {attempt} times out",
    "deadline": "{layer}: the deadline passes",
    "retry": "{layer}: will retry after {answer}, in {wait}",
    "quota-empty": "{layer}: no quota left to retry",
    "stopped": "{layer}: stops retrying",
    "return": "{layer}: returns {answer}",
    "send": "send {attempt}{key}",
    "request-lost": "send {attempt} is lost",
    "ack-lost": "answer {attempt} ({answer}) is lost",
    "ack": "answer {attempt}: {answer}",
    "ack-ignored": "answer {attempt} ({answer}) is ignored",
    "unavailable": "send {attempt} is refused (503)",
    "queued": "send {attempt} waits for a worker",
    "queue-full": "send {attempt} finds the queue full",
    "dropped": "send {attempt} is dropped, as abandoned",
    "admitted": "work on send {attempt} starts{store}",
    "suppressed": "send {attempt} is replayed ({answer})",
    "in-progress": "send {attempt} meets a claim: in progress",
    "held": "send {attempt} is held behind a claim",
    "acknowledged": "send {attempt} meets a claim, and is told done",
    "claimed": "send {attempt} claims the key{lasts}",
    "lapsed": "the claim of send {attempt} lapses",
    "completed": "the key is kept{lasts}",
    "expired": "the key expires",
    "released": "the claim is deleted",
    "rolled-back": "the claim is rolled back",
    "delivered": "effect, by send {attempt}",
    "duplicate": "duplicate effect, by send {attempt}",
    "repeat-ignored": "the provider ignores a repeat",
    "fenced": "send {attempt} has lost its claim: no effect",
    "error": "send {attempt} ends in an error (500)",
    "crash": "the worker on send {attempt} dies",
    "ledger-reset": "all keys are forgotten",
}
SEEN_BY_SENDER = (*TYPES[: TYPES.index("request-lost")], "ack", "ack-ignored")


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
