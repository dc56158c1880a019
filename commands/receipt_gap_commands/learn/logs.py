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
from typing import Any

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
    path_of,
    query_hash,
    shared_operation,
    without_ids,
)
from receipt_gap_workflow.errors import InputError, suggest
from receipt_gap_workflow.latency.cells import nanoseconds_of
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


class LogReader:
    """Adds rows to a recording. Its methods raise ValueError for a row that they cannot read."""

    def __init__(self, recording: Recording, given_names: Mapping[str, str]) -> None:
        self._recording, self._given_names = recording, given_names
        self._columns = lru_cache(maxsize=256)(self._find_columns)
        self._attempt_counts: list[tuple[str, Span, int]] = []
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

    def add(self, row: Mapping[str, Any], place: str, decimal: str | None) -> None:
        """Add a row. `place` stands for its ID if it has none, and `decimal` is a CSV's mark."""
        columns, unit = self._columns(tuple(row))
        cells = {column: row[key] for column, key in columns.items() if row[key] not in _EMPTY}
        cell = {
            column: str(value).strip().removesuffix(".0") for column, value in cells.items()
        }.get
        seconds = _seconds(cell("duration", ""), unit, columns["duration"], decimal)
        if "start" in columns:
            start = _moment(cell("start", ""))
        else:
            start = _moment(cell("end", "")) - seconds
        method, url = cell("method", "").upper(), cell("path", "")
        if " " in url:  # nginx's $request is the whole request line
            method, url = url.split()[:2]
        path, service = path_of(url), cluster_name(cell("service", ""))
        name = without_ids(f"{method} {path}".strip())
        operation = shared_operation("proxy", name, method, service or "server")
        flags = cell("flags", "")
        outcome = envoy_outcome(flags) or _outcome(cell("status", "0"))
        identity = hash((start, seconds, cell("attempts"), url, outcome))
        span = Span(identity, 0, start, start + seconds, operation, CLIENT, outcome, hash(path))
        span.query = query_hash(url)
        span.is_resend = True  # Rows with the same ID and path are attempts, however they ended.
        request_id = cell("id", place)
        spans = self._recording.traces[request_id]
        self._has_repeated_ids |= bool(spans) and spans[-1].target == span.target
        spans.append(span)
        self._recording.records += 1
        if {"attempt_statuses", "attempt_durations"} <= columns.keys():
            self._has_lists = True
            if durations := cell("attempt_durations"):
                span.kind = PROXY
                spans += _listed_attempts(span, cell("attempt_statuses", "-"), durations, decimal)
        elif (count := cell("attempts", "0")) != "0":
            if not count.isdecimal() or int(count) > _MOST_ATTEMPTS:
                raise ValueError(f"its attempts are not a count from 0 to {_MOST_ATTEMPTS:,}")
            span.kind = PROXY
            self._attempt_counts.append((request_id, span, int(count)))

    def finish(self) -> None:
        """Give attempts to the rows that only counted them, which takes all the rows to do."""
        recording, by_operation = self._recording, defaultdict(list)
        if not (self._has_lists or self._attempt_counts):
            recording.attempts_shown = "rows" if self._has_repeated_ids else "hidden"
        for request_id, request, count in self._attempt_counts:
            # Envoy's upstream_log has a row for each attempt, and may have been given too.
            logged = [
                span
                for span in recording.traces[request_id]
                if span.kind is CLIENT and request.start <= span.start <= request.end
            ]
            for attempt in logged:
                attempt.parent = request.id
            if not logged:
                by_operation[request.operation].append((request_id, request, count))
        for rows in by_operation.values():
            if any(count > 1 for _, _, count in rows):
                recording.attempts_shown = "counted"
            timeout = _timeout_from_totals([(request, count) for _, request, count in rows])
            for request_id, request, count in rows:
                recording.traces[request_id] += _counted_attempts(request, count, timeout)


def _seconds(cell: str, unit: str | None, heading: str, decimal: str | None) -> float:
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
        times = start, start + seconds
        identity = hash((request.id, number))
        attempt = Span(identity, request.id, *times, request.operation, CLIENT, outcome)
        attempt.is_resend = True
        attempts.append(attempt)
        start += seconds
    return attempts


def _listed_attempts(
    request: Span, statuses: str, durations: str, decimal: str | None
) -> list[Span]:
    outcomes = map(_outcome, _LIST_SEPARATOR.split(statuses))
    seconds = [
        _seconds(cell.replace("-", "0"), "s", "an attempt's time", decimal)
        for cell in _LIST_SEPARATOR.split(durations)
    ]
    return _attempts(request, list(zip(seconds, outcomes, strict=False)))


def _timeout_from_totals(requests: list[tuple[Span, int]]) -> float | None:
    """Estimate the timeout of one attempt from whole requests, or return None if none shows."""
    answered = [
        request.end - request.start
        for request, count in requests
        if count == 1 and request.outcome is OK
    ]
    usual, slowest = (median(answered), max(answered)) if answered else (0, 0)
    estimates = []
    for request, count in requests:
        seconds = request.end - request.start
        if request.outcome is TIMED_OUT:
            estimates.append(seconds / count)
        elif count > 1:
            estimates.append((seconds - usual) / (count - 1))
    # A request whose share falls short of a time that was answered had a quick failure in it.
    estimates = [estimate for estimate in estimates if estimate >= 0.9 * slowest]
    return max(median(estimates), slowest) if estimates else None


def _counted_attempts(request: Span, count: int, timeout: float | None) -> list[Span]:
    """Share out a request's time. As many attempts timed out as fit, and the others failed."""
    seconds = request.end - request.start
    if not timeout:
        return _attempts(request, [(0, UNAVAILABLE)] * (count - 1) + [(seconds, request.outcome)])
    last_timed_out = request.outcome is TIMED_OUT
    timed_out = min(max(int(seconds / timeout + 0.1) - last_timed_out, 0), count - 1)
    endings = [(timeout, TIMED_OUT)] * timed_out
    endings += [(0, UNAVAILABLE)] * (count - 1 - timed_out)
    rest = min(max(seconds - timed_out * timeout, 0), timeout)
    return _attempts(request, [*endings, (timeout if last_timed_out else rest, request.outcome)])
