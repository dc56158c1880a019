"""What a results folder of format 1 should hold. Nothing here may change.

Its outcomes are the published model's, with `tick` or without. Its intervals are Student's alone,
and its hashes run over all of a point's seeds at once.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import reduce
from operator import add
from pathlib import Path

from receipt_gap.lab.designs import CORE_SWITCHES, NAMED, core_designs
from receipt_gap.lab.requests import Step
from receipt_gap.lab.scenario import play
from receipt_gap.lab.search import search
from receipt_gap.lab.threats import EVERYTHING
from receipt_gap_workflow.audit import differences as compare
from receipt_gap_workflow.audit.findings import Findings
from receipt_gap_workflow.audit.recomputation import Recomputing
from receipt_gap_workflow.audit.stored_table import StoredTable
from receipt_gap_workflow.results import batches, documents, lab
from receipt_gap_workflow.results.hashes import ValueHash
from receipt_gap_workflow.results.replay_command import replay_command
from receipt_gap_workflow.sources import hash_json
from receipt_gap_workflow.stats import intervals as statistics
from receipt_gap_workflow.stats.intervals import tidy
from receipt_gap_workflow.stats.tally import PolicyTally, Tally
from receipt_gap_workflow.stats.verdicts import VERDICTS, verdict_of
from receipt_gap_workflow.study import layout, workload
from receipt_gap_workflow.study.measures import SHARES
from receipt_gap_workflow.study.settings import Setting
from receipt_gap_workflow.study.stored import to_json
from receipt_gap_workflow.study.study import Limit, Study
from receipt_gap_workflow.text import Json, write_csv, write_json

_ADDED_SINCE = ("rules", "is_frozen", "readings", "assumptions")
_DESIGNS = ("cache", "ledger", "lease", "reconcile", "fenced")
_PROPERTIES = ("duplicate", "wrong_replay", "stuck")
_SITUATION = EVERYTHING._replace(faults=("lose", "expire", "lapse"))


def derive(
    folder: Path,
    study: Study,
    sources: dict[str, str],
    stored: Mapping[str, StoredTable],
    scratch: Path,
    findings: Findings,
) -> tuple[str, list[str]]:
    """As deriving.derive."""
    recomputing, tables = Recomputing(study, stored, hashes_lines=True), _Tables()
    head = documents.results_head(study, sources["model"])
    documents.write_summaries(study, point_batches(study, recomputing, tables), head, scratch)
    findings.notes.append(f"This folder is of format 1. {recomputing.method()}")
    digest, cases = (
        recomputing.line_digest.hexdigest(),
        lab.declared_cases(study.scenarios) if study.scenarios else [],
    )
    unmet = documents.unmet_declarations(study, digest, cases)
    findings.add(layout.STUDY, unmet)
    question = {k: v for k, v in to_json(study).items() if k not in _ADDED_SINCE} | {
        "format_version": 1
    }
    parts = [
        f"{name}/part-0.parquet" if name in layout.HISTORIES else name
        for name in layout.uncommitted_names(study)
    ]
    record = {
        "format_version": 1,
        "study": study.name,
        "verified": not unmet,
        "runs": study.runs,
        "recomputed_by_model": "a sample of every shard"
        if workload.is_compiled(study)
        else "every run",
        "outcomes_sha256": digest,
        "expect_sha256": study.expect_sha256,
        "lab_cases": len(cases),
        "study_sha256": hash_json(question),
        "source_sha256": sources,
        "tables": {
            t: {"rows": tables.rows[t], "values_sha256": hash_json(own)}
            for t, own in tables.hashes.items()
        },
        "files": [
            layout.STUDY,
            *layout.summaries_of(study),
            *layout.lab_files_of(study),
            layout.VERIFICATION,
            *parts,
        ],
    }
    write_json(scratch / layout.STUDY, question)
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


class _Tables:
    def __init__(self) -> None:
        self.rows, self.hashes = Counter[str](), defaultdict[str, list[str]](list)


def point_batches(
    study: Study, recomputing: Recomputing, tables: _Tables | None = None
) -> Iterator[Json]:
    tables = tables or _Tables()
    for point in study.settings:
        hashes, tallies = defaultdict[str, ValueHash](ValueHash), list[Tally]()
        for bare, tally in recomputing.outcomes(point):
            hashes["outcomes"].add(bare)
            tables.rows["outcomes"] += len(bare)
            tallies = [reduce(add, [*tallies, tally])]
        for table, bare in recomputing.histories(point):
            hashes[table].add(bare)
            tables.rows[table] += len(bare)
        for table, own in hashes.items():
            tables.hashes[table].append(own.hexdigest())
        yield _batch(study, point, tallies[0]) | {"valuesSha256": hashes["outcomes"].hexdigest()}


def _batch(study: Study, point: Setting, tally: Tally) -> Json:
    named = zip(study.policy_names, tally.policies, strict=True)
    comparisons = [
        {"policy": first, "minus": second}
        | {m: _describe(own, signed=True) | statistics.signs(own) for m, own in counts.items()}
        for (first, second), counts in zip(study.compare, tally.pairs, strict=True)
    ]
    summaries = [_summary(study, point, name, own) for name, own in named]
    return batches.heading(study, point, tally) | {"summary": summaries, "comparisons": comparisons}


def _describe(counts: Counter[int], signed: bool = False) -> Json:
    figure = statistics.describe(counts, 0, lambda: (0, 0))
    if counts.total() > 1:
        low, high = statistics.student_interval(counts)
        figure["ci95"] = [tidy(round(end, 10)) for end in (low if signed else max(low, 0.0), high)]
    return figure


def _summary(study: Study, point: Setting, policy: str, tally: PolicyTally) -> Json:
    counts, seeds = tally.histograms, len(study.seeds)
    duplicates, missed, seed = tally.worst
    summary: Json = {"policy": policy} | {m: _describe(own) for m, own in counts.items()}
    summary |= {
        s: statistics.describe_share(seeds - counts[m][0], seeds) for s, m in SHARES.items()
    }
    replay = replay_command(study, point, policy, -seed)
    summary["worst"] = {"seed": -seed, "duplicates": duplicates, "missed": missed, "replay": replay}
    if study.require:
        limits = [_judge(limit, summary[limit.measure], seeds) for limit in study.require]
        verdict = min((limit["verdict"] for limit in limits), key=VERDICTS.index)
        summary["require"] = {"verdict": verdict, "limits": limits}
    return summary


def _judge(limit: Limit, figure: Json, seeds: int) -> Json:
    interval = figure["ci95"]
    if interval and "mean" in figure:
        mean, unseen = figure["mean"], statistics.exact_interval(0, seeds)[1]
        ends = max(min(interval[0], mean - unseen), 0), max(interval[1], mean + unseen)
        interval = [round(end, 10) for end in ends]
    verdict = verdict_of(limit.side, limit.bound, interval) if interval else "undecided"
    return {**limit._asdict(), "ci95": interval, "verdict": verdict}


def _design_rows() -> Iterator[Json]:
    columns = (*CORE_SWITCHES, "name", *_PROPERTIES, *(f"{name}_length" for name in _PROPERTIES))
    for row in lab.design_rows(core_designs()):
        yield {column: row[column] for column in columns}


def _lab_differences(path: Path, cases: list[Json]) -> Iterator[object]:
    """A counterexample need not be the one found now, but must be as short and must replay."""
    try:
        found = compare.parse_json(path.read_text("utf-8-sig"))
        for case in (*found["cases"], *cases):
            del case["explanation"]
        yield from compare.json_differences(found["cases"], json.loads(json.dumps(cases)))
        for name, stored in zip(_DESIGNS, found["searches"], strict=True):
            true = search(NAMED[name], _SITUATION)
            yield from compare.json_differences(
                {"design": stored["design"], "verdicts": stored["verdicts"]}
                | {"lengths": {prop: len(steps) for prop, steps in stored["violations"].items()}},
                {"design": name, "verdicts": {prop: true.verdict(prop) for prop in _PROPERTIES}}
                | {"lengths": {prop: len(steps) for prop, steps in true.violations.items()}},
                (f"design {name}",),
            )
            for prop, events in stored["violations"].items():
                steps = [Step(*event.split()) for event in events]
                if prop not in play(NAMED[name], _SITUATION.requests, steps).violations:
                    yield f"design {name}: its story for {prop} does not end in that"
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        yield f"cannot be read: {error}"
