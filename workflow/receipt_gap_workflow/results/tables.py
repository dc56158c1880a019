"""The columns of the Parquet tables.

A simulation gives bare rows, which have a policy's position and nothing about their setting.
Labelling adds the names and the parameters.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from receipt_gap.measures import DECLARED
from receipt_gap.model import CHANCES, OPTIONAL
from receipt_gap.service.runs import Ints
from receipt_gap_workflow.stats.tally import TimelineSums
from receipt_gap_workflow.study.measures import MEASURES, TIMELINE_COUNTS
from receipt_gap_workflow.study.runs import Block
from receipt_gap_workflow.study.settings import Setting
from receipt_gap_workflow.study.study import Labelling, Study, swept_column
from receipt_gap_workflow.text import Json

_OUTAGES = ("request_outage", "ack_outage")
_TYPES = {"int": (int, pa.int64()), "float": (float, pa.float64()), "str": (str, pa.string())}
_NULLABLE = {
    *("job", "attempt", "layer", "answer", "effect", "key", "store", "until"),  # of an event
    *("recovery", "watched", "tick_seconds"),
    *(*OPTIONAL, "retention", "reset_at", "delay"),
    *(f"{outage}_{end}" for outage in _OUTAGES for end in ("from", "to")),
}
_SETTINGS_PER_PIECE = 200


def outcome_rows(*blocks: Block) -> pa.Table:
    """Return the bare rows of blocks of the same seeds, in order of block, seed and policy."""
    seeds, names, by_policy, _ = blocks[0]
    if len(blocks) > 1:
        by_policy = np.concatenate([block.values for block in blocks], axis=2)
    seed_column = np.arange(seeds.start, seeds.stop, dtype=np.int64).repeat(len(by_policy))
    columns = {
        "seed": np.tile(seed_column, len(blocks)),
        "policy": _policy_positions(len(by_policy), len(seeds) * len(blocks)),
    }
    for index, name in enumerate(names):
        values = _interleaved(by_policy[:, index])
        columns[name] = values if name in MEASURES else pa.array(values, mask=values < 0)
    return pa.table(columns)


@lru_cache(maxsize=4)
def _policy_positions(policies: int, seeds: int) -> NDArray[np.int32]:
    return np.tile(np.arange(policies, dtype=np.int32), seeds)


def _interleaved(by_policy: Ints) -> Ints:
    """This is quicker than a transpose, whose inner loop would run over the few policies."""
    column = np.empty(by_policy.size, by_policy.dtype)
    for position, values in enumerate(by_policy):
        column[position :: len(by_policy)] = values
    return column.astype(np.int64, copy=False)


def timeline_pieces(
    study: Study, timelines: Iterable[Sequence[TimelineSums]]
) -> Iterator[pa.Table]:
    """Yield the labelled rows of timeline.parquet, given each setting's timelines by policy."""
    remaining = zip(study.settings, timelines, strict=True)
    while some := list(islice(remaining, _SETTINGS_PER_PIECE)):
        yield timeline_rows(study, some)


def timeline_rows(
    study: Study, by_setting: Sequence[tuple[Setting, Sequence[TimelineSums]]]
) -> pa.Table:
    """Return the labelled rows of some settings' timelines, with means over the seeds.

    Each column is built for all the settings at once, since a setting has only a few rows.
    """
    assert study.tick
    settings = [setting for setting, _ in by_setting]
    timelines = [timeline for _, by_policy in by_setting for timeline in by_policy]
    lengths = [len(timeline.sums["ready"]) for timeline in timelines]
    case_of_row = np.arange(len(timelines), dtype=np.int32).repeat(lengths)
    setting_of_row, policy_of_row = np.divmod(case_of_row, len(study.policy_names))
    steps = np.array([timeline.step for timeline in timelines], np.int64)[case_of_row]
    starts = steps * np.concatenate([np.arange(length) for length in lengths])

    def for_each_row(values: Sequence[object], kind: pa.DataType) -> pa.Array:
        column = pa.array(values, kind)
        return (column.dictionary_encode() if kind == pa.string() else column).take(setting_of_row)

    columns = {
        "setting": for_each_row([setting.name for setting in settings], pa.string()),
        "policy": pa.DictionaryArray.from_arrays(policy_of_row, study.policy_names),
        "tick": pa.array(starts),
        "seconds": pa.array(starts * float(study.tick)),
        "step": pa.array(steps),
    }
    for name in TIMELINE_COUNTS:
        sums = chain.from_iterable(timeline.sums[name] for timeline in timelines)
        columns[name] = pa.array(np.fromiter(sums, np.int64) / len(study.seeds))
    for key, kind in study.labelling.swept_kinds.items():
        convert, column_type = _TYPES[kind]
        values = [convert(setting.swept[key]) for setting in settings]
        columns.setdefault(swept_column(key), for_each_row(values, column_type))
    columns["tick_seconds"] = pa.repeat(float(study.tick), len(steps))
    columns["point"] = for_each_row([setting.label for setting in settings], pa.string())
    return _table(columns)


def labelled(how: Labelling, table: str, setting: Setting, rows: pa.Table) -> pa.Table:
    """Label one setting's bare outcomes, trajectories or events."""
    return labelled_together(how, table, [setting], rows)


def labelled_together(
    how: Labelling, table: str, settings: Sequence[Setting], rows: pa.Table
) -> pa.Table:
    """Label bare rows of which each of these settings, in turn, has an equal share."""
    count, policy = len(rows), rows["policy"].combine_chunks()
    if policy.type != pa.int32():
        policy = pa.array(policy.to_numpy().astype(np.int32))
    setting_of_row = np.arange(len(settings), dtype=np.int32).repeat(count // len(settings))

    def by_setting(values: Sequence[object], kind: pa.DataType) -> pa.Array:
        if len(set(values)) == 1:
            return _repeated(values[0], kind, count)
        column = pa.array(values, kind)
        return (column.dictionary_encode() if kind == pa.string() else column).take(setting_of_row)

    columns = {
        "setting": by_setting([setting.name for setting in settings], pa.string()),
        "seed": rows["seed"],
        "policy": pa.DictionaryArray.from_arrays(policy, how.policy_names, safe=False),
        **{name: rows[name] for name in rows.column_names if name not in ("seed", "policy")},
    }
    if table == "outcomes":
        parameters = [_parameters(how, setting) for setting in settings]
        for name in parameters[0]:
            column_type = pa.float64() if name in CHANCES else pa.int64()
            columns[name] = by_setting([values[name] for values in parameters], column_type)
        timeouts = [case.timeout for setting in settings for case in setting.cases]
        if len(set(timeouts)) > 1:
            case_of_row = setting_of_row * len(how.policy_names) + policy.to_numpy()
            columns["timeout"] = pa.array(timeouts, pa.int64()).take(case_of_row)
        for key, kind in how.swept_kinds.items():
            if (name := swept_column(key)) not in columns:
                convert, column_type = _TYPES[kind]
                values = [convert(setting.swept[key]) for setting in settings]
                columns[name] = by_setting(values, column_type)
    if how.format_version > 1:
        seconds = float(how.tick) if how.tick else None
        columns["tick_seconds"] = _repeated(seconds, pa.float64(), count)
    columns["point"] = by_setting([setting.label for setting in settings], pa.string())
    return _table(columns)


def _table(columns: dict[str, pa.Array]) -> pa.Table:
    # Columns that cannot be empty say so, which spares Parquet a level for each value.
    fields = [pa.field(name, column.type, name in _NULLABLE) for name, column in columns.items()]
    return pa.Table.from_arrays(list(columns.values()), schema=pa.schema(fields))


@lru_cache(maxsize=24)
def _repeated(value: object, kind: pa.DataType, count: int) -> pa.Array:
    if kind == pa.string():
        return pa.DictionaryArray.from_arrays(_repeated(0, pa.int32(), count), [value], safe=False)
    return pa.repeat(pa.scalar(value, kind), count)


def _parameters(how: Labelling, setting: Setting) -> Json:
    parameters: Json = setting.columns | {"timeout": setting.cases[0].timeout}
    parameters |= {name: float(parameters[name]) for name in CHANCES}
    if how.format_version > 1:
        parameters |= {name: parameters[name] or None for name in ("retention", "reset_at")}
    for name in _OUTAGES:
        start, end, *_ = parameters.pop(name) or (None, None)
        parameters |= {f"{name}_from": start, f"{name}_to": end}
    return parameters


def bare_columns(table: str, labelled_names: list[str]) -> list[str]:
    """Pick the columns of a labelled table that a run computed, apart from seed and policy."""
    if table == "outcomes":
        return [name for name in DECLARED if name in labelled_names]
    return labelled_names[3:-2]
