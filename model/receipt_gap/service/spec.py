"""A world, as a study describes it.

Times are exact numbers of ticks, which a run rounds to the nearest. None is "no limit".
"""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from receipt_gap.fields import (
    NO_LIMIT,
    REQUIRED,
    Count,
    Custom,
    Duration,
    Flag,
    Many,
    Number,
    Part,
    check_range,
    declarations,
    declared,
    key_only,
    shares_anything,
)
from receipt_gap.model import MAX_TICKS
from receipt_gap.service.distributions import Ticks
from receipt_gap.service.receivers import Hop, Receiver, ScaledSpan, Service, Span, optional_span
from receipt_gap.service.senders import TIME_LIMIT, Layer, Stack

MAX_SERVICES = 32
MAX_JOBS = 10**9


@dataclass(frozen=True)
class ServiceWorld(Hop):
    """A world without its seed. Its own Hop is the first service's."""

    jobs: int = declared(
        Count(1, MAX_JOBS), REQUIRED, "how many", absent="this or `duration` is required"
    )
    job_interval: Ticks = declared(
        Duration(high=10**12),
        0,
        "jobs arrive evenly from tick 1, or with 0 all at once",
        absent="this or `rate` is required for several jobs",
    )
    arrives_at_random: bool = declared(
        Custom(Flag(), "a rate, such as `50/s`"),
        False,
        "jobs arrive at random (Poisson)",
        key="rate",
        absent="none",
    )
    surge: ScaledSpan | None = optional_span("jobs arrive so many times as fast", ScaledSpan)
    horizon: int | None = declared(
        Duration(1, is_whole=True, none=NO_LIMIT), None, "the last moment for a send"
    )
    budget: int | None = declared(
        Count(0, none=NO_LIMIT), None, "the credits that a policy may spend", is_shared=True
    )
    receiver: Receiver = declared(
        Custom(Part(Receiver), "keys, or `none`"),
        Receiver(),
        "the service that the policies call. A setting changes only the keys that it gives",
        absent="it records a key and acts in one instant",
    )
    services: tuple[Service, ...] = declared(
        Custom(Many(Part(Service)), "names, each with keys"),
        (),
        "the others. Each takes a receiver's keys, and its own `delay`, losses, outages, "
        "`retention` and `reset_at`",
        since=3,
    )
    ticks_a_second: Fraction = declared(
        Number(0, 10**18), Fraction(1000), "from the study's `tick`", is_internal=True, since=3
    )

    ALSO_TAKES = (
        key_only("duration", Duration(1), "in place of `jobs`: as many as arrive in this long"),
        key_only(
            "timeout",
            TIME_LIMIT,
            "for each policy's innermost layer, unless it has its own",
            absent="the preset's",
        ),
    )

    def __post_init__(self) -> None:
        if self.arrives_at_random:  # the mean gap may be far less than a tick
            check_range("the ticks between jobs", self.job_interval, Fraction(1, 1000), 10**12)
        super().__post_init__()
        check_range("the last job's tick", self.jobs * self.job_interval, 0, 10 * MAX_TICKS)
        check_range("the number of services", len(self.every_service), 1, MAX_SERVICES)

    @cached_property
    def every_service(self) -> tuple[Service, ...]:
        """Those that a job can reach, each before any that it calls."""
        parts = ((self, Hop), (self.receiver, Receiver))
        first = {
            own.name: getattr(part, own.name) for part, of in parts for own in declarations(of)
        }
        named = {service.name: service for service in self.services}
        found: dict[str, Service] = {}

        def visit(service: Service, callers: tuple[str, ...]) -> None:
            path = (*callers, service.name)
            for callee in (str(step.callee) for step in reversed(service.calls)):
                if callee in path:
                    raise ValueError(f"its calls form a loop: {' calls '.join((*path, callee))}")
                if callee not in named:
                    raise ValueError(f"{service.name} calls {callee!r}, which is no service")
                if callee not in found:
                    visit(named[callee], path)
            found[service.name] = service

        visit(Service(**first), ())
        return tuple(reversed(found.values()))

    @property
    def is_graph(self) -> bool:
        return bool(self.receiver.steps)

    @property
    def disturbances(self) -> list[Span]:
        own = [self.surge] if self.surge else []
        return [*own, *(span for service in self.every_service for span in service.disturbances)]


def every_layer(world: ServiceWorld, stack: Stack) -> list[Layer]:
    """The policy's, and then those of each service's calls. Events number them in this order."""
    stacks = [stack, *(step.via for service in world.every_service for step in service.calls)]
    return [layer for own in stacks if own for layer in own.layers]


def jobs_share_state(world: ServiceWorld, stack: Stack) -> bool:
    """Whether one job can change what happens to another."""
    return any(map(shares_anything, (world, *world.every_service, *every_layer(world, stack))))


def jobs_are_independent(world: ServiceWorld, stack: Stack) -> bool:
    """Random arrivals tie each job's time to all earlier ones, which matters if the time does."""
    time_matters = world.horizon or any(s.reset_at or s.disturbances for s in world.every_service)
    return not jobs_share_state(world, stack) and not (world.arrives_at_random and time_matters)


def most_run_sends(world: ServiceWorld) -> int:
    return max(10**8, 20 * world.jobs) * (10 if world.is_graph else 1)
