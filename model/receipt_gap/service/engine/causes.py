"""The attribution of each harm to a fault and a gap.

The fault is what went wrong first, such as a lost answer. The gap is why the design did not contain
the fault, such as an expired key.
"""

from receipt_gap.service.engine.portable import portable
from receipt_gap.service.engine.state import Job, Sim

HARMS = ("duplicate", "missed", "unconfirmed")
DUPLICATE, MISSED, UNCONFIRMED = range(3)

# Each name with its words, in the order of their numbers.
FAULTS: dict[str, str] = {}
GAPS: dict[str, str] = {}


def _declare(table: dict[str, str], name: str, words: str) -> int:
    table[name] = words
    return len(table) - 1


NO_FAULT = _declare(FAULTS, "none", "nothing failed")
TIMEOUT = _declare(FAULTS, "timeout", "an attempt timed out")
ERROR = _declare(FAULTS, "error", "the handler threw{after}")
CRASH = _declare(FAULTS, "crash", "the worker died{after}")
KILL = _declare(FAULTS, "kill", "the worker was shut down{after}")
STALL = _declare(FAULTS, "stall", "the worker froze")
LOST_ANSWER = _declare(FAULTS, "lost-answer", "an answer was lost")
LOST_REQUEST = _declare(FAULTS, "lost-request", "a request was lost")
REFUSED = _declare(FAULTS, "refused", "a request was refused")
THROTTLED = _declare(FAULTS, "throttled", "a request was throttled")
BREAKER = _declare(FAULTS, "breaker", "the breaker was open")
HEDGE = _declare(FAULTS, "hedge", "an answer was slow enough to set off a hedge")
UNSENT = _declare(FAULTS, "unsent", "the horizon or the budget stopped it from being sent")

NO_KEY = _declare(GAPS, "no-key", "no key was there to stop the repeat")
NEW_KEY = _declare(GAPS, "new-key", "the repeat came under a new key")
NO_CLAIM = _declare(GAPS, "no-claim", "the key is recorded only once the work is done")
RELEASED = _declare(GAPS, "released", "its claim was released")
ROLLED_BACK = _declare(GAPS, "rolled-back", "its claim was rolled back, though the effect stood")
LAPSED = _declare(GAPS, "lapsed", "its claim lapsed and was taken over")
EXPIRED = _declare(GAPS, "expired", "its key had expired")
RESET = _declare(GAPS, "reset", "the keys had been reset")
OTHER_STORE = _declare(GAPS, "other-store", "the repeat reached another store")
GAVE_UP = _declare(GAPS, "gave-up", "the sender gave up")
BLOCKED = _declare(GAPS, "blocked", "retries met a claim until the sender gave up")
STORED_ERROR = _declare(GAPS, "stored-error", "the error was stored and replayed")
TOLD_DONE = _declare(GAPS, "told-done", "the sender was told that it was done")
LOST_WITH_WORKER = _declare(GAPS, "lost-with-worker", "the job was lost with its worker")

MAX_FAULTS = MAX_GAPS = 16
ROWS_PER_EFFECT = len(HARMS) * MAX_FAULTS * MAX_GAPS
assert len(FAULTS) <= MAX_FAULTS and len(GAPS) <= MAX_GAPS


@portable
def note_fault_before_work(job: Job, fault: int) -> None:
    """Record the job's first fault, as the cause to fall back on."""
    if not job.first_fault:
        job.first_fault = fault


@portable
def note_risky_fault(job: Job, fault: int, origin: int) -> None:
    """Record a fault that may have followed an effect, on the link whose origin call is given."""
    if not job.first_fault:
        job.first_fault = fault
    if not job.risky_fault:
        job.risky_fault, job.risky_call = fault, origin


@portable
def count(sim: Sim, job: Job, harm: int, effect: int, gap: int) -> None:
    """Count a harm under its cause, and keep the first seed and job that show that cause."""
    fault = job.risky_fault if job.risky_fault and job.effects else job.first_fault
    row = effect * ROWS_PER_EFFECT + (harm * MAX_FAULTS + fault) * MAX_GAPS + gap
    cause = sim.measured.causes[row]
    if not cause.count or (cause.seed_index == sim.state.seed_index and job.number < cause.job):
        cause.seed_index, cause.job = sim.state.seed_index, job.number
    cause.count += 1
