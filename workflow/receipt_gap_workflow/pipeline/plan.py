"""What a run has to compute, packed into jobs.

Jobs read the plan and never the study file, so an edit in mid-run cannot mislabel their work.
"""

import json
from dataclasses import dataclass, field
from functools import cached_property
from math import ceil
from pathlib import Path
from typing import NamedTuple

from receipt_gap_workflow import sizing
from receipt_gap_workflow.errors import Failure
from receipt_gap_workflow.outputs import layout, wording
from receipt_gap_workflow.outputs.wording import counted
from receipt_gap_workflow.pipeline import cache
from receipt_gap_workflow.pipeline.files import write_atomically
from receipt_gap_workflow.sources import hash_json, source_hashes
from receipt_gap_workflow.study import Study, from_json, to_json

# Rough costs in seconds. They shape jobs and time estimates, never results.
_SHARD, _ROW, _MODEL_SEND, _KERNEL_SEND, _FRAME_VALUE = 0.002, 1e-7, 7e-6, 2e-8, 1e-7
_SHORTEST_JOB, _LONGEST_JOB = 1.0, 30.0


class Task(NamedTuple):
    table: str
    point: int
    first_seed: int
    seed_count: int
    seconds: float

    @property
    def seeds(self) -> range:
        return range(self.first_seed, self.first_seed + self.seed_count)


@dataclass
class Plan:
    study: Study
    study_file: Path
    out: Path
    shards: Path
    sources: dict[str, str]
    recheck: bool  # compare with the record, and publish nothing
    compiled: bool = False
    needs_lab: bool = False
    jobs: list[list[Task]] = field(default_factory=list)
    discard: list[Path] = field(default_factory=list)

    @cached_property
    def folders(self) -> dict[str, Path]:
        """Each point's shards, by its label."""
        keys = cache.point_keys(self.study.points, self.sources)
        return {p.label: self.shards / key for p, key in zip(self.study.points, keys, strict=True)}

    @property
    def lab_folder(self) -> Path:
        return self.shards / hash_json([self.study.scenarios, self.sources["lab"]])[:32]

    def check_sources(self) -> None:
        for name, found in source_hashes().items():
            if found != self.sources[name]:
                raise Failure(f"the {name}'s source was edited during the run; run it again")

    def describe(self) -> str:
        study = self.study
        tasks = [task for job in self.jobs for task in job if task.table == "outcomes"]
        new = sum(task.seed_count for task in tasks) * len(study.policy_names)
        engine = "the kernel" if self.compiled else "model.py"
        return (
            f"{study.name}: {counted(study.runs, 'run')} "
            f"({counted(len(study.points), 'setting')} x "
            f"{counted(len(study.seeds), 'seed')} x "
            f"{counted(len(study.policy_names), 'policy', 'policies')}), "
            f"about {wording.size(sizing.disk_bytes(study))} of disk. "
            + (f"{counted(new, 'run')} to compute, with {engine}." if new else "All are cached.")
        )

    def save(self, run: Path) -> None:
        stored = {name: getattr(self, name) for name in self.__dataclass_fields__}
        stored["study"] = to_json(self.study)
        write_atomically(run / "plan.json", json.dumps(stored, default=str).encode())

    @classmethod
    def load(cls, run: Path) -> "Plan":
        stored = json.loads((run / "plan.json").read_bytes())
        stored |= {name: Path(stored[name]) for name in ("study_file", "out", "shards")}
        stored["jobs"] = [[Task(*task) for task in job] for job in stored["jobs"]]
        return cls(**stored | {"study": from_json(stored["study"])})


def make_plan(
    study: Study,
    study_file: Path,
    out: Path,
    run: Path,
    cores: int,
    recheck: bool,
    force: bool,
) -> Plan:
    """Reads the cache and writes nothing."""
    shards = run / "shards" if recheck else cache.SHARDS
    plan = Plan(study, study_file.resolve(), out.resolve(), shards, source_hashes(), recheck)

    def sound(folder: Path, table: str) -> list[cache.Shard]:
        found = cache.stored(folder, table)
        unsound = {shard.path for shard in found if force or shard.read() is None}
        plan.discard += unsound
        return [shard for shard in found if shard.path not in unsound]

    plan.needs_lab = bool(study.scenarios) and not sound(plan.lab_folder, "boundary")
    distinct = {plan.folders[point.label]: index for index, point in enumerate(study.points)}
    missing = []
    for table, spans in layout.tables_of(study).items():
        for folder, index in distinct.items():
            have = sound(folder, table)
            gaps = [gap for span in spans for gap, shard in cache.cover(have, span) if not shard]
            for gap in gaps:
                blocks = sizing.seed_blocks(study.points[index], table, gap)
                missing += [(table, index, block) for block in blocks]

    work = [point.work_per_seed for point in study.points]
    sends = sum(work[index] * len(seeds) for table, index, seeds in missing if table == "outcomes")
    plan.compiled = sizing.kernel_pays(sends)

    def task(table: str, index: int, seeds: range) -> Task:
        each = work[index] * (
            _KERNEL_SEND if plan.compiled and table == "outcomes" else _MODEL_SEND
        )
        each += _ROW * len(study.policy_names)
        if table == "trajectories":
            each += _FRAME_VALUE * sizing.values_per_seed(study.points[index])
        return Task(table, index, seeds.start, len(seeds), _SHARD + each * len(seeds))

    plan.jobs = _pack([task(*one) for one in missing], cores)
    return plan


def _pack(tasks: list[Task], cores: int) -> list[list[Task]]:
    """Jobs of like length: enough to fill the cores, and each worth starting a process for."""
    total = sum(task.seconds for task in tasks)
    count = max(min(2 * cores, ceil(total / _SHORTEST_JOB)), ceil(total / _LONGEST_JOB))
    jobs: list[list[Task]] = [[] for _ in range(min(count, len(tasks)))]
    for turn, task in enumerate(sorted(tasks, key=lambda task: -task.seconds)):
        jobs[turn % len(jobs)].append(task)
    return jobs
