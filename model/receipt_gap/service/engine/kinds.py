"""The kinds of answer and of logged event, each with its number and its words."""

from typing import NamedTuple

from receipt_gap.service.senders import FAILURES

NOTHING = -1  # Stands for a field that does not apply.

# A failure's number is one more than its place in senders.RETRIABLE.
SUCCESS, TIMEOUT, UNAVAILABLE, ERROR, IN_PROGRESS, THROTTLED, REFUSED, BROKEN = range(8)
DISCONNECTED = 8  # It is retried as BROKEN is, but the worker is alive and still has the job.
# The event log shows both a refusal and a broken connection as `unavailable`.
ANSWERS = ("success", *FAILURES, "unavailable", "unavailable", "unavailable")


class EventKind(NamedTuple):
    """A kind of event: its name in the events table, and the template of its line in a log."""

    name: str
    words: str
    is_seen_by_sender: bool = False


EVENTS: list[EventKind] = []


def _event(name: str, words: str, is_seen_by_sender: bool = False) -> int:
    EVENTS.append(EventKind(name, words, is_seen_by_sender))
    return len(EVENTS) - 1


def _sender_event(name: str, words: str) -> int:
    return _event(name, words, is_seen_by_sender=True)


READY = _sender_event("ready", "the job is ready")
CALL = _sender_event("call", "{layer}: attempt {attempt}")
TIMED_OUT = _sender_event("timeout", "{layer}: attempt {attempt} times out")
DEADLINE = _sender_event("deadline", "{layer}: the deadline passes")
RETRY = _sender_event("retry", "{layer}: will retry after {answer}, in {wait}")
QUOTA_EMPTY = _sender_event("quota-empty", "{layer}: no quota left to retry")
BUDGET_FULL = _sender_event("budget-full", "{layer}: no place in the retry budget")
BREAKER_OPEN = _sender_event("breaker-open", "{layer}: the breaker fails attempt {attempt}, unsent")
HEDGE = _sender_event("hedge", "{layer}: no answer to attempt {attempt} yet, so it hedges")
STOPPED = _sender_event("stopped", "{layer}: stops retrying")
RETURN = _sender_event("return", "{layer}: returns {answer}")
SEND = _sender_event("send", "send {attempt}{to}{key}")
ACK = _sender_event("ack", "answer {attempt}: {answer}")

ACK_IGNORED = _event("ack-ignored", "answer {attempt} ({answer}) is ignored")
REQUEST_LOST = _event("request-lost", "send {attempt} is lost")
ACK_LOST = _event("ack-lost", "answer {attempt} ({answer}) is lost")
TURNED_DOWN = _event("unavailable", "send {attempt} is refused (503)")
QUEUED = _event("queued", "send {attempt} waits for a worker")
QUEUE_FULL = _event("queue-full", "send {attempt} finds the queue full")
RATE_LIMITED = _event("throttled", "send {attempt} is throttled (429)")
SHED = _event("waited-too-long", "send {attempt} has waited too long, and is refused")
DROPPED = _event("dropped", "send {attempt} is dropped, as abandoned")

ADMITTED = _event("admitted", "work on send {attempt} starts{store}")
REPLAYED = _event("suppressed", "send {attempt} is replayed ({answer})")
BLOCKED = _event("in-progress", "send {attempt} meets a claim: in progress")
HELD = _event("held", "send {attempt} is held behind a claim")
ACKNOWLEDGED = _event("acknowledged", "send {attempt} meets a claim, and is told done")
CLAIM = _event("claimed", "send {attempt} claims {the_key}{store}{lasts}")
LAPSED = _event("lapsed", "the claim of send {attempt} lapses")
COMPLETE = _event("completed", "{the_key} is kept{store}{lasts}")
EXPIRED = _event("expired", "{the_key} expires{store}")
RELEASED = _event("released", "the claim is deleted")
ROLLED_BACK = _event("rolled-back", "the claim is rolled back")
RESET = _event("ledger-reset", "all keys are forgotten")
WAITS = _event("waiting", "send {attempt} waits for the claim's owner to end")
CHECKPOINTED = _event("checkpoint", "send {attempt} notes its place")
SKIPPED = _event("skipped", "send {attempt} finds a step done, and skips it")

FIRST_EFFECT = _event("delivered", "{effect}, by send {attempt}")
DUPLICATE = _event("duplicate", "duplicate {effect}, by send {attempt}")
REPEAT_IGNORED = _event("repeat-ignored", "the provider ignores a repeat")
FENCED = _event("fenced", "send {attempt} has lost its claim: no effect")
FAILED = _event("error", "send {attempt} ends in an error (500)")
CRASHED = _event("crash", "the worker on send {attempt} dies")
SAVED = _event("saved", "send {attempt} saves a call in its outbox")
KILLED = _event("killed", "the worker on send {attempt} is shut down")
FROZEN = _event("frozen", "the worker on send {attempt} freezes{lasts}")
CANCELLED = _event("cancelled", "work on send {attempt} is cancelled")

SECOND_CALL = _sender_event("second-call", "{layer}: a second, independent call starts")
WAITS_TURN = _sender_event("waits-turn", "it waits for job {other_job}, of the same entity")
UNDO_CALL = _sender_event("undo", "{layer}: asks for the call to be undone")
DISCONNECT = _event("disconnected", "the connection of send {attempt} breaks, and its work goes on")
SHARED_KEY = _event("shared-key", "send {attempt} meets the key of job {other_job}")
REWRITTEN = _event("rewritten", "send {attempt} repeats {effect}, which changes nothing")
STALE = _event("stale", "send {attempt} overwrites the newer {effect} of job {other_job}")
SUPERSEDED = _event("superseded", "send {attempt} keeps the newer {effect} of job {other_job}")
UNDOING = _event("undoing", "the handler of send {attempt} throws, and starts to undo its calls")
UNDONE = _event("undone", "{effect} is undone, by send {attempt}")
DUPLICATE_UNDONE = _event("repeat-undone", "a duplicate {effect} is undone, by send {attempt}")
NOTHING_TO_UNDO = _event("not-undone", "send {attempt} finds no {effect} to undo")

# Only a run that explains itself logs these, so no stored table of events has them.
BEAT_MISSED = _sender_event("beat-missed", "{layer}: no heartbeat has come for {heartbeat}")
TRIAL = _sender_event("trial", "{layer}: the breaker lets attempt {attempt} through, as a trial")
OPENS = _sender_event("breaker-opens", "{layer}: the breaker opens{lasts}")
HALF_OPENS = _sender_event("breaker-half-opens", "{layer}: the breaker starts its trials")
CLOSES = _sender_event("breaker-closes", "{layer}: the breaker closes")

TYPES = tuple(kind.name for kind in EVENTS)
