"""Figures as people read them, in the terminal and in the report."""

from fractions import Fraction
from math import ceil, floor, log10

from receipt_gap.model import Delays, Policy, World
from receipt_gap_workflow.inputs import document
from receipt_gap_workflow.sources import FROZEN_STUDY
from receipt_gap_workflow.study import SHARES, Json, Limit
from receipt_gap_workflow.units import time_text

HEADLINE_MEASURES = ("delivered", "duplicates", "confirmed", "credits")
SCOPE = "Figures and intervals describe this model's randomness, not any real system."


def number(value: float) -> str:
    """Three decimals, or as many as it takes for "nearly" not to read as "exactly"."""
    gap = round(abs(value - round(value)), 10)
    decimals = max(3, (abs(value) < 1) - floor(log10(gap))) if gap else 0
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def percent(share: float) -> str:
    """Three figures, or as many as it takes for "nearly all" not to read as 100%."""
    if not 0 < share < 1:
        return f"{share:.0%}"
    decimals = max(2 - floor(log10(100 * share)), 1 - floor(log10(100 * (1 - share))))
    return f"{100 * share:.{max(decimals, 1)}f}".rstrip("0").rstrip(".") + "%"


def interval(figure: Json) -> str:
    return " to ".join(map(number, figure["ci95"])) if figure["ci95"] else "one seed only"


def share(figure: Json, seeds: int) -> str:
    low, high = figure["ci95"]
    if not figure["count"]:
        return f"below {ceil(high * seeds * 10) / 10:g} in {seeds:,}"
    return f"{percent(figure['share'])} ({percent(low)} to {percent(high)})"


def title(measure: str) -> str:
    shares = ("worlds with a duplicate", "worlds with a missed job")
    return dict(zip(SHARES, shares, strict=True)).get(measure, measure)


def limit(rule: Limit) -> str:
    if rule.measure in SHARES:
        return f"{title(rule.measure)} {rule.side} {percent(rule.bound)}"
    return f"mean {rule.measure} {rule.side} {number(rule.bound)}"


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{ceil(seconds)} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{ceil(count / 1e6)} MB"


def digest_verdict(runs: int, digest: str, pinned: str | None) -> str:
    if digest == document.load(FROZEN_STUDY).plain().get("expect_sha256") == pinned:
        return f"{runs:,} of {runs:,} outcomes match the published ones."
    if digest == pinned:
        return f"{runs:,} of {runs:,} outcomes match expect_sha256."
    return f"The digest of the {counted(runs, 'outcome')} is {digest}."


def time_range(low: int, high: int, tick: Fraction | None) -> str:
    return " to ".join(dict.fromkeys(time_text(ticks, tick) for ticks in (low, high)))


def parameters(world: World, tick: Fraction | None) -> dict[str, str]:
    """Those that apply, in words."""
    delays = world.delays
    words = {
        "jobs": f"{world.jobs:,}",
        "job_interval": world.job_interval and time_text(world.job_interval, tick),
        "horizon": time_text(world.horizon, tick) if world.horizon else "unlimited",
        "budget": "unlimited" if world.budget is None else f"{world.budget:,}",
        "request_loss": percent(world.request_loss),
        "ack_loss": percent(world.ack_loss),
        "delay": time_range(min(delays.lows), max(delays.highs), tick)
        + f" (median {time_text(delays.travel(2**31 - 1), tick)})"
        * isinstance(world.delay, Delays),
        "timeout": world.timeout and time_text(world.timeout, tick),
        "retention": time_text(world.retention, tick) if world.retention else "forever",
        "reset_at": world.reset_at and time_text(world.reset_at, tick),
        "request_outage": world.request_outage and time_range(*world.request_outage, tick),
        "ack_outage": world.ack_outage and time_range(*world.ack_outage, tick),
    }
    return {name: text for name, text in words.items() if text}


def policy_text(policy: Policy, tick: Fraction | None, most_waits: int = 8) -> str:
    parts = [counted(policy.attempts, "attempt") if policy.attempts else "no attempt limit"]
    if policy.timeout:
        parts.append(f"timeout {time_text(policy.timeout, tick)}")
    retries = (policy.attempts or most_waits + 2) - 1
    waits = [policy.wait_before(n + 1) for n in range(min(retries, most_waits))]
    if any(high for _, high in waits):
        listed = ", ".join(time_range(*wait, tick) for wait in waits)
        parts.append(f"waits {listed}" + ", ..." * (retries > most_waits))
    if not policy.keyed:
        parts.append("no key")
    elif policy.sends_per_key and policy.sends_per_key < (
        policy.attempts or policy.sends_per_key + 1
    ):
        parts.append(f"a new key every {counted(policy.sends_per_key, 'attempt')}")
    else:
        parts.append("one key for all attempts")
    parts += ["picks jobs at random"] * policy.picks_at_random
    parts += ["ignores late acknowledgements"] * (not policy.accepts_late_acks)
    return "; ".join([*parts, f"{counted(policy.cost, 'credit')} an attempt"])
