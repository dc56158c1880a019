"""results.json, the CSV files and verification.json, written point by point."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from receipt_gap.model import VERSION
from receipt_gap_workflow.codec import TEXT, WHOLE, mapping, record
from receipt_gap_workflow.results import lab, spreadsheets
from receipt_gap_workflow.results.reduced import Reduced, TableHash
from receipt_gap_workflow.sources import PUBLISHED_DIGEST, hash_json
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.study.descriptions import how_computed
from receipt_gap_workflow.study.stored import to_json
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.text import Json, Streamed, counted, csv_file, write_json


class Totals(NamedTuple):
    """What verification.json says of all the points together."""

    outcomes_sha256: str
    hashed_as: str  # "lines" or "blocks"
    tables: dict[str, TableHash]
    verdicts: dict[str, int]


_TABLE = record(TableHash, rows=WHOLE, sha256=TEXT)
TOTALS = record(
    Totals, outcomes_sha256=TEXT, hashed_as=TEXT, tables=mapping(_TABLE), verdicts=mapping(WHOLE)
)


def results_head(study: Study, model_sha256: str) -> Json:
    return {
        "version": VERSION,
        "format_version": study.format_version,
        "study": study.name,
        "modelSha256": model_sha256,
        "seedRange": [study.seeds[0], study.seeds[-1]],
        "settings": len(study.settings),
        "worlds": len(study.settings) * len(study.seeds),
        "armOutcomes": study.runs,
    }


def write_summaries(study: Study, batches: Iterable[Json], head: Json, folder: Path) -> None:
    # There may be no cause at all, and a reader still needs the columns.
    of_causes = [
        "setting",
        "policy",
        *study.settings[0].swept,
        *spreadsheets.CAUSE_COLUMNS,
        "point",
    ]
    headers = {layout.BREAKDOWNS["causes"]: of_causes}
    with ExitStack() as files:
        sheets = {
            name: files.enter_context(csv_file(folder / name, headers.get(name, ())))
            for name in layout.summaries_of(study)
            if name != layout.RESULTS
        }

        def written() -> Iterator[Json]:
            for point, batch in zip(study.settings, batches, strict=True):
                rows = {
                    layout.RESULTS_CSV: spreadsheets.summary_rows(study, point, batch),
                    layout.COMPARISONS_CSV: spreadsheets.comparison_rows(batch),
                    layout.PAIRED_CSV: spreadsheets.paired_rows(batch),
                }
                for name, file in layout.BREAKDOWNS.items():
                    rows[file] = spreadsheets.breakdown_rows(batch, name)
                for name, write in sheets.items():
                    write(rows[name])
                yield batch

        write_json(folder / layout.RESULTS, head | {"batches": Streamed(written())})


def aggregate(study: Study, points: Iterable[Reduced], model_sha256: str, folder: Path) -> None:
    head = results_head(study, model_sha256) | {"rules": study.rules}
    if study.tick:
        head |= {"tickSeconds": float(study.tick), "assumptions": notes(study)}
    write_summaries(study, (point.batch for point in points), head, folder)


def totals_of(study: Study, points: Iterable[Reduced], line_digest: Callable[[], str]) -> Totals:
    hashes, verdicts = defaultdict[str, list[TableHash]](list), Counter[str]()
    for point in points:
        for table, hashed in point.tables.items():
            hashes[table].append(hashed)
        verdicts.update(s["require"]["verdict"] for s in point.batch["summary"] if "require" in s)
    tables = {
        table: TableHash(sum(rows for rows, _ in own), hash_json([sha for _, sha in own]))
        for table, own in hashes.items()
    }
    labels = [point.label for point in study.settings]
    seeds = [study.seeds[0], study.seeds[-1]]
    in_blocks = hash_json([labels, study.policy_names, seeds, tables["outcomes"].sha256])
    if layout.is_large(study) and study.expect_sha256 in (None, in_blocks):
        return Totals(in_blocks, "blocks", tables, dict(sorted(verdicts.items())))
    return Totals(line_digest(), "lines", tables, dict(sorted(verdicts.items())))


def notes(study: Study) -> list[str]:
    """What was read from files, and what the presets take for granted."""
    return [
        *(f"Read {reading.summary}." for reading in study.readings),
        *study.assumptions.values(),
    ]


def omissions(study: Study) -> Iterator[str]:
    if not layout.lists_seeds(study):
        yield "Per-seed lists are left out of the JSON and CSV; outcomes.parquet has every run."
    if not study.trajectories:
        yield "Trajectories and events are left out; `trajectories: [SEED, ...]` keeps some."


def unmet_declarations(study: Study, outcomes_sha256: str, cases: Sequence[Json]) -> list[str]:
    unmet = lab.unmet_expectations(cases)
    if study.expect_sha256 not in (None, outcomes_sha256):
        unmet.append(
            f"the outcomes' digest is {outcomes_sha256}, but expect_sha256 is {study.expect_sha256}"
        )
    return unmet


def verification(
    study: Study,
    totals: Totals,
    cases: Sequence[Json],
    sources: dict[str, str],
    copy: tuple[str, str],
) -> Json:
    """`copy` is the name and the hash of the study file's copy."""
    return {
        "format_version": study.format_version,
        "rules": study.rules,
        "study": study.name,
        "verified": not unmet_declarations(study, totals.outcomes_sha256, cases),
        "runs": study.runs,
        "checked": how_computed(study, study.format_version),
        "outcomes_sha256": totals.outcomes_sha256,
        "outcomes_hashed_as": totals.hashed_as,
        "expect_sha256": study.expect_sha256,
        "requirements": totals.verdicts,
        "lab_cases": len(cases),
        "study_sha256": hash_json(to_json(study)),
        "study_file_sha256": copy[1],
        "source_sha256": sources,
        "tables": {
            table: {"rows": own.rows, "values_sha256": own.sha256}
            for table, own in totals.tables.items()
        },
        "files": [copy[0], *layout.names_of(study)],
    }


def verdict_lines(verification: Json) -> Sequence[str]:
    digests = (verification[key] for key in ("runs", "outcomes_sha256", "expect_sha256"))
    lines = [verification["checked"], digest_verdict(*digests)]
    if cases := verification["lab_cases"]:
        lines.insert(1, f"{cases} of {cases} Boundary Lab cases are as declared.")
    return lines


def digest_verdict(runs: int, digest: str, pinned: str | None) -> str:
    if digest == PUBLISHED_DIGEST:
        return f"{runs:,} of {runs:,} outcomes match the published ones."
    if digest == pinned:
        return f"{runs:,} of {runs:,} outcomes match expect_sha256."
    return f"The digest of the {counted(runs, 'outcome')} is {digest}."
