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
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.durations import exact_ticks, read_rate, read_ticks, split_unit
from receipt_gap_workflow.reading.scenarios import read_design
from receipt_gap_workflow.reading.values import Context, read_fields, reads
from receipt_gap_workflow.study.service import services


def has_receiver(nodes: Mapping[str, Node]) -> bool:
    """Return whether a setting describes its receiver, and does not take the instant one."""
    return "receiver" in nodes and not nodes["receiver"].is_word("none")


def read_world(nodes: Mapping[str, Node], context: Context, at: Node) -> ServiceWorld:
    """Read a setting's world. A parameter that is missing is reported at `at`."""
    context.real_receivers = services.real_receivers(nodes.get("services"))
    plain = {key: node for key, node in nodes.items() if key not in ("receiver", "rate")}
    values = read_fields(ServiceWorld, plain, context)
    if "rate" in nodes:
        if "job_interval" in nodes:
            nodes["rate"].fail("jobs come at a `rate` or at a `job_interval`; give one")
        interval = _read_interval(nodes["rate"], context)
        values |= {"job_interval": interval, "arrives_at_random": True}
    if "duration" in nodes:
        values["jobs"] = _jobs_within(nodes, values, context)
    needed = {"jobs": "duration"}  # each with the key that may stand in for it
    if not has_receiver(nodes):
        needed["delay"] = "receiver"
    if values.get("jobs", 1) > 1:
        needed["job_interval"] = "rate"
    for name, alternative in needed.items():
        if name not in values:
            at.fail(
                f"a study with `tick` has no default for `{name}`; give it, or a `{alternative}`"
            )
    if has_receiver(nodes):
        values["receiver"] = services.read_receiver(
            nodes["receiver"], nodes.get("retention"), context
        )
        others, has_entities = values.get("services", ()), bool(values.get("entities"))
        services.check_steps(nodes, values["receiver"], others, has_entities)
    values["zero_losses"] = services.zero_losses(values)
    world = at.build(ServiceWorld, ticks_a_second=1 / context.tick, **values)
    if world.services and not world.receiver.steps:
        nodes["services"].fail("nothing calls these; give the `receiver` steps with a `call`")
    if world.is_graph:
        nodes["receiver"].build(graph_of, world)
    return world


def _jobs_within(nodes: Mapping[str, Node], values: dict[str, Any], context: Context) -> int:
    """Return how many jobs arrive within the `duration`, counting those of any surge."""
    node, surge = nodes["duration"], values.get("surge")
    if "jobs" in nodes:
        node.fail("takes the place of `jobs`; give one of them")
    if not values.get("job_interval"):
        node.fail("needs a `rate` or a `job_interval`, to say how many jobs that is")
    ticks = exact_ticks(node, context.tick, 1)
    if surge:
        ticks += (surge.factor - 1) * (min(surge.end, ticks) - min(surge.start, ticks))
    if ticks < values["job_interval"]:
        node.fail("is too short for one job to arrive")
    return int(ticks // values["job_interval"])


@reads("rate")
def _read_interval(node: Node, context: Context, _: Any = None) -> Fraction:
    return 1 / (read_rate(node) * context.tick)


@reads("design")
def _read_design(node: Node, *_: Any) -> Design:
    return read_design(node)


@reads("reset_at")
def _read_reset(node: Node, context: Context, _: Any) -> int | None:
    if node.is_word(*NO_LIMIT):
        return None
    return read_ticks(node, context.tick) or None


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
    amount, unit = split_unit(text) or (None, None)
    if unit and not amount:
        node.fail(f"{text} could mean two things; write `forever`, or give the policy `key: none`")
    return exact_ticks(node, context.tick) or None
