"""Playing an ordered list of events against a design."""

from collections.abc import Sequence
from typing import NamedTuple

from receipt_gap.lab.designs import Design
from receipt_gap.lab.machine import DECISIONS, NEW, Action, Machine, counts
from receipt_gap.lab.narration import consequences, describe
from receipt_gap.lab.properties import violations
from receipt_gap.lab.requests import Request, Step

ARRIVALS = ("arrive", "read", "claim")
ENDINGS = ("complete", "lose", "fail")
RECORD_EVENTS = ("expire", "lapse", "forget")
EVENTS = (*ARRIVALS, "effect", *ENDINGS, *RECORD_EVENTS)


class Moment(NamedTuple):
    step: Step
    result: str
    effects: int  # of all requests, so far
    words: str


class Playback(NamedTuple):
    moments: list[Moment]  # an arrival is its claim and, if admitted, its effect
    decisions: dict[str, str]  # by request, in the order in which they were made
    counts: dict[str, int]
    violations: list[str]


def impossible_step(steps: Sequence[Step]) -> tuple[int, str] | None:
    """The position of the first step that no design could follow, and why."""
    last: dict[str, str] = {}
    stores: dict[str, int] = {}
    for position, (event, name, store) in enumerate(steps):
        if event in RECORD_EVENTS:
            continue
        reached = stores.setdefault(name, store or 1)
        if problem := _impossible_order(last.get(name), event, name):
            return position, problem
        if store not in (None, reached):
            return position, f"{name} reached store {reached}, and cannot move to another"
        last[name] = event
    return None


def _impossible_order(before: str | None, event: str, name: str) -> str | None:
    if before == "read":
        if event not in ("claim", "arrive"):
            return f"{name} has only read so far; put 'claim {name}' before this"
    elif event in ARRIVALS:
        if before:
            return f"{name} has already arrived; give the retry a request of its own"
    elif not before:
        return f"{name} has not arrived yet; put 'arrive {name}' before this"
    elif before in ENDINGS:
        return f"{name} already ended at '{before} {name}'; remove one of the two"
    elif event == "effect" and before != "claim":
        return f"{name} has already had its one effect; start with 'claim {name}'"
    elif event == "complete" and before == "claim":
        return f"{name} has had no effect yet; put 'effect {name}' before this"
    return None


def action_of(step: Step, names: Sequence[str]) -> Action:
    return Action(step.event, names.index(step.request), (step.store or 1) - 1)


def play(design: Design, requests: Sequence[Request], steps: Sequence[Step]) -> Playback:
    machine, names = Machine(design, requests), [request.name for request in requests]
    shared, phases, moments = machine.empty, [NEW] * len(requests), []
    stores: dict[str, int | None] = {}
    violated: list[str] = []
    for step in steps:
        if step.event not in RECORD_EVENTS:
            stores.setdefault(step.request, step.store)
        _, who, store = action_of(
            step._replace(store=step.store or stores.get(step.request)), names
        )
        for event in ("claim", "effect") if step.event == "arrive" else (step.event,):
            # One scenario runs against many designs, and some have fewer stores than it names.
            action = Action(event, who, store % design.stores)
            moved = machine.step(shared, phases[who], action)
            words = describe(machine, shared, phases[who], action, moved)
            shared, phases[who], result = moved
            earlier, violated = violated, violations(machine, shared, phases)
            words += consequences(set(violated) - set(earlier))
            if step.event != "arrive" or result != "nothing":
                shown = step.store if event != "effect" else None
                moments.append(
                    Moment(Step(event, step.request, shown), result, sum(shared.effects), words)
                )
    decisions = {m.step.request: m.result for m in moments if m.result in DECISIONS}
    return Playback(moments, decisions, counts(shared), violated)
