"""Worlds and policies in words, with every assumption that their figures rest on."""

from fractions import Fraction
from functools import lru_cache

from receipt_gap.lab.designs import NAMED, Design, name_of
from receipt_gap.model import Delays, Policy, World
from receipt_gap.service.distributions import Distribution, Ticks
from receipt_gap.service.spec import (
    FAILURES,
    RECEIVER_CHANCES,
    Layer,
    Receiver,
    Service,
    Span,
    Stack,
)
from receipt_gap_workflow.results.wording import number, percent
from receipt_gap_workflow.study.study import Point, Study
from receipt_gap_workflow.text import counted, listed
from receipt_gap_workflow.units import time_text

Tick = Fraction | None
_MOST_WAITS = 8


def shown_value(key: str, value: object) -> str:
    """A zero that stands for something else says so."""
    return {"retention": "forever", "reset_at": "never"}.get(key, "0") if value == 0 else str(value)


def shown_label(point: Point) -> str:
    return " ".join([point.setting, *(f"{k}={shown_value(k, v)}" for k, v in point.swept.items())])


def short_label(study: Study, point: Point) -> str:
    """Without the setting's name, if that is the same for all the points of a sweep."""
    one_setting = study.points[0].setting == study.points[-1].setting
    return shown_label(point).removeprefix(f"{point.setting} " if one_setting else "")


def time_range(low: Ticks, high: Ticks, tick: Tick) -> str:
    return " to ".join(dict.fromkeys(time_text(ticks, tick) for ticks in (low, high)))


def parameters(world: World | Service, tick: Tick) -> dict[str, str]:
    """Those that apply."""
    words = {
        "jobs": f"{world.jobs:,}",
        "job_interval": world.job_interval and time_text(world.job_interval, tick),
        "horizon": time_text(world.horizon, tick) if world.horizon else "unlimited",
        "budget": "unlimited" if world.budget is None else f"{world.budget:,}",
        "request_loss": percent(float(world.request_loss)),
        "ack_loss": percent(float(world.ack_loss)),
        "retention": time_text(world.retention, tick) if world.retention else "forever",
        "reset_at": world.reset_at and time_text(world.reset_at, tick),
        "request_outage": world.request_outage and time_range(*world.request_outage[:2], tick),
        "ack_outage": world.ack_outage and time_range(*world.ack_outage[:2], tick),
    }
    if isinstance(world, World):
        delays = world.delays
        words["delay"] = time_range(min(delays.lows), max(delays.highs), tick)
        if isinstance(world.delay, Delays):
            words["delay"] = (
                f"{words['delay']} (median {time_text(delays.travel(2**31 - 1), tick)})"
            )
        words["timeout"] = world.timeout and time_text(world.timeout, tick)
    else:
        if world.arrives_at_random and tick:
            rate = number(float(1 / (world.job_interval * tick)))
            words |= {"job_interval": None, "rate": f"{rate}/s, at random"}
        words |= {"surge": _span(world.surge, tick), "delay": distribution_text(world.delay, tick)}
        words |= _receiver(world.receiver, tick)
    return {name: str(text) for name, text in words.items() if text}


def _span(span: Span | None, tick: Tick) -> str:
    if not span:
        return ""
    factor = "" if span.factor == 1 else f"x{float(span.factor):g} from "
    return factor + time_range(span.start, span.end, tick)


def _receiver(receiver: Receiver, tick: Tick) -> dict[str, str]:
    if receiver == Receiver():
        return {"receiver": "records a key and acts in one instant"}
    queue = "unlimited" if receiver.queue is None else f"{receiver.queue:,}"
    return {
        "processing": distribution_text(receiver.work, tick),
        **{
            name: percent(float(own))
            for name in RECEIVER_CHANCES
            if (own := getattr(receiver, name))
        },
        "crashes": "silent" if receiver.may_crash and receiver.crashes == "silent" else "",
        "error_answer": "" if receiver.error_answer == "error" else receiver.error_answer,
        "workers": f"{receiver.workers:,}" if receiver.workers else "unlimited",
        "queue": queue if receiver.workers else "",
        "drop_abandoned": "yes" if receiver.drop_abandoned else "",
        "slowdown": _span(receiver.slowdown, tick),
        "pause": _span(receiver.pause, tick),
        "design": design_text(receiver.design) if receiver.design else "",
        "lease": time_text(receiver.lease, tick) if receiver.lease else "",
    }


def design_text(design: Design) -> str:
    """Its name, or the nearest named design and how it differs."""

    def changes(name: str) -> list[str]:
        theirs = NAMED[name].switches()
        return [
            f"{key}={value}" for key, value in design.switches().items() if value != theirs[key]
        ]

    nearest = min(NAMED, key=lambda name: len(changes(name)))
    return name_of(design) or f"{nearest} with {', '.join(changes(nearest))}"


@lru_cache(maxsize=256)
def distribution_text(distribution: Distribution, tick: Tick) -> str:
    ticks = distribution.ticks
    if distribution.kind == "uniform":
        return time_range(ticks[0], ticks[1], tick)
    if distribution.kind == "exponential":
        return f"exponential with a mean of {time_text(ticks[0], tick)}"
    marks = list(zip(distribution.weights, ticks, strict=True))
    if distribution.kind == "samples" or len(marks) > 8:
        shares = (Fraction(1, 2), Fraction(99, 100), 1)
        marks = [(share, distribution.quantile(float(share))) for share in shares]
    names: dict[Ticks, str] = {0: "min", 1: "max"}
    return ", ".join(
        f"{names.get(share) or f'p{100 * float(share):g}'} {time_text(own, tick)}"
        for share, own in marks
    )


def _attempts(attempts: int | None) -> str:
    return counted(attempts, "attempt") if attempts else "no attempt limit"


def _waits(waits: list[tuple[Ticks, Ticks]], attempts: int | None, tick: Tick) -> list[str]:
    if not any(high for _, high in waits):
        return ["no wait"] if waits else []
    more = ["..."] if not attempts or attempts - 1 > len(waits) else []
    return ["waits " + ", ".join([*(time_range(*wait, tick) for wait in waits), *more])]


def _listed_retries(attempts: int | None) -> range:
    return range(min((attempts or _MOST_WAITS + 1) - 1, _MOST_WAITS))


@lru_cache(maxsize=4096)
def policy_text(policy: Policy | Stack, tick: Tick) -> str:
    cost = f"{counted(policy.cost, 'credit')} a send"
    if isinstance(policy, Stack):
        if len(policy.layers) == 1:
            return f"{layer_text(policy.layers[0], tick)}; {cost}"
        layers = (f"{layer.name} ({layer_text(layer, tick)})" for layer in policy.layers)
        return f"{', which calls '.join(layers)}; {cost}"
    parts = [_attempts(policy.attempts)]
    if policy.loop > 1:
        parts[0] += f", as a wrapper's calls of {policy.loop}"
    if policy.timeout:
        parts.append(f"timeout {time_text(policy.timeout, tick)}")
    waits: list[tuple[Ticks, Ticks]] = [
        policy.wait_before(n + 1) for n in _listed_retries(policy.attempts)
    ]
    parts += _waits(waits, policy.attempts, tick)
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
    return "; ".join([*parts, cost])


def layer_text(layer: Layer, tick: Tick) -> str:
    table, quota = layer.wait_table, layer.quota
    waits = [table[min(n, len(table) - 1)] for n in _listed_retries(layer.attempts)]
    retries_on = listed(layer.retry_on, "or") or "nothing"
    parts = [
        layer.preset and f"preset {layer.preset}",
        _attempts(layer.attempts),
        f"timeout {time_text(layer.timeout, tick)}" if layer.timeout else "no timeout",
        layer.connect_timeout and f"{time_text(layer.connect_timeout, tick)} more to connect",
        layer.deadline and f"deadline {time_text(layer.deadline, tick)}",
        *_waits(waits, layer.attempts, tick),
        layer.queue_wait and f"of which up to {time_text(layer.queue_wait, tick)} is in a queue",
        layer.delivers_twice and "may deliver twice by itself",
        layer.retry_on != FAILURES and f"retries on {retries_on}",
        not layer.hears_failures and "hears no failures",
        "accepts late answers" if layer.accepts_late_acks else "ignores late answers",
        layer.timeout_answer != "timeout" and f"reports a timeout as {layer.timeout_answer}",
        layer.stops_when_abandoned and "stops when abandoned",
        quota
        and f"a quota of {quota.capacity:,}, at {quota.cost:,} a retry "
        f"and {quota.refund:,} back a success",
        "no key of its own" if layer.key == "none" else f"key {layer.key}",
        "key" in layer.unstated and "which was not stated",
    ]
    return "; ".join(str(part) for part in parts if part)
