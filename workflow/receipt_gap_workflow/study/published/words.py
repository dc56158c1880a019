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
    """Those that apply."""
    delays = world.delays
    median = f" (median {time_text(delays.travel(2**31 - 1), tick)})"
    words = common_parameters(world, tick) | {
        "reset_at": world.reset_at and time_text(world.reset_at, tick),
        "request_outage": world.request_outage and time_range(*world.request_outage, tick),
        "ack_outage": world.ack_outage and time_range(*world.ack_outage, tick),
        "delay": time_range(min(delays.lows), max(delays.highs), tick)
        + (median if isinstance(world.delay, Delays) else ""),
        "timeout": world.timeout and time_text(world.timeout, tick),
    }
    return {name: str(text) for name, text in words.items() if text}


def policy_text(policy: Policy, tick: Tick) -> str:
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
