"""What a run prints at its end."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tabulate import tabulate

from receipt_gap_workflow import sizing
from receipt_gap_workflow.outputs import layout, wording
from receipt_gap_workflow.outputs.wording import HEADLINE_MEASURES, counted, number
from receipt_gap_workflow.study import SHARES, Json, Study

MAX_POINTS_SHOWN = 12
MAX_ROWS_SHOWN = 40


def table(headers: Sequence[str], rows: Sequence[Sequence[object]], text_columns: int = 1) -> str:
    align = ["left"] * text_columns + ["right"] * (len(headers) - text_columns)
    return tabulate(rows, headers, disable_numparse=True, colalign=align if rows else None)


def point_text(study: Study, batch: Json) -> str:
    seeds, shares = len(study.seeds), [] if study.scenarios else list(SHARES)
    rows = [
        [
            summary["policy"],
            *(number(summary[measure]["mean"]) for measure in HEADLINE_MEASURES),
            *(wording.share(summary[share], seeds) for share in shares),
        ]
        for summary in batch["summary"]
    ]
    lines = [
        f"{batch['name']}: means over {counted(seeds, 'seed')}",
        table(["policy", *HEADLINE_MEASURES, *map(wording.title, shares)], rows),
    ]
    for pair in batch["comparisons"]:
        gaps = (
            f"{measure} {number(pair[measure]['mean'])} ({wording.interval(pair[measure])})"
            for measure in ("delivered", "duplicates")
        )
        lines.append(f"{pair['policy']} minus {pair['minus']}: {', '.join(gaps)}")
    if study.tick:
        for measure in ("duplicated_jobs", "unconfirmed"):
            means = (f"{s['policy']} {number(s[measure]['mean'])}" for s in batch["summary"])
            lines.append(f"{measure}: {', '.join(means)}")
    return "\n".join(lines)


def worst_run(batches: Sequence[Json]) -> tuple[Json, Json]:
    """The batch and summary with the most duplicates in one world, and then most missed jobs."""
    pairs = ((batch, summary) for batch in batches for summary in batch["summary"])
    return max(pairs, key=lambda pair: (pair[1]["worst"]["duplicates"], pair[1]["worst"]["missed"]))


def by_verdict(batches: Sequence[Json]) -> dict[str, list[tuple[Json, Json]]]:
    """Each setting and policy under its verdict, cheapest first."""
    groups: dict[str, list[tuple[Json, Json]]] = {"meets": [], "undecided": [], "fails": []}
    for batch in batches:
        for summary in batch["summary"]:
            groups[summary["require"]["verdict"]].append((batch, summary))
    return {
        verdict: sorted(group, key=lambda pair: pair[1]["credits"]["mean"])
        for verdict, group in groups.items()
    }


def _requirements_text(study: Study, batches: Sequence[Json]) -> str:
    groups = by_verdict(batches)
    rows = [
        [verdict, batch["name"], summary["policy"], number(summary["credits"]["mean"])]
        for verdict, group in groups.items()
        for batch, summary in group
    ]
    return "\n".join(
        [
            f"Required: {'; '.join(map(wording.limit, study.require))}",
            f"{len(groups['meets'])} meet it, {len(groups['fails'])} fail it, and "
            f"{len(groups['undecided'])} are undecided at {counted(len(study.seeds), 'seed')}.",
            table(["verdict", "setting", "policy", "mean credits"], rows[:MAX_ROWS_SHOWN], 3),
            *["results.csv has the rest."] * (len(rows) > MAX_ROWS_SHOWN),
        ]
    )


def omissions(study: Study) -> Iterator[str]:
    if not sizing.lists_seeds(study):
        yield "Per-seed lists are left out of the JSON and CSV; outcomes.parquet has every run."
    if not study.trajectories:
        yield "Trajectories and events are left out; `trajectories: [SEED, ...]` keeps some."


def summary_text(study: Study, batches: Sequence[Json], verification: Json, out: Path) -> str:
    shown = 1 if study.scenarios or len(batches) > MAX_POINTS_SHOWN else len(batches)
    parts = [point_text(study, batch) for batch in batches[:shown]]
    if study.require:
        parts.append(_requirements_text(study, batches))
    worst = worst_run(batches)[1]["worst"]
    place = out.relative_to(Path.cwd()) if out.is_relative_to(Path.cwd()) else out
    cases = verification["lab_cases"]
    notes = [
        f"Worst world, with {counted(worst['duplicates'], 'duplicate')} and "
        f"{worst['missed']:,} missed: {worst['replay']}",
        *omissions(study),
        wording.SCOPE,
        f"{counted(len(batches), 'setting')} in full: {place / layout.REPORT}",
    ]
    verdict = [
        *[f"{cases} of {cases} Boundary Lab cases are as declared."] * bool(cases),
        f"Verified: model.py recomputed {verification['recomputed_by_model']}.",
        wording.digest_verdict(study.runs, verification["outcomes_sha256"], study.expect_sha256),
    ]
    return "\n\n".join([*parts, "\n".join(notes), "\n".join(verdict)])
