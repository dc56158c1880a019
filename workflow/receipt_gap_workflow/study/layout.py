"""The files of a results folder."""

from pathlib import Path

from receipt_gap_workflow.study.study import Study

STUDY = "study.json"
STUDY_FILES = ("study-file.yaml", "study-file.json")  # the copy is one of these
RESULTS = "results.json"
RESULTS_CSV = "results.csv"
COMPARISONS_CSV = "comparisons.csv"
PAIRED_CSV = "paired.csv"
# Each is a list in a policy's summary, in a study with a clock.
BREAKDOWNS = {name: f"{name}.csv" for name in ("effects", "services", "causes")}
BREAKDOWNS_SINCE = 3
VERIFICATION = "verification.json"
ENVIRONMENT = "environment.json"
REPORT = "report.html"
LAB_RESULTS = "boundary/results.json"
LAB_CSV = "boundary/results.csv"
DESIGNS = "boundary/designs.csv"
STAGING = ".receipt-gap-staging"  # there only while a run publishes, or after one was killed
SNAKEMAKE_MARK = ".snakemake_timestamp"  # in each folder that is a rule's output
# What a reader hands to pandas: a file, or a folder of parts.
TABLES = {
    "outcomes": "outcomes.parquet",
    "timeline": "timeline.parquet",
    "trajectories": "trajectories",
    "events": "events",
}
HISTORIES = ("trajectories", "events")
EVERY_NAME = {
    *(STUDY, *STUDY_FILES, RESULTS, RESULTS_CSV, COMPARISONS_CSV, PAIRED_CSV, VERIFICATION),
    *(ENVIRONMENT, REPORT, LAB_RESULTS, LAB_CSV, *TABLES.values(), *BREAKDOWNS.values()),
}

MAX_LISTED_RUNS = 25_000  # past this, JSON and CSV have no per-seed lists
MAX_RUNS_IN_ONE_FILE = 1_000_000  # past this, outcomes are a folder of parts, hashed in blocks


def lists_seeds(study: Study) -> bool:
    return study.runs <= MAX_LISTED_RUNS


def is_large(study: Study) -> bool:
    return study.runs > MAX_RUNS_IN_ONE_FILE


def tables_of(study: Study) -> list[str]:
    timeline = ["timeline"] if study.model.has_clock else []
    return ["outcomes", *timeline, *(HISTORIES if study.trajectories else ())]


def is_in_parts(study: Study, table: str) -> bool:
    return table in HISTORIES or (table == "outcomes" and is_large(study))


def whole_tables(study: Study) -> list[str]:
    return [table for table in tables_of(study) if not is_in_parts(study, table)]


def copy_name(study_file: Path) -> str:
    return STUDY_FILES[study_file.suffix.lower() == ".json"]


def summaries_of(study: Study) -> list[str]:
    names = [RESULTS, RESULTS_CSV]
    if study.compare:
        names.append(COMPARISONS_CSV)
    if study.compare and lists_seeds(study):
        names.append(PAIRED_CSV)
    if study.model.has_clock and study.format_version >= BREAKDOWNS_SINCE:
        names += BREAKDOWNS.values()
    return names


def lab_files_of(study: Study) -> list[str]:
    return [LAB_RESULTS, LAB_CSV] if study.scenarios else []


def aggregated_names(study: Study) -> list[str]:
    return [*summaries_of(study), *(TABLES[table] for table in whole_tables(study))]


def staged_names(study: Study) -> list[str]:
    """What earlier rules make for the last one to publish."""
    return [*aggregated_names(study), *lab_files_of(study), REPORT]


def uncommitted_names(study: Study) -> list[str]:
    return [*(TABLES[table] for table in tables_of(study)), REPORT, ENVIRONMENT]


def names_of(study: Study) -> list[str]:
    """Every file and table but the copy of the study file, whose name depends on its kind."""
    return [
        STUDY,
        *summaries_of(study),
        *lab_files_of(study),
        *uncommitted_names(study),
        VERIFICATION,
    ]


def dataset_files(path: Path) -> list[Path]:
    """The files that pandas would read as a table, in its order. It follows links, as this does."""
    found: list[Path] = []

    def visit(place: Path, above: frozenset[Path]) -> None:
        if not place.is_dir():
            found.append(place)
        elif place.resolve() in above:
            found.append(place)  # a loop, which no reader gets through
        else:
            for child in place.iterdir():
                if not child.name.startswith((".", "_")):
                    visit(child, above | {place.resolve()})

    if path.exists():
        visit(path, frozenset())
    return sorted(found, key=Path.as_posix)
