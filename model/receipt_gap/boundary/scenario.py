"""Playing an ordered list of events against a design, and saying what each one did."""

from collections.abc import Sequence
from typing import NamedTuple

from receipt_gap.boundary.designs import Design
from receipt_gap.boundary.machine import DECISIONS, Machine, Request, State, Step

EVENTS = ("arrive", "claim", "effect", "complete", "lose", "expire", "lapse")


class Moment(NamedTuple):
    step: Step
    result: str
    words: str


class Playback(NamedTuple):
    moments: list[Moment]  # an arrival is its claim and, if admitted, its effect
    decisions: dict[str, str]  # by request, in order of arrival
    counts: dict[str, int]
    violations: list[str]


def impossible_step(steps: Sequence[Step]) -> tuple[int, str] | None:
    """The position of the first step that no design could follow, and why."""
    last: dict[str, str] = {}
    for position, (event, name) in enumerate(steps):
        if event in ("expire", "lapse"):
            continue
        before, arrives = last.get(name), event in ("arrive", "claim")
        last[name] = event
        if arrives and before:
            return position, f"{name} has already arrived; give the retry a request of its own"
        if not arrives and not before:
            return position, f"{name} has not arrived yet; put 'arrive {name}' before this"
        if before in ("complete", "lose"):
            return position, f"{name} already ended at '{before} {name}'; remove one of the two"
        if event == "effect" and before != "claim":
            return position, f"{name} has already had its one effect; start with 'claim {name}'"
        if event == "complete" and before == "claim":
            return position, f"{name} has had no effect yet; put 'effect {name}' before this"
    return None


def play(design: Design, requests: Sequence[Request], steps: Sequence[Step]) -> Playback:
    machine, names = Machine(design, requests), [request.name for request in requests]
    state, moments = machine.start, []
    for step in steps:
        who = names.index(step.request)
        for event in ("claim", "effect") if step.event == "arrive" else (step.event,):
            before = state
            state, result = machine.step(state, event, who)
            if step.event != "arrive" or result != "nothing":
                words = _describe(machine, before, state, event, who, result)
                moments.append(Moment(Step(event, step.request), result, words))
    decisions = {m.step.request: m.result for m in moments if m.result in DECISIONS}
    return Playback(moments, decisions, machine.counts(state), machine.violations(state))


def _describe(
    machine: Machine, before: State, after: State, event: str, who: int, result: str
) -> str:
    request, record = machine.requests[who], machine.record_of(before, who)
    name = request.name
    owner = machine.requests[record.owner].name if record else ""
    arrives = f"{name} ({request.principal}, key {request.key}, {request.operation}) arrives and"
    match result:
        case "admitted" if record:
            return f"{arrives} takes over the lapsed claim of {owner}."
        case "admitted" if machine.design.reserve == "yes":
            return f"{arrives} is admitted; it claims the record."
        case "admitted":
            return f"{arrives} is admitted: it finds no record, and reserves none."
        case "replayed" if after.wrong_replays > before.wrong_replays:
            return f"{arrives} is wrongly handed the answer to {owner}, a different request."
        case "replayed":
            found = ", whose effect is found to have happened" if record and record.lapsed else ""
            return f"{arrives} is handed the answer to {owner}{found}."
        case "blocked":
            return f"{arrives} is blocked by the claim of {owner}."
        case "conflict":
            return f"{arrives} is refused: its key or record belongs to another payload."
        case "acted":
            effects = machine.effects_of(after, who)
            again = f" {request.operation} has now happened {effects} times." if effects > 1 else ""
            return f"{name} sends {request.amount} {request.asset} to {request.destination}.{again}"
        case "fenced":
            return f"{name} no longer owns the claim, so it ends with no effect."
        case "completed":
            return f"{name} writes the completed record."
        case "lost":
            stuck = owner == name and "stuck" in machine.violations(after)
            return f"{name} dies without writing anything." + stuck * (
                " Its claim stays, and nothing in this design can release it."
            )
        case "expired":
            return f"The completed record of {owner} is deleted."
        case "lapsed":
            return f"The lease on the claim of {owner} runs out."
    if event in ("expire", "lapse"):
        return f"Nothing happens: this design has nothing here that can {event}."
    return f"Nothing happens: {name} was turned away."
