"""Changed copies of a case, for asking what a harm depends on.

There are two kinds of change. One gives a chance to a fault that has none. The other takes away
something that the study assumes, such as a transaction or a key.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from enum import Enum
from fractions import Fraction
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

from receipt_gap.fields import CHANCE, declarations
from receipt_gap.lab.designs import NAMED, changed
from receipt_gap.lab.machine import CheckedHarm
from receipt_gap.lab.systems import System, SystemThreat, possible_harms, restricted_to
from receipt_gap.service.distributions import INSTANT, Distribution, constant
from receipt_gap.service.graph import graph_of
from receipt_gap.service.receivers import (
    ENDINGS,
    FIRST_SERVICE,
    LOSSES,
    Service,
    Step,
    every_step,
)
from receipt_gap.service.senders import Layer, Stack
from receipt_gap.service.spec import ServiceWorld
from receipt_gap.service.worst import unstated
from receipt_gap.service.worst.copies import Part, map_layers, map_services, map_steps, with_fields
from receipt_gap.service.worst.failures import Failures
from receipt_gap.service.worst.graphs import STATED_FAULTS, WorstSystem

_CHANCES = [field.name for field in declarations(Service) if field.kind == CHANCE]
# In a service with steps, these keys can only be 0, and stand for each step that states no chance.
_OF_EACH_STEP = {"error_after_effect": "error", "crash": "crash"}
_DELAYS = ("workers", "queue", "max_wait", "rate_limit", "stalls", "slowdown", "pause")
_FAULTY_SPANS = ("incident", "request_outage", "ack_outage")
# The values of switches that ask something of a real system, each with a value that does not.
_WEAKER_SWITCHES = {
    ("fencing", "yes"): "no",
    ("recovery", "reconcile"): "takeover",
    ("provider_key", "lasting"): "none",
    ("transaction", "record-and-effect"): "record",
    ("identity", "operation"): "key",
}
# The smallest sets of threats that can do harm. Slow work harms only a request that overlaps it.
_WAYS: tuple[tuple[SystemThreat, ...], ...] = (
    *((), ("new-key",), ("overlap",), ("overlap", "slow"), ("crash",), ("error",)),
    *(("failed-call",), ("expiry",), ("reset",)),
)


class Fault(NamedTuple):
    """A fault that a study can give a chance, by its service and its key there."""

    service: str
    name: str

    @property
    def key(self) -> str:
        """The key that states its chance in a study's `defaults`, or in a setting."""
        is_of_the_world = self.service == FIRST_SERVICE and self.name in LOSSES
        return self.name if is_of_the_world else f"{self.service}.{self.name}"


def names_each_step(key: str, world: ServiceWorld) -> bool:
    """Return whether a fault's key can only be 0, because its chances belong to the steps."""
    services = (service.name for service in world.every_service if service.steps)
    return any(key == Fault(service, name).key for service in services for name in _OF_EACH_STEP)


class AssumptionKind(Enum):
    """What a study can assume of a service."""

    NO_FAULT = "no-fault"  # the fault that is named has a chance of 0
    NO_REDELIVERY = "no-redelivery"  # only the stated layers send a request to it again
    WORK_TIME = "work-time"  # its work never takes longer than the study says
    DESIGN = "design"  # it really has the value of the switch that is named
    ONE_STEP = "one-step"  # it has no design, so it records a key and acts in one step
    RETENTION = "retention"  # it keeps keys for as long as the study says
    KEY = "key"  # its callers send keys as the study says


class Assumption(NamedTuple):
    """Something that a study says of one service, and that a real system must live up to."""

    kind: AssumptionKind
    service: str = FIRST_SERVICE
    name: str = ""  # of the fault or the switch


class Variant:
    """One policy in one world, in which only the faults that have a chance can strike.

    Its world must come from `without_rates`, which leaves room for every chance that is added.
    """

    def __init__(self, world: ServiceWorld, stack: Stack) -> None:
        self.world, self.stack = world, stack

    @cached_property
    def failures(self) -> Failures:
        """The failures that its attempts can meet."""
        return Failures(*self._as_run)

    def checker_finds(self, effect: str, harm: CheckedHarm) -> bool:
        """Return whether the checker has a counterexample that needs only those failures."""
        return (effect, harm) in self._checked_harms

    def ways_to(self, effect: str, harm: CheckedHarm) -> set[tuple[SystemThreat, ...]]:
        """Return each of the threats that is enough for the harm, with all others ruled out."""
        return {way for way, harms in self._harms_by_way.items() if (effect, harm) in harms}

    @cached_property
    def _with_second_calls(self) -> tuple[ServiceWorld, Stack]:
        return unstated.with_second_calls(self.world, self.stack)

    @cached_property
    def _as_run(self) -> tuple[ServiceWorld, Stack]:
        return unstated.rounded(*self._with_second_calls)

    @cached_property
    def _system(self) -> System:
        return self.failures.narrow(WorstSystem(*self._as_run, STATED_FAULTS).system)

    @cached_property
    def _checked_harms(self) -> set[tuple[str, CheckedHarm]]:
        return possible_harms(self._system)

    @cached_property
    def _harms_by_way(self) -> dict[tuple[SystemThreat, ...], set[tuple[str, CheckedHarm]]]:
        return {way: possible_harms(restricted_to(self._system, way)) for way in _WAYS}

    def absent_faults(self, stated_as_zero: bool) -> list[Fault]:
        """List the faults that have no chance: those stated as 0, or else those left unstated."""
        absent = 0 if stated_as_zero else None
        return [
            Fault(service.name, name)
            for service in self.world.every_service
            for name in _CHANCES
            if absent in _chances_of(service, name)
        ]

    def with_faults(self, *faults: Fault, stated_as_zero: bool = False) -> "Variant":
        """Give these faults a chance wherever they are unstated, or else wherever they are 0."""
        absent = 0 if stated_as_zero else None
        return Variant(_with_faults(self.world, faults, absent), self.stack) if faults else self

    def with_layers(self, change: Callable[[Layer], Layer], callee: str | None = None) -> "Variant":
        """Change each layer that calls this service, or every layer if none is named."""
        return Variant(*map_layers(self.world, self.stack, change, callee))

    def unknowns(self) -> list[str]:
        """List the keys of the times and settings that the study leaves out, and a run guesses."""
        keys = unstated.unknowns(*self._with_second_calls)
        if self.world.receiver.is_one_instant:
            return keys
        untimed = (s.name for s in self.world.every_service if not (s.steps or s.processing))
        return [*keys, *map(unstated.answer_time_key, untimed)]

    def at_worst(self, *unknowns: str) -> "Variant":
        """Take these unknowns at their worst."""
        return Variant(*unstated.at_worst(*self._with_second_calls, unknowns))

    def assumptions(self) -> Iterator[Assumption]:
        """Yield what the study assumes, starting with what a real system is least sure to do."""
        unstated_faults, zeros = (self.absent_faults(zero) for zero in (False, True))
        for fault in dict.fromkeys([*unstated_faults, *zeros]):
            yield Assumption(AssumptionKind.NO_FAULT, *fault)
        links = graph_of(self.world).links(self.stack)
        keyed = {link.callee.name for link in links if link.stack.key != "none"}
        for service in self.world.every_service:
            yield Assumption(AssumptionKind.NO_REDELIVERY, service.name)
            yield Assumption(AssumptionKind.WORK_TIME, service.name)
        for service in self.world.every_service:
            if service.name not in keyed:
                continue
            for switch, value in _WEAKER_SWITCHES:
                if service.design and getattr(service.design, switch) == value:
                    yield Assumption(AssumptionKind.DESIGN, service.name, switch)
            if not service.design and not self.world.is_graph:
                yield Assumption(AssumptionKind.ONE_STEP)
            yield Assumption(AssumptionKind.RETENTION, service.name)
            yield Assumption(AssumptionKind.KEY, service.name)

    def without(self, assumption: Assumption) -> "Variant":
        """Return the case as it would be if an assumption were false."""
        kind, name, subject = assumption
        if kind is AssumptionKind.NO_FAULT:
            fault = Fault(name, subject)
            return self.with_faults(fault).with_faults(fault, stated_as_zero=True)
        if kind is AssumptionKind.NO_REDELIVERY:
            return self.with_layers(lambda layer: replace(layer, delivers_twice=True), name)
        if kind is AssumptionKind.KEY:
            return self.with_layers(lambda layer: replace(layer, key="none"), name)

        def weakened(service: Service) -> Service:
            return _weakened(service, assumption) if service.name == name else service

        return Variant(map_services(self.world, weakened), self.stack)


@lru_cache(maxsize=256)
def without_rates(world: ServiceWorld) -> ServiceWorld:
    """Return the world without the numbers that decide only how often things happen.

    Many settings of a sweep are then equal, and share their answers.
    """

    def flattened(part: Part, names: Iterable[str]) -> Part:
        chances = {name: unstated.SOME_CHANCE for name in names if getattr(part, name)}
        return with_fields(part, **chances)

    def flattened_service(service: Service) -> Service:
        flattened_step = partial(flattened, names=_OF_EACH_STEP.values())
        return map_steps(flattened(service, _CHANCES), flattened_step)

    world = map_services(world, flattened_service)
    if world.entities or any(service.workers for service in world.every_service):
        return world  # its load decides how long a request can queue, or which can overtake
    return replace(world, jobs=1, job_interval=0, arrives_at_random=False)


def without_delays(world: ServiceWorld) -> ServiceWorld:
    """Return the world with its faults alone: all is quick, and no capacity or budget runs out.

    The checker allows for any wait in a queue and for the far end of any tail, though a run may
    never come near them. A fault that needs slow work, or comes after the last job, goes too.
    """

    def quick(work: Distribution | None) -> Distribution | None:
        return work if work in (None, INSTANT) else constant(1)

    def prompt(service: Service) -> Service:
        spans = {name: getattr(service, name) for name in _FAULTY_SPANS}
        last_job = world.jobs * world.job_interval + 1
        too_late = [name for name, span in spans.items() if span and span.start > last_job]
        return with_fields(
            map_steps(service, lambda step: replace(step, work=quick(step.work))),
            processing=quick(service.processing),
            delay=INSTANT,
            drop_abandoned=False,
            kills=None if service.kills and service.kills.grace else service.kills,
            **dict.fromkeys([*_DELAYS, *too_late]),
        )

    return replace(map_services(world, prompt), horizon=None, budget=None)


def without_claims(world: ServiceWorld) -> ServiceWorld:
    """Take the design from each service that neither throws nor dies, and so abandons no claim."""

    def uncommitted(step: Step) -> Step:
        return replace(step, commit=False, work=INSTANT) if step.commit else step

    def unclaimed(service: Service) -> Service:
        has_errors = any(step.error for step in every_step(service.steps)) or service.throws_early
        if has_errors or any(service.endings) or service.may_crash:
            return service
        return replace(map_steps(service, uncommitted), design=None)

    return map_services(world, unclaimed)


@lru_cache(maxsize=1024)
def _with_faults(
    world: ServiceWorld, faults: tuple[Fault, ...], absent: int | None
) -> ServiceWorld:
    def with_chances(service: Service) -> Service:
        for name in (fault.name for fault in faults if fault.service == service.name):
            service = _with_chance(service, name, absent)
        return service

    return map_services(world, with_chances)


def _chances_of(service: Service, name: str) -> list[Fraction | None]:
    """Return a fault's chance at each place in a service, with None where it is unstated."""
    chance = getattr(service, name)
    if name in LOSSES:
        return [chance if chance or name in service.zero_losses else None]
    if not service.steps or name not in ENDINGS:
        return [chance]
    if name not in _OF_EACH_STEP:
        return []
    steps = list(every_step(service.steps))
    in_parallel = {id(call) for step in steps for call in step.parallel}  # these take no chances
    of_steps = (getattr(step, _OF_EACH_STEP[name]) for step in steps if id(step) not in in_parallel)
    return [chance if of_step is None else of_step for of_step in of_steps]


def _with_chance(service: Service, name: str, absent: int | None) -> Service:
    """Give a fault a chance at each place in a service where its chance is `absent`."""

    def changed_step(step: Step) -> Step:
        key = _OF_EACH_STEP[name]
        chance = getattr(service, name) if getattr(step, key) is None else getattr(step, key)
        return with_fields(step, **{key: unstated.SOME_CHANCE}) if chance == absent else step

    if service.steps and name in _OF_EACH_STEP:
        return map_steps(service, changed_step, in_parallel=False)  # those take no chances
    if absent in _chances_of(service, name):
        return with_fields(service, **{name: unstated.SOME_CHANCE})
    return service


def _weakened(service: Service, assumption: Assumption) -> Service:
    def slow(step: Step) -> Step:
        return replace(step, work=unstated.ANY_TIME) if step.work else step

    match assumption.kind:
        case AssumptionKind.WORK_TIME if service.steps:
            return map_steps(service, slow)
        case AssumptionKind.WORK_TIME:
            return replace(service, processing=unstated.ANY_TIME)
        case AssumptionKind.ONE_STEP:
            return replace(service, design=NAMED["cache"])
        case AssumptionKind.RETENTION:
            return replace(service, reset_at=1)
    assert service.design
    switch = assumption.name
    weaker = _WEAKER_SWITCHES[switch, getattr(service.design, switch)]
    return replace(service, design=changed(service.design, {switch: weaker}))
