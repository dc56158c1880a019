"""The places in a case at which something can be changed, with the paths that name them."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cache
from typing import Literal, NamedTuple

from receipt_gap.presets import KEY_WINDOWS
from receipt_gap.service.graph import graph_of
from receipt_gap.service.receivers import FIRST_SERVICE, Service, Step
from receipt_gap.service.senders import Layer, Stack
from receipt_gap_commands.fix.case_file import CaseFile
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.policies import Named, named_fields
from receipt_gap_workflow.reading.sweeps import item_names
from receipt_gap_workflow.study.measures import OF_LATENCY
from receipt_gap_workflow.study.service import stacks
from receipt_gap_workflow.units import SECONDS_IN, decimal_text

_ROUND_TIMES = [
    Fraction(number) * SECONDS_IN[unit]
    for unit, numbers in {
        "ms": "25 50 100 150 200 250 300 400 500 600 800",
        "s": "1 1.5 2 2.5 3 4 5 6 8 10 15 20 30 45",
        "min": "1 1.5 2 3 5 10 15 20 30 45",
        "h": "1 2 3 6 12 24 48 72",
        "d": "7 14 30",
    }.items()
    for number in numbers.split()
]
NEARLY_ALL = 0.9999  # the quantile that is taken as a distribution's slowest time


class StepSite(NamedTuple):
    """A step of a service, as it is written."""

    path: str
    service: Service
    step: Step


class LayerSite(NamedTuple):
    """A layer of the policy, of a call or of an undo."""

    path: str
    title: str
    layer: Layer
    written: dict[str, Node]


class CallSite(NamedTuple):
    """A stack of layers and the service that it calls. The policy has no step."""

    kind: Literal["policy", "via", "undo"]
    stack: Stack
    layers: list[LayerSite]  # outermost first, with any wrapper
    callee: Service
    at: StepSite | None = None

    @property
    def owner(self) -> str:
        """The service whose owner can change these layers."""
        return self.at.service.name if self.at else FIRST_SERVICE


class Sites:
    """The services, steps and calls of one case. Times are in seconds."""

    def __init__(self, case_file: CaseFile) -> None:
        case, limits = case_file.case, case_file.study.require
        self.case_file, self.world, self.tick = case_file, case.setting.world, case.setting.tick
        self.limits_latency = any(limit.measure in OF_LATENCY for limit in limits)
        self.services = {service.name: service for service in self.world.every_service}
        self.steps = [
            site
            for service in self.services.values()
            for site in self._steps_in(f"{service.name}.steps", service, service.steps)
        ]
        self.calls = [self._policy_call(case.policy), *self._calls_of_steps()]
        self.request_time = cache(self._request_time)
        self.reached_from = cache(self._reached_from)

    def _steps_in(self, path: str, service: Service, steps: Sequence[Step]) -> Iterator[StepSite]:
        for step, name in zip(steps, self._names_at(path) if steps else (), strict=True):
            yield StepSite(f"{path}.{name}", service, step)
            yield from self._steps_in(f"{path}.{name}.steps", service, step.steps)
            yield from self._steps_in(f"{path}.{name}.parallel", service, step.parallel)

    def _names_at(self, path: str) -> Iterator[str]:
        """Name each item of a list by a word that no other item has, or else by its number."""
        node = self.case_file.node_at(path)
        assert node
        names = item_names(path.rpartition(".")[2], node.items())
        for number, of_item in enumerate(names, start=1):
            words = (name for name in sorted(of_item - {str(number)}) if "." not in name)
            unique = (word for word in words if sum(word in each for each in names) == 1)
            yield next(unique, str(number))

    def _policy_call(self, stack: Stack) -> CallSite:
        written = stacks.written_layers(*self.case_file.policy)
        paths = [layer.name for layer in written]
        layers = _layer_sites(stack, written, paths, "wrapper", "")
        return CallSite("policy", stack, layers, self.services[FIRST_SERVICE])

    def _calls_of_steps(self) -> Iterator[CallSite]:
        for site in self.steps:
            if site.step.via:
                yield self._call_of(site, "via", site.step.via)
            if site.step.undo:
                yield self._call_of(site, "undo", site.step.undo)

    def _call_of(self, site: StepSite, kind: Literal["via", "undo"], stack: Stack) -> CallSite:
        path, callee = f"{site.path}.{kind}", self.services[str(site.step.callee)]
        node = self.case_file.node_at(path) or self.case_file.root.holding({})
        name, fields = named_fields(node, stacks.VIA_KEYS, unnamed="call")
        paths = [path]
        if "layers" in fields:
            paths = [f"{path}.layers.{name}" for name in self._names_at(f"{path}.layers")]
        action = "undo at" if kind == "undo" else "call of"
        title = f"{site.service.name}'s {action} {callee.name}"
        written = stacks.written_layers(name, fields, node)
        layers = _layer_sites(stack, written, paths, f"{path}.wrapper", title)
        return CallSite(kind, stack, layers, callee, site)

    def _reached_from(self, name: str) -> frozenset[str]:
        """Return a service's name, with the names of all the services that it leads to."""
        callees = (str(step.callee) for step in self.services[name].calls)
        return frozenset([name]).union(*map(self.reached_from, callees))

    def effects_under(self, name: str) -> set[str]:
        """Return the effects of a service, and of all the services that it leads to."""
        graph = graph_of(self.world)
        return set(graph.slots[name]) & set(graph.effects)

    def _request_time(self, name: str, share: float = NEARLY_ALL) -> Fraction:
        """Estimate how long a request takes that meets no fault, with each step at a quantile."""
        service = self.services[name]
        seconds = (service.work.quantile(share) + 2 * service.delay.quantile(share)) * self.tick
        for placed in graph_of(self.world).steps[name]:
            if placed.step.work:
                seconds += placed.step.work.quantile(share) * self.tick
            elif placed.step.call:
                seconds += self.request_time(placed.step.call, share)
        return seconds

    def slowest_request(self, name: str) -> Fraction:
        """Estimate how long a very slow request takes, with a stall or a slowdown on its way."""
        seconds = self.request_time(name)
        for service in (self.services[reached] for reached in sorted(self.reached_from(name))):
            if service.slowdown:
                extra_share = max(service.slowdown.factor - 1, Fraction())
                seconds += extra_share * self.request_time(service.name)
            if service.stalls:
                seconds += service.stalls.length.quantile(NEARLY_ALL) * self.tick
        return seconds

    def has_named_window(self, name: str) -> bool:
        """Return whether a service keeps its keys as a named product does, such as Stripe."""
        keys = self.case_file.world if name == FIRST_SERVICE else self.case_file.service(name)
        return "retention" in keys and keys["retention"].is_word(*KEY_WINDOWS)

    def has_queue(self, name: str) -> bool:
        """Return whether a request to this service can wait for a worker, there or further on."""
        return any(self.services[reached].workers for reached in self.reached_from(name))

    def round_times(self, low: Fraction | int, high: Fraction | int) -> list[Fraction]:
        """Return the round times from `low` up to the first that reaches `high`."""
        times = [time for time in _ROUND_TIMES if time >= low and time % self.tick == 0]
        return times[: sum(time < high for time in times) + 1]

    def round_up(self, seconds: Fraction | int) -> Fraction:
        """Return the first round time that is at least this long, or else this time itself."""
        return next(iter(self.round_times(seconds, seconds)), Fraction(seconds))


def _layer_sites(
    stack: Stack, written: list[Named], paths: list[str], wrapper_path: str, call_title: str
) -> list[LayerSite]:
    fields = [layer.fields for layer in written]
    if len(stack.layers) > len(written):
        paths, fields = [wrapper_path, *paths], [{}, *fields]

    def title_of(layer: Layer) -> str:
        if call_title and len(stack.layers) > 1:
            return f"{layer.name}, in {call_title}"
        return call_title or (layer.name if len(stack.layers) > 1 else "the policy")

    return [
        LayerSite(path, title_of(layer), layer, keys)
        for path, layer, keys in zip(paths, stack.layers, fields, strict=True)
    ]


def round_time_text(seconds: Fraction) -> str:
    """Write a round time in the unit that a person would choose."""
    fitting = (("d", 7 * 86400), ("h", 3600), ("min", 120), ("s", 1))
    unit = next((unit for unit, least in fitting if seconds >= least), "ms")
    return f"{decimal_text(seconds / SECONDS_IN[unit])}{unit}"
