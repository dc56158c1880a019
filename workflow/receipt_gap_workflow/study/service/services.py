"""Reading services, their steps, and the calls between them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from receipt_gap.fields import keys_of
from receipt_gap.lab.designs import NAMED
from receipt_gap.presets import KEY_WINDOWS
from receipt_gap.service.receivers import FIRST_SERVICE, LOSSES, Receiver, Service, Step, every_step
from receipt_gap.service.senders import Layer, Stack
from receipt_gap.service.spec import MAX_SERVICES, ServiceWorld
from receipt_gap_workflow.errors import suggest
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.policies import Named, named_fields
from receipt_gap_workflow.reading.sweeps import spelt_out
from receipt_gap_workflow.reading.values import Context, read_fields, reads
from receipt_gap_workflow.study.service import stacks


def read_receiver(node: Node, retention: Node | None, context: Context) -> Receiver:
    """Read the first service. Its `retention` is written beside it, and not inside it."""
    for key in ("retention", "reset_at", "delay", "timeout"):
        if key in node.entries():
            node.entries()[key].fail("stands beside `receiver`, not inside it; move it out")
    return node.build(Receiver, **_handler_values(Receiver, node, retention, context))


def real_receivers(node: Node | None) -> dict[str, str]:
    """Return the real receiver, such as dynamodb, that each of the `services` says it is."""
    entries = node.entries() if node and not node.is_word("none") else {}
    return {name: stacks.receiver_named_by(entry.entries()) for name, entry in entries.items()}


@reads("services")
def _read_services(node: Node, context: Context, _: Any) -> tuple[Service, ...]:
    entries = {} if node.is_word("none") else node.entries()
    if len(entries) >= MAX_SERVICES:
        node.fail(f"with the receiver, there are more than the limit of {MAX_SERVICES} services")
    services = []
    for name, entry in entries.items():
        if "." in entry.holding(name).name() or name in keys_of(ServiceWorld):
            entry.fail("a service's name must have no dot, and not be a setting's key; rename it")
        if "ours" in entry.entries():
            entry.entries()["ours"].flag()  # no run depends on it, so it is checked and not kept
        values = _handler_values(Service, entry, entry.entries().get("retention"), context)
        services.append(entry.build(Service, name=name, zero_losses=zero_losses(values), **values))
    return tuple(services)


def zero_losses(values: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the losses that are stated as 0, among the values that were read for a hop."""
    return tuple(name for name in LOSSES if values.get(name) == 0)


def _handler_values(
    of: type, node: Node, retention: Node | None, context: Context
) -> dict[str, Any]:
    """Read the fields of a Receiver or a Service, and refuse any that would do nothing."""
    fields = node.fields(keys_of(of))
    values = read_fields(of, fields, context)
    if retention and retention.is_word(*KEY_WINDOWS) and "design" not in values:
        implied = KEY_WINDOWS[retention.text()].design
        values["design"] = NAMED[implied] if implied else None
    design = values.get("design")
    if design and design.expires == "yes" and not retention:
        fields["design"].fail("lets records expire, so give a `retention`, such as 24h or forever")
    if "retention" in fields and not design:
        fields["retention"].fail("does nothing, since no keys are kept; give a `design`")
    for key in ("queue", "drop_abandoned", "order", "max_wait"):
        if values.get(key) not in (None, False, "fifo") and "workers" not in fields:
            fields[key].fail("does nothing while workers are unlimited; give `workers`")
    for step, at in zip(every_step(values.get("steps", ())), _step_nodes(fields), strict=True):
        if problem := step.problem_under(design):
            at.fail(problem)
    return values


@reads("steps")
@reads("parallel")
def _read_steps(node: Node, context: Context, _: Any) -> tuple[Step, ...]:
    if node.is_word("none"):
        return ()
    if not node.items():
        node.fail("is empty; list a step, or remove it")
    steps = []
    for item in node.items():
        if isinstance(item.value, str):
            item.choice(("commit", "checkpoint"), "step")
        fields = item.holding(spelt_out("steps", item)).fields(keys_of(Step))
        plain = {key: node for key, node in fields.items() if key not in ("via", "undo")}
        values = read_fields(Step, plain, context)
        callee = values.get("call") or values.get("outbox", "")
        receiver = context.real_receivers.get(callee, "")
        surroundings = stacks.Surroundings(is_via=True, receiver=receiver)
        if "via" in fields:
            values["via"] = _read_via(fields["via"], surroundings, context)
        elif callee:
            values["via"] = Stack(callee, (Layer(callee, attempts=1),))
        if "undo" in fields:
            values["undo"] = _read_undo(fields["undo"], surroundings, context)
        steps.append(item.build(Step, **values))
    return tuple(steps)


def _written_via(via: Node, unnamed: str = "call") -> tuple[Named, list[Named]]:
    name, fields = named_fields(via, stacks.VIA_KEYS, unnamed=unnamed)
    return Named(name, fields, via), stacks.written_layers(name, fields, via)


def _read_via(node: Node, surroundings: stacks.Surroundings, context: Context) -> Stack:
    (name, fields, _), layers = _written_via(node)
    return stacks.read_stack(name, fields, layers, surroundings, context)


def _read_undo(node: Node, surroundings: stacks.Surroundings, context: Context) -> Stack | None:
    if node.is_word("none"):
        return None
    (name, fields, _), layers = _written_via(node, unnamed="undo")
    for layer in layers:
        if "key" in layer.fields and not layer.fields["key"].is_word("none"):
            layer.fields["key"].fail(
                "an undo carries no key, since it reverses an effect only if one stands; remove it"
            )
    keyless = [
        layer._replace(fields={**layer.fields, "key": layer.at.holding("none")}) for layer in layers
    ]
    return stacks.read_stack(name, fields, keyless, surroundings, context)


def _step_nodes(fields: Mapping[str, Node]) -> Iterator[Node]:
    """Yield the node of each step, in the order of `every_step`."""
    for key in ("steps", "parallel"):
        if key in fields and not fields[key].is_word("none"):
            for item in fields[key].items():
                yield item
                yield from _step_nodes(spelt_out("steps", item))


def check_steps(
    nodes: Mapping[str, Node], receiver: Receiver, others: Sequence[Service], has_entities: bool
) -> None:
    """Refuse a step that does not fit the rest of the world, such as a call of no service.

    Every service is checked, called or not, since another setting may call it.
    """
    services: dict[str, Receiver] = {FIRST_SERVICE: receiver}
    services |= {service.name: service for service in others}
    written = {FIRST_SERVICE: nodes["receiver"]} | (nodes["services"].entries() if others else {})
    checked: set[str] = set()

    def visit(path: tuple[str, ...]) -> None:
        steps, places = every_step(services[path[-1]].steps), written[path[-1]].entries()
        for step, at in zip(steps, _step_nodes(places), strict=True):
            if step.overwrites != "no" and not has_entities:
                at.entries()["overwrites"].fail(stacks.NEEDS_ENTITIES)
            if step.via and step.via.key == "per-entity" and not has_entities:
                at.entries()["via"].fail(f"`key: per-entity` {stacks.NEEDS_ENTITIES}")
            if not (callee := step.callee):
                continue
            if callee in path:
                at.fail(f"the calls form a loop: {' calls '.join((*path, callee))}")
            if callee not in services:
                names = [service.name for service in others]
                hint = suggest(callee, names) if names else "name it under `services`"
                at.fail(f"unknown service {callee!r}; {hint}")
            if services[callee].design and not _has_stated_key(step, at):
                at.fail(
                    f"{callee} has a design, so say which key reaches it, as in `via: {{attempts: "
                    "1, key: forwarded}`; it may be forwarded, per-operation, per-call or none"
                )
            if step.undo and (problem := services[callee].why_irreversible):
                at.entries()["undo"].fail(f"{callee} {problem}")
            if callee not in checked:
                visit((*path, callee))
        checked.add(path[-1])

    for name in services:
        visit((name,))


def _has_stated_key(step: Step, at: Node) -> bool:
    if step.via and step.via.key != "none":
        return True
    if "via" not in at.entries():
        return False
    _, layers = _written_via(at.entries()["via"])
    return any("key" in layer.fields for layer in layers)
