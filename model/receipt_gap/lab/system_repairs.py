"""The fewest changes that keep a system's effects from being broken."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

from receipt_gap.lab.designs import CHOICES, NAMED, Design, changed, what_to_build
from receipt_gap.lab.systems import NEW, SAME, Act, Handler, Route, System, broken, judge

_MOST_CHANGES = 3  # for one effect and property
_MOST_TRIED = 4000
_MOST_FIXES = 6
_SWITCHES = ("transaction", "identity", "reserve", "recovery", "fencing", "on_error", "busy")
STORED_FOR_GOOD = "work that throws before its effect is never done, though it is retried"


class Change(NamedTuple):
    service: str  # empty for the policy
    what: str  # key, outbox, checkpoint, design, retention, or a switch
    value: str | int
    callee: str = ""

    @property
    def setting(self) -> str:
        if self.what == "key":
            place = f"{self.service}.steps.{self.callee}.via." if self.service else ""
            return f"{place}key={self.value}"
        if self.what in ("outbox", "checkpoint"):
            return f"{self.service}.steps={self.what} {self.callee}".strip()
        if self.what == "retention":
            return f"{self.service}.retention={self.value}".removeprefix("receiver.")
        part = "" if self.what == "design" else "design."
        return f"{self.service}.{part}{self.what}={self.value}"

    @property
    def words(self) -> str:
        if not self.service:
            return "have the sender keep one key for the whole operation"
        own = {
            "key": f"forward its own key to {self.callee}"
            if self.value == "forwarded"
            else f"give {self.callee} a key made from the operation's ID",
            "outbox": f"reach {self.callee} through an outbox, saved before the commit",
            "checkpoint": "add a checkpoint after each effect and call",
            "design": "keep a unique key in the effect's own transaction (unique-row)",
            "retention": "keep keys for longer than any retry can take",
        }
        return f"in {self.service}, {own.get(self.what) or what_to_build(self.what, self.value)}"


class Fix(NamedTuple):
    changes: tuple[Change, ...]
    gives_up: list[str]


def applied(system: System, changes: Collection[Change]) -> System:
    entry, handlers = system.entry, dict(system.handlers)
    for change in changes:
        if change.service:
            handlers[change.service] = _changed(handlers[change.service], change)
        else:
            entry = _keyed(entry, str(change.value))
    return System(entry, handlers)


def _keyed(route: Route, key: str) -> Route:
    return replace(route, key=key, repeats=frozenset([SAME] if route.repeats else []))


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
        noted = ("effect", "call")
        acts = [own for act in acts for own in (act, Act("checkpoint"))[: 1 + (act.kind in noted)]]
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
    repeat = SAME if call.route.key != "per-attempt" else NEW
    route = replace(call.route, repeats=call.route.repeats | {repeat}, may_give_up=False)
    return replace(call, kind="outbox", route=route, goes_on_if_failed=False)


def _candidates(system: System, effect: str, keep: Collection[str]) -> Iterator[Change]:
    """On the ways to that effect, with those that are least to build first."""
    paths = [found.path for found in judge(system) if found.effect == effect]
    on_the_way = dict.fromkeys(name for path in paths for name in reversed(path))
    if system.entry.key != "per-operation":
        yield Change("", "key", "per-operation")
    for handler in (system.handlers[name] for name in on_the_way):
        for act in dict.fromkeys(own for own in handler.acts if own.route):
            assert act.route
            keys = ("forwarded", "per-operation") if act.name in on_the_way else ()
            yield from (
                Change(handler.name, "key", k, act.name) for k in keys if k != act.route.key
            )
            if act.kind == "call":
                yield Change(handler.name, "outbox", "yes", act.name)
    for name in on_the_way:
        handler, design = system.handlers[name], system.handlers[name].design
        if not design:
            yield Change(name, "design", "unique-row")
            continue
        if "expiry" in handler.threats:
            yield Change(name, "retention", "forever")
        if handler.has_steps:
            yield Change(name, "checkpoint", "yes")
        options: dict[str, tuple[str | int, ...]] = {own: CHOICES[own] for own in _SWITCHES}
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


def smallest_for(system: System, harm: tuple[str, str], keep: Collection[str] = ()) -> list[Fix]:
    """For one effect and property, breaking nothing that was whole. Costless ones come first."""
    before, found = broken(system) - {harm}, list[Fix]()
    candidates, tried = [c for c in _candidates(system, harm[0], keep) if c.what not in keep], 0
    for size in range(1, _MOST_CHANGES + 1):
        for changes in combinations(dict.fromkeys(candidates), size):
            is_distinct = len({change._replace(value="") for change in changes}) == size
            if is_distinct and _is_workable(after := applied(system, changes)):
                if broken(after) <= before:
                    found.append(Fix(changes, _given_up(changes)))
                if (tried := tried + 1) > _MOST_TRIED:
                    break
        if any(not fix.gives_up for fix in found):
            break
    return sorted(found, key=lambda fix: (bool(fix.gives_up), len(fix.changes)))


def _given_up(changes: Collection[Change]) -> list[str]:
    costs = {
        ("on_error", "store"): STORED_FOR_GOOD,
        ("on_error", "keep"): "after an error, retries are blocked for as long as the claim stays",
        (
            "outbox",
            "yes",
        ): "the caller is answered before that call is made, and never hears its result",
    }
    return [costs[own] for change in changes if (own := (change.what, str(change.value))) in costs]


def smallest_fixes(system: System, keep: Collection[str] = ()) -> list[Fix]:
    """Each mends one harm after another with the fewest changes, and is then searched whole."""

    def harms(own: System) -> list[tuple[str, str]]:
        return [(found.effect, name) for found in judge(own) for name in found.stories]

    if not harms(system):
        return [Fix((), [])]
    fixes = []
    for first in smallest_for(system, harms(system)[0], keep)[:_MOST_FIXES]:
        changes = first.changes
        while (left := harms(own := applied(system, changes))) and (
            more := smallest_for(own, left[0], keep)
        ):
            changes += more[0].changes
        if not left:
            fixes.append(_pruned(system, changes))
    distinct = {frozenset(fix.changes): fix for fix in fixes}.values()
    return sorted(distinct, key=lambda fix: (bool(fix.gives_up), len(fix.changes)))


def _pruned(system: System, changes: tuple[Change, ...]) -> Fix:
    """A later change may have made an earlier one needless."""
    for change in changes:
        fewer = tuple(own for own in changes if own != change)
        if _is_workable(after := applied(system, fewer)) and not broken(after):
            changes = fewer
    return Fix(changes, _given_up(changes))
