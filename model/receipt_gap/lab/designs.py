"""Idempotency designs, as switches. The lab, the service model and the probe share them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

_YES_NO = ("yes", "no")
# How records are filed, claimed and recovered. Every combination of these is searched.
CORE_SWITCHES = {
    "identity": ("key", "operation"),
    "scope": ("principal", "global"),
    "reserve": _YES_NO,
    "check_fingerprint": _YES_NO,
    "expires": _YES_NO,
    "recovery": ("none", "takeover", "reconcile"),
    "fencing": _YES_NO,
}
CHOICES = CORE_SWITCHES | {
    "admission": ("atomic", "read-then-write"),
    "on_error": ("keep", "release", "release-any", "store"),
    "transaction": ("none", "record", "record-and-effect"),
    "busy": ("refuse", "wait", "acknowledge"),
    "provider_key": ("none", "lasting", "expiring"),
}
SWITCHES = (*CHOICES, "stores")
MAX_STORES = 1000


@dataclass(frozen=True)
class Design:
    identity: str = "key"
    scope: str = "principal"
    reserve: str = "yes"
    check_fingerprint: str = "yes"
    expires: str = "no"
    recovery: str = "none"
    fencing: str = "no"
    admission: str = "atomic"
    on_error: str = "keep"
    transaction: str = "none"
    busy: str = "refuse"
    provider_key: str = "none"
    stores: int = 1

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
    "lease": "A ledger whose unfinished rows time out, and are then taken over.",
    "reconcile": "A lease that looks for the effect before it takes over.",
    "fenced": "Reconciling, where a worker that has lost its claim cannot act.",
    "seen-set": "A consumer that sets the message's ID if absent, and else skips it.",
    "redis-lock": "SET NX with an expiry, deleted when the handler throws.",
    "check-then-insert": "SELECT the key, and INSERT it if absent, with no unique index.",
    "stored-errors": "A key table that keeps and replays the first result, errors too.",
    "unique-row": "A unique key in the same transaction as the effect.",
    "unique-row-outside-call": "That transaction, around a call to another system.",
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
