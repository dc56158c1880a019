"""What `learn` prints, in words and as JSON."""

import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from receipt_gap_commands.learn.comparison import Compared
from receipt_gap_commands.learn.jobs import Observation, Repeats
from receipt_gap_commands.learn.layers import FittedLayer
from receipt_gap_commands.learn.services import System
from receipt_gap_commands.learn.spans import Operation
from receipt_gap_commands.learn.study_text import plain_name, service_names, things_to_fill_in
from receipt_gap_workflow.text import Json, counted, first_few, listed, table, wrapped
from receipt_gap_workflow.units import percent, rough_duration

_MOST_ROWS = 3  # of each list in the terminal. --json has them all.
_IDS_IN_JSON = 20


def warnings(seen: Observation, system: System) -> list[str]:
    """Return what this data cannot answer. The study repeats it, so it holds only plain names."""
    lines = []
    if seen.hides_retries:
        lines.append(
            "This log has no count of attempts and no repeated ID, so it cannot show a retry or a "
            "repeat. Log Envoy's UPSTREAM_REQUEST_ATTEMPT_COUNT, or nginx's upstream_status and "
            "upstream_response_time."
        )
    if seen.attempts_shown == "rows":
        lines.append("Each row is taken for one attempt. A retry within a row does not show.")
    if seen.attempts_shown == "counted":
        lines.append(
            "This log counts attempts and does not time them, so the timeout is an estimate, and "
            "the waits are unknown. Envoy's upstream_log has a row for each attempt."
        )
    if seen.sampled_share == 0:
        lines.append(
            "Some traces were likelier to be kept than others, so no rate or percentile here holds "
            "for all requests. Learn from an even sample."
        )
    elif seen.sampled_share is None and not seen.is_log:
        lines.append(
            "The spans give no sampling rate. If some were dropped, the arrival rate is too "
            "low, and if errors are always kept, failures and repeats are too high."
        )
    if seen.broken_traces:
        lines.append(
            f"Spans are missing from {counted(seen.broken_traces, 'trace')}, so there may be more "
            "calls and repeats than are counted."
        )
    untraced = [each.operation for each in system.services if not each.is_traced]
    if not seen.is_log and (
        names := _some_services([each for each in untraced if not each.is_read])
    ):
        lines.append(
            f"No server's span shows for {names}, nor does a retry within a client's span."
        )
    if names := _some_services(system.writes_left_out):
        lines.append(
            f"The study leaves out calls to {names}, which form a cycle or pass its limits, and so "
            "it misses their repeats."
        )
    if names := _some_services(list(seen.writes_sent_again)):
        lines.append(
            f"A write to {names} was sent again {counted(seen.writes_sent_again.total(), 'time')} "
            "before any had failed. That may be a loop, a hedge or a retry. It counts as a "
            "possible repeat, and the study leaves it out."
        )
    return lines


def _some_services(operations: Sequence[Operation]) -> str:
    return _some(list(dict.fromkeys(plain_name(each.service) or "service" for each in operations)))


def _some(words: Sequence[str]) -> str:
    return listed(first_few(words, _MOST_ROWS))


def disagreements(compared: Sequence[Compared]) -> list[str]:
    """Return a sentence on where the study is not to be trusted, if there is such a place."""
    labels = [_label(row) for row in compared if row.verdict == "disagrees"]
    if not labels:
        return []
    return [f"The study DISAGREES with the data on {_some(labels)}. Do not trust it there."]


def _label(row: Compared) -> str:
    labels = {"failures": "failed jobs", "repeats": "jobs with a possible repeat"}
    if row.measure == "sends":
        return f"sends per job to {row.service}"
    return labels.get(row.measure, f"{row.measure} of confirmed jobs")


def _figure(row: Compared, value: float | None) -> str:
    if value is None:
        return "unknown"
    if row.measure == "sends":
        return f"{value:.3f}"
    return percent(value) if row.measure in ("failures", "repeats") else rough_duration(value)


def _cut(text: object, width: int) -> str:
    """Put a name from the data on one line of at most this width."""
    line = " ".join(str(text).split())
    return line if len(line) <= width else f"{line[: width - 3]}..."


def _layers(system: System) -> list[tuple[Operation, FittedLayer]]:
    """Return each layer with the operation that it calls, those with the most retries first."""
    layers = [(callee, layer) for (_, callee), each in system.layers.items() for layer in each]
    return sorted(layers, key=lambda pair: -pair[1].retries)


def _attempts_text(seen: Observation, system: System) -> list[str]:
    rows = []
    for callee, layer in _layers(system):
        if not (layer.retries or layer.timeout):
            continue
        counts = sorted(layer.calls_by_attempts.items())
        waits = ", ".join(layer.waits.get("waits", ()))
        if backoff := layer.waits.get("backoff"):
            waits = f"{backoff['base']}, jittered"
        rows.append(
            [
                _cut(layer.sender or "(no spans)", 14),
                _cut(callee, 26),
                _cut(", ".join(f"{attempts}: {calls:,}" for attempts, calls in counts), 26),
                layer.timeout or "unknown",
                _cut(waits, 15),
            ]
        )
    if not rows:
        return [] if seen.hides_retries else ["No retry and no timeout shows in these jobs.", ""]
    headers = ("sender", "operation", "attempts: calls", "timeout", "waits")
    return [table(headers, rows[:_MOST_ROWS], len(headers)), *_more(rows, "layer"), ""]


def _more(rows: Sequence[object], noun: str) -> list[str]:
    left = len(rows) - _MOST_ROWS
    return [f"--json has {counted(left, f'more {noun}')}."] if left > 0 else []


def _repeats_text(seen: Observation) -> list[str]:
    writes = [(each, repeats) for each, repeats in seen.repeats.items() if not each.is_read]
    if not writes:
        return [] if seen.hides_retries else ["None of these jobs was seen to repeat a write.", ""]
    writes.sort(key=lambda pair: (-len(pair[1].completed), -len(pair[1].possible)))
    rows = []
    for operation, repeats in writes[:_MOST_ROWS]:
        completed = _completed(seen, repeats)
        count = "unknown" if completed is None else f"{completed:,}"
        rows.append([_cut(operation, 60), count, f"{len(repeats.possible):,}"])
    ids = ", ".join(_cut(each, 40) for each in _ids(writes[0][1])[:2])
    headers = ("jobs in which a write was", "completed twice", "possibly done twice")
    return [table(headers, rows), f"IDs for the first: {ids}", *_more(writes, "write"), ""]


def _completed(seen: Observation, repeats: Repeats) -> int | None:
    """Return None for a log that shows none, since a log does not follow an abandoned attempt."""
    return len(repeats.completed) if repeats.completed or not seen.is_log else None


def _ids(repeats: Repeats) -> list[str]:
    return list(dict.fromkeys(repeats.completed + repeats.possible))[:_IDS_IN_JSON]


def _meanings_of_names(system: System) -> str:
    """Say what the study's names stand for, where a service has several operations in it."""
    names = service_names(system)
    operations_of = Counter(operation.service for operation in names)
    meanings = [
        f"{name} is {_cut(operation.name, 40)}"
        for operation, name in names.items()
        if operations_of[operation.service] > 1 or operation.service == "external"
    ]
    return f" In it, {_some(meanings)}." if meanings else ""


def as_text(
    seen: Observation, system: System, compared: Sequence[Compared], notes: Sequence[str], out: Path
) -> str:
    """Return what happened, how the study compares with it, and what to do next."""
    read = counted(seen.records, "row" if seen.is_log else "span")
    heading = f"Read {read}, with {counted(seen.jobs, 'job')} of {_cut(seen.entry, 60)}."
    if seen.other_entries:
        others = [f"{_cut(operation, 40)} ({jobs:,})" for operation, jobs in seen.other_entries]
        heading += f" For --root, there {'are' if others[1:] else 'is'} also {_some(others)}."
    first, *further = (row for row in compared if row.measure == "sends")
    further.sort(key=lambda row: row.verdict != "disagrees")
    shown = [first, *further[:2], *(row for row in compared if row.measure != "sends")]
    rows = []
    for row in shown:
        verdict = "DISAGREES" if row.verdict == "disagrees" else row.verdict
        rows.append([_label(row), _figure(row, row.observed), _figure(row, row.predicted), verdict])
    topics = listed([item.partition(".")[0].lower() for item in things_to_fill_in(system)])
    written = f"Wrote {out}. Its top says what to fill in: {topics}.{_meanings_of_names(system)}"
    return "\n".join(
        [
            wrapped(heading, later_indent=""),
            "",
            *_attempts_text(seen, system),
            *_repeats_text(seen),
            table(("", "observed", "predicted", ""), rows),
            "",
            *(wrapped(paragraph, later_indent="") for paragraph in (*notes, written)),
            f"Then: receipt-gap run {shlex.quote(str(out))}",
        ]
    )


def as_json(
    seen: Observation, system: System, compared: Sequence[Compared], notes: Sequence[str], out: Path
) -> Json:
    """Return all that the text has, with no list cut short but the IDs."""
    layers = [
        {
            "sender": layer.sender or None,
            "operation": str(callee),
            "calls_by_attempts": {str(n): c for n, c in sorted(layer.calls_by_attempts.items())},
            "timeout": layer.timeout,
            **layer.waits,
        }
        for callee, layer in _layers(system)
    ]
    repeated_operations = [
        {
            "operation": str(operation),
            "is_read": operation.is_read,
            "completed": _completed(seen, repeats),
            "possible": len(repeats.possible),
            "ids": _ids(repeats),
        }
        for operation, repeats in seen.repeats.items()
    ]
    return {
        "study": str(out),
        "rows" if seen.is_log else "spans": seen.records,
        "root": str(seen.entry),
        "jobs": seen.jobs,
        "other_roots": [{"root": str(each), "jobs": jobs} for each, jobs in seen.other_entries],
        "services": {name: str(operation) for operation, name in service_names(system).items()},
        "layers": layers,
        "repeats": None if seen.hides_retries else repeated_operations,
        "comparison": [row._asdict() for row in compared],
        "warnings": list(notes),
        "to_fill_in": things_to_fill_in(system),
    }
