"""Building and writing the Parquet tables.

A simulation gives bare rows, which have a policy's position and nothing about their setting.
Labelling adds the names and the parameters.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from receipt_gap.measures import DECLARED
from receipt_gap.model import CHANCES, OPTIONAL
from receipt_gap.service.runs import Ints
from receipt_gap_workflow.files import replacing
from receipt_gap_workflow.stats.tally import TimelineSums
from receipt_gap_workflow.study.layout import HISTORIES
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
_ROWS_PER_GROUP = 2**16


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
    """Flatten by seed and then by policy. A transpose is slower, as the policies are so few."""
    column = np.empty(by_policy.size, by_policy.dtype)
    for position, values in enumerate(by_policy):
        column[position :: len(by_policy)] = values
    return column.astype(np.int64, copy=False)


def timeline_pieces(
    study: Study, timelines: Iterable[tuple[Setting, Sequence[TimelineSums]]]
) -> Iterator[pa.Table]:
    """Yield the labelled rows of timeline.parquet, given each setting's timelines by policy.

    A setting has only a few rows, so each column is built for many settings at once.
    """
    remaining = iter(timelines)
    while some := list(islice(remaining, _SETTINGS_PER_PIECE)):
        settings, by_setting = zip(*some, strict=True)
        rows = _timeline_rows(study, list(chain.from_iterable(by_setting)))
        row_counts = [sum(map(_step_count, by_policy)) for by_policy in by_setting]
        yield labelled(study.labelling, "timeline", settings, rows, row_counts)


def _step_count(timeline: TimelineSums) -> int:
    return len(timeline.sums["ready"])


def _timeline_rows(study: Study, by_case: list[TimelineSums]) -> pa.Table:
    """Return the bare rows of whole settings' timelines, with means over the seeds."""
    assert study.tick
    lengths = list(map(_step_count, by_case))
    case_of_row = np.arange(len(by_case), dtype=np.int32).repeat(lengths)
    steps = np.array([timeline.step for timeline in by_case], np.int64)[case_of_row]
    starts = steps * np.concatenate([np.arange(length) for length in lengths])
    columns = {
        "policy": case_of_row % len(study.policy_names),
        "tick": starts,
        "seconds": starts * float(study.tick),
        "step": steps,
    }
    for name in TIMELINE_COUNTS:
        sums = chain.from_iterable(timeline.sums[name] for timeline in by_case)
        columns[name] = np.fromiter(sums, np.int64) / len(study.seeds)
    return pa.table(columns)


def labelled(
    labelling: Labelling,
    table: str,
    settings: Sequence[Setting],
    rows: pa.Table,
    row_counts: Sequence[int] = (),
) -> pa.Table:
    """Label bare rows of each of these settings in turn. By default, each has an equal share."""
    count, policy = len(rows), rows["policy"].combine_chunks()
    if policy.type != pa.int32():
        policy = pa.array(policy.to_numpy().astype(np.int32))
    positions = np.arange(len(settings), dtype=np.int32)
    setting_of_row = positions.repeat(row_counts or count // len(settings))

    def by_setting(values: Sequence[object], kind: pa.DataType) -> pa.Array:
        if len(set(values)) == 1:
            return _repeated(values[0], kind, count)
        column = pa.array(values, kind)
        return (column.dictionary_encode() if kind == pa.string() else column).take(setting_of_row)

    columns = {"setting": by_setting([setting.name for setting in settings], pa.string())}
    columns |= zip(rows.column_names, rows.columns, strict=True)
    columns["policy"] = pa.DictionaryArray.from_arrays(policy, labelling.policy_names, safe=False)
    if table == "outcomes":
        parameters = [_parameters(labelling, setting) for setting in settings]
        for name in parameters[0]:
            column_type = pa.float64() if name in CHANCES else pa.int64()
            columns[name] = by_setting([values[name] for values in parameters], column_type)
        timeouts = [case.timeout for setting in settings for case in setting.cases]
        if len(set(timeouts)) > 1:
            case_of_row = setting_of_row * len(labelling.policy_names) + policy.to_numpy()
            columns["timeout"] = pa.array(timeouts, pa.int64()).take(case_of_row)
    if table not in HISTORIES:
        for key, kind in labelling.swept_kinds.items():
            if (name := swept_column(key)) not in columns:
                convert, column_type = _TYPES[kind]
                values = [convert(setting.swept[key]) for setting in settings]
                columns[name] = by_setting(values, column_type)
    if labelling.format_version > 1:
        seconds = float(labelling.tick) if labelling.tick else None
        columns["tick_seconds"] = _repeated(seconds, pa.float64(), count)
    columns["point"] = by_setting([setting.label for setting in settings], pa.string())
    # Columns that cannot be empty say so, which spares Parquet a level for each value.
    fields = [pa.field(name, column.type, name in _NULLABLE) for name, column in columns.items()]
    return pa.Table.from_arrays(list(columns.values()), schema=pa.schema(fields))


@lru_cache(maxsize=24)
def _repeated(value: object, kind: pa.DataType, count: int) -> pa.Array:
    if kind == pa.string():
        return pa.DictionaryArray.from_arrays(_repeated(0, pa.int32(), count), [value], safe=False)
    return pa.repeat(pa.scalar(value, kind), count)


def _parameters(labelling: Labelling, setting: Setting) -> Json:
    """Return the columns of outcomes.parquet that state a setting."""
    parameters: Json = setting.columns | {"timeout": setting.cases[0].timeout}
    parameters |= {name: float(parameters[name]) for name in CHANCES}
    if labelling.format_version > 1:
        parameters |= {name: parameters[name] or None for name in ("retention", "reset_at")}
    for name in _OUTAGES:
        start, end, *_ = parameters.pop(name) or (None, None)
        parameters |= {f"{name}_from": start, f"{name}_to": end}
    return parameters


def bare_columns(table: str, labelled_names: list[str]) -> list[str]:
    """Pick the columns of a shard's labelled table that its bare rows had."""
    if table == "outcomes":
        return ["seed", "policy", *(name for name in DECLARED if name in labelled_names)]
    return [name for name in labelled_names if name not in ("setting", "tick_seconds", "point")]


@contextmanager
def parquet_writer(path: Path) -> Iterator[Callable[[pa.Table], None]]:
    """Yield a function that adds rows. Call it at least once. Small pieces share a row group."""
    with replacing(path) as partial, ExitStack() as closing:
        file, group = None, list[pa.Table]()
        weight = 0  # the memory that `group` takes, counted in rows of outcomes

        def flush() -> None:
            nonlocal file, weight
            rows = pa.concat_tables(group).combine_chunks()
            if file is None:
                file = pq.ParquetWriter(partial, rows.schema, **_parquet_options(rows.schema))
                closing.enter_context(file)
            file.write_table(rows)
            group.clear()
            weight = 0

        def add(rows: pa.Table) -> None:
            nonlocal weight
            group.append(rows)
            weight += len(rows) + 64  # a piece's own arrays take as much memory as 64 rows
            if "effects" in rows.column_names:  # such a row has a value for every job
                weight += rows.nbytes // 400
            if weight >= _ROWS_PER_GROUP:
                flush()

        yield add
        if group:
            flush()


def write_parquet(path: Path, pieces: Iterable[pa.Table]) -> None:
    """Write the pieces as one table. There must be at least one."""
    with parquet_writer(path) as add:
        for rows in pieces:
            add(rows)


def _parquet_options(schema: pa.Schema) -> dict[str, Any]:
    """Choose the quickest encodings that keep a file small. Writing costs as much as simulating."""
    types = {}  # by Parquet's path for each column's values
    for field in schema:
        suffix = ".list.element" if pa.types.is_list(field.type) else ""
        types[field.name + suffix] = field.type
    counts = [name for name in ("seed", "tick", *MEASURES) if types.get(name) == pa.int64()]
    return {
        "column_encoding": dict.fromkeys(counts, "DELTA_BINARY_PACKED"),
        "use_dictionary": [name for name, kind in types.items() if not pa.types.is_primitive(kind)],
        "compression": {name: "none" if name in counts else "lz4" for name in types},
        "write_statistics": ["seed"],
        "write_batch_size": 2**15,
        "store_schema": False,  # so that names are read back as plain text
    }
