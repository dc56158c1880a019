"""Cutting a study into packs of a few seconds' work, by the study alone, so names are stable."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from math import ceil
from pathlib import Path
from typing import NamedTuple

from receipt_gap_workflow.codec import (
    FLAG,
    FRACTION,
    TEXT,
    WHOLE,
    Codec,
    many,
    mapping,
    optional,
    record,
)
from receipt_gap_workflow.jobs import work
from receipt_gap_workflow.stats.best_case import has_best_case
from receipt_gap_workflow.stats.simulation import METHOD, Method, block_seeds, method_of
from receipt_gap_workflow.study import layout, workload
from receipt_gap_workflow.study.model import Point
from receipt_gap_workflow.study.stored import SEEDS, from_json, physics_json, to_json
from receipt_gap_workflow.study.study import Labelling, Study

_PACK_SECONDS = {"outcomes": 6.0, "histories": 2.0}
_MOST_PACKS = 1000
_FEW_SETTINGS = 16  # a small study with no more has a job for each
_POINT_SECONDS = 0.003


class Slice(NamedTuple):
    point: int  # its place in the study that the pack has
    seeds: range
    is_first: bool  # of its point


@dataclass(frozen=True)
class Pack:
    kind: str  # "outcomes" or "histories"
    study: Study
    slices: tuple[Slice, ...]
    method: Method
    labelling: Labelling
    code: str
    salt: str = ""  # makes the work new

    @cached_property
    def name(self) -> str:
        """No label is in it, so renaming a setting or a policy computes nothing again."""
        work_done = [
            [physics_json(self.study.points[own.point]), SEEDS.write(own.seeds), own.is_first]
            for own in self.slices
        ]
        method = self.method if self.kind == "outcomes" else None
        return work.name_for(self.kind, self.code, self.salt, method, work_done)

    @property
    def tables(self) -> Sequence[str]:
        return ["outcomes"] if self.kind == "outcomes" else layout.HISTORIES

    @property
    def points(self) -> list[Point]:
        return [self.study.points[own.point] for own in self.slices]

    def standing_alone(self) -> "Pack":
        """With only its own points, for a job to read."""
        first, last = self.slices[0].point, self.slices[-1].point
        own = Study(
            self.study.name, self.study.tick, self.study.seeds, self.study.points[first : last + 1]
        )
        slices = tuple(one._replace(point=one.point - first) for one in self.slices)
        return replace(self, study=own, slices=slices)


SLICES = many(record(Slice, point=WHOLE, seeds=SEEDS, is_first=FLAG))
LABELLING = record(
    Labelling, policy_names=many(TEXT, list), swept_kinds=mapping(TEXT), tick=optional(FRACTION)
)
PACK = record(
    Pack,
    kind=TEXT,
    study=Codec(to_json, from_json),
    slices=SLICES,
    method=METHOD,
    labelling=LABELLING,
    code=TEXT,
    salt=TEXT,
)


def path_of(name: str) -> Path:
    return work.PACKS / f"{name}.json"


def load(name: str) -> Pack:
    pack: Pack = PACK.read(json.loads(path_of(name).read_bytes()))
    return pack


def packs_of(study: Study, code: str, salt: str = "") -> list[Pack]:
    method = method_of(study)

    def outcome_seconds(point: Point) -> float:
        cases = 2 if has_best_case(point) else 1
        return cases * workload.seconds_per_seed(point, method.compiled)

    outcomes = _cut(study, [study.seeds], "outcomes", outcome_seconds, block_seeds)
    if len(study.points) <= _FEW_SETTINGS and not method.compiled:
        outcomes = [[own] for pack in outcomes for own in pack]
    histories = _cut(
        study, study.trajectories, "histories", workload.history_seconds_per_seed, lambda _: 1
    )
    return [
        Pack(kind, study, tuple(slices), method, study.labelling, code, salt)
        for kind, cuts in (("outcomes", outcomes), ("histories", histories))
        for slices in cuts
    ]


def _cut(
    study: Study,
    spans: Sequence[range],
    kind: str,
    seconds_per_seed: Callable[[Point], float],
    block: Callable[[Point], int],
) -> list[list[Slice]]:
    rates = [seconds_per_seed(point) for point in study.points] if spans else []
    whole = [Slice(n, span, span is spans[0]) for n in range(len(rates)) for span in spans]

    def seconds(own: Slice) -> float:
        return _POINT_SECONDS + rates[own.point] * len(own.seeds)

    most = max(_PACK_SECONDS[kind], sum(map(seconds, whole)) / _MOST_PACKS)

    def halved(slices: list[Slice]) -> Iterator[list[Slice]]:
        """By position, so that editing one setting seldom moves another to a new pack."""
        if sum(map(seconds, slices)) <= most:
            yield slices
        else:
            yield from halved(slices[: len(slices) // 2])
            yield from halved(slices[len(slices) // 2 :])

    def split(own: Slice) -> Iterator[list[Slice]]:
        """Into whole blocks from the first seed, so that adding seeds keeps the earlier packs."""
        size = block(study.points[own.point])
        size *= ceil(most / 2 / (rates[own.point] * size))
        for start in range(0, len(own.seeds), size):
            yield [Slice(own.point, own.seeds[start : start + size], own.is_first and not start)]

    packs: list[list[Slice]] = []
    for is_long, run in groupby(whole, key=lambda own: seconds(own) > most):
        alike = list(run)
        packs += [pack for own in alike for pack in split(own)] if is_long else halved(alike)
    return packs
