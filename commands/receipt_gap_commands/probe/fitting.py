"""Holding what a probe saw against the lab: which designs fit it, and what would fix them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from receipt_gap.lab.designs import NAMED, Design, changed
from receipt_gap.lab.repairs import Repair, changes_of, repair_words, smallest_fixes
from receipt_gap.lab.requests import USUAL
from receipt_gap.lab.search import Situation, search
from receipt_gap.lab.threats import situation_of

Seen = Mapping[str, Collection[str]]  # by each check that came to a verdict: its violations


def _in_turn(second: str, *faults: str) -> Situation:
    return Situation((USUAL["first"], USUAL[second]), faults, overlap=False)


# What each check does, in the lab's terms. A server may cancel work when its caller hangs up.
SITUATIONS = {
    "retry": _in_turn("retry"),
    "changed": _in_turn("changed"),
    "other": _in_turn("other"),
    "new-key": _in_turn("new_key"),
    "error": _in_turn("retry", "fail"),
    "crash": _in_turn("retry", "lose"),
    "expiry": _in_turn("retry", "expire"),
    "overlap": _in_turn("retry")._replace(overlap=True),
    "hangup": _in_turn("retry", "lose", "fail")._replace(overlap=True),
}
# These may not meet the fault at all, so a pass rules no design out.
_MAY_MISS = ("expiry", "hangup")
_OPEN_SWITCHES: dict[str, tuple[str | int, ...]] = {
    "scope": ("global",),
    "check_fingerprint": ("no", "yes"),
    "identity": ("key", "operation"),
    "on_error": ("keep", "release", "store"),
    "expires": ("yes",),
    "stores": (2,),
}
_MOST_CHANGES, _MOST_FIXES = 3, 5


class Fit(NamedTuple):
    like: str
    changes: Repair

    @property
    def design(self) -> Design:
        return changed(NAMED[self.like], self.changes)

    @property
    def written(self) -> str | Repair:
        """As a study's `receiver.design` takes it."""
        return {"like": self.like, **self.changes} if self.changes else self.like

    def __str__(self) -> str:
        changes = "".join(f", {switch}: {value}" for switch, value in self.changes.items())
        return f"{{like: {self.like}{changes}}}" if changes else self.like


@cache
def lab_violations(design: Design, check: str) -> frozenset[str]:
    return frozenset(search(design, SITUATIONS[check]).violations)


def _explains(design: Design, check: str, seen: Collection[str]) -> bool:
    possible = lab_violations(design, check)
    if not seen:
        # The lab's error may come before the effect, and the probe's may not have.
        return check in _MAY_MISS or not possible - ({"lost_work"} if check == "error" else set())
    return set(seen) <= possible


def _candidates(size: int) -> Iterator[Fit]:
    for name, design in NAMED.items():
        yield from (Fit(name, changes) for changes in changes_of(design, _OPEN_SWITCHES, size))


def fitting_designs(seen: Seen, may_roll_back: bool = True) -> list[Fit]:
    """The named ones that fit or, failing those, the nearest to them."""
    checks = [check for check in SITUATIONS if check in seen]
    for size in range(_MOST_CHANGES + 1) if checks else ():
        fits = {
            fit.design: fit
            for fit in _candidates(size)
            if all(_explains(fit.design, check, seen[check]) for check in checks)
            and (may_roll_back or fit.design.transaction != "record-and-effect")
        }
        if fits:
            return list(fits.values())
    return []


def fixes(check: str, seen: Seen, fits: list[Fit]) -> list[str]:
    """Alternatives, each the lab's smallest for some design that breaks as the service did."""
    if check in ("retry", "near-keys") or "duplicate" in seen.get("retry", ()):
        return ["store each key with its answer, in one store that every node shares"]
    fits, mended = fits or fitting_designs({check: seen[check]}), defaultdict[str, list[Fit]](list)
    for fit in fits:
        threat = check
        if check == "hangup":
            threat = "overlap" if lab_violations(fit.design, "overlap") else "crash"
        for repair, _ in smallest_fixes(fit.design, [situation_of([threat])]):
            # A key that the provider forgets passes a single threat, but is no advice to give.
            # Nor does a key of any life free a claim.
            useless = ("expiring", "lasting") if "duplicate" not in seen[check] else ("expiring",)
            if repair and repair.get("provider_key") not in useless:
                mended[", and ".join(repair_words(repair))].append(fit)
    return [
        words if own == fits else f"{words} (for {', '.join(map(str, own))})"
        for words, own in sorted(mended.items(), key=lambda fix: -len(fix[1]))[:_MOST_FIXES]
    ]
