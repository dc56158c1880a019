"""Whether each harm can happen to each effect of a case at all, and what the answer rests on.

A run says how often a harm happened. If it saw none, the harm may be rare, the design may be safe,
or the study may give no chance to the faults that cause it. `analyses.possibilities` tells these
apart, in the terms that are defined here.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple, TypeVar, get_args

from receipt_gap.lab.machine import CheckedHarm
from receipt_gap.service.graph import graph_of
from receipt_gap.service.senders import Layer, Stack
from receipt_gap.service.spec import ServiceWorld, every_layer
from receipt_gap.service.worst.variants import (
    Assumption,
    Fault,
    Variant,
    without_rates,
)
from receipt_gap_workflow.harms import DUPLICATE, MISSED, STALE, UNCONFIRMED
from receipt_gap_workflow.study.measures import harm_behind, measure_behind
from receipt_gap_workflow.study.settings import Case
from receipt_gap_workflow.study.study import Limit

T = TypeVar("T")

WHOLE_JOB = ""  # stands for the effect, in a harm that leaves every effect right
PUBLISHED_EFFECT = "effect"  # the one effect of a job in the published model
# Two outcomes that a study can limit, besides the harms.
NOT_CONFIRMED = "not_confirmed"  # of the whole job, whatever became of its effects
LOST = "lost"  # an effect is missed, and its job is confirmed all the same
_CHECKED_BY_NAME: dict[str, CheckedHarm] = {harm: harm for harm in get_args(CheckedHarm)}


class Possible(Enum):
    """Whether a harm can happen."""

    YES = "yes"  # with the faults that the study gives a chance, however rarely
    IF_UNSTATED = "if-unstated"  # only through faults that the study leaves unstated
    UNKNOWN = "unknown"  # it depends on a time or a setting that the study leaves out
    NO = "no"  # under its assumptions, whatever the unstated faults and unknowns are


class Possibility:
    """What the checker says of one harm to one effect.

    `keys` and `assumptions` take several more searches, so each is worked out when first read.
    """

    def __init__(
        self,
        possible: Possible,
        find_keys: Callable[[], Sequence[str]] = tuple,
        find_assumptions: Callable[[], Sequence[Assumption]] = tuple,
    ) -> None:
        self.possible = possible
        self._find_keys, self._find_assumptions = find_keys, find_assumptions

    @cached_property
    def keys(self) -> tuple[str, ...]:
        """For IF_UNSTATED or UNKNOWN, the keys to state, such as `ack_loss` or `mailer.crash`."""
        return tuple(self._find_keys())

    @cached_property
    def assumptions(self) -> tuple[Assumption, ...]:
        """The assumptions that keep the harm out, with none that can be spared.

        For YES, they are those that keep it from coming about in some further way.
        """
        return tuple(self._find_assumptions())


class EffectHarm(NamedTuple):
    """A harm, by its name in `harms.HARMS`, and the effect that suffers it."""

    effect: str  # WHOLE_JOB for a harm that leaves every effect right
    harm: str


def outcomes_limited_by(limit: Limit, case: Case) -> list[EffectHarm]:
    """Return what a limit keeps rare, apart from what is tolerated. A limit on load keeps none."""
    effect, _, name = limit.measure.rpartition(".")
    measure, harm = measure_behind(name), harm_behind(name)
    if limit.side != ("above" if measure in ("confirmed", "delivered") else "below"):
        return []
    if measure == "confirmed" or name == "jobs_unanswered":
        return [EffectHarm(WHOLE_JOB, NOT_CONFIRMED)]
    if not harm:
        return []
    if not harm.harms_an_effect:
        return [EffectHarm(WHOLE_JOB, harm.name)]
    effects = [effect] if effect else case.setting.effects or [PUBLISHED_EFFECT]
    counted = (each for each in effects if (each, harm.name) not in case.setting.tolerated)
    return [EffectHarm(each, LOST if measure == LOST else harm.name) for each in counted]


class CheckedCase:
    """A case of the service model, with the variants of it that its answers share."""

    def __init__(self, world: ServiceWorld, stack: Stack) -> None:
        self._written = Variant(world, stack)
        # A layer with `delivers_twice: yes` never does so in a run, so that is an unstated fault.
        self._redelivering = list(
            dict.fromkeys(layer.name for layer in every_layer(world, stack) if _is_unrated(layer))
        )
        self._as_run = self._redelivered_by() if self._redelivering else self._written
        self._answers: dict[tuple[str, str], Possibility] = {}
        self._with_one_fault: dict[Fault | str, Variant] = {}

    def possibility(self, effect: str, outcome: str) -> Possibility:
        """Return whether an effect can suffer a harm, LOST, NOT_CONFIRMED or a `CheckedHarm`."""
        if (effect, outcome) not in self._answers:
            self._answers[effect, outcome] = self._answer(effect, outcome)
        return self._answers[effect, outcome]

    def redeliverers_of(self, effect: str) -> list[str]:
        """Name each layer with `delivers_twice: yes` that can add to an effect's duplicates."""
        if not self._redelivering or not _can_happen(effect, DUPLICATE.name, self._written):
            return []
        graph, stack = graph_of(self._written.world), self._written.stack
        leading = (link for link in graph.links(stack) if effect in graph.slots[link.callee.name])
        return [layer.name for link in leading for layer in link.stack.layers if _is_unrated(layer)]

    def _answer(self, effect: str, outcome: str) -> Possibility:
        if outcome == STALE.name and effect not in self._written.world.unchecked_writes:
            return Possibility(Possible.NO)
        can_happen = partial(_can_happen, effect, outcome)
        assumptions = partial(self._assumptions, self._as_run, can_happen)
        if can_happen(self._as_run):
            if outcome != DUPLICATE.name:
                return Possibility(Possible.YES)
            ways = partial(Variant.ways_to, effect=effect, harm="duplicate")
            return Possibility(Possible.YES, tuple, partial(self._assumptions, self._as_run, ways))
        if can_happen(self._with_every_fault):
            faults = partial(self._faults_behind, can_happen)
            return Possibility(Possible.IF_UNSTATED, faults, assumptions)
        if can_happen(self._at_worst):
            unknowns = partial(self._unknowns_behind, can_happen)
            return Possibility(Possible.UNKNOWN, unknowns, assumptions)
        return Possibility(
            Possible.NO, tuple, partial(self._assumptions, self._at_worst, can_happen)
        )

    @cached_property
    def _unstated_faults(self) -> list[Fault]:
        return self._written.absent_faults(stated_as_zero=False)

    @cached_property
    def _with_every_fault(self) -> Variant:
        return self._written.with_faults(*self._unstated_faults)

    @cached_property
    def _at_worst(self) -> Variant:
        unknowns = self._written.unknowns()
        return self._with_every_fault.at_worst(*unknowns) if unknowns else self._with_every_fault

    def _redelivered_by(self, *names: str) -> Variant:
        def changed(layer: Layer) -> Layer:
            is_left_out = _is_unrated(layer) and layer.name not in names
            return replace(layer, delivers_twice=False) if is_left_out else layer

        return self._written.with_layers(changed)

    def _with(self, faults: Sequence[Fault | str]) -> Variant:
        """Return the case with these unstated faults. A string names a layer that redelivers."""
        if len(faults) == 1 and faults[0] in self._with_one_fault:
            return self._with_one_fault[faults[0]]
        layers = [fault for fault in faults if isinstance(fault, str)]
        variant = self._redelivered_by(*layers) if layers else self._as_run
        variant = variant.with_faults(*(fault for fault in faults if isinstance(fault, Fault)))
        if len(faults) == 1:
            self._with_one_fault[faults[0]] = variant
        return variant

    def _faults_behind(self, can_happen: Callable[[Variant], bool]) -> list[str]:
        faults: list[Fault | str] = [*self._redelivering, *self._unstated_faults]
        needed = _causes_among(faults, lambda chosen: can_happen(self._with(chosen)))
        return [
            fault.key if isinstance(fault, Fault) else f"{fault}.delivers_twice" for fault in needed
        ]

    def _unknowns_behind(self, can_happen: Callable[[Variant], bool]) -> list[str]:
        def is_enough(unknowns: Sequence[str]) -> bool:
            return can_happen(self._with_every_fault.at_worst(*unknowns))

        return _causes_among(self._written.unknowns(), is_enough)

    def _assumptions(self, variant: Variant, harm_in: Callable[[Variant], Any]) -> list[Assumption]:
        """Drop one assumption after another, and keep each one whose loss adds to the harm."""
        needed, harm = [], harm_in(variant)
        for assumption in self._written.assumptions():
            weaker = variant.without(assumption)
            if harm_in(weaker) <= harm:
                variant = weaker
            else:
                needed.append(assumption)
        return needed


def checked_case(world: ServiceWorld, stack: Stack) -> CheckedCase:
    """Return the answers for a policy in a world. They are kept, and each is found on demand."""
    return _checked_case(without_rates(world), stack)


_checked_case = lru_cache(maxsize=512)(CheckedCase)


def _is_unrated(layer: Layer) -> bool:
    return layer.delivers_twice and not layer.second_call


def _can_happen(effect: str, outcome: str, variant: Variant) -> bool:
    """A sender can always run out of attempts, so only some outcomes need the checker's search."""
    job = variant.failures.job
    if outcome == NOT_CONFIRMED:
        return bool(job.failures)
    if outcome == UNCONFIRMED.name:
        return any(done >= job.effects for done in job.failures.values())
    if outcome == MISSED.name:
        return effect in job.missing
    if outcome == LOST:
        return effect in job.missing and variant.checker_finds(effect, "lost_work")
    if outcome == DUPLICATE.name and not variant.failures.may_retry_after(effect):
        return False
    if outcome == STALE.name and not variant.failures.may_reorder:
        return False
    return variant.checker_finds(effect, _CHECKED_BY_NAME[outcome])


def _causes_among(candidates: list[T], is_enough: Callable[[Sequence[T]], bool]) -> list[T]:
    """Return each candidate that is enough alone or, if none is, a few that are enough together."""
    if alone := [candidate for candidate in candidates if is_enough([candidate])]:
        return alone
    needed = candidates
    for candidate in reversed(candidates):
        others = [other for other in needed if other != candidate]
        if is_enough(others):
            needed = others
    return needed
