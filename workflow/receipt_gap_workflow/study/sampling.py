"""Choosing the settings whose compiled runs are compared with interpreted ones."""

from collections.abc import Hashable
from dataclasses import fields, is_dataclass
from enum import Enum

from receipt_gap.service.distributions import Distribution
from receipt_gap_workflow.study.study import Study

SAMPLE_SIZE = 100  # settings, besides those that are needed to cover every code path


def cross_checked(study: Study) -> set[str]:
    """Return the labels of the settings to cross-check, which depend on the study alone.

    A small study has all of its settings checked. A large one has an evenly spaced sample, and
    also the first setting that uses each combination of features.
    """
    settings = study.settings
    if len(settings) <= SAMPLE_SIZE:
        return {setting.label for setting in settings}
    positions = ((len(settings) - 1) * step // (SAMPLE_SIZE - 1) for step in range(SAMPLE_SIZE))
    first_by_path: dict[Hashable, str] = {}
    features = _Features()
    for setting in settings:
        path = features.of(setting.world), features.of(setting.policies), setting.kernels
        first_by_path.setdefault(path, setting.label)
    return {settings[position].label for position in positions} | set(first_by_path.values())


class _Features:
    """Numbers the combinations of features that worlds, policies and their parts use.

    Two parts have the same features if they differ only in numbers other than 0 and 1.
    """

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._by_identity: dict[int, int] = {}  # the settings of a sweep share most of their parts

    def of(self, part: object) -> Hashable:
        """Return a value that is equal for parts that have the same features."""
        if part is None or isinstance(part, str | Enum):
            return part
        if isinstance(part, Distribution):
            return (
                part.kind,
                part.ticks[0] == part.ticks[-1],
                part.longest == 0,
                part.unseen is None,
            )
        if not (isinstance(part, tuple) or is_dataclass(part)):
            return part if part in (0, 1) else "a number"
        if id(part) not in self._by_identity:
            values = (
                part if isinstance(part, tuple) else [getattr(part, f.name) for f in fields(part)]
            )
            features = tuple(map(self.of, values))
            self._by_identity[id(part)] = self._numbers.setdefault(features, len(self._numbers))
        return self._by_identity[id(part)]
