"""Opening the files that `learn` is given, and telling traces from logs."""

import gzip
import io
import re
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from receipt_gap_commands.learn import traces
from receipt_gap_commands.learn.logs import LogReader
from receipt_gap_commands.learn.spans import (
    Recording,
    merge_operations,
    separate_loops_over_queries,
)
from receipt_gap_workflow import progress
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.latency.cells import (
    Column,
    DecimalMark,
    NotCsv,
    commonest_delimiter,
    csv_rows,
)
from receipt_gap_workflow.latency.measurements import Unreadable
from receipt_gap_workflow.units import size_text

MAX_RECORDS = 5_000_000  # spans or rows, over all the files
MAX_BYTES = 10**10  # of all the files, as they are stored
MAX_DOCUMENT_BYTES = 10**9  # of one line, or of a document that is not in lines
_TOO_MANY = f"there are more than the limit of {MAX_RECORDS:,} spans or rows; give a shorter time"
_HEAD_BYTES = 2**20
_HAS_SPANS = re.compile(rb'"(resourceSpans|batches|spans)"\s*:\s*\[')
_GZIP_START = b"\x1f\x8b"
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
    # A row with no ID goes by its file and line, so two servers' access.log must be told apart.
    names_differ = len({path.name for path in paths}) == len(paths)
    for path in paths:
        with path.open("rb") as stored:
            reader = _FileReader(path, stored, recording, log)
            for share_read in reader.read(path.name if names_differ else str(path)):
                if recording.records > MAX_RECORDS:
                    raise InputError(_TOO_MANY)
                done = earlier_bytes + int(stored.tell() * share_read)
                progress.report(done, total_bytes, f"Read {done / total_bytes:.0%}")
        earlier_bytes += path.stat().st_size
    if not recording.records:
        raise InputError("the files have no spans and no rows")
    if recording.is_log:
        log.finish()
    merge_operations(recording)
    separate_loops_over_queries(recording)
    return recording


class _FileReader:
    """Reads one file, and keeps the number of the line that it is at."""

    def __init__(
        self, path: Path, stored: io.BufferedReader, recording: Recording, log: LogReader
    ) -> None:
        self._path, self._recording, self._log = path, recording, log
        is_gzipped = stored.peek().startswith(_GZIP_START)
        self._file = gzip.GzipFile(fileobj=stored) if is_gzipped else stored
        self._line = 1

    def read(self, name: str) -> Iterator[float]:
        """Read it all. Now and then, yield the share of the bytes so far that has been decoded."""
        try:
            head = self._file.read(_HEAD_BYTES)
            self._file.seek(len(BOM_UTF8) if head.startswith(BOM_UTF8) else 0)
            head = head.removeprefix(BOM_UTF8).lstrip()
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
            yield from self._read_log(head, name) if is_log else self._read_traces(head)
        except Unreadable as error:
            problem = f"is neither JSON nor CSV: {error}" if isinstance(error, NotCsv) else error
            raise InputError(f"{self._path}, line {error.line or 1}: {problem}") from None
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
                yield 1
            return
        document = _within_limit(self._file.read(MAX_DOCUMENT_BYTES + 1))
        part, decoded = msgspec.Raw(), 0
        try:
            for part in traces.read_spans(document, self._recording):
                yield decoded / len(document)
                decoded += len(part)
        except msgspec.DecodeError as error:
            self._line = _line_of(error, document, bytes(part))
            raise
        yield 1

    def _read_log(self, head: bytes, name: str) -> Iterator[float]:
        rows: Iterator[dict[str, Any]]
        if head.startswith(b"{"):
            rows, decimal = (_decode_row(line) for line in self._lines() if line.strip()), None
        else:
            delimiter = commonest_delimiter(head[:2000].decode(errors="replace"))
            rows, decimal = self._csv_rows(delimiter), self._decimal_mark(delimiter)
        for row in rows:
            self._log.add(row, f"{name}:{self._line}", decimal)
            if self._recording.records % 1000 == 1:
                yield 1

    def _decimal_mark(self, delimiter: str) -> DecimalMark:
        """Read a CSV's durations ahead, since any of them may show whether 1.013 is 1,013."""
        start, durations = self._file.tell(), Column()
        rows = self._csv_rows(delimiter)
        for row in islice(rows, MAX_RECORDS):
            durations.add(self._log.duration_cell(row), self._line)
        if next(rows, None):
            raise ValueError(_TOO_MANY)
        self._file.seek(start)
        return durations.decimal_mark(
            delimiter, "write durations with one decimal mark and no other, as in 1013 or 1.0130"
        )

    def _csv_rows(self, delimiter: str) -> Iterator[dict[str, str]]:
        text = io.TextIOWrapper(self._file, encoding="utf-8", errors="replace", newline="")
        header: list[str] = []
        for line, cells in csv_rows(text, delimiter):
            self._line = line
            if not header:  # A row with too few cells to be the header is a title.
                header = cells if sum(map(bool, cells)) >= 3 else []
            elif len(cells) != len(header):
                raise ValueError(f"has {len(cells)} cells, and the header has {len(header)}")
            elif cells != header:  # which comes again where files were joined
                yield dict(zip(header, cells, strict=True))
        text.detach()
        if not header:
            raise Unreadable("has no header; give traces as JSON, or a log as JSON lines or CSV")


def _within_limit(content: bytes) -> bytes:
    if len(content) > MAX_DOCUMENT_BYTES:
        raise ValueError(
            f"one document passes the limit of {size_text(MAX_DOCUMENT_BYTES)}; "
            "export it as JSON lines"
        )
    return content


def _line_of(error: msgspec.DecodeError, document: bytes, part: bytes) -> int:
    """Return the line of an error of syntax, or else that of the part whose field is wrong."""
    if isinstance(error, msgspec.ValidationError):
        offset = document.find(part)
    else:
        byte = re.search(r"\(byte (\d+)\)", str(error))
        offset = int(byte[1]) if byte else len(document.rstrip())  # or else it is cut short
    return document.count(b"\n", 0, offset) + 1
