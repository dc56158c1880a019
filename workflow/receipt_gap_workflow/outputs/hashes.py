"""Hashes of values rather than of files, since Parquet's bytes vary with the library."""

from hashlib import sha256
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from receipt_gap_workflow.engines import Values
from receipt_gap_workflow.study import ORIGINAL_MEASURES, Point


class ValueHash:
    """A hash of shards' values that does not depend on how they were split or encoded."""

    def __init__(self) -> None:
        self._columns: dict[str, Any] = {}

    def add(self, shard: pa.Table) -> None:
        for name in shard.column_names:
            column = shard[name]
            if pa.types.is_list(column.type):
                column = pc.list_flatten(column)
            content: Any
            if column.type == pa.string():
                content = "".join(f"{text}\n" for text in column.to_pylist()).encode()
            else:
                filled = column.fill_null(-1) if column.null_count else column
                content = np.ascontiguousarray(filled.to_numpy(), "<i8")
            self._columns.setdefault(name, sha256()).update(content)

    def hexdigest(self) -> str:
        return sha256(b"".join(column.digest() for column in self._columns.values())).hexdigest()


class OutcomeDigest:
    """The SHA-256 that `expect_sha256` pins: of the outcomes as lines of text."""

    def __init__(self) -> None:
        self._hash = sha256(f"setting,seed,policy,{','.join(ORIGINAL_MEASURES)}\n".encode())

    def add(self, point: Point, seeds: range, shard: pa.Table) -> None:
        """Lines share their starts and their ends, so each is formatted once and then copied."""
        policies = len(point.policies)
        numbers = pa.array(np.arange(seeds.start, seeds.stop)).cast(pa.string())
        starts = pc.binary_join_element_wise(point.label, numbers, "", ",")
        kinds, examples = _kinds_of_row(
            [shard[n].to_numpy() for n in ("policy", *ORIGINAL_MEASURES)]
        )
        rows = shard.select(["policy", *ORIGINAL_MEASURES]).take(examples).combine_chunks()
        names = pa.array([policy.name for policy in point.policies]).take(rows["policy"])
        ends = pc.binary_join_element_wise(
            names, *(rows[n].cast(pa.string()) for n in ORIGINAL_MEASURES), ","
        )
        pieces = pa.concat_arrays([starts, *pc.binary_join_element_wise(ends, "", "\n").chunks])
        order = np.empty((len(shard), 2), np.int32)
        order[:, 0], order[:, 1] = np.arange(len(seeds)).repeat(policies), len(seeds) + kinds
        _, offsets, text = pieces.take(order.ravel()).buffers()
        self._hash.update(text[: np.frombuffer(offsets, np.int32)[order.size]])

    def hexdigest(self) -> str:
        return self._hash.hexdigest()


def _kinds_of_row(columns: list[Values]) -> tuple[Values, Values]:
    """A number for each row that equal rows share, and for each number a row that has it."""
    positions = np.arange(len(columns[0]))
    spans = [int(column.max()) + 1 for column in columns]
    if prod(spans) >= 2**63:
        return positions, positions
    codes = np.zeros_like(positions)
    for column, span in zip(columns, spans, strict=True):
        codes *= span
        codes += column
    encoded = pc.dictionary_encode(codes)
    kinds, examples = encoded.indices.to_numpy(), np.empty(len(encoded.dictionary), np.int64)
    examples[kinds] = positions
    return kinds, examples
