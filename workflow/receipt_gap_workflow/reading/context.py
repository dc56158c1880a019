"""The state that is shared while a study file is read."""

from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from receipt_gap.service.distributions import Distribution
from receipt_gap_workflow.text import Json


class Reading(NamedTuple):
    """What was taken from a file of latencies."""

    request: str  # a hash of the study's own words for it
    summary: str
    distribution: Distribution
    gap: str = ""  # if it has a best case: what the file cannot show, and what to do about that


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
