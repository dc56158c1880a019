"""A world's call graph, with its batches unrolled and its expected effects numbered.

A job has one slot for each effect that it is expected to have, counting each item of a batch
separately. A handler's slots are consecutive, and include those of the services that it calls.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from receipt_gap.service.receivers import FIRST_SERVICE, Service, Step, every_step
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld

MAX_SLOTS = 20_000
MAX_STEPS = 50_000  # Counted over all the services, with batches unrolled.
MAX_EFFECTS = 1024  # Counted by name.
MAX_CALLS = 64  # Counted as they are written.

# Two kinds of slot hold no effect. An outbox row has one so that a design that reconciles can see
# the row. A call that causes no effect has one so that its records are told apart from others.
OUTBOX_ROW, PLACEHOLDER = "/saved", "/place"
# The two steps of a service that has `processing` and one effect, as a cause names them.
BEFORE_EFFECT, AFTER_EFFECT = "processing", "effect"


class Place(NamedTuple):
    """Where a fault can strike: a service, or one of its steps as it is written."""

    service: str
    step: str = ""  # such as "3 (effect order)", or "2.1 (work)" inside a batch


class UnrolledStep(NamedTuple):
    """One execution of a step. A batch or `parallel` comes after its steps, for its chances."""

    step: Step
    name: str  # seeds its draws, and stays the same when other kinds of step are added or removed
    link: int  # for a call, its index among the service's calls
    first_slot: int  # counted from its handler's first slot
    end_slot: int
    place: int  # its index in the graph's `places`, which the items of a batch share


class Value(NamedTuple):
    """What an effect that `overwrites` sets. Each item of a batch has a value of its own."""

    effect: str
    items: tuple[int, ...]  # the round of each batch that the step is in


class Link(NamedTuple):
    """A stack of layers that calls a service. The jobs' own link has no caller and no step."""

    caller: Service | None
    stack: Stack
    callee: Service
    step: Step | None
    is_undo: bool = False

    def is_from(self, service: Service) -> bool:
        """Return whether this service makes the link's calls."""
        return self.caller is not None and self.caller.name == service.name


def effect_of(service: Service) -> str:
    """Return the name of the one effect of a service that has no `steps`."""
    return service.effect or ("effect" if service.name == FIRST_SERVICE else service.name)


def effects_of(service: Service) -> list[str]:
    """Return the distinct names of a service's own effects, apart from those of its calls."""
    if not service.steps:
        return [effect_of(service)]
    return list(dict.fromkeys(step.effect for step in every_step(service.steps) if step.effect))


class Graph:
    """The unrolled steps and the slots of each service, by the service's name.

    `effects` has the distinct names of a job's effects, and `expected_effects` counts its effects.
    `places` starts with the services, in their order.
    """

    def __init__(self, world: ServiceWorld) -> None:
        self.services = {service.name: service for service in world.every_service}
        self.steps: dict[str, list[UnrolledStep]] = {}
        self.slots: dict[str, list[str]] = {}  # the effect in each slot of one request
        self.values: dict[str, dict[int, Value]] = {}  # by slot, for the effects that overwrite
        if sum(len(service.calls) for service in world.every_service) > MAX_CALLS:
            raise ValueError(f"its services have more than the limit of {MAX_CALLS} calls")
        self._steps_left = MAX_STEPS
        self._place_indexes = {Place(name): index for index, name in enumerate(self.services)}
        for service in reversed(world.every_service):
            if not service.steps:
                self._place(service, BEFORE_EFFECT)
                self._place(service, AFTER_EFFECT)
            self.slots[service.name] = [] if service.steps else [effect_of(service)]
            self.values[service.name] = {}
            self.steps[service.name] = list(self._unroll(service, service.steps, "", 0, "", ()))
        self.places = list(self._place_indexes)
        self.job_slots = self.slots[FIRST_SERVICE]
        expected = [name for name in self.job_slots if name not in (OUTBOX_ROW, PLACEHOLDER)]
        self.effects = list(dict.fromkeys(expected))
        self.expected_effects = len(expected)
        if not self.effects:
            raise ValueError("no step has an effect, so there is nothing to count; add one")
        if len(self.effects) > MAX_EFFECTS:
            raise ValueError(f"it names more than the limit of {MAX_EFFECTS:,} effects")

    def _place(self, service: Service, step: str) -> int:
        """Return the index of a place, which is added if it is new."""
        return self._place_indexes.setdefault(Place(service.name, step), len(self._place_indexes))

    def _unroll(
        self,
        service: Service,
        steps: Iterable[Step],
        prefix: str,
        first_link: int,
        batch: str,
        items: tuple[int, ...],
    ) -> Iterator[UnrolledStep]:
        """Yield a service's steps in the order in which they run, and append their slots."""
        slots, values, link = self.slots[service.name], self.values[service.name], first_link
        seen = Counter[str]()
        for number, step in enumerate(steps, start=1):
            label = step.effect or step.callee or ""
            kind = f"{'call' if step.callee else step.action} {label}"
            seen[kind] += 1
            name, first = f"{prefix}{kind.strip()} {seen[kind]}", len(slots)
            within = f"{batch}{number}."
            for item in range(step.repeat or 0):
                item_name, rounds = f"{name} item {item + 1} ", (*items, item)
                yield from self._unroll(service, step.steps, item_name, link, within, rounds)
            yield from self._unroll(service, step.parallel, f"{name} ", link, within, items)
            if step.overwrites != "no":
                values[len(slots)] = Value(label, items)
            if step.effect:
                slots.append(step.effect)
            if step.outbox:
                slots.append(OUTBOX_ROW)
            if step.callee:
                for slot, value in self.values[step.callee].items():
                    values[len(slots) + slot] = value._replace(items=items + value.items)
                slots += self.slots[step.callee] or [PLACEHOLDER]
            self._steps_left -= 1
            if len(slots) > MAX_SLOTS or self._steps_left < 0:
                raise ValueError(
                    f"a job has more than the limit of {MAX_SLOTS:,} effects or {MAX_STEPS:,} steps"
                )
            action = f"{step.action} {label}".strip()
            place = self._place(service, f"{batch}{number} ({action})")
            yield UnrolledStep(step, name, link, first, len(slots), place)
            link += _calls_in(step)

    def links(self, stack: Stack) -> list[Link]:
        """Return the jobs' link through this stack, and then each service's links."""
        links = [Link(None, stack, self.services[FIRST_SERVICE], None)]
        for service in self.services.values():
            for step in service.calls:
                assert step.via and step.callee
                links.append(Link(service, step.via, self.services[step.callee], step))
        return links

    def undo_links(self) -> list[Link]:
        """Return a link for each call that has an `undo`, through the layers of that undo."""
        return [
            Link(service, step.undo, self.services[str(step.callee)], step, is_undo=True)
            for service in self.services.values()
            for step in service.calls
            if step.undo
        ]

    def every_link(self, stack: Stack) -> list[Link]:
        """Return the links of the calls and then of the undos, in the order of `every_layer`."""
        return self.links(stack) + self.undo_links()


def _calls_in(step: Step) -> int:
    return bool(step.callee) + sum(map(_calls_in, step.steps or step.parallel))


@lru_cache(maxsize=256)
def graph_of(world: ServiceWorld) -> Graph:
    """Return a world's graph. It is cached, so do not change it."""
    return Graph(world)
