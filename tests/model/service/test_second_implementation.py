"""The engine against the SimPy version, which is given the same draws and shares no rules."""

from array import array
from dataclasses import replace
from fractions import Fraction
from types import SimpleNamespace

import pytest

from graphs import Drawer, TakeoverDrawer, drawn_graph, enriched_graph
from receipt_gap.backoff import Backoff
from receipt_gap.service import runs
from receipt_gap.service.distributions import FRACTION_BITS, ROLLS, Distribution
from receipt_gap.service.engine import draws
from receipt_gap.service.engine.rules import DrawTable
from receipt_gap.service.engine.setup import table_columns
from receipt_gap.service.graph import graph_of
from simpy_service import Run

KINDS = {"work": draws.PROCESSING, "stall-gap": draws.STALL_GAP}


class EngineDraws:
    """The engine's random draws, behind the interface of `simpy_service.draws.Draws`."""

    def __init__(self, graph, seed):
        self.graph, self.seed = graph, seed

    def _salted(self, step_id):
        return self.seed ^ (
            draws.salt(step_id[0], self.graph.steps[step_id[0]][step_id[1]].name) if step_id else 0
        )

    def _kind(self, kind):
        return KINDS.get(kind) or getattr(draws, kind.upper().replace("-", "_"))

    def of_job(self, number):
        return EngineDraws(self.graph, draws.mix(self.seed, number))

    of_worker = of_job

    def of_call(self, send, step_id):
        return EngineDraws(self.graph, draws.mix(self._salted(step_id), send))

    def of_undo(self):
        return self.of_job(0)

    def entity(self, entities):
        return draws.roll(self.seed, 0, draws.ENTITY) % entities

    def share(self, kind, number, step_id=None):
        return Fraction(draws.roll(self._salted(step_id), number, self._kind(kind)), ROLLS)

    def pick(self, kind, number, options):
        return draws.pick(draws.roll(self.seed, number, self._kind(kind)), options)

    def gap(self, kind, number, mean):
        return self.time(kind, number, Distribution("exponential", (mean,)))

    def time(self, kind, number, times, step_id=None):
        guide, bands = table_columns(times)
        rules = SimpleNamespace(
            tables=[DrawTable(not guide, bands[1], 0, guide)], bands=array("q", bands)
        )
        return (
            draws.draw(rules, 0, self._salted(step_id), number, self._kind(kind)) >> FRACTION_BITS
        )


def differences(world, stack, seed=9001, compiled=False):
    run = Run(world, stack, EngineDraws(graph_of(world), draws.mix(0, seed)))
    in_simpy = [
        (
            job.sends,
            job.duplicates,
            run.expected_effects - len(job.effects),
            job.is_stale,
            job.latency,
        )
        for job in run.play()
    ]
    listed = runs.run(
        world, stack, range(seed, seed + 1), compiled, 1, runs.Watch(lists_jobs=True)
    ).jobs
    columns = (
        listed[name].tolist()
        for name in ("sends", "duplicates", "missing", "stale", "latency", "confirmed")
    )
    in_engine = [(*row[:4], row[4] if row[5] else None) for row in zip(*columns, strict=True)]
    return [
        (job, *pair)
        for job, pair in enumerate(zip(in_engine, in_simpy, strict=True))
        if pair[0] != pair[1]
    ]


@pytest.mark.parametrize(
    "graphs", [range(150), pytest.param(range(150, 3000), marks=pytest.mark.slow)], ids=str
)
def test_each_job_has_the_same_sends_effects_and_latency(graphs):
    for number in graphs:
        assert differences(*drawn_graph(number), compiled=number % 3 == 0) == [], number


@pytest.mark.parametrize(
    ("drawer", "graphs"),
    [
        (Drawer, range(150)),
        (TakeoverDrawer, (182, 393, 1021)),  # a late undo, a dead owner and a break after a pause
        pytest.param(Drawer, range(150, 1200), marks=pytest.mark.slow),
        pytest.param(TakeoverDrawer, range(400), marks=pytest.mark.slow),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_it_is_so_with_second_calls_entities_parallel_calls_and_undo(drawer, graphs):
    for number in graphs:
        world, stack = enriched_graph(number, drawer=drawer)
        assert differences(world, stack, compiled=number % 3 == 0) == [], number


class WaitingDrawer(TakeoverDrawer):
    """Holds many retries behind claims that are lost while their owners still run."""

    def design(self, has_steps):
        recovery = self.choice(["takeover", "reconcile", "none"])
        design = replace(super().design(has_steps), busy="wait", fencing="no")
        return replace(design, recovery=recovery, on_error=self.choice(["keep", "store"]))

    def layer(self, key, is_innermost):
        hurried = {"attempts": 6, "timeout": self.time(1, 3), "backoff": Backoff(self.time(0, 1))}
        return replace(super().layer(key, is_innermost), **hurried)

    def service(self, name, callees):
        return replace(super().service(name, []), reset_at=self.time(1, 30))


@pytest.mark.parametrize(
    "graphs", [range(40), pytest.param(range(40, 600), marks=pytest.mark.slow)], ids=str
)
def test_it_is_so_when_requests_wait_while_two_workers_have_their_key(graphs):
    for number in graphs:
        assert differences(*drawn_graph(number, drawer=WaitingDrawer)) == [], number
