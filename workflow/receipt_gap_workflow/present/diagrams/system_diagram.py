"""The services as boxes, with their load and their effects' harms, and an arrow for each call."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from markupsafe import Markup

from receipt_gap.service.graph import effect_of, graph_of
from receipt_gap.service.receivers import Service, every_step
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld
from receipt_gap_workflow.present import wording
from receipt_gap_workflow.present.diagrams import lettering
from receipt_gap_workflow.present.diagrams.svg import arrow, diagram, tag, text
from receipt_gap_workflow.present.overview import Load
from receipt_gap_workflow.study.service.words import design_text
from receipt_gap_workflow.text import counted
from receipt_gap_workflow.units import number

_WIDTH, _LINE, _FONT_SIZE, _GAP, _PAD = 356, 16, 11.5, 10, 8
_MOST_EFFECTS, _MOST_LANES = 8, 6

Harms = Mapping[str, Sequence[str]]  # each effect's harms in words, if any were seen


class _Box(NamedTuple):
    lines: list[tuple[str, str]]  # each with its style
    load: Load | None = None


def _box(service: Service, load: Load, harms: Harms) -> _Box:
    design = f", {design_text(service.design)}" if service.design else ""
    facts = [f"sends per job: {number(load.sends_per_job)}"]
    if service.workers:
        facts.append(f"{counted(service.workers, 'worker')}, load {wording.load(load)}")
        if load.longest_queue:
            facts.append(f"queue up to {load.longest_queue:,}")
    lines = [(service.name + design, "strong"), ("; ".join(facts), "note")]
    named = dict.fromkeys(step.effect for step in every_step(service.steps) if step.effect)
    effects = sorted(named if service.steps else [effect_of(service)], key=lambda e: not harms[e])
    for effect in effects[:_MOST_EFFECTS]:
        words = "; ".join(harms[effect]) or "no harm seen"
        lines.append((f"{effect}: {words}", "duplicate" if harms[effect] else "delivered"))
    if rest := len(effects[_MOST_EFFECTS:]):
        lines.append((f"and {counted(rest, 'more effect')}", "note"))
    return _Box(lines, load)


def _load_bar(load: Load, x: int, y: int, width: int) -> Iterator[Markup]:
    for share, style in ((1, "idle"), (load.busy, "claim"), (load.wasted, "duplicate")):
        yield tag("rect", x=x, y=y, width=width * float(min(share or 0, 1)), height=5, class_=style)


def system_diagram(
    world: ServiceWorld, stack: Stack, loads: Mapping[str, Load], harms: Harms, name: str
) -> Markup:
    """Draw the sender and the services of the case called `name`."""
    layers = " \u2192 ".join(layer.name for layer in stack.layers)
    boxes = {"": _Box([(f"sender: {layers}", "strong")])}
    for service in world.every_service:
        boxes[service.name] = _box(service, loads[service.name], harms)
    calls = dict.fromkeys(
        (link.caller.name if link.caller else "", link.callee.name)
        for link in graph_of(world).links(stack)
    )
    callers = list(dict.fromkeys(caller for caller, _ in calls))
    left, y = 16 + 7 * min(len(callers), _MOST_LANES), 1
    parts, spans, width = list[Markup](), dict[str, tuple[int, int]](), _WIDTH - left - 1
    for key, box in boxes.items():
        top, inside, room = y, list[Markup](), width - 2 * _PAD
        for words, style in box.lines:
            size = _FONT_SIZE * 1.1 if style == "strong" else _FONT_SIZE
            for line in lettering.wrapped(words, size, room):
                y += _LINE
                inside.append(text(line, left + _PAD, y + 2, style))
        if box.load and box.load.busy is not None:
            inside += _load_bar(box.load, left + _PAD, y + 8, room)
            y += 10
        y += _PAD + 2
        parts += [tag("rect", x=left, y=top, width=width, height=y - top, class_="box"), *inside]
        spans[key], y = (top, y), y + _GAP
    for caller, callee in calls:
        x, start = 2 + 7 * (callers.index(caller) % _MOST_LANES), spans[caller][1] - 8
        end = spans[callee][0] + 13
        parts.append(tag("path", d=f"M{left} {start}H{x}V{end}", class_="call"))
        parts.append(arrow(x, end, left, end, "request"))
    description = ". ".join("; ".join(words for words, _ in box.lines) for box in boxes.values())
    return diagram(parts, _WIDTH, y, f"The services in {name}. {description}")
