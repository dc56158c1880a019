"""The services as boxes, with their load and their effects' harms, and an arrow for each call."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from markupsafe import Markup

from receipt_gap.service.graph import Link, effects_of, graph_of
from receipt_gap.service.receivers import Service, every_step
from receipt_gap_workflow.harms import DUPLICATE, STALE
from receipt_gap_workflow.present import wording
from receipt_gap_workflow.present.diagrams.svg import arrow, diagram, tag, text, text_lines
from receipt_gap_workflow.present.overview import Load
from receipt_gap_workflow.study.phrases import attempts_text
from receipt_gap_workflow.study.service.words import design_text
from receipt_gap_workflow.study.settings import ServiceCase
from receipt_gap_workflow.text import counted, listed
from receipt_gap_workflow.units import number, percent

_WIDTH, _LINE, _FONT_SIZE, _GAP, _PAD = 356, 16, 11.5, 10, 8
_MOST_EFFECTS, _MOST_LANES = 8, 6

SENDER = ""  # stands for the sender among the services, and among the effects
Harms = Mapping[str, Sequence[str]]  # in words, for each effect and perhaps for the SENDER


class _Box(NamedTuple):
    lines: list[tuple[str, str]]  # each with its style
    load: Load | None = None


def _sending_notes(link: Link) -> Iterator[str]:
    """Say what a link does besides one call after another."""
    if link.caller and link.is_undo:
        attempts = " \u00d7 ".join(attempts_text(layer.attempts) for layer in link.stack.layers)
        yield f"undone if {link.caller.name} fails, with {attempts}"
    if link.stack.is_ordered:
        yield "sends one job of an entity at a time"
    for layer in link.stack.layers:
        who = link.caller.name if link.caller else layer.name
        if layer.second_call:
            yield f"{who} makes {percent(float(layer.second_call.chance))} of its calls twice"
        elif layer.delivers_twice:
            yield f"{who} may deliver twice, at no stated rate"


def _sender_box(link: Link, harms: Harms) -> _Box:
    layers = " \u2192 ".join(layer.name for layer in link.stack.layers)
    lines = [(f"sender: {layers}", "strong"), *((note, "note") for note in _sending_notes(link))]
    return _Box([*lines, *((words, "duplicate") for words in harms.get(SENDER, ()))])


def _box(service: Service, links: Sequence[Link], load: Load, harms: Harms) -> _Box:
    design = f", {design_text(service.design)}" if service.design else ""
    facts = [f"sends per job: {number(load.sends_per_job)}"]
    if service.workers:
        facts.append(f"{counted(service.workers, 'worker')}, load {wording.load(load)}")
        if load.longest_queue:
            facts.append(f"queue up to {load.longest_queue:,}")
    lines = [(service.name + design, "strong"), ("; ".join(facts), "note")]
    notes = [
        note for link in links if link.callee.name == service.name for note in _sending_notes(link)
    ]
    for step in every_step(service.steps):
        if step.parallel:
            notes.append(f"calls {listed([str(each.call) for each in step.parallel])} in parallel")
    lines += [(note, "note") for note in dict.fromkeys(notes)]
    effects = sorted(effects_of(service), key=lambda effect: not harms[effect])
    for effect in effects[:_MOST_EFFECTS]:
        # Naming the harms keeps this from reading as a verdict on the whole job.
        repeat = STALE if effect in service.overwrites else DUPLICATE
        words = "; ".join(harms[effect]) or f"none seen {repeat.adjective} or missed"
        lines.append((f"{effect}: {words}", "duplicate" if harms[effect] else "delivered"))
    if rest := len(effects[_MOST_EFFECTS:]):
        lines.append((f"and {counted(rest, 'more effect')}", "note"))
    return _Box(lines, load)


def _load_bar(busy: float, wasted: float, x: int, y: int, width: int) -> Iterator[Markup]:
    for share, style in ((1, "idle"), (busy, "claim"), (wasted, "duplicate")):
        yield tag("rect", x=x, y=y, width=width * float(min(share, 1)), height=5, class_=style)


def system_diagram(case: ServiceCase, loads: Mapping[str, Load], harms: Harms, name: str) -> Markup:
    """Draw the sender and the services of the case called `name`."""
    links = graph_of(case.setting.world).every_link(case.policy)
    boxes = {SENDER: _sender_box(links[0], harms)}
    for service in case.setting.services:
        boxes[service.name] = _box(service, links[1:], loads[service.name], harms)
    calls = dict.fromkeys(
        (link.caller.name if link.caller else SENDER, link.callee.name, link.is_undo)
        for link in links
    )
    callers = list(dict.fromkeys(caller for caller, _, _ in calls))
    left, y = 16 + 7 * min(len(callers), _MOST_LANES), 1
    parts, spans, width = list[Markup](), dict[str, tuple[int, int]](), _WIDTH - left - 1
    for key, box in boxes.items():
        top, inside, room = y, list[Markup](), width - 2 * _PAD
        for words, style in box.lines:
            size = _FONT_SIZE * 1.1 if style == "strong" else _FONT_SIZE
            for line in text_lines(words, size, room):
                y += _LINE
                inside.append(text(line, left + _PAD, y + 2, style))
        if box.load and box.load.busy:
            inside += _load_bar(box.load.busy.value or 0, box.load.wasted, left + _PAD, y + 8, room)
            y += 10
        y += _PAD + 2
        parts += [tag("rect", x=left, y=top, width=width, height=y - top, class_="box"), *inside]
        spans[key], y = (top, y), y + _GAP
    for caller, callee, is_undo in calls:
        x, start = 2 + 7 * (callers.index(caller) % _MOST_LANES), spans[caller][1] - 8
        end = spans[callee][0] + (29 if is_undo else 13)
        parts.append(tag("path", d=f"M{left} {start}H{x}V{end}", class_="call"))
        parts.append(arrow(x, end, left, end, "ack undo" if is_undo else "request"))
    description = ". ".join("; ".join(words for words, _ in box.lines) for box in boxes.values())
    return diagram(parts, _WIDTH, y, f"The services in {name}. {description}")
