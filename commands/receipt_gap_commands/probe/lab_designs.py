"""Comparing what a probe saw with the lab: which of its designs fit, for `--json`.

This is the only module of the probe that uses the lab.
"""

from collections.abc import Collection
from functools import cache

from receipt_gap.lab.designs import NAMED, Design, changed
from receipt_gap.lab.repairs import Repair, changes_of
from receipt_gap.lab.scenario import USUAL
from receipt_gap.lab.search import Fault, Situation, search
from receipt_gap_commands.probe.advice import fixes_outside_lab
from receipt_gap_commands.probe.session import ProbeSession
from receipt_gap_commands.probe.verdicts import CheckName, Verdict, Violation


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
_MAX_DESIGNS = 12


def fitting_designs(session: ProbeSession) -> list[str | Repair]:
    """Return the designs that explain every verdict, with the fewest changes to a named one.

    Each is in the form that a study's `receiver.design` takes. There are none if any fault is one
    that the lab lacks.
    """
    if any(check.violations and fixes_outside_lab(check) for check in session.checks.values()):
        return []
    observed = {
        name: session.checks[name].violations
        for name in _SITUATIONS
        if session.checks[name].verdict in (Verdict.HOLDS, Verdict.VIOLATED)
    }
    if not observed:
        return []
    may_roll_back = not (session.effect_outlived_error or session.target.provider)
    for change_count in range(_MAX_CHANGES + 1):
        fitting: dict[Design, str | Repair] = {}  # A design that comes up twice is listed once.
        for name, named_design in NAMED.items():
            for changes in changes_of(named_design, _VARIED_SWITCHES, change_count):
                design = changed(named_design, changes)
                if design.transaction == "record-and-effect" and not may_roll_back:
                    continue
                if all(_explains(design, check, seen) for check, seen in observed.items()):
                    fitting[design] = {"like": name, **changes} if changes else name
        if fitting:
            return list(fitting.values())[:_MAX_DESIGNS]
    return []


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
