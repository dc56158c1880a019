"""Cutting a study into packs of a few seconds' work.

The cuts depend on the study alone, and not on the cores, so a pack's name is the same in each run.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from math import ceil

from receipt_gap_workflow.pipeline import workspace
from receipt_gap_workflow.pipeline.shards import Pack, PackKind, Slice
from receipt_gap_workflow.sources import shard_code_hash
from receipt_gap_workflow.stats.simulation import Method, block_seeds, method_of
from receipt_gap_workflow.study import workload
from receipt_gap_workflow.study.sampling import cross_checked
from receipt_gap_workflow.study.settings import Setting
from receipt_gap_workflow.study.stored import parameter_hashes
from receipt_gap_workflow.study.study import Study

_OUTCOME_PACK_SECONDS, _HISTORY_PACK_SECONDS = 6.0, 2.0
_SLICE_SECONDS = 0.0007  # to set up a slice's runs and count them, however few they are
_MOST_PACKS = 1000
_FEW_SETTINGS = 16  # an interpreted study with no more than this has a job for each setting


def packs_of(study: Study, salt: str = "") -> list[Pack]:
    """Return the packs of the study's outcomes and kept seeds. A `salt` makes all the work new."""
    method, code, parameters = method_of(study), shard_code_hash(), parameter_hashes(study)
    labelling = study.labelling

    def pack(kind: PackKind, slices: list[Slice]) -> Pack:
        # No label is in the name, so renaming a setting or a policy computes nothing again.
        work = [
            (parameters[position], seeds.start, seeds.stop, is_cross_checked)
            for position, _, seeds, is_cross_checked in slices
        ]
        name = workspace.name_for(kind, code, salt, method if kind == "outcomes" else None, work)
        names = [(piece.setting.label, piece.setting.name, piece.setting.swept) for piece in slices]
        # As JSON, these would lose the order of the swept keys, which is that of their columns.
        labels = workspace.name_for(repr(labelling), repr(names))
        return Pack(name, kind, tuple(slices), method, labelling, labels, code)

    return [
        *(pack("outcomes", slices) for slices in _outcome_cuts(study, method)),
        *(pack("histories", slices) for slices in _history_cuts(study)),
    ]


def _outcome_cuts(study: Study, method: Method) -> list[list[Slice]]:
    sample = cross_checked(study) if method.compiled else set()
    slices = [
        Slice(position, setting, study.seeds, setting.label in sample)
        for position, setting in enumerate(study.settings)
    ]
    seconds = [workload.seconds_per_seed(setting, method.compiled) for setting in study.settings]
    cuts = _cut(slices, seconds, _OUTCOME_PACK_SECONDS, block_seeds)
    if len(study.settings) <= _FEW_SETTINGS and not method.compiled:
        return [[piece] for cut in cuts for piece in cut]
    return cuts


def _history_cuts(study: Study) -> list[list[Slice]]:
    if not study.trajectories:
        return []
    slices = [
        Slice(position, setting, seeds, is_cross_checked=False)
        for position, setting in enumerate(study.settings)
        for seeds in study.trajectories
    ]
    seconds = [workload.history_seconds_per_seed(setting) for setting in study.settings]
    return _cut(slices, seconds, _HISTORY_PACK_SECONDS, lambda _: 1)


def _cut(
    slices: list[Slice],
    seconds_per_seed: Sequence[float],
    pack_seconds: float,
    seeds_per_block: Callable[[Setting], int],
) -> list[list[Slice]]:
    """Group short slices and split long ones, so that each group takes up to `pack_seconds`."""

    def seconds(piece: Slice) -> float:
        return _SLICE_SECONDS + seconds_per_seed[piece.position] * len(piece.seeds)

    longest = max(pack_seconds, sum(map(seconds, slices)) / _MOST_PACKS)

    def halved(group: list[Slice]) -> Iterator[list[Slice]]:
        """Halve by position, so that editing one setting seldom moves another to a new pack."""
        if sum(map(seconds, group)) <= longest:
            yield group
        else:
            yield from halved(group[: len(group) // 2])
            yield from halved(group[len(group) // 2 :])

    def split(piece: Slice) -> Iterator[list[Slice]]:
        """Split at whole blocks from the first seed, so that adding seeds keeps earlier packs."""
        size = seeds_per_block(piece.setting)
        size *= ceil(longest / 2 / (seconds_per_seed[piece.position] * size))
        yield [piece._replace(seeds=piece.seeds[:size])]
        for start in range(size, len(piece.seeds), size):
            yield [piece._replace(seeds=piece.seeds[start : start + size], is_cross_checked=False)]

    cuts: list[list[Slice]] = []
    for are_long, neighbours in groupby(slices, key=lambda piece: seconds(piece) > longest):
        if are_long:
            cuts += (cut for piece in neighbours for cut in split(piece))
        else:
            cuts += halved(list(neighbours))
    return cuts
