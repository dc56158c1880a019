"""The fewest changes that keep a system's effects from being broken."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

from receipt_gap.lab.designs import CHOICES, NAMED, Design, changed
from receipt_gap.lab.machine import CheckedHarm
from receipt_gap.lab.repairs import Cost
from receipt_gap.lab.systems import (
    NEW_KEY,
    NO_REPEATS,
    SAME_KEY,
    Act,
    Handler,
    Route,
    System,
    broken,
    judge,
)

_MOST_CHANGES = 3  # for one effect and property
_MOST_TRIED = 4000
_MOST_FIXES = 6
_SWITCHES = ("transaction", "identity", "reserve", "recovery", "fencing", "on_error", "busy")
_COSTS: dict[tuple[str, str | int], Cost] = {
    ("on_error", "store"): "error-is-final",
    ("on_error", "keep"): "error-blocks-retries",
    ("outbox", "yes"): "result-is-unheard",
}


class Change(NamedTuple):
    """One change to the policy or to a service."""

    service: str  # empty for the policy
    what: str  # key, outbox, checkpoint, design, retention, or a switch
    value: str | int
    callee: str = ""


class SystemFix(NamedTuple):
    """Some changes, and what they give up."""

    changes: tuple[Change, ...]
    costs: list[Cost]


def applied(system: System, changes: Collection[Change]) -> System:
    """Return the system with the changes made."""
    entry, handlers = system.entry, dict(system.handlers)
    for change in changes:
        if change.service:
            handlers[change.service] = _changed(handlers[change.service], change)
        else:
            entry = _keyed(entry, str(change.value))
    return system._replace(entry=entry, handlers=handlers)


def _keyed(route: Route, key: str) -> Route:
    return replace(route, key=key, repeats=SAME_KEY if route.repeats else NO_REPEATS)


def _changed(handler: Handler, change: Change) -> Handler:
    _, what, value, callee = change
    acts = list(handler.acts)
    calls = [act for act in acts if act.route and act.name == callee]
    if what == "key":
        keyed = {
            act: replace(act, route=act.route and _keyed(act.route, str(value))) for act in calls
        }
        acts = [keyed.get(act, act) for act in acts]
    elif what == "outbox":
        acts = [act for act in acts if act not in calls]
        commit = [act.kind for act in acts].index("commit")
        acts[commit:commit] = [_relayed(act) for act in calls]
    elif what == "checkpoint":
        acts = []
        for act in handler.acts:
            acts.append(act)
            if act.kind in ("effect", "call"):
                acts.append(Act("checkpoint"))
    elif what == "design":
        return replace(handler, design=NAMED[str(value)])
    elif what == "retention":
        return replace(handler, threats=handler.threats - {"expiry"})
    else:
        return replace(handler, design=changed(handler.design or Design(), {what: value}))
    return replace(handler, acts=tuple(acts))


def _relayed(call: Act) -> Act:
    """A relay retries until it hears of a success."""
    assert call.route
    repeat = NEW_KEY if call.route.key == "per-attempt" else SAME_KEY
    route = replace(call.route, repeats=call.route.repeats | repeat, may_give_up=False)
    return replace(call, kind="outbox", route=route, continues_if_failed=False)


def _candidates(system: System, effect: str, keep: Collection[str]) -> Iterator[Change]:
    """Yield the changes on the ways to an effect, with those that are least to build first."""
    paths = [finding.path for finding in judge(system) if finding.effect == effect]
    on_the_way = dict.fromkeys(name for path in paths for name in reversed(path))
    if system.entry.key != "per-operation":
        yield Change("", "key", "per-operation")
    for name in on_the_way:
        for act in system.handlers[name].acts:
            if act.route and act.name in on_the_way:
                keys = (key for key in ("forwarded", "per-operation") if key != act.route.key)
                yield from (Change(name, "key", key, act.name) for key in keys)
            if act.kind == "call":
                yield Change(name, "outbox", "yes", act.name)
    for name in on_the_way:
        handler, design = system.handlers[name], system.handlers[name].design
        if not design:
            yield Change(name, "design", "unique-row")
            continue
        if "expiry" in handler.threats:
            yield Change(name, "retention", "forever")
        if handler.has_steps:
            yield Change(name, "checkpoint", "yes")
        options: dict[str, tuple[str | int, ...]] = {name: CHOICES[name] for name in _SWITCHES}
        options |= {"stores": (1,), "provider_key": () if handler.has_steps else ("lasting",)}
        for switch, values in options.items():
            others = (v for v in values if v != getattr(design, switch) and switch not in keep)
            yield from (Change(name, switch, value) for value in others)


def _is_workable(system: System) -> bool:
    for handler in system.handlers.values():
        notes = any(act.kind == "checkpoint" for act in handler.acts)
        if handler.design and (
            handler.design.unmet_need() or (notes and handler.design.reserve == "no")
        ):
            return False
    return True


def smallest_for(
    system: System, harm: tuple[str, CheckedHarm], keep: Collection[str] = ()
) -> list[SystemFix]:
    """Return the smallest fixes of one harm that add no other. Those with no cost come first."""
    before, fixes = broken(system) - {harm}, list[SystemFix]()
    candidates, tried = [c for c in _candidates(system, harm[0], keep) if c.what not in keep], 0
    for size in range(1, _MOST_CHANGES + 1):
        for changes in combinations(dict.fromkeys(candidates), size):
            is_distinct = len({change._replace(value="") for change in changes}) == size
            if is_distinct and _is_workable(after := applied(system, changes)):
                if broken(after) <= before:
                    fixes.append(SystemFix(changes, _given_up(changes)))
                if (tried := tried + 1) > _MOST_TRIED:
                    break
        if any(not fix.costs for fix in fixes):
            break
    return sorted(fixes, key=lambda fix: (bool(fix.costs), len(fix.changes)))


def _given_up(changes: Collection[Change]) -> list[Cost]:
    settings = ((change.what, change.value) for change in changes)
    return [_COSTS[setting] for setting in settings if setting in _COSTS]


def smallest_fixes(system: System, keep: Collection[str] = ()) -> list[SystemFix]:
    """Return fixes that each mend one harm after another, until no harm is left."""

    def harms(of: System) -> list[tuple[str, CheckedHarm]]:
        return [(f.effect, harm) for f in judge(of) for harm in f.counterexamples]

    if not harms(system):
        return [SystemFix((), [])]
    fixes = []
    for first in smallest_for(system, harms(system)[0], keep)[:_MOST_FIXES]:
        changes = first.changes
        while (left := harms(mended := applied(system, changes))) and (
            more := smallest_for(mended, left[0], keep)
        ):
            changes += more[0].changes
        if not left:
            fixes.append(_pruned(system, changes))
    distinct = {frozenset(fix.changes): fix for fix in fixes}.values()
    return sorted(distinct, key=lambda fix: (bool(fix.costs), len(fix.changes)))


def _pruned(system: System, changes: tuple[Change, ...]) -> SystemFix:
    """A later change may have made an earlier one needless."""
    for change in changes:
        fewer = tuple(other for other in changes if other != change)
        if _is_workable(after := applied(system, fewer)) and not broken(after):
            changes = fewer
    return SystemFix(changes, _given_up(changes))
