"""Luck from Python's own generator. A test gives the engine's luck in its place.

For that, each draw says what it is for: its kind, which send or wait of the call, and which step.
"""

import random
from bisect import bisect
from collections.abc import Callable
from math import exp, log
from statistics import NormalDist

from receipt_gap.service.distributions import Distribution

Where = tuple[str, int] | None  # a service, and a step's place once its batches are unrolled
_NORMAL = NormalDist()


class Dice:
    def __init__(self, seed: int) -> None:
        self._random, self._samplers = random.Random(seed), dict[int, Callable[[], float]]()

    def of_job(self, number: int) -> "Dice":
        return self

    def of_call(self, send: int, where: Where) -> "Dice":
        return self

    def of_worker(self, send: int) -> "Dice":
        return self

    def share(self, kind: str, number: int, where: Where = None) -> float:
        return self._random.random()

    def pick(self, kind: str, number: int, options: int) -> int:
        return int(self._random.random() * options)

    def gap(self, kind: str, number: int, mean: float) -> float:
        return self._random.expovariate(1 / mean)

    def time(self, kind: str, number: int, times: Distribution, where: Where = None) -> float:
        if id(times) not in self._samplers:
            self._samplers[id(times)] = self._sampler(times)
        return self._samplers[id(times)]()

    def _sampler(self, times: Distribution) -> Callable[[], float]:
        dice, ticks = self._random, [float(own) for own in times.ticks]
        if times.kind == "uniform":
            return lambda: dice.uniform(*ticks)
        if times.kind == "exponential":
            return lambda: dice.expovariate(1 / ticks[0])
        zs = [_NORMAL.inv_cdf(min(float(share), 0.99999)) for share in times.weights]
        logs = [log(own) for own in ticks]

        def draw() -> float:
            z = min(dice.gauss(), zs[-1])
            n = min(max(bisect(zs, z), 1), len(zs) - 1)
            slope = (logs[n] - logs[n - 1]) / (zs[n] - zs[n - 1])
            return exp(logs[n - 1] + slope * (z - zs[n - 1]))

        return draw
