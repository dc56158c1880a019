"""The table of checks, what each needs from the probe file, and the loop that runs them."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import NamedTuple
from wsgiref.types import WSGIApplication

from receipt_gap_commands.probe.checks import crash, failures, overlap, repeats
from receipt_gap_commands.probe.session import CheckResult, ProbeSession
from receipt_gap_commands.probe.stand_in import StandIn, listening
from receipt_gap_commands.probe.target import Target, Variant
from receipt_gap_commands.probe.verdicts import CheckName, Violation
from receipt_gap_commands.probe.wire import ProbeError
from receipt_gap_workflow import progress
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.units import rough_duration

_LONGEST_UNASKED_WAIT = 600
REDELIVERY_HINT = "`patience` must exceed the time that the queue takes to deliver a job again"

Listener = Callable[[StandIn, WSGIApplication], AbstractContextManager[object]]


class Check(NamedTuple):
    """A check. It runs its trials, and raises ProbeError if they could not have shown a fault."""

    description: str
    run: Callable[[ProbeSession], None]


CHECKS: dict[CheckName, Check] = {
    "retry": Check("repeats a finished request", repeats.check_retry),
    "overlap": Check("sends copies until the first has ended", overlap.check_overlap),
    "hangup": Check("hangs up, then retries", failures.check_hangup),
    "error": Check("makes it fail, then retries", failures.check_error),
    "crash": Check("kills the service, then retries", crash.check_crash),
    "changed": Check(
        "reuses the key with another body",
        partial(repeats.check_reused_key, variant=Variant(changed_body=True)),
    ),
    "other": Check(
        "reuses the key as another caller",
        partial(repeats.check_reused_key, variant=Variant(second_caller=True)),
    ),
    "near-keys": Check("uses keys that differ in one place", repeats.check_near_keys),
    "expiry": Check("retries just inside the window", repeats.check_expiry),
    "new-key": Check("repeats it under a new key", repeats.check_new_key),
}


def unmet_need(target: Target, name: CheckName) -> str:
    """Return what the probe file lacks for a check, or an empty string if the check can run."""
    match name:
        case "hangup" if not target.urls:
            return "a `url`"
        case "error" if not (target.failure_headers or target.provider):
            return "`fail_after_effect` or a `provider`"
        case "crash" if not target.restart_command:
            return "a `restart` command"
        case "changed" if target.changed_body is None:
            return "`changed`"
        case "other" if len(target.principals) < 2:
            return "two `principals`"
        case "expiry" if not target.retention:
            return "`retention`"
        case "new-key" if not target.sends_key:
            return "a {key} in the request"
    if name in target.named_checks:
        return ""
    if target.named_checks or name == "new-key":
        return "being named in `checks`"
    wait = repeats.expiry_wait(target.retention or 0)
    if name == "expiry" and wait > _LONGEST_UNASKED_WAIT:
        return f"being named in `checks`, since it waits {rough_duration(wait)}"
    return ""


def require_named_checks(target: Target) -> None:
    """Raise InputError if a check was asked for and cannot run, as skipping it would pass."""
    for name in target.named_checks:
        if need := unmet_need(target, name):
            raise InputError(f"the check `{name}` needs {need}; give that, or leave the check out")


def run_checks(target: Target, listen: Listener = listening) -> ProbeSession:
    """Run every check that the target allows, and return the session with their results.

    This raises ProbeError if the stand-in cannot listen, or if a lone request does not succeed
    with exactly one effect. `listen` serves the target's provider while the checks run.
    """
    require_named_checks(target)
    results = {name: CheckResult(unmet_need=unmet_need(target, name)) for name in CHECKS}
    names = [name for name, result in results.items() if not result.unmet_need]
    names.sort(key=lambda name: name == "crash")  # It goes last, since it disturbs the service.
    with ExitStack() as stack:
        if provider := target.provider:
            stack.enter_context(listen(provider.stand_in, provider.application))
        session = ProbeSession(target, results)
        for done, name in enumerate(names):
            progress.report(done, len(names) + 1)
            if name == "crash":
                session.settle(target.patience)  # A restart could lose effects yet to land.
            session.result = results[name]
            try:
                CHECKS[name].run(session)
            except ProbeError as error:
                session.result.doubt = str(error)
        session.settle(target.patience)
    if session.counts_by_operation and session.baseline.violations:
        # The baseline belongs to no check, so the first check reports its late duplicate.
        results[names[0]].trials.append(session.baseline)
    if session.is_asynchronous and not target.states_patience:
        _doubt_lost_work(results["error"])
        _doubt_lost_work(results["crash"])
    return session


def _doubt_lost_work(result: CheckResult) -> None:
    """Make lost work inconclusive, since the job may yet be redelivered, perhaps in an hour."""
    for trial in result.trials:
        if Violation.LOST_WORK in trial.violations:
            trial.promised_effects = 0
            result.doubt = (
                f"no effect came in the {rough_duration(trial.watched_seconds)} that the probe "
                f"waited, so the job is lost or is yet to be redelivered; {REDELIVERY_HINT}"
            )
