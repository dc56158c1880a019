"""Scenarios: ordered lists of events, played against a design."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Literal, NamedTuple

from receipt_gap.lab.designs import Design
from receipt_gap.lab.machine import (
    DECISIONS,
    NEW,
    Action,
    CheckedHarm,
    Decision,
    Event,
    Machine,
    Progress,
    Request,
    Result,
    Shared,
)

# `arrive` is short for `claim` and then `effect`.
ScenarioEvent = Literal["arrive", Event]
ARRIVALS: tuple[ScenarioEvent, ...] = ("arrive", "read", "claim")
ENDINGS: tuple[ScenarioEvent, ...] = ("complete", "lose", "fail")
RECORD_EVENTS: tuple[ScenarioEvent, ...] = ("expire", "lapse", "forget")
EVENTS: tuple[ScenarioEvent, ...] = (*ARRIVALS, "effect", *ENDINGS, *RECORD_EVENTS)

_FIRST = Request("first", "alice", "k1", "op1", "shop", Decimal("10.00"), "USD")
USUAL = {
    request.name: request
    for request in (
        _FIRST,
        _FIRST._replace(name="retry"),
        _FIRST._replace(name="third"),
        _FIRST._replace(name="new_key", key="k2"),
        _FIRST._replace(name="changed", amount=Decimal("25.00")),
        _FIRST._replace(name="other", principal="bob"),
        _FIRST._replace(name="second", key="k2", operation="op2"),
    )
}


class ScenarioStep(NamedTuple):
    """An event and the request that it names. As a string, it is what a scenario file holds."""

    event: ScenarioEvent
    request: str
    store: int | None = None  # from 1; None is the store that the request reached, or the first

    def __str__(self) -> str:
        place = f"@{self.store}" if self.store else ""
        return f"{self.event} {self.request}{place}"


class Moment(NamedTuple):
    """One action of a scenario, with the state on either side of it."""

    step: ScenarioStep
    action: Action
    progress_before: Progress
    before: Shared
    after: Shared
    result: Result
    new_harms: list[CheckedHarm]


class Playback(NamedTuple):
    """What a scenario did. An `arrive` gives a moment for its claim, and one for any effect."""

    machine: Machine
    moments: list[Moment]
    decisions: dict[str, Decision]  # by request, in the order in which they were made
    counts: dict[str, int]
    violations: list[CheckedHarm]


def play(design: Design, requests: Sequence[Request], steps: Sequence[ScenarioStep]) -> Playback:
    """Play the steps in order. A step that the design rules out does nothing."""
    machine, names = Machine(design, requests), [request.name for request in requests]
    shared, progress, moments = machine.empty, [NEW] * len(requests), []
    reached_stores: dict[str, int | None] = {}
    harms: list[CheckedHarm] = []
    for step in steps:
        if step.event not in RECORD_EVENTS:
            reached_stores.setdefault(step.request, step.store)
        who = names.index(step.request)
        # One scenario runs against many designs, and some have fewer stores than it names.
        store = ((step.store or reached_stores.get(step.request) or 1) - 1) % design.stores
        events: list[Event] = ["claim", "effect"] if step.event == "arrive" else [step.event]
        for event in events:
            action, before, progress_before = Action(event, who, store), shared, progress[who]
            shared, progress[who], result = machine.step(before, progress_before, action)
            if step.event == "arrive" and result == "nothing":
                continue
            is_quiet = not any(request.is_running for request in progress)
            earlier_harms, harms = harms, machine.violations(shared, is_quiet)
            new_harms = [harm for harm in harms if harm not in earlier_harms]
            shown = ScenarioStep(event, step.request, None if event == "effect" else step.store)
            moments.append(
                Moment(shown, action, progress_before, before, shared, result, new_harms)
            )
    decisions = {m.step.request: m.result for m in moments if m.result in DECISIONS}
    return Playback(machine, moments, decisions, _counts(shared), harms)


def _counts(shared: Shared) -> dict[str, int]:
    return {
        "effects": sum(shared.effects),
        "duplicates": sum(count - 1 for count in shared.effects if count),
        "unresolved": sum(not record.completed for record in shared.records if record),
        "wrong_replays": shared.wrong_replays,
    }
