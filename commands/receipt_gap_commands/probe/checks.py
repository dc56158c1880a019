"""The checks. Each runs its trials, and raises Trouble if they could not have shown a fault."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from receipt_gap_commands.probe import crashing, failing, racing, repeating
from receipt_gap_commands.probe.session import Outcome, Session
from receipt_gap_commands.probe.stand_in import listening
from receipt_gap_commands.probe.target import Target, Variant
from receipt_gap_commands.probe.wire import Trouble
from receipt_gap_workflow import progress
from receipt_gap_workflow.units import rough_duration

_LONGEST_UNASKED_WAIT = 600


class Check(NamedTuple):
    does: str
    run: Callable[[Session], None]


CHECKS = {
    "retry": Check("repeats a finished request", repeating.retry),
    "overlap": Check("sends copies until the first has ended", racing.overlap),
    "hangup": Check("hangs up, then retries", failing.hangup),
    "error": Check("makes it fail, then retries", failing.error),
    "crash": Check("kills the service, then retries", crashing.crash),
    "changed": Check(
        "reuses the key with another body",
        partial(repeating.reuse_key, variant=Variant(changed=True)),
    ),
    "other": Check(
        "reuses the key as another caller",
        partial(repeating.reuse_key, variant=Variant(principal=1)),
    ),
    "near-keys": Check("uses keys that differ in one place", repeating.near_keys),
    "expiry": Check("retries just inside the window", repeating.expiry),
    "new-key": Check("repeats it under a new key", repeating.new_key),
}


def unmet_need(target: Target, name: str) -> str:
    needs = {
        "hangup": (target.urls, "a `url`"),
        "error": (target.failing or target.provider, "`fail_after_effect` or a `provider`"),
        "crash": (target.restart, "a `restart` command"),
        "changed": (target.changed_body is not None, "`changed`"),
        "other": (target.principals[1:], "two `principals`"),
        "expiry": (target.retention, "`retention`"),
        "new-key": (target.sends_key, "a {key} in the request"),
    }
    is_given, need = needs.get(name, (True, ""))
    if not is_given:
        return need
    if name in (target.named_checks or ()):
        return ""
    if target.named_checks or name == "new-key":
        return "being named in `checks`"
    wait = repeating.expiry_wait(target.retention or 0)
    if name == "expiry" and wait > _LONGEST_UNASKED_WAIT:
        return f"being named in `checks`, since it waits {rough_duration(wait)}"
    return ""


def run_checks(target: Target) -> tuple[dict[str, Outcome], Session]:
    """Raises Trouble if a lone request does not have exactly one effect."""
    outcomes = {name: Outcome(needs=unmet_need(target, name)) for name in CHECKS}
    names = sorted((n for n in CHECKS if not outcomes[n].needs), key=lambda name: name == "crash")
    with ExitStack() as stack:
        if provider := target.provider:
            stack.enter_context(listening(provider.stand_in, provider.handle, provider.others))
        session = Session(target)
        for done, name in enumerate(names):
            progress.report(done, len(names) + 1)
            if name == "crash":
                session.watch()  # a restart could lose effects that are yet to land
            session.outcome = outcomes[name]
            try:
                CHECKS[name].run(session)
            except Trouble as trouble:
                session.outcome.doubt = str(trouble)
        session.watch()
    if names and session.counts_by_operation and session.lone.violations:
        outcomes[names[0]].trials.append(session.lone)
    return outcomes, session
