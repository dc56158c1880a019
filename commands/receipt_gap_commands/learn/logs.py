"""Turning the rows of an access log into spans.

A row is one attempt, or a proxy's request with its attempts: nginx lists each one's status and
time, and Envoy gives only their count.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from math import isfinite
from statistics import median
from typing import Any, NamedTuple

from receipt_gap_commands.learn.spans import (
    CANCELLED,
    CLIENT,
    OK,
    PROXY,
    TIMED_OUT,
    UNAVAILABLE,
    Outcome,
    Recording,
    Span,
    cluster_name,
    envoy_outcome,
    http_outcome,
    shared_operation,
    split_url,
    without_ids,
)
from receipt_gap_workflow.errors import InputError, suggest
from receipt_gap_workflow.latency.cells import DecimalMark, nanoseconds_of
from receipt_gap_workflow.latency.headings import comparable, is_latency_unit, unit_of

# Each column, and the names under which it needs no option, best first.
COLUMNS = {
    "start": "start_time start",
    "end": "msec end_time end time_iso8601 time_local timestamp time",  # A row is written last.
    "duration": "request_time duration duration_ms latency_ms",
    "status": "response_code status status_code",
    "id": "request_id x_request_id http_x_request_id req_id",
    "method": "method request_method",
    "path": "path request_uri uri url request",
    "service": "upstream_cluster proxy_upstream_name",
    "flags": "response_flags",
    "attempts": "upstream_request_attempt_count attempt_count attempts",
    "attempt_statuses": "upstream_status",
    "attempt_durations": "upstream_response_time",
}
_MOST_ATTEMPTS = 1000
_EMPTY = (None, "", "-", "null", "NULL", "None", "undefined")
_LIST_SEPARATOR = re.compile(r", | : ")  # nginx's, between servers and between groups of them


def read_column_options(options: Collection[str]) -> dict[str, str]:
    """Return the log's name for each column, from the words given after --column."""
    names = {}
    for option in options:
        column, _, name = option.partition("=")
        if column not in COLUMNS or not name:
            raise InputError(f"--column {option}: write COLUMN=NAME; {suggest(column, COLUMNS)}")
        names[column] = name
    return names


class _CountedRow(NamedTuple):
    """A request whose attempts are counted, and not timed."""

    trace: list[Span]  # the spans that have its ID
    request: Span
    attempts: int


class LogReader:
    """Adds rows to a recording. Its methods raise ValueError for a row that they cannot read."""

    def __init__(self, recording: Recording, given_names: Mapping[str, str]) -> None:
        self._recording, self._given_names = recording, given_names
        self._columns = lru_cache(maxsize=256)(self._find_columns)
        self._counted_rows: list[_CountedRow] = []
        self._has_repeated_ids = self._has_lists = False

    def _find_columns(self, headings: tuple[str, ...]) -> tuple[dict[str, str], str | None]:
        """Return the heading of each column that these rows have, and the durations' unit."""
        spelt = {comparable(heading): heading for heading in headings}
        columns, unit = {}, None
        for column, usual in COLUMNS.items():
            names = usual.split()
            if given := self._given_names.get(column):
                name, _, suffix = given.rpartition(":")
                if column == "duration" and is_latency_unit(suffix):
                    given, unit = name, suffix
                if comparable(given) not in spelt:
                    raise ValueError(f"has no field {given!r}; {suggest(given, headings)}")
                names = [given]
            if present := [key for key in map(comparable, names) if key in spelt]:
                columns[column] = spelt[present[0]]
        if "end" in self._given_names:
            columns.pop("start", None)
        for column in ("duration", "status", "start" if "start" in columns else "end"):
            if column not in columns:
                raise ValueError(
                    f"is neither OTLP JSON nor Jaeger's JSON, and as a log it has no known field "
                    f"for the {column}; name one with --column {column}=NAME"
                )
        heading = columns["duration"]
        if comparable(heading) == "requesttime":
            return columns, unit or "s"
        # Other programs give a bare `duration` in seconds or nanoseconds.
        is_envoy = comparable(heading) == "duration" and "responsecode" in spelt
        return columns, unit or unit_of(heading) or ("ms" if is_envoy else None)

    def duration_cell(self, row: Mapping[str, str]) -> str:
        """Return a row's duration as it is written."""
        columns, _ = self._columns(tuple(row))
        return row[columns["duration"]].strip()

    def add(self, row: Mapping[str, Any], place: str, decimal: DecimalMark | None) -> None:
        """Add a row. `place` stands for its ID if it has none, and `decimal` is a CSV's mark."""
        columns, unit = self._columns(tuple(row))
        cells = {
            column: str(row[heading]).strip().removesuffix(".0")
            for column, heading in columns.items()
            if row[heading] not in _EMPTY
        }
        seconds = _seconds(cells.get("duration", ""), unit, columns["duration"], decimal)
        if "start" in columns:
            start = _moment(cells.get("start", ""))
        else:
            start = _moment(cells.get("end", "")) - seconds
        span = _span(cells, start, seconds)
        trace = self._recording.traces[cells.get("id", place)]
        self._has_repeated_ids |= bool(trace) and trace[-1].target == span.target
        trace.append(span)
        self._recording.records += 1
        if "attempt_statuses" in columns and "attempt_durations" in columns:
            self._has_lists = True
            if durations := cells.get("attempt_durations"):
                span.kind = PROXY
                statuses = cells.get("attempt_statuses", "-")
                trace += _listed_attempts(span, statuses, durations, decimal)
        elif (count := cells.get("attempts", "0")) != "0":
            if not count.isdecimal() or int(count) > _MOST_ATTEMPTS:
                raise ValueError(f"its attempts are not a count from 0 to {_MOST_ATTEMPTS:,}")
            span.kind = PROXY
            self._counted_rows.append(_CountedRow(trace, span, int(count)))

    def finish(self) -> None:
        """Give attempts to the rows that only counted them, which takes all the rows to do."""
        if not (self._has_lists or self._counted_rows):
            self._recording.attempts_shown = "rows" if self._has_repeated_ids else "hidden"
        untimed = defaultdict(list)
        for row in self._counted_rows:
            # Envoy's upstream_log has a row for each attempt, and may have been given too.
            start, end = row.request.start, row.request.end
            logged = [s for s in row.trace if s.kind is CLIENT and start <= s.start <= end]
            for attempt in logged:
                attempt.parent = row.request.id
            if not logged:
                untimed[row.request.operation].append(row)
        for rows in untimed.values():
            if any(row.attempts > 1 for row in rows):
                self._recording.attempts_shown = "counted"
            timeout = _timeout_from_totals(rows)
            for trace, request, count in rows:
                trace.extend(_counted_attempts(request, count, timeout))


def _span(cells: Mapping[str, str], start: float, seconds: float) -> Span:
    method, url = cells.get("method", "").upper(), cells.get("path", "")
    if " " in url:  # nginx's $request is the whole request line
        method, url = url.split()[:2]
    path, query = split_url(url)
    service = cluster_name(cells.get("service", "")) or "server"
    operation = shared_operation("proxy", without_ids(f"{method} {path}".strip()), method, service)
    outcome = envoy_outcome(cells.get("flags", "")) or _outcome(cells.get("status", "0"))
    span_id = hash((start, seconds, cells.get("attempts"), url, outcome))
    span = Span(span_id, 0, start, start + seconds, operation, CLIENT, outcome, hash(path), query)
    span.is_resend = True  # Rows with the same ID and path are attempts, however they ended.
    return span


def _seconds(cell: str, unit: str | None, heading: str, decimal: DecimalMark | None) -> float:
    if not unit and cell[-1:].isdecimal():
        raise ValueError(f"{heading} has no unit; give it, as in --column duration={heading}:ms")
    try:
        if decimal or "," not in cell:
            return nanoseconds_of(cell, unit, decimal or "point") / 1e9
    except ValueError:
        pass
    raise ValueError(f"{heading} is {cell[:40]!r}, which is not a duration such as 0.25 or 250ms")


def _moment(cell: str) -> float:
    """Return a timestamp in seconds since 1970."""
    try:
        if ":" not in cell and isfinite(number := float(cell.replace(",", "."))):
            while number > 1e11:  # It counts milliseconds, microseconds or nanoseconds.
                number /= 1000
            return number
        if cell[2:3] == "/":
            return datetime.strptime(cell, "%d/%b/%Y:%H:%M:%S %z").timestamp()
        moment = datetime.fromisoformat(cell)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except ValueError:
        raise ValueError(
            f"its time is {cell[:40]!r}; write it in ISO 8601, or as a number since 1970"
        ) from None


def _outcome(status: str) -> Outcome:
    if status == "-":
        return CANCELLED  # nginx's mark for an attempt whose caller left
    if not status.isdecimal():
        raise ValueError(f"its status is {status[:40]!r}, which is not an HTTP status")
    return TIMED_OUT if status == "504" else http_outcome(int(status))


def _attempts(request: Span, endings: list[tuple[float, Outcome]]) -> list[Span]:
    """Return attempts with these durations and outcomes, one straight after another."""
    attempts, start = [], request.start
    for number, (seconds, outcome) in enumerate(endings, start=1):
        span_id, end = hash((request.id, number)), start + seconds
        attempt = Span(span_id, request.id, start, end, request.operation, CLIENT, outcome)
        attempt.is_resend = True
        attempts.append(attempt)
        start = end
    return attempts


def _listed_attempts(
    request: Span, statuses: str, durations: str, decimal: DecimalMark | None
) -> list[Span]:
    outcomes = map(_outcome, _LIST_SEPARATOR.split(statuses))
    seconds = [
        0 if cell == "-" else _seconds(cell, "s", "an attempt's time", decimal)
        for cell in _LIST_SEPARATOR.split(durations)
    ]
    return _attempts(request, list(zip(seconds, outcomes, strict=False)))


def _timeout_from_totals(rows: list[_CountedRow]) -> float | None:
    """Estimate the timeout of one attempt from whole requests, or return None if none shows."""
    answered = [r.request.seconds for r in rows if r.attempts == 1 and r.request.outcome is OK]
    usual, slowest = (median(answered), max(answered)) if answered else (0, 0)
    estimates = []
    for _, request, count in rows:
        if request.outcome is TIMED_OUT:
            estimates.append(request.seconds / count)
        elif count > 1:
            estimates.append((request.seconds - usual) / (count - 1))
    # A request whose share falls short of a time that was answered had a quick failure in it.
    estimates = [estimate for estimate in estimates if estimate >= 0.9 * slowest]
    return max(median(estimates), slowest) if estimates else None


def _counted_attempts(request: Span, count: int, timeout: float | None) -> list[Span]:
    """Share out a request's time. As many attempts timed out as fit, and the others failed."""
    seconds = request.seconds
    if not timeout:
        return _attempts(request, [(0, UNAVAILABLE)] * (count - 1) + [(seconds, request.outcome)])
    last_timed_out = request.outcome is TIMED_OUT
    timed_out = min(max(int(seconds / timeout + 0.1) - last_timed_out, 0), count - 1)
    endings = [(timeout, TIMED_OUT)] * timed_out
    endings += [(0, UNAVAILABLE)] * (count - 1 - timed_out)
    rest = min(max(seconds - timed_out * timeout, 0), timeout)
    return _attempts(request, [*endings, (timeout if last_timed_out else rest, request.outcome)])
