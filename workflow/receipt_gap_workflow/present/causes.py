"""Why jobs were harmed, in words."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from receipt_gap.service.engine.causes import FAULTS, GAPS
from receipt_gap.service.graph import AFTER_EFFECT, BEFORE_EFFECT
from receipt_gap_workflow.harms import HARMS, Harm
from receipt_gap_workflow.stats.summary import CauseSummary
from receipt_gap_workflow.study.settings import with_services
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.text import first_few, listed

_MAIN_SHARE, _MOST_PER_HARM, _MOST_EFFECTS_NAMED = 0.1, 3, 3
# Each gap in which an undo went wrong, and the measure of the missed jobs that it leaves.
_BAD_UNDOS = {
    "undone": "lost",
    "undo-failed": "partial",
    "after-undo": "partial",
    "no-undo": "partial",
}
_AFTER_SHORT_STEP = {"": "", BEFORE_EFFECT: " before its effect", AFTER_EFFECT: " after its effect"}


class SharedCause(NamedTuple):
    """One fault at one place, with all that it did of one harm, to any effect."""

    harm: Harm
    rows: tuple[CauseSummary, ...]  # the commonest first
    shares: dict[str, float]  # of this harm, for each effect that suffered it from any cause

    @property
    def bad_undo(self) -> str | None:
        """If an undo went wrong, the kind of missed job that this leaves: "lost" or "partial"."""
        return _BAD_UNDOS.get(self.rows[0].gap)

    @property
    def share_words(self) -> str:
        """Its share, such as "90% of duplicates for charge, and 40% for email"."""
        percents = {effect: _whole_percent(share) for effect, share in self.shares.items()}
        least, most = (_whole_percent(end(self.shares.values())) for end in (min, max))
        if least == most:
            return f"{most} of {self.harm.plural}"
        if len(set(percents.values())) > _MOST_EFFECTS_NAMED:
            return f"{least} to {most} of {self.harm.plural}, depending on the effect"
        effects_by_percent = defaultdict(list)
        for row in sorted(self.rows, key=attrgetter("share"), reverse=True):
            effects_by_percent[percents[row.effect]].append(row.effect)
        (largest, effects), *others = effects_by_percent.items()
        parts = [f"{largest} of {self.harm.plural} for {_some_of(effects)}"]
        parts += [f"{percent} for {_some_of(effects)}" for percent, effects in others]
        return ", and ".join(parts)


def _whole_percent(share: float) -> str:
    """Round a share, but never so that a cause that did harm reads as 0%."""
    return "under 1%" if 0 < share <= 0.005 else f"{share:.0%}"


def _some_of(effects: Sequence[str]) -> str:
    return listed(first_few(effects, _MOST_EFFECTS_NAMED))


def _shared_causes(harm: Harm, causes: Sequence[CauseSummary]) -> list[SharedCause]:
    """Group one harm's rows by their fault and its place, with the commonest group first.

    A group has one gap for each effect, so that its words are true of all that it counts.
    """
    groups: defaultdict[tuple[str, str, str, int], list[CauseSummary]] = defaultdict(list)
    gaps_seen = Counter[tuple[str, str, str, str]]()
    for cause in causes:
        origin = (cause.fault, cause.service, cause.step)
        groups[*origin, gaps_seen[*origin, cause.effect]].append(cause)
        gaps_seen[*origin, cause.effect] += 1
    no_share = dict.fromkeys((cause.effect for cause in causes), 0.0)
    return [
        SharedCause(harm, tuple(rows), no_share | {row.effect: row.share for row in rows})
        for rows in sorted(groups.values(), key=lambda rows: -rows[0].times)
    ]


def main_causes(causes: Sequence[CauseSummary]) -> list[SharedCause]:
    """Pick each harm's commonest cause, and the next two that have a large share of some effect.

    The commonest cause of each kind of bad undo is added to those. A harm that leaves every effect
    right is included only if there is no other.
    """
    candidates = [cause for cause in causes if HARMS[cause.harm].harms_an_effect] or causes
    main = []
    for harm in HARMS.values():
        shared = _shared_causes(harm, [cause for cause in candidates if cause.harm == harm.name])
        large = [cause for cause in shared[1:] if max(cause.shares.values()) >= _MAIN_SHARE]
        chosen = (shared[:1] + large)[:_MOST_PER_HARM]
        # Most jobs that a saga misses are cleanly undone, and would hide the few that are not.
        commonest = {cause.bad_undo: cause for cause in reversed(shared) if cause.bad_undo}
        main += [cause for cause in shared if cause in chosen or cause in commonest.values()]
    return main


def cause_words(*rows: CauseSummary) -> str:
    """Say what went wrong and where, and why that did harm. The rows share a fault and a place."""
    first = rows[0]
    after = _AFTER_SHORT_STEP.get(first.step, f" after step {first.step}")
    during = "" if first.step in _AFTER_SHORT_STEP else f" in step {first.step}"
    fault = FAULTS[first.fault].format(service=first.service, after=after, during=during)
    effects_by_gap = defaultdict(list)
    for row in rows:
        effects_by_gap[GAPS[row.gap].format(answer=row.answer)].append(row.effect)
    gaps = (
        gap if effects in ([""], ["effect"]) else f"{gap} ({_some_of(effects)})"
        for gap, effects in effects_by_gap.items()
    )
    return f"{fault}, and {'; '.join(gaps)}"


def unused_key_notes(study: Study) -> list[str]:
    """Warn if a policy sends a key to a graph of services in which none would look at it."""
    has_unused_key = any(
        any(service.steps for service in case.setting.services)
        and not any(service.design for service in case.setting.services)
        and with_services(case).policy.key_depth is not None
        for case in study.cases
    )
    note = "A key stops no repeat where no service has a `design`, such as `design: unique-row`."
    return [note] if has_unused_key else []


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
