"""Idempotency designs, as seven switches."""

from dataclasses import dataclass, replace
from itertools import product

_YES_NO = ("yes", "no")
SWITCHES = {
    "identity": ("key", "operation"),
    "scope": ("principal", "global"),
    "reserve": _YES_NO,
    "check_fingerprint": _YES_NO,
    "expires": _YES_NO,
    "recovery": ("none", "takeover", "reconcile"),
    "fencing": _YES_NO,
}


@dataclass(frozen=True)
class Design:
    identity: str
    scope: str
    reserve: str
    check_fingerprint: str
    expires: str
    recovery: str
    fencing: str

    def unmet_need(self) -> str | None:
        """Why these switches cannot go together, if they cannot."""
        if self.recovery != "none" and self.reserve == "no":
            return f"recovery={self.recovery} needs reserve=yes; set that, or recovery=none"
        if self.fencing == "yes" and self.recovery == "none":
            return "fencing=yes needs recovery=takeover or reconcile; set one, or fencing=no"
        return None


_LEDGER = Design("operation", "principal", "yes", "yes", "no", "none", "no")
NAMED = {
    "cache": Design("key", "principal", "no", "yes", "yes", "none", "no"),
    "ledger": _LEDGER,
    "lease": replace(_LEDGER, recovery="takeover"),
    "reconcile": replace(_LEDGER, recovery="reconcile"),
    "fenced": replace(_LEDGER, recovery="reconcile", fencing="yes"),
}


def every_design() -> list[Design]:
    designs = (Design(*values) for values in product(*SWITCHES.values()))
    return [design for design in designs if not design.unmet_need()]
