"""A study as the rules see it. Jobs read this and never the study file, which may be edited."""

import json
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise
from math import ceil
from pathlib import Path

from receipt_gap_workflow.codec import FLAG, TEXT, Codec, record
from receipt_gap_workflow.errors import Failure
from receipt_gap_workflow.files import write_atomically
from receipt_gap_workflow.jobs import packs, work
from receipt_gap_workflow.jobs.packs import PACK, Pack
from receipt_gap_workflow.sources import code_hash, hash_text, source_hashes
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.study.stored import from_json, to_json
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.study.study_file import StudyFile
from receipt_gap_workflow.text import Json

_POINTS_A_REDUCE, _PACKS_A_REDUCE = 500, 100


@dataclass(frozen=True)
class Plan:
    study: Study
    file: StudyFile
    out: Path
    code: str
    is_recheck: bool = False  # one setting, to compare with the record and publish nothing
    salt: str = ""

    @cached_property
    def stored(self) -> Json:
        return dict(_PLAN.write(self))

    @cached_property
    def name(self) -> str:
        """The same wherever the study file is."""
        return work.name_for(self.stored | {"file": self.copy}, str(self.out.resolve()))

    @property
    def folder(self) -> Path:
        return work.STUDIES / self.name

    @property
    def stage(self) -> Path:
        return self.folder / "staged"

    @property
    def copy(self) -> tuple[str, str]:
        """The name and the hash of the study file's copy."""
        return layout.copy_name(self.file.path), hash_text(self.file.content)

    @property
    def sources(self) -> dict[str, str]:
        return source_hashes(self.study.model.has_clock, with_lab=bool(self.study.scenarios))

    @property
    def names(self) -> list[str]:
        return [*layout.names_of(self.study), self.copy[0]]

    @cached_property
    def packs(self) -> list[Pack]:
        return packs.packs_of(self.study, self.code, self.salt)

    def packs_with(self, table: str) -> list[Pack]:
        return [pack for pack in self.packs if table in pack.tables]

    @cached_property
    def parts(self) -> list[range]:
        """The points of each reduce job, and of each collect job."""
        points = len(self.study.points)
        wanted = max(2, ceil(points / _POINTS_A_REDUCE), len(self.packs) // _PACKS_A_REDUCE)
        count = min(wanted, points)
        return [range(*ends) for ends in pairwise(points * n // count for n in range(count + 1))]

    def packs_in(self, part: int) -> list[Pack]:
        points = self.parts[part]
        return [
            pack
            for pack in self.packs
            if pack.slices[0].point < points.stop and pack.slices[-1].point >= points.start
        ]

    @property
    def reduced(self) -> list[Path]:
        return [self.stage / f"reduced-{part}.jsonl" for part in range(len(self.parts))]

    @cached_property
    def table_parts(self) -> dict[str, tuple[Pack, str]]:
        """By its name in the results: the pack that each part comes from, and its table."""
        found = {}
        for table in layout.tables_of(self.study):
            own = self.packs_with(table) if layout.is_in_parts(self.study, table) else []
            digits = len(str(len(own) - 1))
            for number, pack in enumerate(own):
                found[f"{layout.TABLES[table]}/part-{number:0{digits}}.parquet"] = pack, table
        return found

    def table_parts_in(self, part: int) -> dict[str, tuple[Pack, str]]:
        every = self.table_parts.items()
        return {name: own for name, own in every if own[0].slices[0].point in self.parts[part]}

    @property
    def collected(self) -> list[Path]:
        count = len(self.parts) if self.table_parts else 0
        return [self.stage / f"parts-{part}" for part in range(count)]

    def save(self) -> None:
        files = {self.folder / "plan.json": self.stored}
        files |= {packs.path_of(p.name): PACK.write(p.standing_alone()) for p in self.packs}
        for path, stored in files.items():
            content = json.dumps(stored).encode()
            if not path.is_file() or path.read_bytes() != content:
                write_atomically(path, content)


_PATH = Codec(str, Path)
_BYTES = Codec(lambda content: content.decode("latin-1"), lambda text: text.encode("latin-1"))
_PLAN = record(
    Plan,
    study=Codec(to_json, from_json),
    file=record(StudyFile, path=_PATH, content=_BYTES),
    out=_PATH,
    code=TEXT,
    is_recheck=FLAG,
    salt=TEXT,
)


@cache
def load(name: str) -> Plan:
    plan: Plan = _PLAN.read(json.loads((work.STUDIES / name / "plan.json").read_bytes()))
    return plan


def check_code(expected: str) -> None:
    if code_hash() != expected:
        raise Failure("the source was edited during the run; run it again")
