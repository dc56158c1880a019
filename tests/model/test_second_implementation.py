"""The engine against the SimPy version, which has the same luck and none of its rules."""

from array import array
from fractions import Fraction
from types import SimpleNamespace

import pytest

from graphs import drawn_graph
from receipt_gap.service import runs
from receipt_gap.service.distributions import FRACTION_BITS, ROLLS, Distribution
from receipt_gap.service.engine import draws
from receipt_gap.service.engine.rules import DrawTable
from receipt_gap.service.engine.setup import table_columns
from receipt_gap.service.graph import graph_of
from simpy_service.run import Run

KINDS = {"work": draws.PROCESSING, "stall-gap": draws.STALL_GAP}


class EngineDice:
    def __init__(self, graph, value):
        self.graph, self.value = graph, value

    def _salted(self, where):
        return self.value ^ (
            draws.salt(where[0], self.graph.steps[where[0]][where[1]].name) if where else 0
        )

    def _kind(self, kind):
        return KINDS.get(kind) or getattr(draws, kind.upper().replace("-", "_"))

    def of_job(self, number):
        return EngineDice(self.graph, draws.mix(self.value, number))

    of_worker = of_job

    def of_call(self, send, where):
        return EngineDice(self.graph, draws.mix(self._salted(where), send))

    def share(self, kind, number, where=None):
        return Fraction(draws.roll(self._salted(where), number, self._kind(kind)), ROLLS)

    def pick(self, kind, number, options):
        return draws.pick(draws.roll(self.value, number, self._kind(kind)), options)

    def gap(self, kind, number, mean):
        return self.time(kind, number, Distribution("exponential", (mean,)))

    def time(self, kind, number, times, where=None):
        guide, bands = table_columns(times)
        rules = SimpleNamespace(
            tables=[DrawTable(not guide, bands[1], 0, guide)], bands=array("q", bands)
        )
        return draws.draw(rules, 0, self._salted(where), number, self._kind(kind)) >> FRACTION_BITS


def differences(world, stack, seed=9001, compiled=False):
    run = Run(world, stack, EngineDice(graph_of(world), draws.mix(0, seed)))
    theirs = [
        (job.sends, job.duplicates, run.expected_effects - len(job.effects), job.latency)
        for job in run.play()
    ]
    own = runs.run(
        world, stack, range(seed, seed + 1), compiled, 1, runs.Watch(lists_jobs=True)
    ).jobs
    columns = (
        own[name].tolist() for name in ("sends", "duplicates", "missing", "latency", "confirmed")
    )
    ours = [(*row[:3], row[3] if row[4] else None) for row in zip(*columns, strict=True)]
    return [
        (job, *pair)
        for job, pair in enumerate(zip(ours, theirs, strict=True))
        if pair[0] != pair[1]
    ]


@pytest.mark.parametrize(
    "graphs", [range(150), pytest.param(range(150, 3000), marks=pytest.mark.slow)], ids=str
)
def test_each_job_has_the_same_sends_effects_and_latency(graphs):
    for number in graphs:
        assert differences(*drawn_graph(number), compiled=number % 3 == 0) == [], number
