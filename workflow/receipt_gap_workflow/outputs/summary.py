"""What a run prints at its end."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tabulate import tabulate

from receipt_gap_workflow import sizing
from receipt_gap_workflow.outputs import layout, wording
from receipt_gap_workflow.outputs.wording import HEADLINE_MEASURES, counted, number
from receipt_gap_workflow.study import SHARES, Json, Study

MAX_POINTS_COMPARED = 10
MAX_ROWS_SHOWN = 40


def table(headers: Sequence[str], rows: Sequence[Sequence[object]], text_columns: int = 1) -> str:
    align = ["left"] * text_columns + ["right"] * (len(headers) - text_columns)
    return tabulate(rows, headers, disable_numparse=True, colalign=align if rows else None)


def means_text(study: Study, batches: Sequence[Json]) -> str:
    seeds, named = len(study.seeds), len(batches) > 1
    shown = batches[: max(MAX_ROWS_SHOWN // len(study.policy_names), 1)]
    measures = [*HEADLINE_MEASURES, *["duplicated_jobs", "unconfirmed"] * bool(study.tick)]
    shares = [] if study.scenarios else list(SHARES)
    rows = [
        [
            *[batch["name"]] * named,
            summary["policy"],
            *(number(summary[measure]["mean"]) for measure in measures),
            *(wording.share(summary[share], seeds) for share in shares),
        ]
        for batch in shown
        for summary in batch["summary"]
    ]
    headers = [*["setting"] * named, "policy", *measures, *map(wording.title, shares)]
    lines = [
        f"{study.name if named else batches[0]['name']}: means over {counted(seeds, 'seed')}",
        table(headers, rows, text_columns=1 + named),
    ]
    if len(shown) < len(batches):
        lines.append(f"... and {counted(len(batches) - len(shown), 'more setting')}")
    for batch in batches if len(batches) <= MAX_POINTS_COMPARED else ():
        for pair in batch["comparisons"]:
            gaps = (
                f"{measure} {number(pair[measure]['mean'])} ({wording.interval(pair[measure])})"
                for measure in ("delivered", "duplicates")
            )
            where = f"{batch['name']}, " * named
            lines.append(f"{where}{pair['policy']} minus {pair['minus']}: {', '.join(gaps)}")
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
    parts = [means_text(study, batches[:1] if study.scenarios else batches)]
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
