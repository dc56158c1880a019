"""The plan of a run: its study, and how the work is shared among the jobs.

Jobs read the plan and never the study file, which may be edited while they run. Each run writes
its plan and packs anew before any job starts, so no job unpickles a file that it merely found.
"""

import pickle
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from math import ceil
from pathlib import Path
from typing import NamedTuple

from receipt_gap_workflow.files import write_atomically
from receipt_gap_workflow.pipeline import workspace
from receipt_gap_workflow.pipeline.packs import packs_of
from receipt_gap_workflow.pipeline.shards import Pack
from receipt_gap_workflow.sources import code_hash, hash_text, require_unedited
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.study.stored import to_json
from receipt_gap_workflow.study.study import Study, StudyCopy, StudyFile

_SETTINGS_PER_PART, _PACKS_PER_PART = 1250, 100


class TablePart(NamedTuple):
    """One file of a table that is published as a folder, and the shard that it comes from."""

    name: str
    pack: Pack
    table: str


@dataclass(frozen=True)
class Plan:
    """A study that is to be run into the folder `out`, by the source whose hash is `code`."""

    study: Study
    file: StudyFile
    out: Path
    code: str
    rechecked_setting: str | None = None  # as the user named it
    salt: str = ""  # keeps a recheck from using cached shards

    @property
    def is_recheck(self) -> bool:
        """Whether one setting is to be compared with the record, and nothing published."""
        return self.rechecked_setting is not None

    @cached_property
    def name(self) -> str:
        """A hash of all that the results depend on. Where the study file is makes no difference."""
        # The packs' names and labels cover every setting, so the rest of the study is enough here.
        outline = to_json(replace(self.study, settings=self.study.settings[:1]))
        packs = [(pack.name, pack.labels) for pack in self.packs]
        place = str(self.out.resolve())
        return workspace.name_for(outline, packs, self.copy, place, self.code, self.is_recheck)

    @property
    def path(self) -> Path:
        """The file from which jobs read the plan."""
        return workspace.STUDIES / self.name / "plan.pickle"

    @property
    def stage(self) -> Path:
        """The folder that holds the jobs' outputs until they are verified."""
        return self.path.with_name("staged")

    @property
    def copy(self) -> StudyCopy:
        """The name and the hash of the study file's copy."""
        return StudyCopy(layout.copy_name(self.file.path), hash_text(self.file.content))

    @property
    def names(self) -> list[str]:
        """The files and tables that the run publishes."""
        return [*layout.names_of(self.study), self.copy.name]

    @cached_property
    def packs(self) -> list[Pack]:
        """The work of each simulate job, and then of each trace job."""
        return packs_of(self.study, self.salt)

    def packs_with(self, table: str) -> list[Pack]:
        """Return the packs whose shards have this table."""
        return [pack for pack in self.packs if table in pack.tables]

    @property
    def outcome_shards(self) -> list[Path]:
        """The table of outcomes that each simulate job writes."""
        return [pack.table_path("outcomes") for pack in self.packs_with("outcomes")]

    @cached_property
    def parts(self) -> list[range]:
        """The positions of the settings that each reduce job, and each collect job, takes."""
        settings = len(self.study.settings)
        wanted = max(2, ceil(settings / _SETTINGS_PER_PART), len(self.packs) // _PACKS_PER_PART)
        count = min(wanted, settings)
        edges = (settings * part // count for part in range(count + 1))
        return [range(start, stop) for start, stop in pairwise(edges)]

    def packs_in(self, part: int) -> list[Pack]:
        """Return the packs that have any of this part's settings."""
        first, last = self.parts[part][0], self.parts[part][-1]
        return [
            pack
            for pack in self.packs
            if pack.slices[0].position <= last and pack.slices[-1].position >= first
        ]

    @property
    def reduced(self) -> list[Path]:
        """The output of each reduce job."""
        return [self.stage / f"reduced-{part}.pickle" for part in range(len(self.parts))]

    @cached_property
    def table_parts(self) -> list[TablePart]:
        """The files of every table that is published as a folder."""
        table_parts = []
        for table in layout.tables_of(self.study):
            if not layout.is_in_parts(self.study, table):
                continue
            packs = self.packs_with(table)
            digits = len(str(len(packs) - 1))
            for number, pack in enumerate(packs):
                name = f"{layout.TABLES[table]}/part-{number:0{digits}}.parquet"
                table_parts.append(TablePart(name, pack, table))
        return table_parts

    def table_parts_in(self, part: int) -> list[TablePart]:
        """Return the files that one collect job makes."""
        positions = self.parts[part]
        return [file for file in self.table_parts if file.pack.slices[0].position in positions]

    @property
    def collected(self) -> list[Path]:
        """The output folder of each collect job."""
        count = len(self.parts) if self.table_parts else 0
        return [self.stage / f"parts-{part}" for part in range(count)]

    def save(self) -> None:
        """Write the plan and each of its packs where the jobs will read them."""
        write_atomically(self.path, pickle.dumps(self))
        for pack in self.packs:
            write_atomically(pack.path, pickle.dumps(pack))

    @staticmethod
    def load(path: Path) -> "Plan":
        """Read a plan that this run has saved, and fail if the source has changed since."""
        plan: Plan = pickle.loads(path.read_bytes())
        require_unedited(plan.code, code_hash())
        return plan
