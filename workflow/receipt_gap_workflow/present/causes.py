"""Why jobs were harmed, in words, and what the lab would change to prevent it."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from receipt_gap.lab.machine import CheckedHarm
from receipt_gap.lab.system_repairs import smallest_for
from receipt_gap.lab.systems import broken
from receipt_gap.service.engine.causes import FAULTS, GAPS
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld
from receipt_gap.service.worst.graphs import Faults, WorstSystem
from receipt_gap_workflow.harms import DUPLICATE, HARMS, Harm
from receipt_gap_workflow.lab_wording import change_words, cost_words
from receipt_gap_workflow.results.replay_commands import ReplayCommands
from receipt_gap_workflow.stats.summary import CauseSummary
from receipt_gap_workflow.study.settings import Case, ServiceCase
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.text import listed

_MAIN_SHARE, _MOST_PER_HARM = 0.1, 3
_PROPERTY_OF_GAP: dict[str, CheckedHarm] = {"told-done": "lost_work", "blocked": "stuck"}
_FIX_OF_GAP = {"lost-with-worker": "none in a design; it takes a queue that keeps a running job"}


class ExplainedCause(NamedTuple):
    """A cause in words, with a fix and the commands that show a job that it harmed."""

    harm: Harm
    share: float
    words: str
    fix: str
    in_terminal: str
    in_browser: str


def main_causes(causes: Sequence[CauseSummary]) -> list[CauseSummary]:
    """Pick each harm's commonest cause, and the next two if they have a large share.

    A harm that leaves every effect right is included only if there is no other.
    """
    candidates = [cause for cause in causes if HARMS[cause.harm].fault_comes] or causes
    main = []
    for harm in HARMS:
        commonest = [cause for cause in candidates if cause.harm == harm][:_MOST_PER_HARM]
        main += commonest[:1] + [cause for cause in commonest[1:] if cause.share >= _MAIN_SHARE]
    return main


def cause_words(cause: CauseSummary) -> str:
    """Say what went wrong, and why the design let it do harm."""
    fault, timing = FAULTS[cause.fault], HARMS[cause.harm].fault_comes
    when = f" {timing} the {cause.effect}" if timing else ""
    words = f"{fault.format(after=when)}, and {GAPS[cause.gap]}"
    needs_no_name = "{after}" in fault or cause.effect in ("", "effect")
    return words if needs_no_name else f"{words} ({cause.effect})"


@lru_cache(maxsize=256)
def _fix_words(world: ServiceWorld, stack: Stack, effect: str, harm: CheckedHarm | None) -> str:
    system = WorstSystem(world, stack, Faults()).system
    if not harm or (effect, harm) not in broken(system):
        return "none in a design; it takes more attempts, more time or fewer faults"
    if not (fixes := smallest_for(system, (effect, harm))):
        return "none of three changes or fewer; try `receipt-gap lab fix --study`"
    costs = f" (but {listed(cost_words(fixes[0].costs))})" if fixes[0].costs else ""
    return "; and ".join(map(change_words, fixes[0].changes)) + costs


def explained(study: Study, case: Case, cause: CauseSummary) -> ExplainedCause:
    """Explain one cause. This searches for a fix, so use it only for causes that are shown."""
    assert isinstance(case, ServiceCase)  # the published model records no causes
    harm, (setting, stack) = HARMS[cause.harm], case
    broken_property = "duplicate" if harm is DUPLICATE else _PROPERTY_OF_GAP.get(cause.gap)
    fix = _FIX_OF_GAP.get(cause.gap) or _fix_words(
        setting.world, stack, cause.effect, broken_property
    )
    commands = ReplayCommands(study, setting)
    in_terminal = f"{commands.in_terminal(stack.name, cause.seed)} --job {cause.job}"
    in_browser = commands.in_browser(stack.name, cause.seed, cause.job)
    return ExplainedCause(harm, cause.share, cause_words(cause), fix, in_terminal, in_browser)


def hidden_key_notes(study: Study) -> list[str]:
    """Warn of each service whose design would hide a key that changes between attempts."""
    services = (service for setting in study.settings for service in setting.services)
    names = dict.fromkeys(
        service.name
        for service in services
        if service.design and service.design.identity == "operation"
    )
    return [
        f"A design of {name} files by operation, so a key that changes does no harm there, and "
        "would under any design that files by key."
        for name in names
    ]
