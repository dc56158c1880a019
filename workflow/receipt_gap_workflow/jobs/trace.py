"""The `trace` rule records every frame and event of one pack of kept seeds."""

from pathlib import Path

from receipt_gap_workflow.pipeline import shards
from receipt_gap_workflow.results.hashes import ValueHash
from receipt_gap_workflow.results.tables import labelled, parquet_writer
from receipt_gap_workflow.study.engines import histories
from receipt_gap_workflow.text import Json


def run(pack_file: Path, trajectories: Path, events: Path, hashes: Path) -> None:
    """Write the two tables, and then the record of each seed's hashes that seals them."""
    pack = shards.load_pack(pack_file)
    hashes_by_slice: list[bytes] = []
    with parquet_writer(trajectories) as add_frames, parquet_writer(events) as add_events:
        writers = {"trajectories": add_frames, "events": add_events}
        for _, setting, seeds, _ in pack.slices:
            hashes_by_table: Json = {table: [] for table in writers}
            for seed in seeds:
                for table, rows in histories(setting, seed).items():
                    hashes_by_table[table].append(ValueHash().add(rows).result())
                    writers[table](labelled(pack.labelling, table, [setting], rows))
            hashes_by_slice.append(shards.slice_entry(hashes_by_table))
    shards.write_record(pack, hashes, [trajectories, events], hashes_by_slice)
