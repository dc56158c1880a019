"""The state that is shared while a study file is read."""

from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

from receipt_gap_workflow.readings import Reading
from receipt_gap_workflow.text import Json


@dataclass
class Context:
    """What a study's readers need to know, and what they collect on the way."""

    stated_tick: Fraction | None = None  # in seconds
    folder: Path = Path()
    # A results folder's copy of a study takes its measurements from the study.json beside it.
    stored: dict[str, Reading] = field(default_factory=dict)
    readings: dict[str, Reading] = field(default_factory=dict)
    stored_configs: dict[str, Json] = field(default_factory=dict)
    configs: dict[str, Json] = field(default_factory=dict)
    assumptions: dict[str, str] = field(default_factory=dict)

    @property
    def tick(self) -> Fraction:
        """The length of a tick in seconds, for readers that are used only where there is one."""
        assert self.stated_tick
        return self.stated_tick
