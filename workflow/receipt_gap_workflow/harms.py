"""The harms that retries can do to a job. Summaries, files and text all follow this one table."""

from typing import NamedTuple


class Harm(NamedTuple):
    """One harm, with the measures that count it and the words that name it."""

    name: str  # as the engine and causes.csv call it
    measure: str  # the measure that counts each occurrence
    jobs: str  # the measure that counts the jobs that suffered it
    adjective: str  # describes such a job
    plural: str  # names its occurrences
    harms_an_effect: bool  # false for a harm that leaves every effect right

    @property
    def rate(self) -> str:
        """The name of the figure that gives the share of jobs that suffered it."""
        return f"{self.jobs}_per_job"


DUPLICATE = Harm("duplicate", "duplicates", "duplicated_jobs", "duplicated", "duplicates", True)
MISSED = Harm("missed", "missed", "missed", "missed", "missed jobs", True)
STALE = Harm("stale", "stale_jobs", "stale_jobs", "stale", "stale jobs", True)
UNCONFIRMED = Harm(
    "unconfirmed", "unconfirmed", "unconfirmed", "unconfirmed", "unconfirmed jobs", False
)

# The worst comes first. Runs are ranked, and causes listed, in this order.
HARMS = {harm.name: harm for harm in (DUPLICATE, MISSED, STALE, UNCONFIRMED)}
EFFECT_HARMS = tuple(harm for harm in HARMS.values() if harm.harms_an_effect)
HARM_OF_FIGURE = {name: harm for harm in HARMS.values() for name in (harm.measure, harm.rate)}
