"""The two models behind one interface.

Each is a package with the same five modules, which are loaded when they are first needed.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from receipt_gap import model, service
from receipt_gap.fields import Declared
from receipt_gap.measures import DECLARED
from receipt_gap_workflow.codec import Codec
from receipt_gap_workflow.reading.context import Context
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.policies import Named
from receipt_gap_workflow.reading.sweeps import Choice, Swept
from receipt_gap_workflow.study.measures import HARMS, SHARES
from receipt_gap_workflow.text import Json

if TYPE_CHECKING:
    from receipt_gap_workflow.study.histories import Columns
    from receipt_gap_workflow.study.runs import Block, Run

Tick = Fraction | None


@dataclass(frozen=True)
class Point:
    """One setting at one combination of swept values. Its world and policies are its model's."""

    model: "Model"
    setting: str
    swept: dict[str, Swept]
    world: Any
    policies: tuple[Any, ...]

    @property
    def label(self) -> str:
        return " ".join([self.setting, *(f"{key}={value}" for key, value in self.swept.items())])


class Ceilings(NamedTuple):
    """The most that each measure could be. An interval needs that to allow for the unseen."""

    run: dict[str, int]
    job: dict[str, int]


class Reads(Protocol):
    PARAMETERS: dict[str, Declared]
    POLICY_KEYS: dict[str, Declared]

    def sweepable(self, settings: Sequence[Named], written: Sequence[Named]) -> list[str]: ...
    def merged(self, defaults: Mapping[str, Node], own: Mapping[str, Node]) -> dict[str, Node]: ...
    def tick_problem(self, point: Point, tick: Tick) -> str | None: ...
    def read_point(
        self, setting: Named, written: Sequence[Named], choices: Sequence[Choice], context: Context
    ) -> Point: ...


class Stores(Protocol):
    def distribution_codec(self, version: int) -> Codec: ...
    def world_codec(self, distributions: Codec, version: int) -> Codec: ...
    def policy_codec(self, distributions: Codec, version: int) -> Codec: ...
    def controls(self, world: Any, every: bool, version: int) -> Json: ...
    def columns(self, point: Point) -> Json: ...
    def timeouts(self, point: Point) -> list[int | None]: ...


class Sizes(Protocol):
    """Estimates and bounds. The estimates shape work, and never reach a result."""

    def sends(self, world: Any, policy: Any) -> int: ...
    def likely_sends(self, world: Any, policy: Any) -> int: ...
    def seconds_a_send(self, world: Any, compiled: bool) -> float: ...
    def history_values(self, world: Any, policy: Any) -> int: ...
    def may_outgrow_events(self, point: Point) -> bool: ...
    def ceilings(self, world: Any, policy: Any) -> Ceilings: ...
    def hanging(self, world: Any, policy: Any) -> tuple[str, str] | None: ...
    def endless(self, world: Any, policy: Any) -> str | None: ...
    def size_problem(self, world: Any, policy: Any) -> str | None: ...
    def seeds_problem(self, world: Any, seeds: range) -> str | None: ...
    def history_problem(self, world: Any, policy: Any) -> str | None: ...


class Runs(Protocol):
    def compute(
        self, point: Point, seeds: range, compiled: bool, names: Sequence[str], steps: int
    ) -> "Block": ...
    def cross_check(self, point: Point, block: "Block", is_first: bool) -> None: ...
    def history(self, point: Point, policy: Any, seed: int) -> tuple["Columns", "Columns"]: ...
    def inspect(self, point: Point, policy: Any, seed: int) -> "Run": ...
    def as_json(self, point: Point, seed: int, job: int | None) -> Json: ...
    def story(
        self, point: Point, policy: Any, seed: int, job: int | None, tick: Tick
    ) -> Iterator[str]: ...


class Words(Protocol):
    def parameters(self, world: Any, tick: Tick) -> dict[str, str]: ...
    def policy_text(self, policy: Any, tick: Tick) -> str: ...
    def how_computed(self, compiled: bool) -> str: ...


@dataclass(frozen=True)
class Model:
    package: str
    rules: tuple[str, ...]  # the present ones last
    has_clock: bool  # whether it runs in real time, and counts job by job
    worth_compiling: int  # below so many sends, the interpreter is done before numba has loaded
    most_to_inspect: int  # sends of one run, for a page to look inside it
    headline: tuple[str, ...]  # the figures that a table leads with
    harms: tuple[str, ...]
    swept_figures: tuple[str, ...]

    def _module(self, name: str) -> Any:
        return import_module(f"{__package__}.{self.package}.{name}")

    @property
    def reading(self) -> Reads:
        return self._module("reading")  # type: ignore[no-any-return]

    @property
    def storing(self) -> Stores:
        return self._module("storing")  # type: ignore[no-any-return]

    @property
    def sizes(self) -> Sizes:
        return self._module("sizes")  # type: ignore[no-any-return]

    @property
    def running(self) -> Runs:
        return self._module("running")  # type: ignore[no-any-return]

    @property
    def words(self) -> Words:
        return self._module("words")  # type: ignore[no-any-return]

    def values(self, version: int) -> tuple[str, ...]:
        """What a run counts, in results of that format."""
        if not self.has_clock:
            return model.Outcome._fields
        return tuple(name for name, own in DECLARED.items() if own.since <= version)


_RATES = tuple(f"{harm}_per_job" for harm in HARMS)
PUBLISHED = Model(
    package="published",
    rules=(model.RULES,),
    has_clock=False,
    worth_compiling=200_000,
    most_to_inspect=2 * 10**6,
    headline=("delivered", "duplicates", "confirmed", "credits", *SHARES),
    harms=("duplicates", "missed"),
    swept_figures=("duplicates", "missed", "credits", *SHARES),
)
SERVICE = Model(
    package="service",
    rules=(*service.EARLIER_RULES, service.RULES),
    has_clock=True,
    worth_compiling=60_000,
    most_to_inspect=2 * 10**8,
    headline=(*_RATES, "attempts_per_job", "latency_p50_seconds", "latency_p99_seconds"),
    harms=_RATES,
    swept_figures=(*_RATES, "attempts_per_job", "latency_p99_seconds"),
)

if TYPE_CHECKING:  # so that mypy holds each module to its interface
    from receipt_gap_workflow.study.published import reading, running, sizes, storing, words
    from receipt_gap_workflow.study.service import reading as s_reading
    from receipt_gap_workflow.study.service import running as s_running
    from receipt_gap_workflow.study.service import sizes as s_sizes
    from receipt_gap_workflow.study.service import storing as s_storing
    from receipt_gap_workflow.study.service import words as s_words

    _MODULES: list[tuple[Reads, Stores, Sizes, Runs, Words]] = [
        (reading, storing, sizes, running, words),
        (s_reading, s_storing, s_sizes, s_running, s_words),
    ]
