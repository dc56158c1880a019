"""Reading a world of the service model."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from receipt_gap.fields import NO_LIMIT
from receipt_gap.lab.designs import Design
from receipt_gap.presets import KEY_WINDOWS
from receipt_gap.service.distributions import Ticks
from receipt_gap.service.graph import graph_of
from receipt_gap.service.spec import ServiceWorld
from receipt_gap_workflow.latency import distributions  # noqa: F401  (for its readers)
from receipt_gap_workflow.reading.context import Context
from receipt_gap_workflow.reading.designs import read_design
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.durations import exact_ticks, read_rate, read_ticks, split_unit
from receipt_gap_workflow.reading.values import read_fields, reads
from receipt_gap_workflow.study.service import services


def has_receiver(nodes: Mapping[str, Node]) -> bool:
    return "receiver" in nodes and not nodes["receiver"].is_word("none")


def read_world(nodes: Mapping[str, Node], context: Context, at: Node) -> ServiceWorld:
    """`at` is where to report a parameter that is missing. `timeout` is the policies' to read."""
    own = {key: node for key, node in nodes.items() if key not in ("receiver", "rate")}
    values = read_fields(ServiceWorld, own, context)
    if "rate" in nodes:
        if "job_interval" in nodes:
            nodes["rate"].fail("jobs come at a `rate` or at a `job_interval`; give one")
        interval = _read_interval(nodes["rate"], context)
        values |= {"job_interval": interval, "arrives_at_random": True}
    if "duration" in nodes:
        values["jobs"] = _jobs_within(nodes, values, context)
    needed = ["jobs"] if has_receiver(nodes) else ["jobs", "delay"]
    for name in [*needed, "job_interval"] if values.get("jobs", 1) > 1 else needed:
        if name not in values:
            other = {
                "jobs": ", or a `duration`",
                "job_interval": ", or a `rate`",
                "delay": ", or a `receiver`",
            }.get(name, "")
            at.fail(f"a study with `tick` has no default for `{name}`; give it{other}")
    if has_receiver(nodes):
        values["receiver"] = services.read_receiver(
            nodes["receiver"], nodes.get("retention"), context
        )
        services.check_calls(nodes, values["receiver"], values.get("services", ()))
    world = at.build(ServiceWorld, ticks_a_second=1 / context.tick, **values)
    if world.services and not world.receiver.steps:
        nodes["services"].fail("nothing calls these; give the `receiver` steps with a `call`")
    if world.is_graph:
        nodes["receiver"].build(graph_of, world)
    return world


def _jobs_within(nodes: Mapping[str, Node], values: dict[str, Any], context: Context) -> int:
    node, surge = nodes["duration"], values.get("surge")
    if "jobs" in nodes:
        node.fail("takes the place of `jobs`; give one of them")
    if not values.get("job_interval"):
        node.fail("needs a `rate` or a `job_interval`, to say how many jobs that is")
    ticks = exact_ticks(node, context.tick, 1)
    if surge:
        ticks += (surge.factor - 1) * (min(surge.end, ticks) - min(surge.start, ticks))
    return int(ticks // values["job_interval"]) or node.fail("is too short for one job to arrive")


@reads("rate")
def _read_interval(node: Node, context: Context, _: Any = None) -> Fraction:
    return 1 / (read_rate(node) * context.tick)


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
