"""Reading a world of the service model."""

from collections.abc import Mapping
from typing import Any

from receipt_gap.fields import NO_LIMIT, keys_of
from receipt_gap.lab.designs import NAMED, Design
from receipt_gap.presets import KEY_WINDOWS
from receipt_gap.service.distributions import Ticks
from receipt_gap.service.spec import Receiver, ServiceWorld
from receipt_gap_workflow.latency import distributions  # noqa: F401  (for its readers)
from receipt_gap_workflow.reading.context import Context
from receipt_gap_workflow.reading.designs import read_design
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.durations import exact_ticks, read_rate, read_ticks, split_unit
from receipt_gap_workflow.reading.values import read_fields, reads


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


def read_world(nodes: Mapping[str, Node], context: Context, at: Node) -> ServiceWorld:
    """`at` is where to report a parameter that is missing. `timeout` is the policies' to read."""
    own = {key: node for key, node in nodes.items() if key not in ("receiver", "rate")}
    values = read_fields(ServiceWorld, own, context)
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
    return at.build(ServiceWorld, **values)


def _read_receiver(node: Node, retention: Node | None, context: Context) -> Receiver:
    for key in ("retention", "reset_at", "delay", "timeout"):
        if key in node.entries():
            node.entries()[key].fail("stands beside `receiver`, not inside it; move it out")
    fields = node.fields(keys_of(Receiver))
    values = read_fields(Receiver, fields, context)
    if retention and retention.is_word(*KEY_WINDOWS) and "design" not in values:
        implied = KEY_WINDOWS[retention.text()].design
        values["design"] = implied and NAMED[implied]
    if values.get("design") and values["design"].expires == "yes" and not retention:
        fields["design"].fail("lets records expire, so give a `retention`, such as 24h or forever")
    for key in ("queue", "drop_abandoned"):
        if values.get(key) not in (None, False) and "workers" not in fields:
            fields[key].fail("does nothing while workers are unlimited; give `workers`")
    return node.build(Receiver, **values)


@reads("design")
def _read_design(node: Node, *_: Any) -> Design:
    return read_design(node)


@reads("reset_at")
def _read_reset(node: Node, context: Context, _: Any) -> int | None:
    return None if node.is_word(*NO_LIMIT) else read_ticks(node, context.tick) or None


@reads("retention")
def _read_retention(node: Node, context: Context, _: Any) -> Ticks | None:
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
