"""Hashes of values rather than of files, since Parquet's bytes vary with the library."""

from hashlib import sha256
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from receipt_gap_workflow.study import MEASURES, Point


class ValueHash:
    """A hash of shards' values that does not depend on how they were split or encoded."""

    def __init__(self) -> None:
        self._columns: dict[str, Any] = {}

    def add(self, shard: pa.Table) -> None:
        for name in shard.column_names:
            column = shard[name].combine_chunks()
            if pa.types.is_list(column.type):
                column = column.flatten()
            content: Any
            if column.type == pa.string():
                content = "".join(f"{text}\n" for text in column.to_pylist()).encode()
            else:
                filled = column.fill_null(-1) if column.null_count else column
                content = np.ascontiguousarray(filled.to_numpy(zero_copy_only=False), "<i8")
            self._columns.setdefault(name, sha256()).update(content)

    def hexdigest(self) -> str:
        return sha256(b"".join(column.digest() for column in self._columns.values())).hexdigest()


class OutcomeDigest:
    """The SHA-256 that `expect_sha256` pins: of the outcomes as lines of text."""

    FIELDS = MEASURES[:5]

    def __init__(self) -> None:
        self._hash = sha256(f"setting,seed,policy,{','.join(self.FIELDS)}\n".encode())

    def add(self, point: Point, shard: pa.Table) -> None:
        names = pa.array([policy.name for policy in point.policies]).take(shard["policy"])
        numbers = [shard[name].cast(pa.string()) for name in self.FIELDS]
        seeds = shard["seed"].cast(pa.string())
        lines = pc.binary_join_element_wise(point.label, seeds, names, *numbers, ",")
        whole = pa.ListArray.from_arrays([0, len(lines)], lines.combine_chunks())
        self._hash.update(pc.binary_join(whole, "\n")[0].as_buffer())
        self._hash.update(b"\n")

    def hexdigest(self) -> str:
        return self._hash.hexdigest()
