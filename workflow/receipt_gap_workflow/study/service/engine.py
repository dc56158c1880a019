"""The engine of the service model, which runs one source interpreted or compiled."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from receipt_gap.service import runs
from receipt_gap.service.engine import kinds
from receipt_gap.service.engine.measurements import MAX_LISTED_JOBS, MAX_STEPS
from receipt_gap.service.graph import graph_of
from receipt_gap.service.runs import UNWATCHED, Ints, Measured, Watch
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.study.measures import named_values
from receipt_gap_workflow.study.runs import FRAME_COUNTS, Block, Columns, History, Run
from receipt_gap_workflow.study.service import checks
from receipt_gap_workflow.study.settings import ServiceSetting

_QUICK_TO_INTERPRET = 20_000  # sends
_GAINS_AN_EFFECT = (kinds.FIRST_EFFECT, kinds.SUPERSEDED)
_EVENT_COLUMNS = (
    *("tick", "type", "job", "attempt", "layer", "answer"),
    *("key", "store", "until", "service", "effect"),
)


@dataclass(frozen=True)
class ServiceEngine:
    """The `Engine` for a setting of the service model."""

    setting: ServiceSetting

    def run(self, seeds: range, compiled: bool, names: Sequence[str], steps: int = 1) -> Block:
        """Run every policy on these seeds, with a timeline of up to `steps` steps."""
        measured = [self._run(policy, seeds, compiled, steps) for policy in self.setting.policies]
        values = np.array([[of_policy.totals[name] for name in names] for of_policy in measured])
        return Block(seeds, names, values, measured)

    def check(self, block: Block, cross_check: bool) -> None:
        """Compare the totals with the counts by job and, if asked to, with the interpreter."""
        checks.check_counts(self.setting, block)
        if cross_check:
            checks.cross_check(self.setting, block.seeds)

    def inspect(self, policy_name: str, seed: int) -> Run:
        """Run one case on one seed, and list its jobs unless there are too many."""
        watch = Watch(lists_jobs=self.setting.world.jobs <= MAX_LISTED_JOBS)
        measured = self.watch(policy_name, seed, watch, MAX_STEPS)
        return Run(totals_of_one_seed(measured), measured.jobs, measured)

    def history(self, policy_name: str, seed: int) -> History:
        """Run one case on one seed, and keep every event and the counts that they add up to."""
        world = self.setting.world
        events = self.watch(policy_name, seed, Watch(range(world.jobs))).events
        columns = {
            name: pa.array(events[name], mask=events[name] == kinds.NOTHING)
            for name in _EVENT_COLUMNS
        }
        for column, names in event_names(world).items():
            columns[column] = pa.array(names).take(columns[column])
        cost = self.setting.case(policy_name).policy.cost
        return History(_running_counts(events, world, cost), columns)

    def watch(self, policy_name: str, seed: int, watch: Watch, steps: int = 1) -> Measured:
        """Run one case on one seed, compiled only if that is the quicker way."""
        case = self.setting.case(policy_name)
        compiled = case.size.likely_sends > _QUICK_TO_INTERPRET
        return self._run(case.policy, range(seed, seed + 1), compiled, steps, watch)

    def _run(
        self, policy: Stack, seeds: range, compiled: bool, steps: int, watch: Watch = UNWATCHED
    ) -> Measured:
        try:
            return runs.run(self.setting.world, policy, seeds, compiled, steps, watch)
        except runs.RunStopped as error:
            place = f"setting {self.setting.label!r}, policy {policy.name}"
            raise InputError(f"{place}: {error}") from None


def totals_of_one_seed(measured: Measured) -> dict[str, int | None]:
    """Return the totals of a run of one seed, by name."""
    values = [int(by_seed[0]) for by_seed in measured.totals.values()]
    return named_values(list(measured.totals), values)


def event_names(world: ServiceWorld) -> dict[str, Sequence[str]]:
    """Return the names that the numbers stand for, in each column of events that has them."""
    graph = graph_of(world)
    return {
        "type": kinds.TYPES,
        "answer": kinds.ANSWERS,
        "service": list(graph.services),
        "effect": graph.effects,
    }


def _standing_effects(events: dict[str, Ints]) -> Ints:
    """Return, for each event, how many of its job's expected effects stand once it has happened."""
    types = events["type"]
    changes = np.isin(types, _GAINS_AN_EFFECT).astype(np.int64) - (types == kinds.UNDONE)
    by_job = events["job"].argsort(kind="stable")
    sums, jobs = np.append(0, changes[by_job].cumsum()), events["job"][by_job]
    standing: Ints = np.empty_like(changes)
    standing[by_job] = sums[1:] - sums[np.searchsorted(jobs, jobs)]
    return standing


def _running_counts(events: dict[str, Ints], world: ServiceWorld, cost: int) -> Columns:
    """Return the counts at tick 0, and at the end of each tick that has an event."""
    ticks = np.unique(np.append(events["tick"], 0))
    ends = np.searchsorted(events["tick"], ticks, side="right")

    def so_far(*types: int, where: np.ndarray | bool = True) -> Ints:
        return np.append(0, np.cumsum(np.isin(events["type"], types) & where))[ends]

    # A job is delivered for as long as all of its effects stand.
    standing, expected = _standing_effects(events), graph_of(world).expected_effects
    delivered = so_far(*_GAINS_AN_EFFECT, where=standing == expected)
    delivered -= so_far(kinds.UNDONE, where=standing == expected - 1)
    sends = so_far(kinds.SEND, where=events["service"] == 0)
    succeeded = (events["layer"] == 0) & (events["answer"] == kinds.SUCCESS)
    successes = np.flatnonzero(succeeded & (events["type"] == kinds.RETURN))
    # A job that is delivered twice can succeed twice.
    _, first_of_job = np.unique(events["job"][successes], return_index=True)
    met_key = so_far(kinds.REPLAYED, kinds.BLOCKED, kinds.ACKNOWLEDGED, kinds.REPEAT_IGNORED)
    counts = {
        "tick": ticks,
        "delivered": delivered,
        "duplicates": so_far(kinds.DUPLICATE) - so_far(kinds.DUPLICATE_UNDONE),
        "confirmed": np.searchsorted(np.sort(successes[first_of_job]), ends),
        "missed": world.jobs - delivered,
        "credits": sends * cost,
        "attempts": sends,
        "suppressed": met_key + so_far(kinds.HELD, where=events["until"] == kinds.NOTHING),
    }
    return {name: pa.array(counts[name]) for name in FRAME_COUNTS}
