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
HEADROOM_SINCE = 4  # before it, any shared state gave every figure a distribution-free interval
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
    """Return whether the study's JSON and CSV files list each seed's outcomes."""
    return study.runs <= MAX_LISTED_RUNS


def is_large(study: Study) -> bool:
    """Return whether the study's outcomes are too many for one file."""
    return study.runs > MAX_RUNS_IN_ONE_FILE


def tables_of(study: Study) -> list[str]:
    """Return the keys in TABLES of the tables that the study has."""
    return [*study.model.tables, *(HISTORIES if study.trajectories else ())]


def is_in_parts(study: Study, table: str) -> bool:
    """Return whether this table is a folder of Parquet files, and not one file."""
    return table in HISTORIES or (table == "outcomes" and is_large(study))


def single_file_names(study: Study) -> list[str]:
    """Return the names of the study's tables that are one file each."""
    return [TABLES[table] for table in tables_of(study) if not is_in_parts(study, table)]


def folder_names(study: Study) -> list[str]:
    """Return the names of the study's tables that are folders of parts."""
    return [TABLES[table] for table in tables_of(study) if is_in_parts(study, table)]


def copy_name(study_file: Path) -> str:
    """Return the name under which a copy of the study file is kept."""
    yaml_name, json_name = STUDY_FILES
    return json_name if study_file.suffix.lower() == ".json" else yaml_name


def summaries_of(study: Study) -> list[str]:
    """Return the names of the study's JSON and CSV summaries."""
    names = [RESULTS, RESULTS_CSV]
    if study.compare:
        names.append(COMPARISONS_CSV)
    if study.compare and lists_seeds(study):
        names.append(PAIRED_CSV)
    if study.settings[0].services and study.format_version >= BREAKDOWNS_SINCE:
        names += BREAKDOWNS.values()
    return names


def lab_files_of(study: Study) -> list[str]:
    """Return the names of the lab's files, which only the frozen study has."""
    return [LAB_RESULTS, LAB_CSV] if study.scenarios else []


def staged_names(study: Study) -> list[str]:
    """Return the names of the files that earlier rules make for `verify` to publish."""
    return [*summaries_of(study), *single_file_names(study), *lab_files_of(study), REPORT]


def uncommitted_names(study: Study) -> list[str]:
    """Return the names of the results that a fresh clone lacks."""
    return [*(TABLES[table] for table in tables_of(study)), REPORT, ENVIRONMENT]


def names_of(study: Study) -> list[str]:
    """Return the name of every file and table, apart from the copy of the study file."""
    return [
        STUDY,
        *summaries_of(study),
        *lab_files_of(study),
        *uncommitted_names(study),
        VERIFICATION,
    ]


def dataset_files(path: Path) -> list[Path]:
    """Return the files that pandas would read as this table, in its order and through links."""
    files: list[Path] = []

    def visit(place: Path, above: frozenset[Path]) -> None:
        # A loop of links is listed as a file, since no reader gets through it.
        if not place.is_dir() or place.resolve() in above:
            files.append(place)
            return
        for child in place.iterdir():
            if not child.name.startswith((".", "_")):
                visit(child, above | {place.resolve()})

    if path.exists():
        visit(path, frozenset())
    return sorted(files, key=Path.as_posix)
