"""The world of a study: its jobs, and the services that they call.

Times are exact numbers of ticks, which a run rounds to the nearest tick. None means "no limit".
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
    Text,
    check_range,
    declared,
    key_only,
    shares_anything,
    values_of,
)
from receipt_gap.model import MAX_TICKS
from receipt_gap.service.distributions import Ticks
from receipt_gap.service.receivers import (
    Hop,
    Receiver,
    ScaledSpan,
    Service,
    Span,
    every_step,
    optional_span,
)
from receipt_gap.service.senders import TIME_LIMIT, Layer, Stack

MAX_SERVICES = 32
MAX_JOBS = 10**9
MAX_ENTITIES = 10**7


@dataclass(frozen=True)
class ServiceWorld(Hop):
    """Everything about a run except its policy and its seed.

    The fields that it inherits from `Hop` belong to the first service.
    """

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
    entities: int | None = declared(
        Count(1, MAX_ENTITIES, none=("none",)),
        None,
        "each job updates one of so many entities, chosen at random. A later job is a newer update",
        since=4,
    )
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
    tolerated: tuple[tuple[str, str], ...] = declared(
        Many(Many(Text())),
        (),
        "each effect and harm that the study's `tolerate` leaves out of the job totals",
        is_internal=True,
        since=4,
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
        if self.arrives_at_random:  # The mean gap may be far less than a tick.
            check_range("the ticks between jobs", self.job_interval, Fraction(1, 1000), 10**12)
        super().__post_init__()
        check_range("the last job's tick", self.jobs * self.job_interval, 0, 10 * MAX_TICKS)
        check_range("the number of services", len(self.every_service), 1, MAX_SERVICES)

    @cached_property
    def every_service(self) -> tuple[Service, ...]:
        """The services that a job can reach, each before any service that it calls."""
        first = Service(**values_of(self, Hop), **values_of(self.receiver, Receiver))
        named = {service.name: service for service in self.services}
        visited: dict[str, Service] = {}

        def visit(service: Service, callers: tuple[str, ...]) -> None:
            path = (*callers, service.name)
            for callee in (str(step.callee) for step in reversed(service.calls)):
                if callee in path:
                    raise ValueError(f"its calls form a loop: {' calls '.join((*path, callee))}")
                if callee not in named:
                    raise ValueError(f"{service.name} calls {callee!r}, which is no service")
                if callee not in visited:
                    visit(named[callee], path)
            visited[service.name] = service

        visit(first, ())
        return tuple(reversed(visited.values()))

    @cached_property
    def unchecked_writes(self) -> frozenset[str]:
        """The effects that overwrite with no version check, and so are all that can be stale."""
        steps = (step for service in self.every_service for step in every_step(service.steps))
        return frozenset(str(step.effect) for step in steps if step.overwrites == "yes")

    @property
    def is_graph(self) -> bool:
        """Whether the first service has `steps`, and so may call other services."""
        return bool(self.receiver.steps)

    @property
    def disturbances(self) -> list[Span]:
        """The surge, and every service's disturbances."""
        surges = [self.surge] if self.surge else []
        return [*surges, *(span for service in self.every_service for span in service.disturbances)]


def every_layer(world: ServiceWorld, stack: Stack) -> list[Layer]:
    """Return the layers of the policy, each call and each undo, as the event log numbers them."""
    calls = [step for service in world.every_service for step in service.calls]
    stacks = [stack, *(step.via for step in calls), *(step.undo for step in calls)]
    return [layer for caller in stacks if caller for layer in caller.layers]


def uses_entities(world: ServiceWorld, stack: Stack) -> bool:
    """Return whether it matters which entity a job updates."""
    return bool(world.entities) and (
        any(service.overwrites for service in world.every_service)
        or any(layer.ordered or layer.key == "per-entity" for layer in every_layer(world, stack))
    )


def jobs_share_state(world: ServiceWorld, stack: Stack) -> bool:
    """Return whether one job can change what happens to another, as through a queue."""
    parts = (world, *world.every_service, *every_layer(world, stack))
    return any(map(shares_anything, parts)) or uses_entities(world, stack)


def jobs_are_independent(world: ServiceWorld, stack: Stack) -> bool:
    """Return whether the jobs' outcomes are statistically independent.

    Random arrivals tie each job's time to those of all earlier jobs. That makes their outcomes
    dependent if an outcome can depend on the time.
    """
    time_matters = world.horizon or any(
        service.reset_at or service.disturbances for service in world.every_service
    )
    return not jobs_share_state(world, stack) and not (world.arrives_at_random and time_matters)


def most_run_sends(world: ServiceWorld) -> int:
    """Return how many sends one seed may make before its run is stopped."""
    return max(10**8, 20 * world.jobs) * (10 if world.is_graph else 1)
