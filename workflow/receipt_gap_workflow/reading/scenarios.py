"""Reading the lab's files: requests, designs, scenarios and what is expected of them."""

import re
from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple, cast

from receipt_gap.fields import keys_of
from receipt_gap.lab.designs import CHOICES, CORE_SWITCHES, MAX_STORES, NAMED, SWITCHES, Design
from receipt_gap.lab.machine import CHECKED_HARMS, DECISIONS, Request
from receipt_gap.lab.scenario import (
    ARRIVALS,
    ENDINGS,
    EVENTS,
    RECORD_EVENTS,
    USUAL,
    ScenarioEvent,
    ScenarioStep,
)
from receipt_gap_workflow import sources
from receipt_gap_workflow.reading import document
from receipt_gap_workflow.reading.document import NUMBER, Node
from receipt_gap_workflow.reading.values import Context, read_field

COUNTS = ("effects", "duplicates", "unresolved", "wrong_replays")
MAX_REQUESTS = 100
_REQUEST_FIELDS = Request._fields[1:]

Expectation = dict[str, str | int | list[str]]


class Scenario(NamedTuple):
    """An ordering of events, and what each design is expected to do under it."""

    name: str
    assumes: str
    steps: list[ScenarioStep]
    expect: dict[str, Expectation]  # by design


class Lab(NamedTuple):
    """A lab file's requests, its own designs and its scenarios."""

    requests: dict[str, Request]
    own_designs: dict[str, Design]
    scenarios: list[Scenario]

    @property
    def designs(self) -> dict[str, Design]:
        return NAMED | self.own_designs


def load_lab(path: Path | None) -> Lab:
    """Read a lab file, or with None the eight published scenarios."""
    return read_lab(document.load(path or sources.SCENARIOS))


def read_lab(root: Node) -> Lab:
    """Read the parsed content of a lab file."""
    top = root.fields(("about", "requests", "designs", "scenarios"))
    requests = _read_requests(top["requests"]) if "requests" in top else USUAL
    designs: dict[str, Design] = {}
    for name, node in top.get("designs", root.holding({})).entries().items():
        designs[node.holding(name).label()] = read_design(node, NAMED | designs)
    lab = Lab(requests, designs, [])
    for node in top.get("scenarios", root.holding([])).items():
        scenario = _read_scenario(node, lab)
        if any(other.name == scenario.name for other in lab.scenarios):
            node.fail(f"the name {scenario.name!r} is repeated; give each scenario its own")
        lab.scenarios.append(scenario)
    return lab


def read_design(node: Node, known: Mapping[str, Design] = NAMED) -> Design:
    """Read a name, or {like: NAME, SWITCH: VALUE, ...}, or a value for every core switch."""
    if isinstance(node.value, str):
        return known[node.choice(known, "design")]
    switches = dict(node.fields(("like", *SWITCHES)))
    if like := switches.pop("like", None):
        return with_switches(known[like.choice(known, "design")], switches, node)
    if missing := [switch for switch in CORE_SWITCHES if switch not in switches]:
        node.fail(f"has no {', '.join(missing)}; give every switch, or start from `like: ledger`")
    return with_switches(Design(), switches, node)


def with_switches(base: Design, switches: Mapping[str, Node], at: Node) -> Design:
    """Return `base` with some switches changed, or refuse a combination that cannot work."""
    design = replace(base, **{name: _read_switch(name, node) for name, node in switches.items()})
    if need := design.unmet_need():
        at.fail(need)
    return design


def _read_switch(switch: str, node: Node) -> Any:
    if switch not in CHOICES:
        return int(read_field(keys_of(Design)[switch], node, Context()))
    if "yes" in CHOICES[switch]:
        return "yes" if node.flag() else "no"
    return node.holding(node.text().lower()).choice(CHOICES[switch])


def _read_requests(node: Node) -> dict[str, Request]:
    if not 1 <= len(node.entries()) <= MAX_REQUESTS:
        node.fail(f"must name from 1 to {MAX_REQUESTS} requests")
    written: dict[str, dict[str, Node]] = {}
    requests = {}
    for name, entry in node.entries().items():
        required = () if "like" in entry.entries() else _REQUEST_FIELDS
        fields = entry.fields(("like", *_REQUEST_FIELDS), required)
        if like := fields.pop("like", None):
            fields = written[like.choice(written, "earlier request")] | fields
        written[name] = fields
        amount = fields["amount"].text()
        if not re.fullmatch(NUMBER, amount):
            fields["amount"].fail(f"{amount!r} is not an amount; write one such as 10 or 10.50")
        texts = {key: value.label() for key, value in fields.items() if key != "amount"}
        requests[name] = Request(entry.holding(name).label(), amount=Decimal(amount), **texts)
    return requests


def _read_scenario(node: Node, lab: Lab) -> Scenario:
    fields = node.fields(("name", "assumes", "events", "expect"), required=("name", "events"))
    events = fields["events"].items() or fields["events"].fail("is empty; list an event")
    steps = [_read_step(event, lab) for event in events]
    if impossible := impossible_step(steps):
        events[impossible[0]].fail(f"impossible order: {impossible[1]}")
    expect = {
        entry.holding(design).choice(lab.designs, "design"): _read_expectation(entry)
        for design, entry in fields.get("expect", node.holding({})).entries().items()
    }
    assumes = fields["assumes"].text() if "assumes" in fields else ""
    return Scenario(fields["name"].label(), assumes, steps, expect)


def impossible_step(steps: list[ScenarioStep]) -> tuple[int, str] | None:
    """Return the position of the first step that no design could follow, and why."""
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


def _read_step(node: Node, lab: Lab) -> ScenarioStep:
    # `- arrive: first` is how YAML tempts one to write `- arrive first`.
    if isinstance(node.value, dict) and len(node.value) == 1:
        [(event, request)] = node.value.items()
        node = node.holding(f"{event} {request.text()}")
    words = node.text().split(maxsplit=1)
    if len(words) != 2:
        node.fail(f"{node.text()!r} must be an event and a request, such as `arrive first`")
    name, store = words[1], None
    if "@" in name and name not in lab.requests:
        name, _, number = name.rpartition("@")
        store = node.holding(number or "none").count(1, MAX_STORES)
    return ScenarioStep(
        cast(ScenarioEvent, node.holding(words[0]).choice(EVENTS, "event")),
        node.holding(name).choice(lab.requests, "request"),
        store,
    )


def _read_expectation(node: Node) -> Expectation:
    expectation: Expectation = {}
    for key, value in node.fields(("decision", *COUNTS, "violates")).items():
        if key == "decision":
            expectation[key] = value.choice(DECISIONS, "decision")
        elif key == "violates":
            named = {item.choice(CHECKED_HARMS, "property") for item in value.items()}
            expectation[key] = [name for name in CHECKED_HARMS if name in named]
        else:
            expectation[key] = value.count(0, MAX_REQUESTS)
    return expectation
