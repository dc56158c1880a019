"""An audit's verdict."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

from receipt_gap_workflow.errors import inert

MAX_A_FILE = 10
MAX_UNCHECKED = 30


@dataclass
class Findings:
    differences: list[str] = field(default_factory=list)
    other_source: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)

    def add(self, file: str, differences: Iterable[object]) -> None:
        found = [f"{file}: {one}" for one in islice(differences, MAX_A_FILE + 1)]
        self.differences += found[:MAX_A_FILE]
        if len(found) > MAX_A_FILE:
            self.differences.append(f"{file}: and more")

    @property
    def exit_code(self) -> int:
        return 1 if self.differences else 3 if self.other_source else 0

    def __str__(self) -> str:
        verdict = {
            0: "Verified: every number that was checked was reproduced, by the recorded source.",
            1: "NOT verified: the results differ from what is recomputed.",
            3: "Every number that was checked was reproduced, but not by the recorded source.",
        }[self.exit_code]
        lines = list(self.notes)
        if self.unchecked:
            more = len(self.unchecked) - MAX_UNCHECKED
            names = [*self.unchecked[:MAX_UNCHECKED], *([f"{more:,} more"] if more > 0 else [])]
            lines.append(f"Not checked: {', '.join(names)}.")
        return inert("\n".join([*lines, *self.other_source, *self.differences, verdict]))
