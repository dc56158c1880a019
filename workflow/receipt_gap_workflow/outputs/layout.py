"""The files of a results folder."""

from pathlib import Path

from receipt_gap_workflow import sizing
from receipt_gap_workflow.study import Study

STUDY = "study.json"
RESULTS = "results.json"
RESULTS_CSV = "results.csv"
COMPARISONS_CSV = "comparisons.csv"
PAIRED_CSV = "paired.csv"
VERIFICATION = "verification.json"
ENVIRONMENT = "environment.json"
REPORT = "report.html"
LAB_RESULTS = "boundary/results.json"
LAB_CSV = "boundary/results.csv"
DESIGNS = "boundary/designs.csv"
STAGING = ".receipt-gap-staging"  # there only while a run publishes, or after one was killed
TABLE_FILES = {
    "outcomes": "outcomes.parquet",
    "trajectories": "trajectories/part-0.parquet",
    "events": "events/part-0.parquet",
}
EVERY_FILE = {
    *(STUDY, RESULTS, RESULTS_CSV, COMPARISONS_CSV, PAIRED_CSV, VERIFICATION, ENVIRONMENT),
    *(REPORT, LAB_RESULTS, LAB_CSV, *TABLE_FILES.values()),
}


def tables_of(study: Study) -> dict[str, tuple[range, ...]]:
    """Each of the study's tables, and the seeds that it holds."""
    histories = ("trajectories", "events") if study.trajectories else ()
    return {"outcomes": (study.seeds,), **dict.fromkeys(histories, study.trajectories)}


def committed_files(study: Study) -> list[str]:
    return [
        STUDY,
        RESULTS,
        RESULTS_CSV,
        *[COMPARISONS_CSV] * bool(study.compare),
        *[PAIRED_CSV] * (bool(study.compare) and sizing.lists_seeds(study)),
        *[LAB_RESULTS, LAB_CSV] * bool(study.scenarios),
        VERIFICATION,
    ]


def uncommitted_files(study: Study) -> list[str]:
    return [*(TABLE_FILES[table] for table in tables_of(study)), REPORT, ENVIRONMENT]


def files_of(study: Study) -> list[str]:
    return committed_files(study) + uncommitted_files(study)


def dataset_path(folder: Path, table: str) -> Path:
    """What a reader hands to pandas."""
    return folder / Path(TABLE_FILES[table]).parts[0]


def dataset_files(folder: Path, table: str) -> list[Path]:
    """The files that pandas would read as the table, in its order."""
    path = dataset_path(folder, table)
    if not path.is_dir():
        return [path] * path.exists()
    return sorted(
        file
        for file in path.rglob("*")
        if file.is_file()
        and not any(p.startswith((".", "_")) for p in file.relative_to(path).parts)
    )
