"""The ceilings, limits and description of a case of the service model."""

from functools import cached_property, lru_cache

from receipt_gap.model import NEVER
from receipt_gap.presets import PRESETS
from receipt_gap.service.engine.measurements import MAX_EVENTS, MAX_JOB_SENDS
from receipt_gap.service.graph import Link, graph_of
from receipt_gap.service.receivers import FIRST_SERVICE
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld, most_run_sends
from receipt_gap.service.worst.assessment import duplicable
from receipt_gap.service.worst.bounds import WorstCase
from receipt_gap.service.worst.graphs import Faults, WorstSystem
from receipt_gap_workflow.harms import HARMS, STALE, Harm
from receipt_gap_workflow.study.analysis import (
    Analysis,
    Ceilings,
    EndlessWait,
    InputKeys,
    by_measure,
    sends_problem,
)
from receipt_gap_workflow.study.possible import (
    WHOLE_JOB,
    CheckedCase,
    EffectHarm,
    Possibility,
    checked_case,
)
from receipt_gap_workflow.study.service import words
from receipt_gap_workflow.study.service.inputs import stack_inputs, world_inputs
from receipt_gap_workflow.study.settings import ServiceCase, Tick


class ServiceAnalysis(Analysis):
    """The `Analysis` of a case of the service model."""

    def __init__(self, case: ServiceCase) -> None:
        self._case, self._world, self._policy = case, case.setting.world, case.policy

    def ceilings(self, has_duplicated: bool) -> Ceilings:
        return service_ceilings(self._world, self._policy, has_duplicated)

    def seeds_problem(self, seeds: range) -> None:
        """Refuse nothing, since this model's random draws have 64 bits."""

    def size_problem(self) -> str | None:
        name, sends = self._policy.name, self._case.size.sends
        if sends > MAX_JOB_SENDS * self._world.jobs:
            return (
                f"{name} would pass the limit of {MAX_JOB_SENDS:,} sends for one job; "
                "give fewer attempts, or a wait between them"
            )
        return sends_problem(name, sends, most_run_sends(self._world))

    def history_problem(self) -> str | None:
        if self._case.size.events > MAX_EVENTS:
            return f"one run's events would pass the limit of {MAX_EVENTS:,}; use fewer jobs"
        return None

    def may_outgrow_events(self) -> bool:
        world, size = self._world, self._case.size
        if world.receiver.is_one_instant:
            return False
        sends = world.jobs * sum(most_sends(world, self._policy).values())
        return sends * (size.events // size.sends) > MAX_EVENTS

    def endless_wait(self) -> EndlessWait | None:
        for link in graph_of(self._world).every_link(self._policy):
            if _would_hang(self._world, link):
                preset = PRESETS.get(link.stack.layers[-1].preset or "")
                key = "deadline" if preset and preset.has_only_a_deadline else "timeout"
                return EndlessWait(_sender_of(link), key)
        return None

    def endless_retrier(self) -> str | None:
        """An outbox's relay may go on until it succeeds, within the limit on one job's sends."""
        for link in graph_of(self._world).every_link(self._policy):
            layers = link.stack.layers
            is_unlimited = any(not layer.attempts and not layer.deadline for layer in layers)
            needs_a_limit = link.step.call if link.step else self._world.budget is None
            if is_unlimited and needs_a_limit:
                return _sender_of(link)
        return None

    def harms(self) -> list[EffectHarm]:
        return [
            EffectHarm(effect, harm.name)
            for harm in HARMS.values()
            for effect in (self._case.setting.effects if harm.harms_an_effect else [WHOLE_JOB])
        ]

    def possibility(self, outcome: EffectHarm) -> Possibility:
        return self._checked.possibility(*outcome)

    @cached_property
    def _checked(self) -> CheckedCase:
        return checked_case(self._world, self._policy)

    def only_cause(self, harm: Harm) -> None:
        """Name none, since this model's runs record their causes."""

    def parameter_texts(self, tick: Tick) -> dict[str, str]:
        return words.parameters(self._world, tick)

    def policy_text(self, tick: Tick) -> str:
        return words.policy_text(self._policy, tick)

    def inputs(self, tick: Tick) -> tuple[InputKeys, InputKeys]:
        return world_inputs(self._world, tick), stack_inputs(self._policy, tick)

    def how_computed(self, is_compiled: bool, sample: str, version: int) -> str:
        if not is_compiled:
            return "The service model ran interpreted. No second implementation checked these runs."
        counted = (
            "The service model ran compiled. In every setting and policy its totals equal its "
            "counts by job"
        )
        if version < 4:
            return f"{counted}, and the same source, interpreted, agreed on one seed's first jobs."
        return (
            f"{counted}. The same source, interpreted, agreed on one seed's first jobs, and on a "
            f"short run with any disturbances brought forward, for {sample}."
        )


def _sender_of(link: Link) -> str:
    action = "undo at" if link.is_undo else "call of"
    return f"{link.caller.name}'s {action} {link.callee.name}" if link.caller else link.stack.name


def _would_hang(world: ServiceWorld, link: Link) -> bool:
    layers, innermost, callee = link.stack.layers, link.stack.layers[-1], link.callee
    for layer in layers:
        if not layer.hears_failures and not layer.timeout and layer.attempts != 1:
            return True
    # A sender may be left waiting, but not one that holds a worker or its entity's turn for good.
    holds_others_up = link.step.call if link.step else link.stack.is_ordered
    is_harmless = not holds_others_up and all(layer.attempts == 1 for layer in layers)
    hedges = not link.caller and not holds_others_up and innermost.hedge is not None
    if any(layer.timeout or layer.deadline for layer in layers) or is_harmless or hedges:
        return False
    if not innermost.hears_failures and (link.caller or holds_others_up):
        return True
    is_silent = callee.crashes == "silent" or not innermost.hears_crashes
    dies_unheard = callee.may_crash and is_silent and not innermost.loses_crashed_jobs
    breaks_unheard = callee.connection_breaks and not innermost.hears_crashes
    losses = (callee.request_loss, callee.request_outage, callee.ack_loss, callee.ack_outage)
    if not innermost.heartbeat and (any(losses) or dies_unheard or breaks_unheard):
        return True
    # With no receiver, silence is the only failure, so retries without a timeout mean nothing.
    is_meant = any(layer.preset and PRESETS[layer.preset].has_no_timeout for layer in layers)
    return world.receiver.is_one_instant and not is_meant


def service_ceilings(world: ServiceWorld, policy: Stack, has_duplicated: bool = False) -> Ceilings:
    """Return the ceilings of a policy in a world of the service model."""
    by_service = most_sends(world, policy)
    job_sends = by_service[FIRST_SERVICE]
    repeats = _most_duplicates(world, policy, job_sends, has_duplicated)
    affordable = NEVER if world.budget is None else world.budget // policy.cost
    run_sends = min(max(job_sends, 1) * world.jobs, affordable, most_run_sends(world))
    run = by_measure(world.jobs, run_sends, policy.cost, bool(repeats))
    job = by_measure(1, job_sends, policy.cost, bool(repeats))
    if not world.unchecked_writes:
        run[STALE.jobs] = 1  # As for a duplicate, an interval allows for one of what cannot happen.
    if policy.key == "per-entity":  # Even a job's first send can meet another job's key.
        job["suppressed"], run["suppressed"] = max(job_sends, 1), max(run_sends, 1)
    if world.is_graph:
        for measure, counts in (("suppressed", by_service), ("duplicates", repeats)):
            if total := sum(counts.values()):
                job[measure], run[measure] = total, total * world.jobs
    return Ceilings(run, job, by_service, repeats)


@lru_cache(maxsize=256)
def _worst(world: ServiceWorld, policy: Stack) -> WorstSystem:
    return WorstSystem(world, policy, Faults())


def most_sends(world: ServiceWorld, policy: Stack) -> dict[str, int]:
    """Return the most sends that one job can cause, by the service that they go to."""
    if not world.is_graph:
        return {FIRST_SERVICE: int(min(WorstCase(world, policy).sends, MAX_JOB_SENDS))}
    by_service = _worst(world, policy).most_sends
    return {name: int(min(sends, MAX_JOB_SENDS)) for name, sends in by_service.items()}


def _most_duplicates(
    world: ServiceWorld, policy: Stack, job_sends: int, has_duplicated: bool
) -> dict[str, int]:
    """Return the most duplicates that one job can have, for each effect that can repeat."""
    if not world.is_graph:
        # The search is most of the cost of summarising a case, so it is left for real questions.
        if has_duplicated:
            return {graph_of(world).effects[0]: job_sends - 1}
        sends_twice = any(layer.delivers_twice or layer.second_call for layer in policy.layers)
        if not sends_twice and all(layer.attempts == 1 for layer in policy.layers):
            return {}
        return dict.fromkeys(duplicable(world, policy), job_sends - 1)
    worst = _worst(world, policy)
    return {
        effect: int(min(worst.most_effects(effect), MAX_JOB_SENDS))
        for effect in duplicable(world, policy)
    }
