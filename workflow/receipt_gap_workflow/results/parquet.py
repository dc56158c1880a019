"""Writing a Parquet table that arrives in pieces."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from receipt_gap_workflow.files import replacing
from receipt_gap_workflow.study.measures import MEASURES

_GROUP_ROWS = 2**16


@contextmanager
def writer(path: Path) -> Iterator[Callable[[pa.Table], None]]:
    """Give a function that adds rows, which must be called. Small pieces share a row group."""
    with replacing(path) as partial, ExitStack() as closing:
        file, group, weight = None, list[pa.Table](), 0

        def flush() -> None:
            nonlocal file, weight
            rows = pa.concat_tables(group).combine_chunks()
            if file is None:
                file = pq.ParquetWriter(partial, rows.schema, **_options(rows.schema))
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
            if weight >= _GROUP_ROWS:
                flush()

        yield add
        if group:
            flush()


def write(path: Path, pieces: Iterable[pa.Table]) -> None:
    """Write the pieces as one table. There must be at least one."""
    with writer(path) as add:
        for rows in pieces:
            add(rows)


def _options(schema: pa.Schema) -> dict[str, Any]:
    """Choose the quickest encodings that keep a file small. Writing costs as much as simulating."""
    counts = [
        f.name for f in schema if f.name in ("seed", "tick", *MEASURES) and f.type == pa.int64()
    ]
    leaves = {
        f"{f.name}.list.element" if pa.types.is_list(f.type) else f.name: f.type for f in schema
    }
    return {
        "column_encoding": dict.fromkeys(counts, "DELTA_BINARY_PACKED"),
        "use_dictionary": [n for n, kind in leaves.items() if not pa.types.is_primitive(kind)],
        "compression": {name: "none" if name in counts else "lz4" for name in leaves},
        "write_statistics": ["seed"],
        "write_batch_size": 2**15,
        "store_schema": False,  # so that names are read back as plain text
    }
