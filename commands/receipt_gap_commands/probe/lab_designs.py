"""Comparing what a probe saw with the lab: which designs fit it, and what would fix them.

This is the only module of the probe that uses the lab.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from receipt_gap.lab.designs import NAMED, Design, changed
from receipt_gap.lab.repairs import Repair, changes_of, smallest_fixes
from receipt_gap.lab.scenario import USUAL
from receipt_gap.lab.search import Fault, Situation, search, situation_of
from receipt_gap_commands.probe.verdicts import CheckName, Violation
from receipt_gap_workflow.lab_wording import repair_words

# The violations of each check that held or was violated.
Observations = Mapping[CheckName, Collection[Violation]]


def _two_requests(second: str, *faults: Fault, overlap: bool = False) -> Situation:
    return Situation((USUAL["first"], USUAL[second]), faults, overlap=overlap)


# What each check does, in the lab's terms. A server may cancel work when its caller hangs up.
_SITUATIONS: dict[CheckName, Situation] = {
    "retry": _two_requests("retry"),
    "changed": _two_requests("changed"),
    "other": _two_requests("other"),
    "new-key": _two_requests("new_key"),
    "error": _two_requests("retry", "fail"),
    "crash": _two_requests("retry", "lose"),
    "expiry": _two_requests("retry", "expire"),
    "overlap": _two_requests("retry", overlap=True),
    "hangup": _two_requests("retry", "lose", "fail", overlap=True),
}
# These checks may never trigger their fault, so a pass rules no design out.
_MAY_MISS_FAULT = ("expiry", "hangup")
# These are the ways in which a named design may be changed to fit.
_VARIED_SWITCHES: dict[str, tuple[str | int, ...]] = {
    "scope": ("global",),
    "check_fingerprint": ("no", "yes"),
    "identity": ("key", "operation"),
    "on_error": ("keep", "release", "store"),
    "expires": ("yes",),
    "stores": (2,),
}
_MAX_CHANGES = 3


class Candidate(NamedTuple):
    """One of the lab's named designs, perhaps with some switches changed."""

    like: str
    changes: Repair

    @property
    def design(self) -> Design:
        """The named design with the changes applied."""
        return changed(NAMED[self.like], self.changes)

    def as_json(self) -> str | Repair:
        """Return the candidate in the form that a study's `receiver.design` takes."""
        return {"like": self.like, **self.changes} if self.changes else self.like

    def __str__(self) -> str:
        changes = "".join(f", {switch}: {value}" for switch, value in self.changes.items())
        return f"{{like: {self.like}{changes}}}" if changes else self.like


def fitting_designs(observed: Observations, may_roll_back: bool = True) -> list[Candidate]:
    """Return the designs that explain every observation, with the fewest changes to a named one.

    Without `may_roll_back`, designs that put the effect in a transaction are left out.
    """
    checks = [check for check in _SITUATIONS if check in observed]
    if not checks:
        return []
    for change_count in range(_MAX_CHANGES + 1):
        fitting = {}  # Two candidates may be the same design, which is then listed once.
        for candidate in _candidates(change_count):
            design = candidate.design
            if design.transaction == "record-and-effect" and not may_roll_back:
                continue
            if all(_explains(design, check, observed[check]) for check in checks):
                fitting[design] = candidate
        if fitting:
            return list(fitting.values())
    return []


def lab_fixes(
    check: CheckName, violations: Collection[Violation], candidates: Sequence[Candidate]
) -> dict[str, list[Candidate]]:
    """Return the lab's smallest fixes for a violated check, each with the candidates it fixes."""
    # A key that the provider forgets passes a single threat, but is poor advice.
    useless_provider_keys = ["expiring"]
    if Violation.DUPLICATE not in violations:
        useless_provider_keys.append("lasting")  # No provider key frees a claim.
    fixed_by: dict[str, list[Candidate]] = {}
    for candidate in candidates:
        threat = check
        if check == "hangup":  # The lab has no such threat, and a hang-up acts as one of these.
            threat = "overlap" if _possible_violations(candidate.design, "overlap") else "crash"
        for repair, _ in smallest_fixes(candidate.design, [situation_of([threat])]):
            if repair and repair.get("provider_key") not in useless_provider_keys:
                fixed_by.setdefault(", and ".join(repair_words(repair)), []).append(candidate)
    return fixed_by


def _candidates(change_count: int) -> Iterator[Candidate]:
    for name, design in NAMED.items():
        for changes in changes_of(design, _VARIED_SWITCHES, change_count):
            yield Candidate(name, changes)


@cache
def _possible_violations(design: Design, check: CheckName) -> frozenset[str]:
    return frozenset(search(design, _SITUATIONS[check]).violations)


def _explains(design: Design, check: CheckName, violations: Collection[Violation]) -> bool:
    """Return whether a service with this design could have given a check this result."""
    if violations:
        return _possible_violations(design, check).issuperset(violations)
    if check in _MAY_MISS_FAULT:
        return True
    # The lab's error may come before the effect, where the probe may not have tried one.
    excused = {Violation.LOST_WORK} if check == "error" else set()
    return _possible_violations(design, check) <= excused
