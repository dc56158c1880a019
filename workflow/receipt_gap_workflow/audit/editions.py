"""What a folder had to hold when it was written, and which of its figures still mean the same.

Today's code derives every file. A name is a file, a column or a key of JSON, and it stands for
every name that starts with it, as `credits` does for `credits_mean`.
"""

from typing import NamedTuple

from receipt_gap.fields import declarations
from receipt_gap.lab.designs import Design
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.study.study import Study

# By the format that first had them. A field or a measure is derived only from its own `since` on.
_ADDED: dict[int, tuple[str, ...]] = {
    3: ("watched", "draining", "worlds_still_draining", "worlds_with_no_later_job", "seeds_needed"),
    4: ("confirmed_latency",),
}
# Figures of the rules service-1 whose definitions have been corrected, under their words.
_CORRECTED = {
    "latencies": ("latency", "jobs_unanswered"),
    "recoveries": ("recovery", "worlds_not_recovered"),
    "verdicts on `require`": ("require", "requirements", "seeds_to_decide"),
    "the hashes that cover recoveries": ("valuesSha256", "tables.outcomes.values_sha256"),
}
_CORRECTED_BY_SEED = {"intervals over seeds": ("ci95", "ci_low", "ci_high")}
# Format 3 blamed a job's first fault, so its causes differ in number as well as in name.
_CORRECTED_SINCE_FORMAT_3: dict[str, tuple[str, ...]] = {"causes": ("causes",)}


def _is_among(path: str, names: tuple[str, ...]) -> bool:
    """`path` is a column, or the keys that lead to a value, joined by dots."""
    words = "_" + "".join("_" if letter in ".[" else letter for letter in path) + "_"
    return any(f"_{name.replace('.', '_')}_" in words for name in names)


class Edition(NamedTuple):
    """How the release that wrote a folder differs from this one."""

    added_since: tuple[str, ...]
    corrected: dict[str, tuple[str, ...]]  # names, under the words for what they are

    def may_lack(self, name: str) -> bool:
        """Whether this file, column or key was added after the folder was written."""
        return any(f"{name}_".startswith(f"{added}_") for added in self.added_since)

    def is_unchecked(self, path: str) -> bool:
        """Whether this figure's definition has been corrected since, so that it may differ."""
        return any(_is_among(path, names) for names in self.corrected.values())


def edition_of(study: Study) -> Edition:
    """Work out the edition of a stored study's folder, from its format and its rules."""
    added = [field.name for field in declarations(Design) if field.since > study.format_version]
    for version, names in _ADDED.items():
        if version > study.format_version:
            added += names
    corrected: dict[str, tuple[str, ...]] = {}
    if study.rules == "service-1":
        samples_jobs = all(case.has_independent_jobs for case in study.cases)
        corrected = _CORRECTED if samples_jobs else _CORRECTED | _CORRECTED_BY_SEED
    if study.format_version == 3 and layout.BREAKDOWNS["causes"] in layout.summaries_of(study):
        corrected = corrected | _CORRECTED_SINCE_FORMAT_3
    return Edition(tuple(added), corrected)
