"""A world's services laid out: their batches unrolled, and every effect that a job is due."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from receipt_gap.service.receivers import FIRST_SERVICE, Service, Step
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld

MAX_SLOTS = 20_000
MAX_STEPS = 50_000  # of all the services, unrolled
MAX_EFFECTS = 1024  # names
MAX_CALLS = 64  # as they are written

# In place of an effect's name. A row in an outbox is seen by a design that reconciles, and a call
# with no effect still needs a place of its own, to keep its records apart.
OUTBOX_ROW, PLACEHOLDER = "/saved", "/place"


class UnrolledStep(NamedTuple):
    """One round of a step. A batch's own chances come as an instant of work after its last item."""

    step: Step
    name: str  # names its luck. It stays the same when other kinds of step are added or removed
    link: int  # for a call, its place among the service's
    first_slot: int  # counted from its handler's first
    end_slot: int


class Link(NamedTuple):
    caller: Service | None
    stack: Stack
    callee: Service
    step: Step | None

    def is_from(self, service: Service) -> bool:
        return self.caller is not None and self.caller.name == service.name


def effect_of(service: Service) -> str:
    return service.effect or ("effect" if service.name == FIRST_SERVICE else service.name)


class Graph:
    def __init__(self, world: ServiceWorld) -> None:
        self.services = {service.name: service for service in world.every_service}
        self.steps: dict[str, list[UnrolledStep]] = {}
        self.slots: dict[str, list[str]] = {}  # for one request, the effect at each place
        if sum(len(service.calls) for service in world.every_service) > MAX_CALLS:
            raise ValueError(f"its services have more than the limit of {MAX_CALLS} calls")
        self._room = MAX_STEPS
        for service in reversed(world.every_service):
            self.slots[service.name] = [] if service.steps else [effect_of(service)]
            self.steps[service.name] = list(self._placed(service, service.steps, "", 0))
        self.job_slots = self.slots[FIRST_SERVICE]
        self.effects = [
            name for name in dict.fromkeys(self.job_slots) if name not in (OUTBOX_ROW, PLACEHOLDER)
        ]
        self.expected_effects = sum(
            name not in (OUTBOX_ROW, PLACEHOLDER) for name in self.job_slots
        )
        if not self.effects:
            raise ValueError("no step has an effect, so there is nothing to count; add one")
        if len(self.effects) > MAX_EFFECTS:
            raise ValueError(f"it names more than the limit of {MAX_EFFECTS:,} effects")

    def _placed(
        self, service: Service, steps: Iterable[Step], within: str, first_link: int
    ) -> Iterator[UnrolledStep]:
        slots, seen, link = self.slots[service.name], dict[str, int](), first_link
        for step in steps:
            label = step.effect or step.callee or ""
            kind = f"{'call' if step.callee else step.action} {label}"
            seen[kind] = seen.get(kind, 0) + 1
            name, first = f"{within}{kind.strip()} {seen[kind]}", len(slots)
            for item in range(step.repeat or 0):
                yield from self._placed(service, step.steps, f"{name} item {item + 1} ", link)
            slots += [step.effect] if step.effect else [OUTBOX_ROW] if step.outbox else []
            if step.callee:
                slots += self.slots[step.callee] or [PLACEHOLDER]
            self._room -= 1
            if len(slots) > MAX_SLOTS or self._room < 0:
                raise ValueError(
                    f"a job has more than the limit of {MAX_SLOTS:,} effects or {MAX_STEPS:,} steps"
                )
            yield UnrolledStep(step, name, link, first, len(slots))
            link += _calls_in(step)

    def links(self, stack: Stack) -> list[Link]:
        found = [Link(None, stack, self.services[FIRST_SERVICE], None)]
        for service in self.services.values():
            for step in service.calls:
                assert step.via and step.callee
                found.append(Link(service, step.via, self.services[step.callee], step))
        return found


def _calls_in(step: Step) -> int:
    return bool(step.callee) + sum(map(_calls_in, step.steps))


@lru_cache(maxsize=256)
def graph_of(world: ServiceWorld) -> Graph:
    return Graph(world)
