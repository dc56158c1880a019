"""The published model's worlds and policies in words."""

from receipt_gap.model import Delays, Policy, World
from receipt_gap.service.distributions import Ticks
from receipt_gap_workflow.study.phrases import (
    attempts_text,
    common_parameters,
    listed_retries,
    time_range,
    waits_text,
)
from receipt_gap_workflow.study.settings import Tick
from receipt_gap_workflow.text import counted
from receipt_gap_workflow.units import time_text


def parameters(world: World, tick: Tick) -> dict[str, str]:
    """Put into words each parameter that applies to the world."""
    delays = world.delays
    delay = time_range(min(delays.lows), max(delays.highs), tick)
    if isinstance(world.delay, Delays):
        delay += f" (median {time_text(delays.travel(2**31 - 1), tick)})"
    words = common_parameters(world, tick)
    if world.reset_at:
        words["reset_at"] = time_text(world.reset_at, tick)
    for name in ("request_outage", "ack_outage"):
        if outage := getattr(world, name):
            words[name] = time_range(outage.start, outage.end, tick)
    words["delay"] = delay
    if world.timeout:
        words["timeout"] = time_text(world.timeout, tick)
    return {name: str(text) for name, text in words.items() if text}


def policy_text(policy: Policy, tick: Tick) -> str:
    """Describe a policy's attempts, waits, key and cost."""
    parts = [attempts_text(policy.attempts)]
    if policy.loop > 1:
        parts[0] += f", as a wrapper's calls of {policy.loop}"
    if policy.timeout:
        parts.append(f"timeout {time_text(policy.timeout, tick)}")
    waits: list[tuple[Ticks, Ticks]] = [
        policy.wait_before(n + 1) for n in listed_retries(policy.attempts)
    ]
    parts += waits_text(waits, policy.attempts, tick)
    if not policy.keyed:
        parts.append("no key")
    elif policy.sends_per_key and policy.sends_per_key != policy.attempts:
        parts.append(f"a new key every {counted(policy.sends_per_key, 'attempt')}")
    else:
        parts.append("one key for all attempts")
    if policy.picks_at_random:
        parts.append("picks jobs at random")
    if not policy.accepts_late_acks:
        parts.append("ignores late acknowledgements")
    return "; ".join([*parts, f"{counted(policy.cost, 'credit')} a send"])
