"""A Parquet table on disk, compared by value with the rows that it should hold."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from receipt_gap_workflow.audit.differences import MISSING, Difference, identity, json_differences
from receipt_gap_workflow.audit.editions import Edition
from receipt_gap_workflow.study import layout


class StoredTable:
    """Compares a table with the rows that `expect` is given, up to the first row that differs."""

    def __init__(self, path: Path, edition: Edition) -> None:
        self.files, self._edition = layout.dataset_files(path), edition
        self._problems: list[object] = []
        self._batches: Iterator[pa.Table] | None = None
        self._ahead: list[pa.Table] = []  # rows that have been read, and not yet compared
        self._row = 0  # the number of the first of them

    def expect(self, rows: pa.Table) -> None:
        """Compare the table's next rows with these."""
        if self._problems or not self.files:
            return
        rows = rows.drop_columns(list(filter(self._edition.may_lack, rows.column_names)))
        self._columns = rows.column_names  # which must be there, though not all are compared
        rows = rows.drop_columns(list(filter(self._edition.is_unchecked, rows.column_names)))
        self._schema = pa.schema(
            (field.name, pa.string() if pa.types.is_dictionary(field.type) else field.type)
            for field in rows.schema
        )
        self._compare(rows.cast(self._schema), len(rows))

    def differences(self) -> list[object]:
        """Return what differed, including any row left over. Call it after the last `expect`."""
        if self._batches and not self._problems:
            self._compare(self._schema.empty_table(), 1)
        return self._problems

    def _compare(self, expected: pa.Table, count: int) -> None:
        """Compare the next `count` stored rows, or as many as are left, with `expected`."""
        self._batches = self._batches or self._read()
        while sum(map(len, self._ahead)) < count:
            if (batch := next(self._batches, None)) is None:
                break
            self._ahead.append(batch)
        if not self._problems:
            ahead = pa.concat_tables(self._ahead or [self._schema.empty_table()])
            self._problems += _first_row_differences(ahead.slice(0, count), expected, self._row)
            self._ahead, self._row = [ahead.slice(count)], self._row + count

    def _read(self) -> Iterator[pa.Table]:
        names = self._schema.names
        for path in self.files:
            try:
                file = pq.ParquetFile(path, pre_buffer=False)
                stored = file.schema_arrow.names
                if sorted(stored) != sorted(self._columns):
                    odd = ", ".join(sorted(set(stored) ^ set(self._columns)))
                    raise ValueError(f"its columns are not this table's; they differ in {odd}")
                for batch in file.iter_batches(16_384):
                    yield pa.table(batch).select(names).cast(self._schema)
            except (pa.ArrowException, OSError, ValueError) as error:
                self._problems.append(f"{path.name} cannot be read: {error}")
                return


def _first_row_differences(
    stored: pa.Table, expected: pa.Table, first_row: int
) -> Iterator[Difference]:
    """Find the first row that differs, by bisection. The tables have the same columns and types."""
    if stored.equals(expected):
        return
    same, unequal = 0, min(len(stored), len(expected)) + 1
    while unequal - same > 1:
        middle = (same + unequal) // 2
        if stored.slice(same, middle - same).equals(expected.slice(same, middle - same)):
            same = middle
        else:
            unequal = middle
    [row] = stored.slice(same, 1).to_pylist() or [MISSING]
    [expected_row] = expected.slice(same, 1).to_pylist() or [MISSING]
    names = identity(row if expected_row is MISSING else expected_row)
    yield from json_differences(row, expected_row, (f"row {first_row + same}", *names))
