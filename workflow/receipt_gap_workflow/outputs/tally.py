"""One point's counts, which add up across shards, and the entry in results.json that they give."""

from collections import Counter
from typing import Any

import numpy as np

from receipt_gap.model import Delays, World
from receipt_gap_workflow import sizing
from receipt_gap_workflow.engines import Values
from receipt_gap_workflow.outputs import statistics
from receipt_gap_workflow.outputs.replay_command import replay_command
from receipt_gap_workflow.sources import hash_json
from receipt_gap_workflow.study import MEASURES, ORIGINAL_NAMES, SHARES, Json, Point, Study

Histograms = dict[str, Counter[int]]  # by measure: how many seeds gave each value
_DUPLICATES, _MISSED = MEASURES.index("duplicates"), MEASURES.index("missed")


class Tally:
    def __init__(self, study: Study, point: Point) -> None:
        self.study, self.point = study, point
        self.policies = {name: _empty() for name in study.policy_names}
        self.pairs = {pair: _empty() for pair in study.compare}
        self._worst: dict[str, tuple[int, int, int]] = {}  # duplicates, missed, minus the seed
        self._runs: list[Json] = []

    def add(self, seeds: range, values: Values) -> None:
        names = self.study.policy_names
        columns = dict(zip(names, values, strict=True))
        for name, own in columns.items():
            _count(self.policies[name], own)
            most = own[_DUPLICATES].max()
            at = int(np.where(own[_DUPLICATES] == most, own[_MISSED], -1).argmax())
            worst = int(most), int(own[_MISSED, at]), -seeds[at]
            self._worst[name] = max(worst, self._worst.get(name, worst))
        for (first, second), histograms in self.pairs.items():
            _count(histograms, columns[first] - columns[second])
        if sizing.lists_seeds(self.study):
            for seed, rows in zip(seeds, values.transpose(2, 0, 1).tolist(), strict=True):
                arms = [
                    {"policy": name, **dict(zip(MEASURES, row, strict=True))}
                    for name, row in zip(names, rows, strict=True)
                ]
                self._runs.append({"seed": seed, "arms": arms})

    def batch(self, values_sha256: str) -> Json:
        batch: Json = {
            "name": self.point.label,
            "setting": self.point.setting,
            "swept": self.point.swept,
            "controls": controls(self.point.world, every=self.study.tick is not None),
        }
        if self._runs:
            batch["runs"] = self._runs
        batch["summary"] = [self._summary(name) for name in self.policies]
        if self._runs and ("keyed", "retry") in self.pairs:
            rows = differences(batch, "keyed", "retry")
            kept = ("seed", "delivered", "duplicates")
            batch["keyedMinusRetry"] = [{key: row[key] for key in kept} for row in rows]
        batch["comparisons"] = [
            {"policy": first, "minus": second}
            | {m: statistics.describe_difference(counts) for m, counts in histograms.items()}
            for (first, second), histograms in self.pairs.items()
        ]
        return batch | {"valuesSha256": values_sha256}

    def _summary(self, name: str) -> Json:
        histograms, (duplicates, missed, seed) = self.policies[name], self._worst[name]
        summary: Json = {"policy": name}
        summary |= {m: statistics.describe(counts) for m, counts in histograms.items()}
        summary |= {share: statistics.describe_share(histograms[m]) for share, m in SHARES.items()}
        summary["worst"] = {
            "seed": -seed,
            "duplicates": duplicates,
            "missed": missed,
            "replay": replay_command(self.study, self.point, name, -seed),
        }
        if self.study.require:
            seeds = len(self.study.seeds)
            limits = [statistics.judge(x, summary[x.measure], seeds) for x in self.study.require]
            verdicts = [limit["verdict"] for limit in limits]
            verdict = min(verdicts, key=["fails", "undecided", "meets"].index)
            summary["require"] = {"verdict": verdict, "limits": limits}
        return summary


def _empty() -> Histograms:
    return {measure: Counter() for measure in MEASURES}


def _count(histograms: Histograms, rows: Values) -> None:
    for counts, row in zip(histograms.values(), rows, strict=True):
        low = row.min()
        if row.max() - low < len(row):  # binning beats sorting, unless the values are far apart
            bins = np.bincount(row - low)
            seen = bins.nonzero()[0]
            values, times = seen + low, bins[seen]
        else:
            values, times = np.unique(row, return_counts=True)
        counts.update(dict(zip(values.tolist(), times.tolist(), strict=True)))


def controls(world: World, every: bool) -> Json:
    """Parameters under the original's names: all, or those that differ from the frozen defaults."""
    found: dict[str, Any] = {}
    for name, value in vars(world).items():
        if name != "seed" and (every or value != getattr(World, name)):
            measured = isinstance(value, Delays)
            found[ORIGINAL_NAMES.get(name, name)] = (
                {"max": max(value.highs), "sha256": hash_json(vars(value))} if measured else value
            )
    return found


def differences(batch: Json, first: str, second: str) -> list[Json]:
    """One policy minus another, seed by seed."""
    rows = []
    for run in batch["runs"]:
        arms = {arm["policy"]: arm for arm in run["arms"]}
        rows.append(
            {"seed": run["seed"], **{m: arms[first][m] - arms[second][m] for m in MEASURES}}
        )
    return rows
