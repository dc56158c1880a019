"""An audit's verdict."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

MAX_A_FILE = 10


@dataclass
class Findings:
    differences: list[str] = field(default_factory=list)
    other_source: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, file: str, differences: Iterable[object]) -> None:
        found = [f"{file}: {one}" for one in islice(differences, MAX_A_FILE + 1)]
        self.differences += found[:MAX_A_FILE] + [f"{file}: and more"] * (len(found) > MAX_A_FILE)

    @property
    def exit_code(self) -> int:
        return 1 if self.differences else 3 if self.other_source else 0

    def __str__(self) -> str:
        verdict = {
            0: "Verified: every number was reproduced, by the recorded source.",
            1: "NOT verified: the results differ from what is recomputed.",
            3: "Every number was reproduced, but the source hash is not the recorded one.",
        }[self.exit_code]
        return "\n".join([*self.notes, *self.other_source, *self.differences, verdict])
