"""Choosing the fixes to suggest for each violated check, and the lab designs to name."""

from typing import NamedTuple

from receipt_gap_commands.probe.lab_designs import (
    Candidate,
    Observations,
    fitting_designs,
    lab_fixes,
)
from receipt_gap_commands.probe.session import QUOTED_KEY_HINT, CheckResult, ProbeResult
from receipt_gap_commands.probe.target import Target
from receipt_gap_commands.probe.verdicts import CheckName, Diagnosis, Verdict, Violation
from receipt_gap_workflow.units import rough_duration

_MAX_DESIGNS = 12
_MAX_LAB_FIXES = 5
_FIX_FOR_DIAGNOSIS = {
    Diagnosis.RECORDS_LOST_ON_RESTART: "keep the records in a store that survives a restart",
    Diagnosis.RACE_AT_COMPLETION: (
        "finish the record before the claim is released, read it again once a claim is won, "
        "and let only a claim's owner release it"
    ),
    Diagnosis.RECORD_OVERWRITTEN: (
        "leave the first request's record as it is when its key is reused"
    ),
    Diagnosis.KEY_TRUNCATED: "store and compare the whole key, however long it is",
}


class Advice(NamedTuple):
    """The lab designs that fit a probe's result, and alternative fixes for each violated check."""

    designs: list[Candidate]
    fixes: dict[CheckName, list[str]]
    forgets_keys: bool  # Even a plain repeat had a second effect.


def advise(result: ProbeResult) -> Advice:
    """Return the advice for a result. No design is named if any fault is one that the lab lacks."""
    target = result.target
    observed = {
        name: check.violations
        for name, check in result.checks.items()
        if check.verdict in (Verdict.HOLDS, Verdict.VIOLATED)
    }
    violated = [name for name, violations in observed.items() if violations]
    fixes = {name: _fixes_outside_lab(result.checks[name]) for name in violated}
    designs = []
    if not any(fixes.values()):
        may_roll_back = not (result.effect_outlived_error or target.provider)
        designs = fitting_designs(observed, may_roll_back)[:_MAX_DESIGNS]
    forgets_keys = Violation.DUPLICATE in observed.get("retry", [])
    for name in violated:
        if fixes[name]:
            continue
        if Violation.STUCK in observed[name]:
            fixes[name].append(_lease_fix(target))
        if name == "retry" and forgets_keys and target.may_want_quoted_key:
            fixes[name].append(QUOTED_KEY_HINT)
        if name in ("retry", "near-keys") or forgets_keys:
            fixes[name].append(
                "store each key with its answer, in one store that every node shares"
            )
        else:
            fixes[name] += _fixes_from_lab(name, observed, designs)
    return Advice(designs, fixes, forgets_keys)


def _fixes_outside_lab(check: CheckResult) -> list[str]:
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
                f"replay the first result, whose {trial.changed_identifier} was another; "
                "if that may differ, list the fields that may not in `same`"
            )
    return fixes


def _lease_fix(target: Target) -> str:
    return (
        "give each claim a lease, or a shorter lease, so that it lapses within `patience` "
        f"({rough_duration(target.patience)}); to keep a longer one, raise "
        "`patience`, and see what a retry does once it has lapsed"
    )


def _fixes_from_lab(name: CheckName, observed: Observations, designs: list[Candidate]) -> list[str]:
    """Return the fixes that mend the most designs. Each names its designs, unless it mends all."""
    # If no design explains every check, use those that explain this one.
    designs = designs or fitting_designs({name: observed[name]})
    fixed_by = lab_fixes(name, observed[name], designs)
    widest_first = sorted(fixed_by, key=lambda fix: len(fixed_by[fix]), reverse=True)
    return [
        fix if fixed_by[fix] == designs else f"{fix} (for {', '.join(map(str, fixed_by[fix]))})"
        for fix in widest_first[:_MAX_LAB_FIXES]
    ]
