"""Hashes of values rather than of files, since Parquet's bytes vary with the library."""

from collections import defaultdict
from hashlib import sha256
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from receipt_gap_workflow.stats.tally import TableHash
from receipt_gap_workflow.study.measures import ORIGINAL_MEASURES


class ValueHash:
    """A hash of unlabelled rows that does not depend on how they were split or encoded."""

    def __init__(self) -> None:
        self._columns = defaultdict[str, Any](sha256)
        self._rows = 0

    def add(self, rows: pa.Table) -> "ValueHash":
        """Add the next rows, and return this hash."""
        self._rows += len(rows)
        for name in rows.column_names:
            column = rows[name]
            if pa.types.is_list(column.type):
                column = pc.list_flatten(column)
            if column.type == pa.string():
                content = "".join(f"{text or ''}\n" for text in column.to_pylist()).encode()
            else:
                filled = column.fill_null(-1) if column.null_count else column
                content = np.ascontiguousarray(filled.to_numpy(), "<i8").tobytes()
            self._columns[name].update(content)
        return self

    def result(self) -> TableHash:
        """Return the number and the hash of all the rows that have been added."""
        digests = b"".join(column.digest() for column in self._columns.values())
        return TableHash(self._rows, sha256(digests).hexdigest())


class LineDigest:
    """The SHA-256 of the outcomes as lines of text, as the original experiment's is taken."""

    def __init__(self) -> None:
        self._hash = sha256(f"setting,seed,policy,{','.join(ORIGINAL_MEASURES)}\n".encode())

    def add(self, labelled: pa.Table) -> None:
        """Add the next rows of outcomes.parquet."""
        names = ("point", "seed", "policy", *ORIGINAL_MEASURES)
        cells = [labelled[name].cast(pa.string()) for name in names]
        lines = pc.binary_join_element_wise(pc.binary_join_element_wise(*cells, ","), "", "\n")
        for chunk in lines.chunks:  # hashed where it lies, since Python strings would be slow
            _, offsets, text = chunk.buffers()
            start, end = np.frombuffer(offsets, np.int32)[[chunk.offset, chunk.offset + len(chunk)]]
            self._hash.update(text[start:end])

    def hexdigest(self) -> str:
        """Return the hash of all the rows that have been added."""
        return self._hash.hexdigest()
