"""Deriving the files that a results folder of format 1 should hold. No value here may change.

Its outcomes are the published model's, with `tick` or without. Its intervals are Student's alone,
and its hashes run over all of a setting's seeds at once.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from math import inf
from pathlib import Path

from receipt_gap.lab.designs import CORE_SWITCHES, NAMED, core_designs
from receipt_gap.lab.machine import CheckedHarm
from receipt_gap.lab.scenario import ScenarioStep, play
from receipt_gap.lab.search import EVERYTHING, search
from receipt_gap_workflow.audit.differences import AuditFindings, json_differences, parse_json
from receipt_gap_workflow.audit.recomputation import Recomputation
from receipt_gap_workflow.results import documents, lab
from receipt_gap_workflow.results.hashes import ValueHash
from receipt_gap_workflow.sources import hash_json
from receipt_gap_workflow.stats import intervals
from receipt_gap_workflow.stats.estimator import describe, seed_share, with_signs, worst_run
from receipt_gap_workflow.stats.intervals import Histogram, histogram_of, tidy
from receipt_gap_workflow.stats.summary import (
    CaseSummary,
    Comparison,
    MeasureSummary,
    SettingSummary,
)
from receipt_gap_workflow.stats.tally import PolicyTally, TableHash
from receipt_gap_workflow.stats.verdicts import LimitVerdict, overall, verdict_of
from receipt_gap_workflow.study import layout, workload
from receipt_gap_workflow.study.measures import SHARES
from receipt_gap_workflow.study.settings import Setting
from receipt_gap_workflow.study.stored import to_json
from receipt_gap_workflow.study.study import Limit, Study
from receipt_gap_workflow.text import Json, write_csv, write_json

_ADDED_SINCE = ("rules", "is_frozen", "readings", "assumptions")
_DESIGNS = ("cache", "ledger", "lease", "reconcile", "fenced")
_HARMS: tuple[CheckedHarm, ...] = ("duplicate", "wrong_replay", "stuck")
_SITUATION = EVERYTHING._replace(faults=("lose", "expire", "lapse"))


def derive(
    folder: Path,
    study: Study,
    sources: dict[str, str],
    recomputation: Recomputation,
    scratch: Path,
    findings: AuditFindings,
) -> tuple[str, list[str]]:
    """Do for a folder of format 1 what `derivation.derive` does for a later one."""
    hashes = defaultdict[str, list[TableHash]](list)

    def summaries() -> Iterator[SettingSummary]:
        for setting in study.settings:
            summary, tables = recompute_setting(study, setting, recomputation)
            for table, hashed in tables.items():
                hashes[table].append(hashed)
            yield summary

    documents.write_summaries(study, summaries(), sources["model"], scratch)
    findings.notes.append(f"This folder is of format 1. {recomputation.description()}")
    digest = recomputation.line_digest.hexdigest()
    cases = lab.declared_cases(study.scenarios) if study.scenarios else []
    unmet = documents.unmet_declarations(study, digest, cases)
    findings.add(layout.STUDY, unmet)
    resolved = {key: value for key, value in to_json(study).items() if key not in _ADDED_SINCE}
    uncommitted = [
        f"{name}/part-0.parquet" if name in layout.HISTORIES else name
        for name in layout.uncommitted_names(study)
    ]
    by_model = "a sample of every shard" if workload.is_compiled(study) else "every run"
    record = {
        "format_version": 1,
        "study": study.name,
        "verified": not unmet,
        "runs": study.runs,
        "recomputed_by_model": by_model,
        "outcomes_sha256": digest,
        "expect_sha256": study.expect_sha256,
        "lab_cases": len(cases),
        "study_sha256": hash_json(resolved),
        "source_sha256": sources,
        "tables": documents.table_records(hashes),
        "files": [
            layout.STUDY,
            *layout.summaries_of(study),
            *layout.lab_files_of(study),
            layout.VERIFICATION,
            *uncommitted,
        ],
    }
    write_json(scratch / layout.STUDY, resolved)
    write_json(scratch / layout.VERIFICATION, record)
    if not study.scenarios:
        return digest, []
    write_csv(scratch / layout.LAB_CSV, lab.case_rows(cases))
    if (folder / layout.DESIGNS).exists():
        write_csv(scratch / layout.DESIGNS, _design_rows())
    if (folder / layout.LAB_RESULTS).exists():
        findings.add(layout.LAB_RESULTS, _lab_differences(folder / layout.LAB_RESULTS, cases))
        findings.unchecked.append(f"the sentences in {layout.LAB_RESULTS}")
    return digest, [layout.LAB_RESULTS]


def recompute_setting(
    study: Study, setting: Setting, recomputation: Recomputation
) -> tuple[SettingSummary, dict[str, TableHash]]:
    """Run one setting again, and return its summary and the hash of its rows in each table."""
    hashes = defaultdict[str, ValueHash](ValueHash)
    total = None
    for bare, tally in recomputation.outcomes(setting):
        hashes["outcomes"].add(bare)
        total = total + tally if total else tally
    for table, bare in recomputation.histories(setting):
        hashes[table].add(bare)
    assert total
    by_policy = zip(study.policy_names, total.policies, strict=True)
    cases = tuple(_case_summary(study, policy, counts) for policy, counts in by_policy)
    comparisons = []
    for (first, second), by_measure in zip(study.compare, total.pairs, strict=True):
        differences = {}
        for measure, counts in by_measure.items():
            histogram = histogram_of(counts)
            differences[measure] = with_signs(_describe(histogram, floor=-inf), histogram)
        comparisons.append(Comparison(first, second, differences))
    tables = {table: hashed.result() for table, hashed in hashes.items()}
    return SettingSummary(cases, tuple(comparisons), total.runs, tables["outcomes"].sha256), tables


def _describe(by_seed: Histogram, floor: float = 0) -> MeasureSummary:
    if intervals.size_of(by_seed) == 1:
        return describe(by_seed, None)
    low, high = intervals.student_interval(by_seed)
    return describe(by_seed, (tidy(round(max(low, floor), 10)), tidy(round(high, 10))))


def _case_summary(study: Study, policy: str, tally: PolicyTally) -> CaseSummary:
    seeds = len(study.seeds)
    measures = {name: _describe(histogram_of(counts)) for name, counts in tally.histograms.items()}
    shares = {
        name: seed_share(seeds - tally.histograms[measure].get(0, 0), seeds)
        for name, measure in SHARES.items()
    }
    case = CaseSummary(policy, measures, shares, jobs=None, worst=worst_run(tally))
    if not study.require:
        return case
    return case._replace(require=overall(_judge(limit, case, seeds) for limit in study.require))


def _judge(limit: Limit, case: CaseSummary, seeds: int) -> LimitVerdict:
    if limit.measure in case.shares:
        low, high = case.shares[limit.measure].ci95
    elif ci95 := case.measures[limit.measure].ci95:
        mean, unseen = case.measures[limit.measure].mean, intervals.exact_interval(0, seeds)[1]
        low = round(max(min(ci95[0], mean - unseen), 0), 10)
        high = round(max(ci95[1], mean + unseen), 10)
    else:
        return LimitVerdict(limit, "undecided")
    return LimitVerdict(limit, verdict_of(limit.side, limit.bound, (low, high)), (low, high))


def _design_rows() -> Iterator[Json]:
    columns = (*CORE_SWITCHES, "name", *_HARMS, *(f"{name}_length" for name in _HARMS))
    for row in lab.design_rows(core_designs()):
        yield {column: row[column] for column in columns}


def _lab_differences(path: Path, cases: list[Json]) -> Iterator[object]:
    """A stored counterexample need not be today's, but it must be as short and it must replay."""
    try:
        results = parse_json(path.read_text("utf-8-sig"))
        for case in (*results["cases"], *cases):
            del case["explanation"]
        yield from json_differences(results["cases"], json.loads(json.dumps(cases)))
        for name, stored in zip(_DESIGNS, results["searches"], strict=True):
            searched = search(NAMED[name], _SITUATION)
            verdicts = {harm: searched.verdicts[harm] for harm in _HARMS}
            lengths = {harm: len(steps) for harm, steps in searched.violations.items()}
            stored_lengths = {harm: len(steps) for harm, steps in stored["violations"].items()}
            yield from json_differences(
                {key: stored[key] for key in ("design", "verdicts")} | {"lengths": stored_lengths},
                {"design": name, "verdicts": verdicts, "lengths": lengths},
                (f"design {name}",),
            )
            for harm, events in stored["violations"].items():
                steps = [ScenarioStep(*event.split()) for event in events]
                if harm not in play(NAMED[name], _SITUATION.requests, steps).violations:
                    yield f"design {name}: its counterexample for {harm} does not end in that"
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        yield f"cannot be read: {error}"
