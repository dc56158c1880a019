"""The final rule: check every shard, derive the results, and only then move them into place."""

import json
import platform
import shutil
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distributions
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from receipt_gap_workflow import sizing
from receipt_gap_workflow.audit.compare import json_differences
from receipt_gap_workflow.engines import Recomputer
from receipt_gap_workflow.errors import Failure
from receipt_gap_workflow.outputs import layout, tables
from receipt_gap_workflow.outputs.derivation import Derivation
from receipt_gap_workflow.outputs.summary import means_text, summary_text
from receipt_gap_workflow.outputs.text import json_text
from receipt_gap_workflow.outputs.wording import counted
from receipt_gap_workflow.pipeline import cache, folder, registry
from receipt_gap_workflow.pipeline.files import naming
from receipt_gap_workflow.pipeline.plan import Plan
from receipt_gap_workflow.pipeline.progress import Progress
from receipt_gap_workflow.sources import ROOT
from receipt_gap_workflow.study import Json, Point

_LIBRARIES = ("receipt-gap", "numba", "numpy", "pandas", "pyarrow", "scipy", "snakemake")


class CheckedShards:
    """The cache as a Derivation's source: each planned run exactly once, or a Failure."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self.recomputer = plan, Recomputer(plan.study)
        self._progress = Progress("Verifying", plan.study.runs)

    def __call__(self, table: str, point: Point) -> Iterator[tuple[range, pa.Table]]:
        have = cache.stored(self._plan.folders[point.label], table)
        for span in layout.tables_of(self._plan.study)[table]:
            for seeds, shard in cache.cover(have, span):
                if shard is None:
                    raise Failure(
                        f"no shard has the {table} of {point.label}, seeds {seeds[0]} to "
                        f"{seeds[-1]}; run it again"
                    )
                try:
                    yield seeds, self._checked(table, point, seeds, shard)
                except Failure as error:
                    shard.path.unlink(missing_ok=True)
                    raise Failure(f"{shard.path} was wrong and is discarded: {error}") from None

    def _checked(self, table: str, point: Point, seeds: range, shard: cache.Shard) -> pa.Table:
        if (content := shard.read()) is None:
            raise Failure("it was damaged during the run")
        rows = pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
        if seeds != shard.seeds:
            column = rows["seed"].to_numpy()
            rows = rows.filter((column >= seeds.start) & (column < seeds.stop))
        if table == "outcomes":
            for name, planned in tables.run_columns(point, seeds).items():
                if not np.array_equal(rows[name].to_numpy(), planned):
                    raise Failure("it does not hold each of its runs exactly once")
            self.recomputer.check(point, seeds, rows)
            self._progress.advance(len(rows))
        return rows


def publish(plan: Plan) -> str:
    study, shards = plan.study, CheckedShards(plan)
    derivation = Derivation(study, plan.sources, shards)
    with folder.staging(plan.out) as stage, naming(plan.out):
        for name in layout.files_of(study):
            (stage / name).parent.mkdir(exist_ok=True)
        for table in layout.tables_of(study):
            _write_table(stage / layout.TABLE_FILES[table], derivation.rows(table))
        if unmet := derivation.unmet_declarations() + _lab_problems(plan, derivation):
            raise Failure(
                "verification failed, so no result was replaced:\n  " + "\n  ".join(unmet)
            )
        environment = json_text(_environment(shards.recomputer.runs))
        for name, text in chain(derivation.files(), [(layout.ENVIRONMENT, environment)]):
            (stage / name).write_bytes(text.encode())
        plan.check_sources()
        folder.install(stage, plan.out, study)
        registry.record(plan, published=True)
    return summary_text(study, derivation.batches, derivation.verification, plan.out)


def _write_table(path: Path, parts: Iterator[pa.Table]) -> None:
    """One row group is encoded while the next is derived."""
    groups = _row_groups(parts)
    group = next(groups)
    options = tables.write_options(group.schema)
    with pq.ParquetWriter(path, group.schema, **options) as writer, ThreadPoolExecutor(1) as pool:
        writing = pool.submit(writer.write_table, group)
        for group in groups:
            writing.result()
            writing = pool.submit(writer.write_table, group)
        writing.result()


def _row_groups(parts: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Small parts share a row group."""
    group, rows = [], 0
    for part in parts:
        group.append(part)
        rows += len(part) + part.nbytes // 400  # frames are wide, so bytes count too
        if rows >= sizing.MAX_BLOCK_RUNS:
            yield _joined(group)
            group, rows = [], 0
    if group:
        yield _joined(group)


def _joined(parts: list[pa.Table]) -> pa.Table:
    return parts[0] if len(parts) == 1 else pa.concat_tables(parts).combine_chunks()


def _lab_problems(plan: Plan, derivation: Derivation) -> list[str]:
    if not derivation.lab:
        return []
    shards = cache.stored(plan.lab_folder, "boundary")
    if any(json.loads(shard.read() or "null") == derivation.lab for shard in shards):
        return []
    shutil.rmtree(plan.lab_folder, ignore_errors=True)
    return ["the lab's cases came out differently when run again; the cached ones are discarded"]


def _environment(recomputed: int) -> Json:
    commit = None
    if (ROOT / ".git").exists() and shutil.which("git"):
        describe = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        commit = subprocess.run(describe, cwd=ROOT, capture_output=True, text=True).stdout.strip()
    return {
        "python": platform.python_version(),
        "platform": platform.platform(),
        "libraries": {name: d.version for name in _LIBRARIES for d in distributions(name=name)},
        "git_commit": commit or None,
        "runs_recomputed_by_model": recomputed,
    }


def recheck(plan: Plan) -> str:
    """Compare freshly computed points with the record, and leave the record as it is."""
    study, path = plan.study, plan.out / layout.RESULTS
    derivation = Derivation(study, plan.sources, CheckedShards(plan))
    runs = counted(sum(map(len, derivation.rows("outcomes"))), "run")
    batches = json.loads(json_text(derivation.batches))
    shown = means_text(study, batches)
    if not path.exists():
        return f"{shown}\n\nRecomputed {runs}. There is no record in {plan.out} to compare with."
    try:
        recorded = {batch["name"]: batch for batch in json.loads(path.read_bytes())["batches"]}
    except (ValueError, LookupError, TypeError):
        raise Failure(f"{path} is damaged; run the whole study to write it again") from None
    for batch in batches:
        if batch["name"] not in recorded:
            raise Failure(f"{path} has no record of {batch['name']}; run the whole study")
        record = recorded[batch["name"]]
        # One setting alone may be small enough for per-seed lists that the whole study lacks.
        batch = {key: value for key, value in batch.items() if key in record or "runs" in record}
        for difference in json_differences(record, batch, (f"setting {batch['name']}",)):
            raise Failure(f"the recomputed setting differs from the record: {path}: {difference}")
    return f"{shown}\n\nRecomputed {runs}: the setting equals the record in {path}."
