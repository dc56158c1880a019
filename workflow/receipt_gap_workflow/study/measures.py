"""The names of a study's figures, which follow from the declared measures."""

from collections.abc import Sequence
from fractions import Fraction

from receipt_gap.measures import DECLARED
from receipt_gap_workflow import harms

MEASURES = tuple(name for name, measure in DECLARED.items() if measure.counts != "recovery")
COUNTS_OF_JOBS = tuple(name for name, measure in DECLARED.items() if measure.counts == "jobs")
ORIGINAL_MEASURES = MEASURES[:5]  # those that the original experiment published
ORIGINAL_NAMES = {"request_loss": "requestLoss", "ack_loss": "ackLoss", "reset_at": "resetAt"}
# Shares of worlds, and the measure that must be above zero for a world to count.
SHARES = {"worlds_with_duplicate": "duplicates", "worlds_with_missed": "missed"}

WORST_BY = tuple(harm.measure for harm in harms.HARMS.values())  # what ranks runs, in this order
HARMED_JOBS = tuple(harm.jobs for harm in harms.HARMS.values())
# What the service model adds.
PER_JOB = {f"{measure}_per_job": measure for measure in MEASURES}
NOT_RECOVERED = "worlds_not_recovered"
WORLD_SHARES = (*SHARES, NOT_RECOVERED)
LATENCIES = {
    f"latency_p{name}_seconds": Fraction(f"0.{name}") for name in ("50", "90", "95", "99", "999")
}
# The same quantiles, of only the jobs that were confirmed.
CONFIRMED_LATENCIES = {
    f"confirmed_{name}": LATENCIES[name] for name in ("latency_p50_seconds", "latency_p99_seconds")
}
RECOVERIES = {f"recovery_p{name}_seconds": Fraction(f"0.{name}") for name in ("50", "95")}
PER_MILLION = {f"{measure}_per_million": measure for measure in MEASURES}
OF_LATENCY = (*LATENCIES, "latency_max_seconds")
# The figures that describe one job, and so do not grow with the length of a run.
OF_SINGLE_JOBS = (*PER_JOB, *PER_MILLION, *LATENCIES)
UNRECOVERED = (
    "worlds_still_draining",
    "worlds_with_no_later_job",
    "worlds_failing_before",
    "watched_seconds",
)
CAUSED = {harm.name: harm.measure for harm in harms.HARMS.values()}  # by harm
OF_AN_EFFECT = {
    f"{name}_per_million": name for harm in harms.EFFECT_HARMS for name in (harm.measure, harm.jobs)
}
TIMELINE_COUNTS = ("ready", "sends", "confirmed", "duplicates", "queue")

QUANTILES = (5, 25, 50, 75, 95, 99)  # of a measure, over the seeds
SEED_QUANTILES = {
    f"{measure}_p{percent}": (measure, Fraction(percent, 100))
    for measure in MEASURES
    for percent in QUANTILES
}


def measures_in(names: Sequence[str]) -> list[str]:
    """Return those of these names that are measures, in their declared order."""
    return [name for name in MEASURES if name in names]


def as_seen(values: Sequence[str]) -> list[str]:
    """Return the columns of results.csv that describe these very seeds, and get no interval."""
    measures = measures_in(values)
    estimated, shares, timed = [*measures, *SHARES], [*SHARES], []
    if "recovery" in values:
        shares = [*WORLD_SHARES]
        estimated += [NOT_RECOVERED, *(f"{measure}_per_job" for measure in measures)]
        timed = ["latency_max_seconds", "jobs_unanswered", *UNRECOVERED]
    return [
        *(f"{measure}_{end}" for measure in measures for end in ("min", "max")),
        *(f"{share}_count" for share in shares),
        *(f"{name}_ci_{end}" for name in estimated for end in ("low", "high")),
        *timed,
    ]


def limitable(values: Sequence[str]) -> list[str]:
    """Return the figures that `require` may name, where a run counts these values."""
    timed = (*PER_JOB, *PER_MILLION, NOT_RECOVERED, *LATENCIES, *RECOVERIES)
    quantiles = (name for name, (measure, _) in SEED_QUANTILES.items() if measure in values)
    of_the_model = timed if "recovery" in values else ()
    return [*SHARES, *measures_in(values), *of_the_model, *quantiles, *as_seen(values)]


def named_values(names: Sequence[str], row: Sequence[int]) -> dict[str, int | None]:
    """Name a run's values. A time that never came is negative in the row, and None here."""
    return {name: value if value >= 0 else None for name, value in zip(names, row, strict=True)}


def measure_behind(figure: str) -> str | None:
    """Return the measure that a figure such as `email.missed_per_million` is made from, if any."""
    name = figure.rpartition(".")[2]
    if name in CONFIRMED_LATENCIES:
        return None
    prefixes = {**SHARES, **{measure: measure for measure in MEASURES}}
    for prefix, measure in prefixes.items():
        if name == prefix or name.startswith(f"{prefix}_"):
            return measure
    return None


def harm_behind(figure: str) -> harms.Harm | None:
    """Return the harm that a figure counts. `delivered` counts the jobs that were not missed."""
    measure = measure_behind(figure)
    if measure in ("delivered", "partial", "lost"):
        return harms.MISSED
    return next((h for h in harms.HARMS.values() if measure in (h.measure, h.jobs)), None)
