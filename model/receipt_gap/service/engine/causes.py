"""The faults and gaps that a harm can be blamed on, and the count of each cause.

The fault is what went wrong, such as a lost answer. The gap is why the design did not contain the
fault, such as an expired key. A cause is both, with the place where the fault struck, packed into
one integer. It is 0 if nothing has gone wrong. blame.py decides which cause a harm has.
"""

from receipt_gap.service.engine.kinds import ANSWERS
from receipt_gap.service.engine.measurements import CAUSE_BUCKETS, MAX_CAUSES, Why
from receipt_gap.service.engine.portable import portable
from receipt_gap.service.engine.state import TOO_MANY_CAUSES, Job, Sim
from receipt_gap.service.graph import MAX_STEPS, Graph
from receipt_gap.service.spec import MAX_SERVICES

HARMS = ("duplicate", "missed", "stale", "unconfirmed")
DUPLICATE, MISSED, STALE, UNCONFIRMED = range(4)

# Each name with its words, in the order of their numbers.
FAULTS: dict[str, str] = {}
GAPS: dict[str, str] = {}


def _declare(table: dict[str, str], name: str, words: str) -> int:
    table[name] = words
    return len(table) - 1


NO_FAULT = _declare(FAULTS, "none", "nothing failed")
TIMEOUT = _declare(FAULTS, "timeout", "an attempt timed out waiting for {service}{during}")
HEDGE = _declare(FAULTS, "hedge", "{service} was slow enough{during} to set off a hedge")
STALL = _declare(FAULTS, "stall", "a worker of {service} froze{during}")
LOST_ANSWER = _declare(FAULTS, "lost-answer", "an answer from {service} was lost")
# The faults from ERROR to BREAKER end or prevent work, and those from LOST_REQUEST prevent it.
ERROR = _declare(FAULTS, "error", "{service} threw{after}")
CRASH = _declare(FAULTS, "crash", "a worker of {service} died{after}")
KILL = _declare(FAULTS, "kill", "a worker of {service} was shut down{during}")
FENCED = _declare(FAULTS, "fenced", "a worker of {service} lost its claim, and was fenced")
LOST_REQUEST = _declare(FAULTS, "lost-request", "a request to {service} was lost")
REFUSED = _declare(FAULTS, "refused", "{service} refused a request")
THROTTLED = _declare(FAULTS, "throttled", "{service} throttled a request")
BREAKER = _declare(FAULTS, "breaker", "the breaker in front of {service} was open")
UNSENT = _declare(FAULTS, "unsent", "the horizon or the budget stopped it from being sent")
DISCONNECT = _declare(FAULTS, "broken-connection", "a connection to {service} broke in mid-work")
SECOND_CALL = _declare(FAULTS, "second-call", "a second sender called {service} for the same job")
OVERTAKEN = _declare(FAULTS, "overtaken", "a newer job got through {service} sooner")

# This is first, so that it is a cause's gap until another is known.
GAVE_UP = _declare(GAPS, "gave-up", "the sender gave up")
NO_KEY = _declare(GAPS, "no-key", "no key was there to stop the repeat")
NEW_KEY = _declare(GAPS, "new-key", "the repeat came under a new key")
NO_CLAIM = _declare(GAPS, "no-claim", "the key is recorded only once the work is done")
RELEASED = _declare(GAPS, "released", "its claim was released")
ROLLED_BACK = _declare(GAPS, "rolled-back", "its claim was rolled back, though the effect stood")
LAPSED = _declare(GAPS, "lapsed", "its claim lapsed and was taken over")
EXPIRED = _declare(GAPS, "expired", "its key had expired")
RESET = _declare(GAPS, "reset", "the keys had been reset")
OTHER_STORE = _declare(GAPS, "other-store", "the repeat reached another store")
NOT_RETRIED = _declare(
    GAPS, "not-retried", "the sender stopped because `{answer}` is not in its `retry_on`"
)
BLOCKED = _declare(GAPS, "blocked", "retries met a claim until the sender gave up")
STORED_ERROR = _declare(GAPS, "stored-error", "the error was stored and replayed")
COMMITTED = _declare(GAPS, "committed", "its handler had committed before it got that far")
TOLD_DONE = _declare(GAPS, "told-done", "the sender was told that it was done")
LOST_WITH_WORKER = _declare(GAPS, "lost-with-worker", "the job was lost with its worker")
SHARED_KEY = _declare(GAPS, "shared-key", "another job of its entity had used the same key")
UNORDERED = _declare(GAPS, "unordered", "neither ordering nor a version check stopped the write")
OUTLIVED = _declare(GAPS, "outlived", "the write came after its job's turn, with no version check")
UNDONE = _declare(GAPS, "undone", "the effect was undone, yet the sender was told that it was done")
UNDO_FAILED = _declare(GAPS, "undo-failed", "an undo failed, which left an effect standing")
AFTER_UNDO = _declare(GAPS, "after-undo", "a call took effect after its undo, or more than once")
NO_UNDO = _declare(GAPS, "no-undo", "the handler ended without undoing its calls")

# From its lowest bits, a cause holds the gap, the answer that was not retried, the fault and the
# place. A key of the table of causes has the harm and the effect above those.
_ANSWER_SHIFT, _FAULT_SHIFT, _PLACE_SHIFT, _HARM_SHIFT, _EFFECT_SHIFT = 5, 9, 14, 31, 33
_GAP_MASK, _GAP_AND_ANSWER_MASK = (1 << _ANSWER_SHIFT) - 1, (1 << _FAULT_SHIFT) - 1
assert len(GAPS) <= 1 << _ANSWER_SHIFT and len(ANSWERS) <= 1 << (_FAULT_SHIFT - _ANSWER_SHIFT)
assert len(FAULTS) <= 1 << (_PLACE_SHIFT - _FAULT_SHIFT)
assert 3 * MAX_SERVICES + MAX_STEPS <= 1 << (_HARM_SHIFT - _PLACE_SHIFT)


@portable
def _bits(packed: int, low: int, high: int) -> int:
    return (packed & ((1 << high) - 1)) >> low


@portable
def cause_at(fault: int, place: int) -> int:
    """Return the cause for a fault at one of the graph's places."""
    return place << _PLACE_SHIFT | fault << _FAULT_SHIFT


@portable
def fault_of(cause: int) -> int:
    """Return a cause's fault."""
    return _bits(cause, _FAULT_SHIFT, _PLACE_SHIFT)


@portable
def gap_of(cause: int) -> int:
    """Return a cause's gap."""
    return cause & _GAP_MASK


@portable
def with_gap(cause: int, gap: int) -> int:
    """Return the same fault and place, with another gap."""
    return cause & ~_GAP_AND_ANSWER_MASK | gap


@portable
def with_gap_of(cause: int, other: int) -> int:
    """Return the fault and place of one cause, with the gap of another."""
    return with_gap(cause, other & _GAP_AND_ANSWER_MASK)


@portable
def not_retried(cause: int, answer: int) -> int:
    """Return the same fault and place, for a sender whose `retry_on` lacks this answer."""
    return with_gap(cause, NOT_RETRIED) | answer << _ANSWER_SHIFT


@portable
def count(sim: Sim, job: Job, harm: int, effect: int, cause: int) -> None:
    """Count a harm under its cause, and keep the first seed and job that show that cause."""
    measured = sim.measured
    key = effect << _EFFECT_SHIFT | harm << _HARM_SHIFT | cause
    bucket = key % CAUSE_BUCKETS
    row = measured.cause_buckets[bucket]
    while row and measured.causes[row].key != key:
        row = measured.causes[row].next
    if not row:
        if measured.cause_count == MAX_CAUSES:
            sim.state.stop_reason = TOO_MANY_CAUSES
            return
        measured.cause_count += 1
        row = measured.cause_count
        measured.causes[row].key, measured.causes[row].next = key, measured.cause_buckets[bucket]
        measured.cause_buckets[bucket] = row
    seen = measured.causes[row]
    if not seen.count or (seen.seed_index == sim.state.seed_index and job.number < seen.job):
        seen.seed_index, seen.job = sim.state.seed_index, job.number
    seen.count += 1


def named(key: int, graph: Graph) -> Why:
    """Return the names for a key of the table of causes."""
    harm, gap = _bits(key, _HARM_SHIFT, _EFFECT_SHIFT), gap_of(key)
    service, step = graph.places[_bits(key, _PLACE_SHIFT, _HARM_SHIFT)]
    return Why(
        harm=HARMS[harm],
        effect="" if harm == UNCONFIRMED else graph.effects[key >> _EFFECT_SHIFT],
        fault=list(FAULTS)[fault_of(key)],
        service=service,
        step=step,
        gap=list(GAPS)[gap],
        answer=ANSWERS[_bits(key, _ANSWER_SHIFT, _FAULT_SHIFT)] if gap == NOT_RETRIED else "",
    )
