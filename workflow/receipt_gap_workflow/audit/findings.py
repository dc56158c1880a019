"""What an audit found, and the verdict and exit code that follow."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

from receipt_gap_workflow.errors import inert
from receipt_gap_workflow.text import first_few

_MOST_PER_FILE, _MOST_UNCHECKED = 10, 30
_VERDICTS = {
    0: "Verified: every number that was checked was reproduced, by the recorded source.",
    1: "NOT verified: the results differ from what is recomputed.",
    3: "Every number that was checked was reproduced, but not by the recorded source.",
}


@dataclass
class AuditFindings:
    """The lines that an audit prints, by their kind."""

    differences: list[str] = field(default_factory=list)
    other_source: list[str] = field(default_factory=list)  # signs that other code wrote the results
    notes: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)

    def add(self, file: str, differences: Iterable[object]) -> None:
        """Record the first few of a file's differences."""
        lines = [f"{file}: {each}" for each in islice(differences, _MOST_PER_FILE + 1)]
        self.differences += lines[:_MOST_PER_FILE]
        if len(lines) > _MOST_PER_FILE:
            self.differences.append(f"{file}: and more")

    @property
    def exit_code(self) -> int:
        """1 if anything differs, 3 if only the source does, and otherwise 0."""
        if self.differences:
            return 1
        return 3 if self.other_source else 0

    def __str__(self) -> str:
        lines = list(self.notes)
        if names := first_few(self.unchecked, _MOST_UNCHECKED):
            lines.append(f"Not checked: {', '.join(names)}.")
        lines += [*self.other_source, *self.differences, _VERDICTS[self.exit_code]]
        return inert("\n".join(lines))
