"""Idempotency designs, as switches. The lab, the service model and the probe share them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from receipt_gap.fields import Checked, Choice, Count, declarations, declared

MAX_STORES = 1000


@dataclass(frozen=True)
class Switch(Choice):
    builds: tuple[str, ...] = ()  # for each value, what to build


def _switch(default: str, about: str, values: dict[str, str], since: int = 1) -> Any:
    return declared(Switch(tuple(values), tuple(values.values())), default, about, since=since)


@dataclass(frozen=True)
class Design(Checked):
    identity: str = _switch(
        "key",
        "what a record is filed under",
        {
            "key": "file each record under the caller's key",
            "operation": "file each record under the business operation's own ID",
        },
    )
    scope: str = _switch(
        "principal",
        "whether each caller (*principal*) has its own records",
        {
            "principal": "keep each caller's records apart",
            "global": "share one set of records among all callers",
        },
    )
    reserve: str = _switch(
        "yes",
        "whether a request claims the record before its effect",
        {
            "yes": "claim the record atomically before the effect",
            "no": "write no claim, only the finished record",
        },
    )
    check_fingerprint: str = _switch(
        "yes",
        "whether another operation, destination, amount or asset is refused",
        {
            "yes": "refuse a key that comes again with another payload",
            "no": "stop comparing payloads",
        },
    )
    expires: str = _switch(
        "no",
        "whether a completed record can be deleted",
        {"yes": "let finished records expire", "no": "keep finished records for good"},
    )
    recovery: str = _switch(
        "none",
        "what an arrival does with a claim whose lease has run out; needs `reserve`",
        {
            "none": "never hand a claim on",
            "takeover": "give each claim a lease, and let a retry take over a lapsed one",
            "reconcile": "when a claim's lease lapses, look for its effect before taking over",
        },
    )
    fencing: str = _switch(
        "no",
        "whether only the claim's present owner may act; needs a recovery",
        {
            "yes": "let only the claim's present owner cause the effect",
            "no": "drop the fencing check",
        },
    )
    admission: str = _switch(
        "atomic",
        "whether checking and claiming are one step or two; two need `reserve`",
        {
            "atomic": "check and claim in one atomic step, as a unique index does",
            "read-then-write": "check and claim in two steps",
        },
    )
    on_error: str = _switch(
        "keep",
        "whether an error leaves the claim, deletes it if still its own, deletes any unfinished "
        "claim (as a blocked request then does too), or is stored and replayed",
        {
            "keep": "leave the claim in place when the handler throws",
            "release": "on an error, delete the claim only if this request still owns it",
            "release-any": "delete any unfinished claim on an error or a refusal",
            "store": "store an error as the result, and replay it",
        },
    )
    transaction: str = _switch(
        "none",
        "what a crash or an error rolls back; needs `reserve`, and no recovery",
        {
            "none": "commit the claim by itself, before the effect",
            "record": "write the claim in a transaction that a failure rolls back",
            "record-and-effect": "commit the record and the effect in one transaction",
        },
    )
    busy: str = _switch(
        "refuse",
        "whether a request that meets a live claim is refused, held, or told that the work is done",
        {
            "refuse": "answer 'in progress' while the first request runs",
            "wait": "hold a repeat until the first request has ended",
            "acknowledge": "acknowledge a repeat while the first request runs",
        },
    )
    provider_key: str = _switch(
        "none",
        "whether the effect carries the key to a provider that ignores repeats",
        {
            "none": "send the provider no key",
            "lasting": "pass the key on to the provider, which must keep it for good",
            "expiring": "pass the key on to the provider, even if it keeps it for a time",
        },
    )
    stores: int = declared(
        Count(1, MAX_STORES), 1, "separate sets of records, any of which a request may reach"
    )

    def switches(self) -> dict[str, str | int]:
        return {switch: getattr(self, switch) for switch in SWITCHES}

    def unmet_need(self) -> str | None:
        """Why these switches cannot go together, if they cannot."""
        for switch, plain in (
            ("recovery", "none"),
            ("admission", "atomic"),
            ("transaction", "none"),
        ):
            value = getattr(self, switch)
            if value != plain and self.reserve == "no":
                return f"{switch}={value} needs reserve=yes; set that, or {switch}={plain}"
        if self.fencing == "yes" and self.recovery == "none":
            return "fencing=yes needs recovery=takeover or reconcile; set one, or fencing=no"
        if self.transaction != "none" and self.recovery != "none":
            return (
                f"transaction={self.transaction} leaves no claim to recover; "
                "set recovery=none, or transaction=none"
            )
        return None


SWITCHES = tuple(own.name for own in declarations(Design))
_CHOSEN = {own.name: own.kind for own in declarations(Design) if isinstance(own.kind, Switch)}
CHOICES = {name: kind.values for name, kind in _CHOSEN.items()}
# How records are filed, claimed and recovered. Every combination of these is searched.
CORE_SWITCHES = {name: CHOICES[name] for name in SWITCHES[: SWITCHES.index("admission")]}


def what_to_build(switch: str, value: str | int) -> str:
    if switch == "stores":
        return "give every node the same store of records"
    return _CHOSEN[switch].builds[CHOICES[switch].index(str(value))]


_LEDGER = Design(identity="operation")
NAMED = {
    "cache": Design(reserve="no", expires="yes"),
    "ledger": _LEDGER,
    "lease": replace(_LEDGER, recovery="takeover"),
    "reconcile": replace(_LEDGER, recovery="reconcile"),
    "fenced": replace(_LEDGER, recovery="reconcile", fencing="yes"),
    "seen-set": Design(check_fingerprint="no", expires="yes", busy="acknowledge"),
    "redis-lock": Design(expires="yes", recovery="takeover", on_error="release"),
    "check-then-insert": Design(admission="read-then-write"),
    "stored-errors": Design(expires="yes", on_error="store"),
    "unique-row": Design(transaction="record-and-effect", busy="wait"),
    "unique-row-outside-call": Design(transaction="record", busy="wait"),
    "forwarded-key": Design(recovery="takeover", on_error="release", provider_key="lasting"),
}
LOOKS_LIKE = {
    "cache": "Middleware that stores the response once the handler has returned.",
    "ledger": "A lasting row for each business operation, written before the work.",
    "lease": "A row for each operation, which is taken over if it stays unfinished too long.",
    "reconcile": "A lease that looks for the effect before it takes over.",
    "fenced": "A lease that looks for the effect, and stops a worker that has lost its claim.",
    "seen-set": "A consumer that sets the message's ID if absent, and else skips it.",
    "redis-lock": "A lock with an expiry (SET NX), deleted when the handler throws.",
    "check-then-insert": "SELECT the key, and INSERT it if absent, with no unique index.",
    "stored-errors": "A key table that keeps and replays the first result, errors too.",
    "unique-row": "A unique key in the same transaction as the effect.",
    "unique-row-outside-call": "A unique key in a transaction, around a call to another system.",
    "forwarded-key": "A lock, with the key passed on to a provider that ignores repeats.",
}


def core_designs() -> list[Design]:
    """Every workable combination of the core switches."""
    combinations = (
        dict(zip(CORE_SWITCHES, values, strict=True)) for values in product(*CORE_SWITCHES.values())
    )
    designs = (changed(Design(), switches) for switches in combinations)
    return [design for design in designs if not design.unmet_need()]


def changed(design: Design, switches: Mapping[str, Any]) -> Design:
    return replace(design, **switches)


def name_of(design: Design) -> str | None:
    return next((name for name, named in NAMED.items() if named == design), None)
