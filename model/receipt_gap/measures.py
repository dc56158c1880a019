"""The measures of a run. Each is declared once, as a field of `Totals`."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple


class Measure(NamedTuple):
    """A measure's sentence in the docs, and what it counts. A job can have many events."""

    about: str
    counts: Literal["jobs", "events", "recovery"] = "jobs"
    since: int = 1  # the first format of results that has it


def _measure(*args: Any, **options: Any) -> Any:
    return field(default=0, metadata={"measure": Measure(*args, **options)})


@dataclass(slots=True)
class Totals:
    """The measures of one seed. The first nine are the published model's, in its order."""

    delivered: int = _measure("jobs that had all their effects")
    duplicates: int = _measure("effects beyond each one's first", "events")
    confirmed: int = _measure("jobs whose sender, or outermost layer, heard of a success")
    credits: int = _measure("what the sends cost", "events")
    missed: int = _measure("jobs that were not delivered")
    attempts: int = _measure("sends to the first service, lost ones too", "events")
    suppressed: int = _measure("requests that met their key, and so had no effect", "events")
    unconfirmed: int = _measure("jobs that were delivered but never confirmed")
    duplicated_jobs: int = _measure("jobs that had an effect more than once")
    partial: int = _measure("missed jobs that had some of their effects", since=3)
    lost: int = _measure("jobs that were missed, and yet confirmed", since=3)
    stale_jobs: int = _measure("jobs that overwrote the value of a newer job", since=4)
    recovery: int = _measure("ticks from the last disturbance to the recovery", "recovery")
    watched: int = _measure("ticks from the last disturbance to the last job", "recovery")
    draining: int = _measure("1 if it had not recovered, but its backlog was shrinking", "recovery")
    failing_before: int = _measure(
        "1 if over a fifth of the jobs before the first disturbance failed", "recovery", since=4
    )


DECLARED: dict[str, Measure] = {total.name: total.metadata["measure"] for total in fields(Totals)}
