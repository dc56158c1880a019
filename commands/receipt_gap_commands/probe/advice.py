"""Choosing the one or two changes that fit a violated check, the effect and the transport.

test_probe_advice.py gives the lab's switches that each change stands for, and has the lab confirm
that they remove the violation. The fixes for faults that the lab lacks are tried on test services.
"""

from enum import Enum, auto
from pathlib import PurePath

from receipt_gap_commands.probe.session import QUOTED_KEY_HINT, CheckResult, ProbeSession
from receipt_gap_commands.probe.target import Target
from receipt_gap_commands.probe.verdicts import CheckName, Diagnosis, Violation
from receipt_gap_commands.probe.wire import Function

_SQL_CLIENTS = ("psql", "mysql", "mariadb", "sqlite3", "sqlcmd")


class EffectKind(Enum):
    """What the probe file shows of the effect."""

    DATABASE_WRITE = auto()
    CALL_WITH_KEY = auto()  # The provider ignores a repeated key.
    CALL_WITHOUT_KEY = auto()
    UNKNOWN = auto()


# A change may hold {wait} and {refuse}, which stand for words that depend on the transport.
_STORE = "store each key with its result, in one store that every node shares"
_TRANSACTION = "insert the key under a unique index, in the same database transaction as the effect"
_FORWARDED_KEY = (
    "make the call's idempotency key from the request's, so that every try sends the same one; "
    "let a retry take over a claim that has failed or lapsed, and while one is live, {wait}"
)
_RECONCILE = (
    "keep the claim when the call fails, under a lease that outlasts any call; until that lapses, "
    "{wait}, and after it, look the first call up and make it again only if it had no effect"
)
_CHANGE_FOR_CHECK: dict[CheckName, str] = {
    "retry": _STORE,
    "near-keys": _STORE,
    "overlap": (
        "claim the key before the work, in one atomic step such as an insert under a unique index, "
        "in a store that every node shares; if a copy finds the claim unfinished, leave the claim "
        "alone and {wait}"
    ),
    "changed": (
        "file each record under the key without the body, and store a hash of the body in it; if "
        "the key comes with another body, {refuse}"
    ),
    "other": "file each record under the caller and the key together",
    "expiry": "keep each finished record for all of `retention`",
    "new-key": (
        "file each record under the operation's own ID, such as the order's, and not under the key"
    ),
}
# These are for the other checks, which interrupt a request.
_CHANGES_FOR_EFFECT = {
    EffectKind.DATABASE_WRITE: [_TRANSACTION],
    EffectKind.CALL_WITH_KEY: [_FORWARDED_KEY],
    EffectKind.CALL_WITHOUT_KEY: [
        "if the real provider ignores a repeated key, say so with `keys: yes`, and "
        + _FORWARDED_KEY,
        f"if it does not, {_RECONCILE}",
    ],
    EffectKind.UNKNOWN: [
        f"if the effect is a write to your own database, {_TRANSACTION}",
        f"if it is a call to a system that ignores a repeated key, {_FORWARDED_KEY}",
    ],
}
_HTTP_WORDS = {"wait": "answer 409", "refuse": "answer 422"}
_WORKER_WORDS = {"wait": "have the job delivered again later", "refuse": "reject the job"}
_REDELIVERY_FIX = (
    "acknowledge a job, and mark it as done, only after its effect, and have it delivered again "
    "after an error"
)
_FAILING_REPEAT_FIX = (
    "treat a repeat of finished work as a success; if a unique index rejects it, catch that error "
    "and give the first result"
)
_FIX_FOR_DIAGNOSIS = {
    Diagnosis.RECORDS_LOST_ON_RESTART: "keep the records in a store that survives a restart",
    Diagnosis.RACE_AT_COMPLETION: (
        "finish the record before the lock is released, and read it again once the lock is won; "
        "let only the lock's owner release it, and make any lease outlast the work"
    ),
    Diagnosis.RECORD_OVERWRITTEN: (
        "leave the first request's record as it is when its key is reused"
    ),
    Diagnosis.KEY_TRUNCATED: "store and compare the whole key, however long it is",
}


def fixes_for(session: ProbeSession, name: CheckName) -> list[str]:
    """Return what to change for a violated check. Of two fixes, each says when it fits."""
    target, check = session.target, session.checks[name]
    if fixes := fixes_outside_lab(check):
        return fixes
    if session.is_asynchronous and check.violations == [Violation.LOST_WORK]:
        return [_REDELIVERY_FIX]
    if check.violations == session.checks["retry"].violations == [Violation.STUCK]:
        return [_FAILING_REPEAT_FIX]
    is_worker = session.is_asynchronous or bool(target.send_command)
    transport_words = _WORKER_WORDS if is_worker else _HTTP_WORDS
    # If even a plain repeat is done again, that comes before anything subtler.
    forgets_keys = Violation.DUPLICATE in session.checks["retry"].violations
    changes = changes_for("retry" if forgets_keys else name, _effect_kind(target, check))
    fixes = [change.format(**transport_words) for change in changes]
    if forgets_keys and name == "retry" and target.may_want_quoted_key:
        fixes.append(QUOTED_KEY_HINT)
    if name == "overlap" and not forgets_keys:
        # One copy of a burst may have been delayed until the first was completing.
        race_fix = _FIX_FOR_DIAGNOSIS[Diagnosis.RACE_AT_COMPLETION]
        fixes.append(f"if it takes a lock already, {race_fix}")
    return fixes


def changes_for(name: CheckName, effect: EffectKind) -> list[str]:
    """Return the alternative changes for a check. Of two, each starts with its condition."""
    if name in _CHANGE_FOR_CHECK:
        return [_CHANGE_FOR_CHECK[name]]
    return _CHANGES_FOR_EFFECT[effect]


def fixes_outside_lab(check: CheckResult) -> list[str]:
    """Return the fixes for faults that no design in the lab has."""
    if check.diagnosis:
        return [_FIX_FOR_DIAGNOSIS[check.diagnosis]]
    fixes = []
    if Violation.NO_REPLAY in check.violations:
        fixes.append(
            "answer a finished key with its first result, or the caller never learns that the "
            "work was done; if refusing is the contract, add `repeats: refused`"
        )
    for trial in check.evidence:
        if trial.changed_identifier and trial.violations == [Violation.WRONG_REPLAY]:
            fixes.append(
                f"answer a repeat with the first result, as its `{trial.changed_identifier}` "
                "changed; if that is allowed, list the fields that must not change in `same`"
            )
    return fixes


def _effect_kind(target: Target, check: CheckResult) -> EffectKind:
    """Return the kind of the effect that went wrong, as a file may count two."""
    duplicated = check.witnesses.get(Violation.DUPLICATE)
    has_one_call = duplicated and duplicated.account and duplicated.account.effects == 1
    if target.provider and not has_one_call:
        has_keys = target.provider.deduplicates
        return EffectKind.CALL_WITH_KEY if has_keys else EffectKind.CALL_WITHOUT_KEY
    command = target.counter.command if target.counter else ()
    if not isinstance(command, Function) and any(
        PurePath(word).name in _SQL_CLIENTS for word in command
    ):
        return EffectKind.DATABASE_WRITE
    return EffectKind.UNKNOWN
