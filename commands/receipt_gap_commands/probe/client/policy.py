"""Inferring a study's policy from what a client did under each fault.

A client is taken to be one retry loop, or an inner loop (such as an SDK's) inside a wrapper.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby
from math import ceil

from receipt_gap_commands.probe.client.runs import RETRY_AFTER, ClientRun
from receipt_gap_commands.retry_fitting import fit_timeout, fit_waits
from receipt_gap_workflow.text import Json


def infer_policy(runs_by_fault: Mapping[str, ClientRun]) -> Json:
    """Return a policy of one or two layers, in the form that a study's `policies` takes."""
    hung, throttled = runs_by_fault["hang"], runs_by_fault["429"]
    runs = [run for run in runs_by_fault.values() if run.calls]
    most_sends = max(len(run.calls) for run in runs)
    inner_attempts = _inner_attempts(runs, most_sends)
    outer_attempts = ceil(most_sends / inner_attempts)
    is_endless = any(run.was_stopped and run.waits for run in runs if run is not hung)
    # Retry-After may have set the waits after a 429, so those are used only as a last resort.
    unthrottled = [run for run in runs if run is not throttled] or runs
    waits = max((run.waits for run in unthrottled), key=len)

    inner = _layer(
        "unlimited" if is_endless and outer_attempts == 1 else inner_attempts,
        _retry_on(runs, inner_attempts, outer_attempts, is_inner=True),
        waits[: inner_attempts - 1],
    )
    timeouts = [
        call.ended_at - call.arrived_at
        for call in hung.calls
        if call.ended_at and call.has_disconnected
    ]
    if timeouts:
        inner["timeout"] = fit_timeout(timeouts)
    if _starts_with_retry_after(throttled.waits) and not _starts_with_retry_after(waits):
        inner["retry_after"] = "honoured"
    key = _inner_key(runs, inner_attempts, most_sends)
    if outer_attempts == 1:
        return {"name": "seen", **inner, "key": key}

    outer = _layer(
        "unlimited" if is_endless else outer_attempts,
        _retry_on(runs, outer_attempts, inner_attempts, is_inner=False),
        waits[inner_attempts - 1 :: inner_attempts],  # These follow each pass of the inner loop.
    )
    if all(run.kept_one_key for run in runs):
        outer["key"] = "per-operation"
    else:
        inner["key"] = key
    return {"name": "seen", "layers": [outer, inner]}


def _layer(attempts: int | str, retry_on: list[str], waits: Sequence[float]) -> Json:
    if attempts == 1:
        return {"attempts": 1}
    return {"attempts": attempts, "retry_on": retry_on, **fit_waits([[wait] for wait in waits])}


def _inner_attempts(runs: Sequence[ClientRun], most_sends: int) -> int:
    """Return the inner loop's attempts, which are all the sends unless a wrapper shows itself.

    A wrapper shows in a key that changes every few sends, or in a fault that only it retries.
    """
    most_under_one_key = max(len(list(sends)) for run in runs for _, sends in groupby(run.keys))
    if 1 < most_under_one_key < most_sends:
        return most_under_one_key
    # A wrapper retries at least the faults that its inner loop does, so the fewest sends are its.
    send_counts = {len(run.calls) for run in runs if not run.was_stopped}
    outer_attempts = min(send_counts - {1}, default=most_sends)
    if 1 < outer_attempts < most_sends and most_sends % outer_attempts == 0:
        return most_sends // outer_attempts
    return most_sends


def _inner_key(runs: Sequence[ClientRun], inner_attempts: int, most_sends: int) -> str:
    """Return the inner loop's `key`, as the least safe that any fault brought out."""
    if any(None in run.keys for run in runs):
        return "none"
    longest_runs = [run for run in runs if len(run.calls) == most_sends]
    if any(len(set(run.keys[:inner_attempts])) > 1 for run in longest_runs):
        return "per-attempt"
    return "per-call"


def _retry_on(
    runs: Sequence[ClientRun], attempts: int, other_loop_attempts: int, is_inner: bool
) -> list[str]:
    """Return the faults that one of the two loops retries.

    A run with exactly the other loop's attempts was retried by that loop alone. If the loops have
    equal attempts they cannot be told apart, and both are taken to retry.
    """
    retried = [run for run in runs if len(run.calls) > 1]
    if attempts != other_loop_attempts:
        retried = [run for run in retried if len(run.calls) != other_loop_attempts]
    faults: list[str] = [run.fault.retry_on for run in retried]
    # In a study, `unavailable` includes a broken connection, and is all that an outer layer sees.
    if "unavailable" in faults or not is_inner:
        faults = ["unavailable" if fault == "broken" else fault for fault in faults]
    return list(dict.fromkeys(faults))


def _starts_with_retry_after(waits: Sequence[float]) -> bool:
    return bool(waits) and 0.95 * RETRY_AFTER <= waits[0] <= 1.6 * RETRY_AFTER
