"""Random draws from Python's own generator.

A test puts the engine's draws in their place, to compare the two job by job. For that purpose, each
draw says what it is for: its kind, which send or wait of the call it belongs to, and which step.
"""

import random
from bisect import bisect
from collections.abc import Callable
from math import exp, log
from statistics import NormalDist

from receipt_gap.service.distributions import Distribution

StepId = tuple[str, int] | None  # A service, and a step's index once batches are unrolled.
_NORMAL = NormalDist()


class Draws:
    """One stream of random numbers, which ignores what each draw is for."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._samplers: dict[int, Callable[[], float]] = {}

    def of_job(self, number: int) -> "Draws":
        """Return the draws of one job."""
        return self

    def of_call(self, send: int, step_id: StepId) -> "Draws":
        """Return the draws of a call that a handler makes."""
        return self

    def of_undo(self) -> "Draws":
        """Return the draws of the undo of the call that has these draws."""
        return self

    def of_worker(self, send: int) -> "Draws":
        """Return the draws of one worker's kills and stalls."""
        return self

    def share(self, kind: str, number: int, step_id: StepId = None) -> float:
        """Draw a uniform number from 0 to 1."""
        return self._random.random()

    def pick(self, kind: str, number: int, options: int) -> int:
        """Draw an integer below `options`."""
        return int(self._random.random() * options)

    def entity(self, entities: int) -> int:
        """Draw the number of a job's entity."""
        return self.pick("entity", 0, entities)

    def gap(self, kind: str, number: int, mean: float) -> float:
        """Draw an exponential time."""
        return self._random.expovariate(1 / mean)

    def time(self, kind: str, number: int, times: Distribution, step_id: StepId = None) -> float:
        """Draw a time from a distribution."""
        if id(times) not in self._samplers:
            self._samplers[id(times)] = self._sampler(times)
        return self._samplers[id(times)]()

    def _sampler(self, times: Distribution) -> Callable[[], float]:
        generator, ticks = self._random, [float(value) for value in times.ticks]
        if times.kind == "uniform":
            return lambda: generator.uniform(*ticks)
        if times.kind == "exponential":
            return lambda: generator.expovariate(1 / ticks[0])
        zs = [_NORMAL.inv_cdf(min(float(share), 0.99999)) for share in times.weights]
        logs = [log(value) for value in ticks]

        def draw() -> float:
            z = min(generator.gauss(), zs[-1])
            n = min(max(bisect(zs, z), 1), len(zs) - 1)
            slope = (logs[n] - logs[n - 1]) / (zs[n] - zs[n - 1])
            return exp(logs[n - 1] + slope * (z - zs[n - 1]))

        return draw
