"""Opening the files that `learn` is given, and telling traces from logs."""

import csv
import gzip
import io
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import msgspec

from receipt_gap_commands.learn import traces
from receipt_gap_commands.learn.logs import LogReader
from receipt_gap_commands.learn.spans import (
    CLIENT,
    OK,
    PROXY,
    Operation,
    Recording,
    merged_operations,
)
from receipt_gap_workflow import progress
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.latency.cells import decimal_mark
from receipt_gap_workflow.latency.measurements import Unreadable
from receipt_gap_workflow.units import size_text

MAX_RECORDS = 5_000_000  # spans or rows, over all the files
MAX_BYTES = 10**10  # of all the files, as they are stored
MAX_DOCUMENT_BYTES = 10**9  # of one line, or of a document that is not in lines
_TOO_MANY = f"there are more than the limit of {MAX_RECORDS:,} spans or rows; give a shorter time"
_HEAD_BYTES = 2**20
_HAS_SPANS = re.compile(rb'"(resourceSpans|batches|spans)"\s*:\s*\[')
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_decode_row = msgspec.json.Decoder(dict[str, Any]).decode


def read_files(paths: Sequence[Path], column_names: Mapping[str, str]) -> Recording:
    """Read traces or logs, or refuse a file with its line and the reason."""
    for path in paths:
        if not path.is_file():
            raise InputError(f"{path} is not a file")
    total_bytes, earlier_bytes = sum(path.stat().st_size for path in paths), 0
    if total_bytes > MAX_BYTES:
        raise InputError(f"the files pass the limit of {size_text(MAX_BYTES)}; give a shorter time")
    recording = Recording()
    log = LogReader(recording, column_names)
    for path in paths:
        with path.open("rb") as stored:
            file: Any = (
                gzip.GzipFile(fileobj=stored) if stored.peek(2)[:2] == b"\x1f\x8b" else stored
            )
            reader = _FileReader(path, file, recording, log)
            for share_read in reader.read():
                if recording.records > MAX_RECORDS:
                    raise InputError(_TOO_MANY)
                done = earlier_bytes + int(stored.tell() * share_read)
                progress.report(done, total_bytes, f"Read {done / total_bytes:.0%}")
        earlier_bytes += path.stat().st_size
    if not recording.records:
        raise InputError("the files have no spans and no rows")
    if recording.is_log:
        log.finish()
    _merge_operations(recording)
    _separate_loops_over_queries(recording)
    return recording


def _merge_operations(recording: Recording) -> None:
    merged = merged_operations(
        Counter(span.operation for span in chain(*recording.traces.values()))
    )
    if merged:
        for span in chain(*recording.traces.values()):
            span.operation = merged.get(span.operation, span.operation)


def _separate_loops_over_queries(recording: Recording) -> None:
    """Make the query part of the target, for each operation that is seen to loop over queries.

    Otherwise it is no part of it, since a retry may carry a new time or signature there.
    """
    votes = Counter[Operation]()
    for spans in recording.traces.values():
        if len({span.query for span in spans if span.query}) < 2:
            continue
        siblings = defaultdict(list)
        for span in spans:
            if span.query and span.kind in (CLIENT, PROXY):
                siblings[span.operation, span.parent, span.target].append(span)
        for (operation, _, _), alike in siblings.items():
            if len({span.query for span in alike}) > 1:
                answered = {span.query for span in alike if span.outcome is OK}
                votes[operation] += 1 if len(answered) > 1 else -1
    if looping := +votes:
        for span in chain(*recording.traces.values()):
            if span.operation in looping:
                span.target ^= span.query


class _FileReader:
    """Reads one file, and keeps the number of the line that it is at."""

    def __init__(self, path: Path, file: IO[bytes], recording: Recording, log: LogReader) -> None:
        self._path, self._file, self._recording, self._log = path, file, recording, log
        self._line = 1

    def read(self) -> Iterator[float]:
        """Read it all. Now and then, yield the share of the bytes so far that has been decoded."""
        try:
            head = self._file.read(_HEAD_BYTES)
            self._file.seek(len(_BYTE_ORDER_MARK) if head.startswith(_BYTE_ORDER_MARK) else 0)
            head = head.removeprefix(_BYTE_ORDER_MARK).lstrip()
            if not head:
                return
            if b"\0" in head[:100]:
                raise ValueError("is not text in UTF-8; export it as JSON or CSV")
            if head.startswith(b"["):
                raise ValueError("is a JSON list; give OTLP JSON, Jaeger's JSON, or a row a line")
            is_log = not (head.startswith(b"{") and _HAS_SPANS.search(head))
            if self._recording.records and is_log != self._recording.is_log:
                raise ValueError("traces and logs cannot be learned from together; give one kind")
            self._recording.is_log = is_log
            if not is_log:
                yield from self._read_traces(head)
                return
            if head.startswith(b"{"):
                rows, decimal = self._json_rows(), None
            else:
                delimiter = max(",;\t", key=head[:2000].decode(errors="replace").count)
                rows, decimal = self._csv_rows(delimiter), self._decimal_mark(delimiter)
            for row in rows:
                self._log.add(row, f"{self._path.name}:{self._line}", decimal)
                if self._recording.records % 1000 == 1:
                    yield 1
        except csv.Error as error:
            raise InputError(
                f"{self._path}, line {self._line}: is neither JSON nor CSV: {error}"
            ) from None
        except (ValueError, OverflowError, RecursionError, msgspec.DecodeError) as error:
            raise InputError(f"{self._path}, line {self._line}: {error}") from None
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{self._path}: is not a whole gzip file: {error}") from None

    def _lines(self) -> Iterator[bytes]:
        while line := self._file.readline(MAX_DOCUMENT_BYTES + 1):
            yield _within_limit(line)
            self._line += 1

    def _read_traces(self, head: bytes) -> Iterator[float]:
        first_line, _, rest = head.partition(b"\n")
        if not rest or first_line.rstrip().endswith(b"}"):
            for line in self._lines():
                for _ in traces.read_spans(line, self._recording):
                    yield 1
            return
        content, decoded = _within_limit(self._file.read(MAX_DOCUMENT_BYTES + 1)), 0
        try:
            for size in traces.read_spans(content, self._recording):
                decoded += size
                yield decoded / len(content)
        except msgspec.DecodeError as error:
            self._line = _line_of(error, content)
            raise

    def _json_rows(self) -> Iterator[dict[str, Any]]:
        return (_decode_row(line) for line in self._lines() if line.strip())

    def _decimal_mark(self, delimiter: str) -> str:
        """Read a CSV's durations ahead, since any of them may show whether 1.013 is 1,013."""
        start, lines = self._file.tell(), dict[str, int]()
        rows = self._csv_rows(delimiter)
        for row in islice(rows, MAX_RECORDS):
            lines.setdefault(self._log.duration_cell(row), self._line)
        if next(rows, None):
            raise ValueError(_TOO_MANY)
        self._file.seek(start)
        try:
            return decimal_mark(lines, delimiter, {})
        except Unreadable as error:
            problem = str(error).partition(";")[0]  # Its advice is for a study's options.
            self._line = next((lines[cell] for cell in lines if repr(cell) in problem), 1)
            raise ValueError(
                f"{problem}; write durations with one decimal mark and no other, "
                "as in 1013 or 1.0130"
            ) from None

    def _csv_rows(self, delimiter: str) -> Iterator[dict[str, Any]]:
        text = io.TextIOWrapper(self._file, encoding="utf-8", errors="replace", newline="")
        reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True)
        headings: list[str] = []
        for cells in reader:
            self._line = reader.line_num
            if not any(map(str.strip, cells)) or cells == headings:
                continue
            if not headings:  # A row with too few cells to be the header is a title.
                headings = cells if sum(map(bool, cells)) >= 3 else []
            elif len(cells) != len(headings):
                raise ValueError(f"has {len(cells)} cells, and the header has {len(headings)}")
            else:
                yield dict(zip(headings, cells, strict=True))
        text.detach()
        if not headings:
            self._line = 1
            raise ValueError("has no header; give traces as JSON, or a log as JSON lines or CSV")


def _within_limit(content: bytes) -> bytes:
    if len(content) > MAX_DOCUMENT_BYTES:
        raise ValueError(
            f"one document passes the limit of {size_text(MAX_DOCUMENT_BYTES)}; "
            "export it as JSON lines"
        )
    return content


def _line_of(error: msgspec.DecodeError, content: bytes) -> int:
    """Return the line of an error in a document, or that of the part whose field is wrong."""
    if isinstance(error, traces.WrongPart):
        offset = content.find(error.part)
    elif isinstance(error, msgspec.ValidationError):
        offset = 0
    else:
        byte = re.search(r"\(byte (\d+)\)", str(error))
        offset = int(byte[1]) if byte else len(content.rstrip())  # or else it is cut short
    return content.count(b"\n", 0, offset) + 1
