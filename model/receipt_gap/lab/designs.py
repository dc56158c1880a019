"""Idempotency designs, as switches. The lab, the service model and the probe share them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal

from receipt_gap.fields import Checked, Choice, Count, declarations, declared

MAX_STORES = 1000


@dataclass(frozen=True)
class Design(Checked):
    """What a receiver does with an idempotency key."""

    identity: Literal["key", "operation"] = declared(
        Choice(), "key", "what a record is filed under"
    )
    scope: Literal["principal", "global"] = declared(
        Choice(),
        "principal",
        "whether each caller (*principal*) has its own records",
    )
    reserve: Literal["yes", "no"] = declared(
        Choice(), "yes", "whether a request claims the record before its effect"
    )
    check_fingerprint: Literal["yes", "no"] = declared(
        Choice(),
        "yes",
        "whether another operation, destination, amount or asset is refused",
    )
    expires: Literal["yes", "no"] = declared(
        Choice(), "no", "whether a completed record can be deleted"
    )
    recovery: Literal["none", "takeover", "reconcile"] = declared(
        Choice(),
        "none",
        "what an arrival does with a claim whose lease has run out; needs `reserve`",
    )
    fencing: Literal["yes", "no"] = declared(
        Choice(),
        "no",
        "whether only the claim's present owner may act; needs a recovery",
    )
    admission: Literal["atomic", "read-then-write"] = declared(
        Choice(),
        "atomic",
        "whether checking and claiming are one step or two; two need `reserve`",
    )
    on_error: Literal["keep", "release", "release-any", "store"] = declared(
        Choice(),
        "keep",
        "whether an error leaves the claim, deletes it if still its own, deletes any unfinished "
        "claim (as a blocked request then does too), or is stored and replayed",
    )
    transaction: Literal["none", "record", "record-and-effect"] = declared(
        Choice(),
        "none",
        "what a crash or an error rolls back; needs `reserve`, and no recovery",
    )
    busy: Literal["refuse", "wait", "acknowledge"] = declared(
        Choice(),
        "refuse",
        "whether a request that meets a live claim is refused, held, or told that the work is done",
    )
    provider_key: Literal["none", "lasting", "expiring"] = declared(
        Choice(),
        "none",
        "whether the effect carries the key to a provider that ignores repeats",
    )
    stores: int = declared(
        Count(1, MAX_STORES), 1, "separate sets of records, any of which a request may reach"
    )

    def switches(self) -> dict[str, str | int]:
        """Return the value of every switch."""
        return {switch: getattr(self, switch) for switch in SWITCHES}

    def unmet_need(self) -> str | None:
        """Return the error message for switches that cannot go together, or None."""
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


SWITCHES = tuple(switch.name for switch in declarations(Design))
CHOICES = {
    switch.name: switch.kind.values
    for switch in declarations(Design)
    if isinstance(switch.kind, Choice)
}
# How records are filed, claimed and recovered. Every combination of these is searched.
CORE_SWITCHES = {name: CHOICES[name] for name in SWITCHES[: SWITCHES.index("admission")]}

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


def core_designs() -> list[Design]:
    """Return every workable combination of the core switches."""
    combinations = (
        dict(zip(CORE_SWITCHES, values, strict=True)) for values in product(*CORE_SWITCHES.values())
    )
    designs = (changed(Design(), switches) for switches in combinations)
    return [design for design in designs if not design.unmet_need()]


def changed(design: Design, switches: Mapping[str, Any]) -> Design:
    """Return the design with some switches set to other values."""
    return replace(design, **switches)


def name_of(design: Design) -> str | None:
    """Return the design's name, if it is one of the named designs."""
    return next((name for name, named in NAMED.items() if named == design), None)
