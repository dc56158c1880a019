"""Settings and cases of the two models.

A *setting* is a set of parameters, swept values included. A *case* is one policy in one setting.
They only describe runs: `engines.py` does the running.
"""

from abc import abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, fields, is_dataclass, replace
from fractions import Fraction
from functools import cached_property
from math import ceil
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

from receipt_gap import model, service
from receipt_gap.measures import DECLARED
from receipt_gap.model import Policy, World, dense_ticks
from receipt_gap.published.schedule import sends_per_run
from receipt_gap.service.distributions import Distribution, whole_ticks
from receipt_gap.service.engine.measurements import MAX_JOB_SENDS, MAX_SEEDS, most_seeds
from receipt_gap.service.estimate import sends_per_job
from receipt_gap.service.graph import graph_of
from receipt_gap.service.receivers import Service, Span
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld, jobs_are_independent
from receipt_gap_workflow import sources
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.study.measures import CONFIRMED_LATENCIES, HARMED_JOBS, SHARES
from receipt_gap_workflow.text import Json

Tick = Fraction | None  # the clock's step in seconds, if the study has one

# The published model's parameters, which are also columns of every study's outcomes.
PARAMETERS = (
    *("jobs", "horizon", "budget", "request_loss", "ack_loss", "delay", "timeout", "retention"),
    *("reset_at", "job_interval", "request_outage", "ack_outage"),
)


class Model(NamedTuple):
    """The constants in which the published model and the service model differ."""

    rules: tuple[str, ...]  # the name of each version of its rules, with the present one last
    source_files: Callable[[], dict[str, list[Path]]]  # that each of its source hashes covers
    counts: tuple[tuple[str, int], ...]  # what a run counts, and the first format that has each
    has_second_implementation: bool  # whether its compiled code is written apart from the rest
    lists_events_from_history: bool  # if so, the limit on a history holds for a listing too
    harm_unit: str
    worth_compiling: int  # below so many sends, the interpreter is done before numba has loaded
    most_to_inspect: int  # sends of one run, for a page to look inside it
    tables: tuple[str, ...]  # the Parquet tables that every study has
    bytes_per_case: int  # on disk, apart from its runs, as measured on the examples
    headline: tuple[str, ...]  # the figures that a table leads with
    harms: tuple[str, ...]
    swept_figures: tuple[str, ...]

    def values(self, version: int) -> tuple[str, ...]:
        """Return the names of what a run counts, in results of that format."""
        return tuple(name for name, since in self.counts if since <= version)


_HARM_RATES = tuple(f"{harm}_per_job" for harm in HARMED_JOBS)
PUBLISHED = Model(
    rules=(model.RULES,),
    source_files=sources.published_files,
    counts=tuple((name, 1) for name in model.Outcome._fields),
    has_second_implementation=True,
    lists_events_from_history=False,
    harm_unit="per world",
    worth_compiling=200_000,
    most_to_inspect=2 * 10**6,
    tables=("outcomes",),
    bytes_per_case=6000,
    headline=("delivered", "duplicates", "confirmed", "credits", *SHARES),
    harms=("duplicates", "missed"),
    swept_figures=("duplicates", "missed", "credits", *SHARES),
)
SERVICE = Model(
    rules=(*service.EARLIER_RULES, service.RULES),
    source_files=sources.service_files,
    counts=tuple((name, measure.since) for name, measure in DECLARED.items()),
    has_second_implementation=False,
    lists_events_from_history=True,
    harm_unit="per million",
    worth_compiling=60_000,
    most_to_inspect=2 * 10**8,
    tables=("outcomes", "timeline"),
    bytes_per_case=12_000,
    headline=(*_HARM_RATES, "attempts_per_job", *CONFIRMED_LATENCIES),
    harms=_HARM_RATES,
    swept_figures=(*_HARM_RATES, "attempts_per_job", "confirmed_latency_p99_seconds"),
)


class RunSize(NamedTuple):
    """Estimates for one run of a case. They shape and limit the work, and never reach a result."""

    sends: int  # at least one for each job, since a job that is never sent is still counted
    likely_sends: int  # with room for a retry storm. Nothing is refused on this
    events: int
    history_values: int  # in the run's frames and events
    compiled_seconds: float
    interpreted_seconds: float


class PublishedCase(NamedTuple):
    """One policy in one setting of the published model."""

    setting: "PublishedSetting"
    policy: Policy

    @property
    def presets(self) -> tuple[str, ...]:
        """The presets that the policy keeps a record of, which in this model is none."""
        return ()

    @property
    def has_independent_jobs(self) -> bool:
        """Jobs take turns to be sent, so each one affects the others."""
        return False

    @property
    def sender_sees_every_send(self) -> bool:
        """A policy of this model makes every send itself."""
        return True

    @property
    def timeout(self) -> int | None:
        """The ticks for which a send waits for its answer."""
        return self.policy.timeout or self.setting.world.timeout

    @property
    def size(self) -> RunSize:
        """How large one run is."""
        return self.setting.sizes[self.policy.name]

    @property
    def without_names(self) -> Hashable:
        """A value that is equal for two cases that differ only in their names."""
        return self.setting.world, replace(self.policy, name="")


class ServiceCase(NamedTuple):
    """One policy in one setting of the service model."""

    setting: "ServiceSetting"
    policy: Stack

    @property
    def presets(self) -> tuple[str, ...]:
        """The presets of the policy's layers, each named once."""
        return tuple(dict.fromkeys(layer.preset for layer in self.policy.layers if layer.preset))

    @property
    def timeout(self) -> int | None:
        """The ticks for which the innermost layer waits for an answer."""
        return whole_ticks(self.policy.layers[-1].timeout)

    @property
    def size(self) -> RunSize:
        """How large one run is."""
        return self.setting.sizes[self.policy.name]

    @property
    def has_independent_jobs(self) -> bool:
        """Whether no job can affect another, so that each job is a sample of its own."""
        return jobs_are_independent(self.setting.world, self.policy)

    @property
    def sender_sees_every_send(self) -> bool:
        """The outermost of several layers sees its own attempts, and not the sends they cause."""
        return len(self.policy.layers) == 1

    @property
    def without_names(self) -> Hashable:
        """A value that is equal for two cases that differ only in their names."""
        layers = tuple(replace(layer, name="") for layer in self.policy.layers)
        return self.setting.world, layers, self.policy.cost


_CaseT = TypeVar("_CaseT", PublishedCase, ServiceCase)


@dataclass(frozen=True)
class _NamedSetting(Generic[_CaseT]):
    name: str  # as the study file has it. All the settings of one sweep share it
    swept: dict[str, int | float | str]

    @cached_property
    def label(self) -> str:
        """The name and the swept values, which together tell it from every other setting."""
        return " ".join([self.name, *(f"{key}={value}" for key, value in self.swept.items())])

    @property
    @abstractmethod
    def cases(self) -> list[_CaseT]:
        """A case for each policy."""

    def case(self, policy_name: str) -> _CaseT:
        """Return the case of the policy that has this name."""
        return {case.policy.name: case for case in self.cases}[policy_name]

    def with_policies(self, *names: str) -> Self:
        """Return the setting with only these policies, in this order."""
        policies = tuple(self.case(name).policy for name in names)
        return replace(self, policies=policies)  # type: ignore[call-arg]


@dataclass(frozen=True)
class PublishedSetting(_NamedSetting[PublishedCase]):
    """A setting of the published model, which has none of the service model's parts."""

    world: World
    policies: tuple[Policy, ...]

    model: ClassVar[Model] = PUBLISHED
    most_seeds: ClassVar[int] = MAX_SEEDS
    services: ClassVar[tuple[Service, ...]] = ()
    effects: ClassVar[tuple[str, ...]] = ()
    tolerated: ClassVar[tuple[tuple[str, str], ...]] = ()
    disturbances: ClassVar[tuple[Span, ...]] = ()
    distributions: ClassVar[tuple[Distribution, ...]] = ()
    best_case: ClassVar[None] = None
    tick: ClassVar[None] = None  # only its study can give a tick a length

    @property
    def kernels(self) -> tuple[bool, ...]:
        """Which of the two kernels runs each policy. That depends on the size of its numbers."""
        from receipt_gap.published import lockstep  # numba is slow to load

        return tuple(lockstep.suits(self.world, policy) for policy in self.policies)

    @property
    def cases(self) -> list[PublishedCase]:
        """A case for each policy."""
        return [PublishedCase(self, policy) for policy in self.policies]

    @property
    def columns(self) -> Json:
        """The value of each of PARAMETERS, with the longest delay for `delay`."""
        columns = {name: getattr(self.world, name) for name in PARAMETERS}
        return columns | {"delay": max(self.world.delays.highs)}

    @cached_property
    def sizes(self) -> dict[str, RunSize]:
        """How large one run is, by the name of its policy."""
        return {policy.name: self._size(policy) for policy in self.policies}

    def _size(self, policy: Policy) -> RunSize:
        world = self.world
        sends = max(sends_per_run(world, policy), world.jobs)
        events = 3 * sends
        frames = len(dense_ticks(world) or ()) or events + 1
        values = frames * (2 * world.jobs + 10) + 6 * events
        has_outage = world.request_outage or world.ack_outage
        is_irregular = world.job_interval or has_outage or world.jobs > 32
        seconds_per_send = 5e-8 if is_irregular else 3e-9
        return RunSize(sends, sends, events, values, sends * seconds_per_send, sends * 7e-6)


@dataclass(frozen=True)
class ServiceSetting(_NamedSetting[ServiceCase]):
    """A setting of the service model."""

    world: ServiceWorld
    policies: tuple[Stack, ...]

    model: ClassVar[Model] = SERVICE
    kernels: ClassVar[tuple[bool, ...]] = ()  # there is no choice of kernel

    @property
    def tick(self) -> Fraction:
        """The length of a tick in seconds."""
        return 1 / self.world.ticks_a_second

    @property
    def cases(self) -> list[ServiceCase]:
        """A case for each policy."""
        return [ServiceCase(self, policy) for policy in self.policies]

    @property
    def most_seeds(self) -> int:
        """The most seeds that the engine can run in one call."""
        return most_seeds(self.world)

    @property
    def services(self) -> tuple[Service, ...]:
        """The services that a job can reach."""
        return self.world.every_service

    @property
    def effects(self) -> tuple[str, ...]:
        """The names of a job's effects."""
        return tuple(graph_of(self.world).effects)

    @property
    def tolerated(self) -> tuple[tuple[str, str], ...]:
        """Each effect and harm that the study accepts, and so leaves out of the job totals."""
        return self.world.tolerated

    @property
    def disturbances(self) -> tuple[Span, ...]:
        """The surges, slowdowns, pauses, incidents and outages."""
        return tuple(self.world.disturbances)

    @property
    def distributions(self) -> tuple[Distribution, ...]:
        """The distribution of every work time, delay and stall."""
        times: list[Distribution] = []
        for reached in self.services:
            times += [*reached.times, reached.delay]
            if reached.stalls:
                times.append(reached.stalls.length)
        return tuple(times)

    @property
    def best_case(self) -> Self | None:
        """The setting with each time that a latency file leaves open at its fastest, if any is."""
        if not any(times.best_case for times in self.distributions):
            return None
        return replace(self, world=_at_fastest(self.world))

    @property
    def columns(self) -> Json:
        """The value of each of PARAMETERS in whole ticks, with the longest delay for `delay`."""
        columns = {name: getattr(self.world, name, None) for name in PARAMETERS}
        longest = self.world.delay.longest
        columns["delay"] = None if longest is None else ceil(longest)
        for name in ("request_outage", "ack_outage"):
            if outage := columns[name]:
                columns[name] = outage.start, outage.end
        for name in ("retention", "job_interval"):
            columns[name] = whole_ticks(columns[name])
        return columns

    @cached_property
    def sizes(self) -> dict[str, RunSize]:
        """How large one run is, by the name of its policy."""
        return {policy.name: self._size(policy) for policy in self.policies}

    def _size(self, policy: Stack) -> RunSize:
        world, graph = self.world, graph_of(self.world)
        per_job = min(sends_per_job(world, policy), 10 * MAX_JOB_SENDS)
        sends = max(ceil(world.jobs * per_job), world.jobs)
        may_storm = any(reached.workers for reached in self.services) or world.disturbances
        likely = 4 * sends if may_storm else sends
        layers = max(len(link.stack.layers) for link in graph.links(policy))
        steps = max(map(len, graph.steps.values()))
        events = sends * (7 + 2 * layers + steps)
        work = likely * (1 + steps / 4)
        return RunSize(sends, likely, events, 12 * events, work * 1.5e-7, work * 3e-5)


def _at_fastest(part: Any) -> Any:
    if isinstance(part, Distribution):
        return part.best_case or part
    if type(part) is tuple:
        return tuple(map(_at_fastest, part))
    if is_dataclass(part) and not isinstance(part, type):
        values = {field.name: _at_fastest(getattr(part, field.name)) for field in fields(part)}
        return replace(part, **values)
    return part


Setting = PublishedSetting | ServiceSetting
Case = PublishedCase | ServiceCase


def with_services(case: Case, refusal: str = "this needs a study with a `tick`") -> ServiceCase:
    """Return the case for a feature that only the service model has, or refuse it."""
    if not isinstance(case, ServiceCase):
        raise InputError(refusal)
    return case
