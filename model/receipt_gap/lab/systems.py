"""Services that call services, with no clock: what can happen to each effect.

Each handler is searched by itself. What it can do twice, and under which keys, is what the service
that it calls has to face.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from receipt_gap.lab.designs import Design
from receipt_gap.lab.runs import Gap, Outline, Told, violations

SAME, NEW = "same", "new"  # the key of a repeat


@dataclass(frozen=True)
class Route:
    """Some layers, as a service sees them."""

    callee: str
    key: str  # none, forwarded, per-operation, per-call or per-attempt
    repeats: frozenset[str]  # what its own retries can send once work may have been done
    may_give_up: bool = False  # for an outbox: on faults that the study states


@dataclass(frozen=True)
class Act:
    """A step, and what can strike once it is done."""

    kind: str  # work, effect, call, outbox, commit or checkpoint
    name: str = ""
    then: Gap = Gap()
    route: Route | None = None
    goes_on_if_failed: bool = False


@dataclass(frozen=True)
class Handler:
    name: str
    design: Design | None
    acts: tuple[Act, ...]  # with two rounds of a batch, and always a commit
    threats: frozenset[str]  # of overlap, slow, expiry, reset and failed-call
    has_steps: bool = True


class System(NamedTuple):
    entry: Route
    handlers: Mapping[str, Handler]


class Finding(NamedTuple):
    effect: str
    path: tuple[str, ...]  # the services that lead to it
    key: str  # the one that reaches it, in words
    stories: dict[str, list[str]]  # by each property that can be broken


class _Arrivals(NamedTuple):
    has_key: bool
    repeats: frozenset[str]
    story: tuple[str, ...]  # of how a repeat comes about
    lost: tuple[str, ...]  # of how a success is given though this is never called


def judge(system: System) -> list[Finding]:
    """One for each effect and each way that leads to it."""
    entry = system.entry
    arrivals = _Arrivals(entry.key != "none", entry.repeats, (), ())
    return list({str(found): found for found in _visit(system, entry, arrivals, ())}.values())


def broken(system: System) -> set[tuple[str, str]]:
    """Each effect and property that can be broken."""
    return {(found.effect, name) for found in judge(system) for name in found.stories}


def _visit(
    system: System, route: Route, arrivals: _Arrivals, callers: tuple[str, ...]
) -> Iterator[Finding]:
    handler, seen = system.handlers[route.callee], set()
    path, design = (*callers, handler.name), handler.design if arrivals.has_key else None
    # A repeat is met by its record only if it is filed under the same thing.
    met = (
        arrivals.repeats if design and design.identity == "operation" else arrivals.repeats & {SAME}
    )
    met = met if design else frozenset()
    for index, act in enumerate(handler.acts):
        if act.kind not in ("effect", "call", "outbox"):
            continue
        outline = _outline(system, handler, design, index, bool(met))
        if (act, outline) in seen:
            continue
        seen.add((act, outline))
        found = {name: _words(handler, index, own) for name, own in violations(outline).items()}
        twice = (met if "duplicate" in found else frozenset()) | (arrivals.repeats - met)
        if arrivals.repeats - met:
            why = (
                "has a new key"
                if design
                else "has no key"
                if handler.design
                else "is not recognised"
            )
            found["duplicate"] = [f"a repeat at {handler.name} {why}, so it {_does(act)} again"]
        if twice:
            found["duplicate"] = [*arrivals.story, *found["duplicate"]]
        if arrivals.lost:
            found.setdefault("lost_work", list(arrivals.lost))
        if act.route:
            yield from _follow(system, act, arrivals, twice, found, path)
        else:
            yield Finding(act.name, path, _key_words(route, arrivals, callers), found)


def _follow(
    system: System,
    act: Act,
    arrivals: _Arrivals,
    twice: frozenset[str],
    found: dict[str, list[str]],
    path: tuple[str, ...],
) -> Iterator[Finding]:
    route = act.route
    assert route
    again = {"forwarded": twice, "per-operation": frozenset([SAME])}.get(
        route.key, frozenset([NEW])
    )
    has_key = arrivals.has_key if route.key == "forwarded" else route.key != "none"
    lost = found.get("lost_work", [])
    if act.kind == "outbox" and route.may_give_up and not lost:
        lost = [f"the outbox of {path[-1]} gives up on {route.callee}, after success was answered"]
    # Its own retries need no story, so they are told only if nothing else repeats the call.
    story = found["duplicate"] if twice else [f"{path[-1]} retries its call of {route.callee}"]
    inner = _Arrivals(
        has_key, route.repeats | (again if twice else frozenset()), tuple(story), tuple(lost)
    )
    for finding in _visit(system, route, inner, path):
        stuck = {"stuck": found["stuck"]} if "stuck" in found else {}
        yield finding._replace(stories=stuck | finding.stories)


def _key_words(route: Route, arrivals: _Arrivals, callers: tuple[str, ...]) -> str:
    if route.key == "forwarded":
        return f"forwarded by {callers[-1]}" + ("" if arrivals.has_key else ", which has none")
    return route.key


def _kept(handler: Handler, index: int) -> list[int]:
    """The places of the acts that bear on this one."""
    kinds = [act.kind for act in handler.acts]
    later = [kinds.index("checkpoint", index)] if "checkpoint" in kinds[index:] else []
    return sorted([index, kinds.index("commit"), *later])


def _outline(
    system: System, handler: Handler, design: Design | None, index: int, repeats: bool
) -> Outline:
    acts, threats, kept = handler.acts, handler.threats, _kept(handler, index)
    calls_fail = "failed-call" in threats

    def gap(start: int, end: int) -> Gap:
        own = [act.then for act in acts[start:end]]
        throws = (n != index and _may_throw(acts[n]) for n in range(start, end) if calls_fail)
        return Gap(any(g.throws for g in own) or any(throws), any(g.dies for g in own))

    act = acts[index]
    gaps = list(map(gap, [0, *kept], [*kept, len(acts)]))
    if act.kind == "call" and act.then.dies:  # it may as well die while it waits
        gaps[kept.index(index)] = gaps[kept.index(index)]._replace(dies=True)
    return Outline(
        design=design,
        actions=tuple(acts[n].kind for n in kept),
        gaps=tuple(gaps),
        repeats=repeats,
        overlap="overlap" in threats,
        slow="slow" in threats,
        expiry="expiry" in threats,
        resets="reset" in threats,
        is_alone=sum(own.kind in ("effect", "call", "outbox") for own in acts) == 1,
        call_may_fail=calls_fail,
        goes_on_if_failed=act.goes_on_if_failed,
        is_seen_on_success=not (
            act.route
            and design
            and design.recovery == "reconcile"
            and _answers_early(system, act.route)
        ),
    )


def _may_throw(act: Act) -> bool:
    return act.kind == "call" and not act.goes_on_if_failed


def _answers_early(system: System, route: Route) -> bool:
    """Whether it can say that all is done while some effect is yet to happen."""
    handler = system.handlers[route.callee]
    kinds = [act.kind for act in handler.acts]
    is_late = {"effect", "call"} & {*kinds[kinds.index("commit") :]} or "outbox" in kinds
    if is_late or (handler.design and handler.design.busy == "acknowledge"):
        return True
    calls = (act for act in handler.acts if act.route)
    return any(
        act.goes_on_if_failed or _answers_early(system, act.route) for act in calls if act.route
    )


def _does(act: Act) -> str:
    doing = {"effect": "causes", "call": "calls", "outbox": "saves a call of"}
    return f"{doing[act.kind]} {act.name}"


@cache
def _phrases(act: Act) -> dict[str, str]:
    return {
        "admitted": "is admitted",
        "takes over": "takes over the lapsed claim",
        "replayed": "is handed the stored answer",
        "acknowledged": "meets a claim, and is told that the work is done",
        "blocked": "is blocked by the claim",
        "reconciled": "finds the work done, and is told so",
        "does": _does(act),
        "prepares": f"{_does(act)}, in a transaction that is still open",
        "skips": f"finds {act.name} done, and skips it",
        "returns": f"hears success from {act.name}",
        "fails": f"throws, since its call of {act.name} fails or times out",
        "ignores": f"goes on, though its call of {act.name} fails",
        "commit": "commits",
        "checkpoint": "notes its place",
        "fenced": "has lost its claim, and stops",
        "answers": "answers success",
        "dies": "dies",
        "throws": "throws",
        "lapse": "the claim lapses",
        "expire": "the key expires",
        "reset": "all keys are forgotten",
    }


def _words(handler: Handler, index: int, story: list[Told]) -> list[str]:
    phrases = _phrases(handler.acts[index])
    return [
        f"at {handler.name}, {f'request {request} ' if request else ''}{phrases[event]}"
        for event, request in story
    ]
