"""Writing results.json and the CSV files, and making the content of verification.json."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from receipt_gap.model import VERSION
from receipt_gap_workflow.results import batches, lab, notes
from receipt_gap_workflow.results.reduction import Reduced, joined_hash
from receipt_gap_workflow.results.spreadsheets import SettingRows, fixed_header
from receipt_gap_workflow.sources import hash_json
from receipt_gap_workflow.stats.summary import SettingSummary
from receipt_gap_workflow.stats.tally import TableHash
from receipt_gap_workflow.stats.verdicts import Verdict
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.study.analyses import how_computed
from receipt_gap_workflow.study.stored import to_json
from receipt_gap_workflow.study.study import Study, StudyCopy
from receipt_gap_workflow.text import Json, Streamed, csv_file, write_json


def results_head(study: Study, model_sha256: str) -> Json:
    """Return the keys of results.json that come before its batches."""
    head = {
        "version": VERSION,
        "format_version": study.format_version,
        "study": study.name,
        "modelSha256": model_sha256,
        "seedRange": [study.seeds[0], study.seeds[-1]],
        "settings": len(study.settings),
        "worlds": len(study.settings) * len(study.seeds),
        "armOutcomes": study.runs,
    }
    if study.format_version > 1:
        head["rules"] = study.rules
        if study.tick:
            head |= {"tickSeconds": float(study.tick), "assumptions": notes.assumptions(study)}
    return head


def write_summaries(
    study: Study, summaries: Iterable[SettingSummary], model_sha256: str, folder: Path
) -> None:
    """Write results.json and the CSV files, in one pass over the settings' summaries."""
    with ExitStack() as files:
        sheets = {
            name: files.enter_context(csv_file(folder / name, fixed_header(study, name)))
            for name in layout.summaries_of(study)
            if name != layout.RESULTS
        }

        def add_rows_and_yield_batches() -> Iterator[Json]:
            for setting, summary in zip(study.settings, summaries, strict=True):
                replays = batches.worst_run_commands(study, setting, summary)
                rows = SettingRows(study, setting, summary, replays).by_file()
                for name, add_rows in sheets.items():
                    add_rows(rows[name])
                yield batches.batch(study, setting, summary, replays)

        head = results_head(study, model_sha256)
        write_json(
            folder / layout.RESULTS, head | {"batches": Streamed(add_rows_and_yield_batches())}
        )


class StudyTotals:
    """Collects what verification.json needs while the settings are read for another purpose."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._hashes = defaultdict[str, list[TableHash]](list)
        self._verdicts = Counter[Verdict]()

    def counting(self, settings: Iterable[Reduced]) -> Iterator[Reduced]:
        """Yield each setting, after adding it to the totals."""
        for reduced in settings:
            for table, hashed in reduced.tables.items():
                self._hashes[table].append(hashed)
            for case in reduced.summary.cases:
                if case.require:
                    self._verdicts[case.require.verdict] += 1
            yield reduced

    def verification(
        self,
        line_digest: Callable[[], str],
        lab_cases: Sequence[Json],
        sources: dict[str, str],
        copy: StudyCopy,
    ) -> Json:
        """Return the content of verification.json, once every setting has been counted.

        `line_digest` is slow, so it is called only if no digest of blocks will do.
        """
        study, tables = self._study, table_records(self._hashes)
        block_digest = _block_digest(study, tables["outcomes"]["values_sha256"])
        digest = block_digest or line_digest()
        return {
            "format_version": study.format_version,
            "rules": study.rules,
            "study": study.name,
            "verified": not unmet_declarations(study, digest, lab_cases),
            "runs": study.runs,
            "checked": how_computed(study, study.format_version),
            "outcomes_sha256": digest,
            "outcomes_hashed_as": "blocks" if block_digest else "lines",
            "expect_sha256": study.expect_sha256,
            "requirements": dict(sorted(self._verdicts.items())),
            "lab_cases": len(lab_cases),
            "study_sha256": hash_json(to_json(study)),
            "study_file_sha256": copy.sha256,
            "source_sha256": sources,
            "tables": tables,
            "files": [copy.name, *layout.names_of(study)],
        }


def _block_digest(study: Study, values_sha256: str) -> str | None:
    """Return a large study's quick digest, unless the study is pinned to some other digest."""
    if not layout.is_large(study):
        return None
    labels = [setting.label for setting in study.settings]
    seeds = [study.seeds[0], study.seeds[-1]]
    digest = hash_json([labels, study.policy_names, seeds, values_sha256])
    return digest if study.expect_sha256 in (None, digest) else None


def table_records(hashes: Mapping[str, Sequence[TableHash]]) -> Json:
    """Return `tables` of verification.json, given the hashes of each table's settings."""
    records = {}
    for table, by_setting in hashes.items():
        rows, sha256 = joined_hash(by_setting)
        records[table] = {"rows": rows, "values_sha256": sha256}
    return records


def unmet_declarations(study: Study, outcomes_sha256: str, lab_cases: Sequence[Json]) -> list[str]:
    """List the ways in which results differ from what the study and its scenarios declare."""
    unmet = lab.unmet_expectations(lab_cases)
    if study.expect_sha256 not in (None, outcomes_sha256):
        unmet.append(
            f"the outcomes' digest is {outcomes_sha256}, but expect_sha256 is {study.expect_sha256}"
        )
    return unmet
