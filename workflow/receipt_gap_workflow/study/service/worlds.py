"""Reading a world of the service model."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from receipt_gap.lab.designs import NAMED, SWITCHES
from receipt_gap.presets import KEY_WINDOWS
from receipt_gap.service.distributions import Ticks
from receipt_gap.service.spec import (
    MAX_COUNT,
    MAX_FACTOR,
    MAX_JOBS,
    RECEIVER_CHANCES,
    Receiver,
    Service,
    Span,
)
from receipt_gap_workflow.reading.designs import read_design
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.durations import exact_ticks, read_rate, read_ticks, split_unit
from receipt_gap_workflow.study.published import worlds
from receipt_gap_workflow.study.service.distributions import Context, read_delay, read_processing

PARAMETERS = (*worlds.PARAMETERS, "rate", "surge", "receiver")
_RECEIVER = (
    *("processing", *RECEIVER_CHANCES, "workers", "queue", "drop_abandoned"),
    *("slowdown", "pause", "design", "lease", "crashes", "error_answer"),
)
_SPANS = {"surge": True, "slowdown": True, "pause": False}  # and whether each has a factor
_SPANS |= {"request_outage": False, "ack_outage": False}
SWEEPABLE = (
    *worlds.SWEEPABLE,
    *PARAMETERS[-3:],
    *(f"receiver.{key}" for key in _RECEIVER),
    *(
        f"{span}.{end}"
        for span in ("surge", "receiver.slowdown")
        for end in ("from", "to", "factor")
    ),
    *("receiver.pause.from", "receiver.pause.to"),
    *(f"receiver.processing.{key}" for key in ("mean", "min", "p50", "p90", "p95", "p99", "max")),
    *(f"receiver.design.{switch}" for switch in SWITCHES),
)
_ABSENT = ("unlimited", "none", "never")


def merged(defaults: Mapping[str, Node], own: Mapping[str, Node]) -> dict[str, Node]:
    """A setting lists what it changes, so its `receiver` keeps the keys that it does not give."""
    both = {**defaults, **own}
    if "receiver" in defaults and "receiver" in own and not own["receiver"].is_word("none"):
        entries = {} if defaults["receiver"].is_word("none") else defaults["receiver"].entries()
        both["receiver"] = own["receiver"].holding(entries | own["receiver"].entries())
    for key, rival in (("rate", "job_interval"), ("job_interval", "rate")):
        if key in own and rival not in own:
            both.pop(rival, None)
    return both


def has_receiver(nodes: Mapping[str, Node]) -> bool:
    return "receiver" in nodes and not nodes["receiver"].is_word("none")


def read_service(nodes: Mapping[str, Node], context: Context, at: Node) -> Service:
    """`at` is where to report a parameter that is missing. `timeout` is the policies' to read."""
    values = {
        name: _read_parameter(name, node, context)
        for name, node in nodes.items()
        if name not in ("timeout", "receiver", "rate")
    }
    if "rate" in nodes:
        if "job_interval" in nodes:
            nodes["rate"].fail("jobs come at a `rate` or at a `job_interval`; give one")
        interval = 1 / (read_rate(nodes["rate"]) * context.tick)
        values |= {"job_interval": interval, "arrives_at_random": True}
    needed = ["jobs"] if has_receiver(nodes) else ["jobs", "delay"]
    for name in [*needed, "job_interval"] if values.get("jobs", 1) > 1 else needed:
        if name not in values:
            other = {"job_interval": ", or a `rate`", "delay": ", or a `receiver`"}.get(name, "")
            at.fail(f"a study with `tick` has no default for `{name}`; give it{other}")
    if has_receiver(nodes):
        values["receiver"] = _read_receiver(nodes["receiver"], nodes.get("retention"), context)
    return at.build(Service, **values)


def _read_receiver(node: Node, retention: Node | None, context: Context) -> Receiver:
    for key in ("retention", "reset_at", "delay", "timeout"):
        if key in node.entries():
            node.entries()[key].fail("stands beside `receiver`, not inside it; move it out")
    fields = node.fields(_RECEIVER)
    values = {name: _read_parameter(name, own, context) for name, own in fields.items()}
    if retention and retention.is_word(*KEY_WINDOWS) and "design" not in values:
        implied = KEY_WINDOWS[retention.text()].design
        values["design"] = implied and NAMED[implied]
    if values.get("design") and values["design"].expires == "yes" and not retention:
        fields["design"].fail("lets records expire, so give a `retention`, such as 24h or forever")
    for key in ("queue", "drop_abandoned"):
        if values.get(key) not in (None, False) and "workers" not in fields:
            fields[key].fail("does nothing while workers are unlimited; give `workers`")
    return node.build(Receiver, **values)


def _read_parameter(name: str, node: Node, context: Context) -> Any:
    tick = context.tick
    if name in ("request_loss", "ack_loss", *RECEIVER_CHANCES):
        return node.number(0, 1)
    match name:
        case "jobs":
            return node.count(1, MAX_JOBS)
        case "job_interval":
            return exact_ticks(node, tick, high=10**12)
        case "delay":
            return read_delay(node, context)
        case "processing":
            return read_processing(node, context)
        case "retention":
            return _read_retention(node, context)
        case "drop_abandoned":
            return node.flag()
        case "crashes":
            return node.choice(("heard", "silent"))
        case "error_answer":
            return node.choice(("error", "unavailable"))
        case "design":
            return read_design(node)
        case "lease":
            return exact_ticks(node, tick, low=1)
        case _ if node.is_word(*_ABSENT):
            return None
        case "budget" | "queue" | "workers":
            return node.count(1 if name == "workers" else 0, MAX_COUNT)
        case "horizon":
            return read_ticks(node, tick, low=1)
        case "reset_at":
            return read_ticks(node, tick) or None
    return _read_span(node, tick, has_factor=_SPANS[name])


def _read_span(node: Node, tick: Fraction, has_factor: bool) -> Span:
    keys = ("from", "to", "factor") if has_factor else ("from", "to")
    fields = node.fields(keys, required=keys)
    factor = fields["factor"].number(0, MAX_FACTOR) if has_factor else Fraction(1)
    if factor < Fraction(1, MAX_FACTOR):
        fields["factor"].fail(f"must be from {1 / MAX_FACTOR} to {MAX_FACTOR:,}")
    span = Span(read_ticks(fields["from"], tick), read_ticks(fields["to"], tick), factor)
    if span.end < span.start:
        node.fail("it ends before it starts; `to` must not be earlier than `from`")
    return span


def _read_retention(node: Node, context: Context) -> Ticks | None:
    text = node.text()
    if text[0].isalpha():
        if node.choice([*KEY_WINDOWS, "forever"], "receiver") == "forever":
            return None
        window = KEY_WINDOWS[text]
        if window.assumes:
            context.assumptions[text] = f"{text}: {window.assumes}"
        return exact_ticks(node.holding(f"{window.seconds}s"), context.tick)
    if (parts := split_unit(text)) and parts[1] and not parts[0]:
        node.fail(f"{text} could mean two things; write `forever`, or give the policy `key: none`")
    return exact_ticks(node, context.tick) or None
