"""A world and a retry stack, as a study describes them.

Times are exact numbers of ticks, which a run rounds to the nearest. None is "no limit".
"""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from receipt_gap.clients import KEYS, MAX_ROWS, Backoff, check_length
from receipt_gap.lab.designs import CHOICES, MAX_STORES, Design
from receipt_gap.model import MAX_TICKS
from receipt_gap.service.distributions import INSTANT, Distribution, Ticks

FAILURES = ("timeout", "unavailable", "error", "in_progress")
RETRIABLE = (*FAILURES, "refused")  # that is an `unavailable` that came before any work
ENDINGS = ("error_before_effect", "error_after_effect", "crash", "crash_before_effect")
RECEIVER_CHANCES = ("unavailable", *ENDINGS)
MAX_LAYERS = 8
MAX_JOBS = 10**9
MAX_FACTOR = 1000
MAX_COUNT = 10**15


def _check(name: str, value: Ticks | None, low: Ticks, high: int = MAX_TICKS) -> None:
    """Compiled code checks no bounds, so nothing out of range may reach it."""
    if value is not None and not low <= value <= high:
        raise ValueError(f"{name} must be from {float(low):g} to {high:,}, not {float(value):g}")


class Span(NamedTuple):
    """From tick `start` up to, but not at, tick `end`."""

    start: int
    end: int
    factor: Fraction = Fraction(1)


def _check_span(name: str, span: Span | None) -> None:
    if span:
        _check(f"{name}.from", span.start, 0)
        _check(f"{name}.to", span.end, span.start)
        _check(f"{name}.factor", span.factor, Fraction(1, MAX_FACTOR), MAX_FACTOR)


class Quota(NamedTuple):
    capacity: int
    cost: int
    refund: int
    refunds_retry: bool = False  # a call that succeeds on a retry gets `cost` back instead


@dataclass(frozen=True)
class Layer:
    name: str
    preset: str | None = None
    attempts: int | None = None
    timeout: Ticks | None = None
    connect_timeout: Ticks | None = None  # runs have no connecting, but a worst case does
    deadline: Ticks | None = None
    backoff: Backoff = Backoff()
    waits: tuple[tuple[Ticks, Ticks], ...] = ()  # in place of `backoff`; the last repeats
    retry_on: tuple[str, ...] = FAILURES
    hears_failures: bool = True
    accepts_late_acks: bool = False
    stops_when_abandoned: bool = False
    quota: Quota | None = None
    key: str = "none"
    timeout_answer: str = "timeout"  # what it passes outward once it has timed out
    succeeds_past_deadline: bool = False
    queue_wait: Ticks | None = None  # the longest that a retry waits in line, after its own wait
    delivers_twice: bool = False  # by itself, even after a success; only a worst case has that
    unstated: tuple[str, ...] = ()  # fields that its preset cannot know, and that were not given

    def __post_init__(self) -> None:
        _check("attempts", self.attempts, 1, MAX_COUNT)
        for name in ("timeout", "deadline"):
            _check(name, getattr(self, name), Fraction(1, 2))
        for low, high in self.waits:
            _check("a wait", low, 0)
            _check("a wait", high, low)
        _check("queue_wait", self.queue_wait, 0)
        for number in self.quota or ():
            _check("a quota's number", number, 0, MAX_COUNT)
        if self.key not in KEYS or not set(self.retry_on) <= set(RETRIABLE):
            raise ValueError("its key or an answer to retry on is unknown")
        check_length(len(self.wait_table) < MAX_ROWS, self.attempts)

    @property
    def wait_table(self) -> tuple[tuple[Ticks, Ticks], ...]:
        """The range of the wait before each retry; the last repeats."""
        own = self.waits[:MAX_ROWS] or _table_of(self.backoff)
        if not self.queue_wait:
            return own
        return tuple((low, min(high + self.queue_wait, MAX_TICKS)) for low, high in own)


@lru_cache(maxsize=4096)
def _table_of(backoff: Backoff) -> tuple[tuple[Ticks, Ticks], ...]:
    return tuple(islice(backoff.exact_waits(), MAX_ROWS))


@dataclass(frozen=True)
class Stack:
    name: str
    layers: tuple[Layer, ...]  # outermost first
    cost: int = 1  # credits a send

    def __post_init__(self) -> None:
        _check("the number of layers", len(self.layers), 1, MAX_LAYERS)
        _check("cost", self.cost, 1, 10**6)

    @property
    def key_depth(self) -> int | None:
        """Each call of this layer has a key of its own. One past the last layer is each send."""
        for depth, layer in enumerate(self.layers):
            if layer.key != "none":
                return {"per-operation": 0, "per-call": depth, "per-attempt": depth + 1}[layer.key]
        return None


@dataclass(frozen=True)
class Receiver:
    """A time or a chance that is None was not stated: zero in a run, and anything in a window."""

    processing: Distribution | None = None
    unavailable: Fraction | None = None
    error_before_effect: Fraction | None = None
    error_after_effect: Fraction | None = None
    crash: Fraction | None = None
    crash_before_effect: Fraction | None = None
    crashes: str = "heard"  # or "silent"
    error_answer: str = "error"  # or "unavailable"
    workers: int | None = None
    queue: int | None = None
    drop_abandoned: bool = False
    slowdown: Span | None = None
    pause: Span | None = None
    design: Design | None = None  # None records a key and acts in one step
    lease: Ticks | None = None

    def __post_init__(self) -> None:
        for name in RECEIVER_CHANCES:
            _check(name, getattr(self, name), 0, 1)
        if sum(self.endings) > 1:
            raise ValueError("its errors and its crashes add up to more than 100%")
        _check("workers", self.workers, 1, MAX_COUNT)
        _check("queue", self.queue, 0, MAX_COUNT)
        _check("lease", self.lease, Fraction(1, 2))
        _check_span("slowdown", self.slowdown)
        _check_span("pause", self.pause)
        if self.design and (problem := next(self._design_problems(self.design), None)):
            raise ValueError(problem)

    @property
    def work(self) -> Distribution:
        return self.processing or INSTANT

    @property
    def endings(self) -> list[Fraction]:
        """The chance of each bad end to the work."""
        return [getattr(self, name) or Fraction(0) for name in ENDINGS]

    @property
    def may_crash(self) -> bool:
        return bool(self.crash or self.crash_before_effect)

    def _design_problems(self, design: Design) -> Iterator[str]:
        _check("stores", design.stores, 1, MAX_STORES)
        if any(getattr(design, switch) not in values for switch, values in CHOICES.items()):
            yield "its design has an unknown switch value"
        for switch, value in (("admission", "read-then-write"), ("provider_key", "expiring")):
            if getattr(design, switch) == value:
                yield (
                    f"a design with {switch}={value} has no clock in a study; "
                    "`receipt-gap lab check` says what can happen to it"
                )
        if design.recovery != "none" and self.lease is None:
            yield "its design hands lapsed claims on, so say when they lapse, as in `lease: 30s`"


@dataclass(frozen=True)
class Service:
    """A world without its seed."""

    jobs: int
    job_interval: Ticks = 0  # between jobs, or if they arrive at random, the mean of that
    arrives_at_random: bool = False
    surge: Span | None = None
    horizon: int | None = None
    budget: int | None = None
    request_loss: Fraction = Fraction(0)
    ack_loss: Fraction = Fraction(0)
    delay: Distribution = INSTANT
    request_outage: Span | None = None
    ack_outage: Span | None = None
    retention: Ticks | None = None
    reset_at: int | None = None
    receiver: Receiver = Receiver()

    def __post_init__(self) -> None:
        _check("jobs", self.jobs, 1, MAX_JOBS)
        least = Fraction(1, 1000) if self.arrives_at_random else 0
        _check("the ticks between jobs", self.job_interval, least, 10**12)
        _check("the last job's tick", self.jobs * self.job_interval, 0, 10 * MAX_TICKS)
        _check("horizon", self.horizon, 1)
        _check("budget", self.budget, 0, MAX_COUNT)
        _check("retention", self.retention, Fraction(1, 2))
        _check("reset_at", self.reset_at, 1)
        for name in ("request_loss", "ack_loss"):
            _check(name, getattr(self, name), 0, 1)
        for name in ("surge", "request_outage", "ack_outage"):
            _check_span(name, getattr(self, name))

    @property
    def disturbances(self) -> list[Span]:
        own = (self.surge, self.request_outage, self.ack_outage)
        return [span for span in (*own, self.receiver.slowdown, self.receiver.pause) if span]


def jobs_meet(world: Service, stack: Stack) -> bool:
    """Whether one job can change what happens to another."""
    shared = (world.receiver.workers, world.budget, *(layer.quota for layer in stack.layers))
    return any(resource is not None for resource in shared)


def jobs_are_independent(world: Service, stack: Stack) -> bool:
    """Random arrivals tie each job's time to all earlier ones, which matters if the time does."""
    time_matters = world.horizon or world.reset_at or len(world.disturbances) > bool(world.surge)
    return not jobs_meet(world, stack) and not (world.arrives_at_random and time_matters)


def most_run_sends(world: Service) -> int:
    return max(10**8, 20 * world.jobs)
