"""The few facts that are kept of each span. A log's rows become spans too."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import lru_cache
from itertools import chain
from typing import Literal, NamedTuple

from msgspec import Struct

READ_VERBS = frozenset(("GET", "HEAD", "OPTIONS", "SELECT", "MGET", "HGET", "HGETALL", "FIND"))
_SEPARATORS = re.compile(r"([/\s:,=]+)")
# A word is taken for an ID if it starts with a digit, has two, or has an @ or an escape.
_ID = re.compile(r"(?<![^/\s:,=])(?:\d|[^/\s:,=\d@%]*+(?:[@%]|\d[^/\s:,=\d@%]*+[\d@%]))[^/\s:,=]*")
_MOST_NAMES = 30  # A word of a name that has more values than this is taken for an ID.

AttemptsShown = Literal["hidden", "rows", "counted", "timed"]


class Kind(IntEnum):
    """What a span stands for."""

    INTERNAL = 0
    SERVER = 1  # a run of a handler, or of a message's consumer
    CLIENT = 2
    PRODUCER = 3
    PROXY = 4  # a request as the proxy that passed it on received it


class Outcome(IntEnum):
    """How a span ended."""

    OK = 0
    REJECTED = 1  # a final answer that no work was done, such as a 404
    REFUSED = 2  # a failure that is known to come before any work, such as a failed connect
    UNAVAILABLE = 3
    ERROR = 4
    TIMED_OUT = 5
    INNER_TIMEOUT = 6  # a layer further in timed out, and this one passed that on
    CANCELLED = 7  # its own caller left


# Python looks up a member of an enum slowly, and these are used millions of times.
INTERNAL, SERVER, CLIENT, PRODUCER, PROXY = Kind
OK, REJECTED, REFUSED, UNAVAILABLE, ERROR, TIMED_OUT, INNER_TIMEOUT, CANCELLED = Outcome
FAILED = frozenset(Outcome) - {OK, REJECTED}
GAVE_UP = (TIMED_OUT, CANCELLED)
_OUTCOME_OF_STATUS = {0: ERROR, 307: REJECTED, 308: REJECTED, 429: REFUSED, 499: CANCELLED}
_OUTCOME_OF_STATUS |= dict.fromkeys((408, 502, 503, 504), UNAVAILABLE)


class Operation(NamedTuple):
    """What a span does. Its `name` may hold private text, and so stays out of studies."""

    service: str
    name: str
    # An HTTP method or a database's command in capitals, or an RPC's method as it is spelt. An RPC
    # may be called Get or Select whatever it does, so it is never a read.
    verb: str = ""
    peer: str = ""  # the service that is called, if the span names it

    @property
    def is_read(self) -> bool:
        """Whether the verb says that it changes nothing."""
        return self.verb in READ_VERBS

    def __str__(self) -> str:
        return f"{self.service} {self.name}".strip()


# The cache makes the spans of one operation share one tuple.
shared_operation = lru_cache(maxsize=2**14)(Operation)


class Span(Struct, gc=False):
    """One span. There are millions, so IDs are kept as hashes. Times are in seconds."""

    id: int
    parent: int  # 0 if it has none
    start: float
    end: float
    operation: Operation
    kind: Kind
    outcome: Outcome
    target: int = 0  # of the path or statement, which a retry shares and a loop's calls may not
    query: int = 0  # of the URL's query, if it has one
    is_resend: bool = False  # whether it is marked as a retry
    has_status: bool = True  # An error with none may be a timeout that does not say so.
    children: Sequence["Span"] = ()

    @property
    def seconds(self) -> float:
        """How long it lasted."""
        return self.end - self.start


@dataclass
class Recording:
    """All that was read."""

    # By the ID of the trace or the logged request. A row with no ID goes by its file and line.
    traces: defaultdict[str, list[Span]] = field(default_factory=lambda: defaultdict(list))
    records: int = 0  # spans or rows
    is_log: bool = False
    # The shares of traces that samplers say they kept. 0 stands for a choice by the outcome.
    sampling: dict[str, float] = field(default_factory=dict)
    # How a log shows attempts: not at all, as rows with one ID, as a count, or each with its time.
    attempts_shown: AttemptsShown = "timed"

    def spans(self) -> Iterator[Span]:
        """Yield the spans of all the traces."""
        return chain.from_iterable(self.traces.values())

    def note_sampling(self, trace_id: str, share: float) -> None:
        """Keep the lowest share that a trace states, so that no other mark hides a 0."""
        self.sampling[trace_id] = min(share, self.sampling.get(trace_id, 1))


def http_outcome(status: int) -> Outcome:
    """Return the outcome that an HTTP status stands for."""
    if status in _OUTCOME_OF_STATUS:
        return _OUTCOME_OF_STATUS[status]
    if status >= 500:
        return ERROR
    return REJECTED if status >= 400 else OK


def envoy_outcome(response_flags: str) -> Outcome | None:
    """Return the outcome that Envoy's response flags give, if they give one."""
    flags = response_flags.split(",")
    if "UT" in flags:
        return TIMED_OUT
    if "DC" in flags:
        return CANCELLED
    return REFUSED if "UF" in flags or "UH" in flags else None


def split_url(url: str) -> tuple[str, int]:
    """Return a URL's path, and a hash of its query, which is 0 if it has none."""
    address, _, query = url.partition("?")  # urlsplit is far slower
    path = address.partition("#")[0]
    if "://" in path:
        path = "/" + path.partition("://")[2].partition("/")[2]
    return path, hash(query)


def without_ids(name: str) -> str:
    """Put * for each word that looks like an ID."""
    return _ID.sub("*", name.partition("?")[0][:200])


def cluster_name(cluster: str) -> str:
    """Return the service in an Envoy cluster's name, such as outbound|80||api.shop.svc."""
    if cluster.startswith("inbound|"):
        return "inbound"
    return cluster.rpartition("|")[2].partition(".")[0].strip("-;")


def merge_operations(recording: Recording) -> None:
    """Give one name to operations whose names differ in a word with very many rare values.

    This catches the IDs that `without_ids` cannot know by their look, such as user names.
    """
    spans_by_operation = Counter(span.operation for span in recording.spans())
    words_of = {operation: _SEPARATORS.split(operation.name) for operation in spans_by_operation}
    for index in range(0, max(map(len, words_of.values())), 2):  # Separators lie between.
        alike = defaultdict(list)
        for operation, words in words_of.items():
            if index < len(words):
                alike[operation.service, operation.verb, *words[:index]].append(operation)
        for operations in alike.values():
            spans_by_word = Counter[str]()
            for operation in operations:
                spans_by_word[words_of[operation][index]] += spans_by_operation[operation]
            most_if_rare = spans_by_word.total() / 10 if len(spans_by_word) > _MOST_NAMES else 0
            for operation in operations:
                if spans_by_word[words_of[operation][index]] <= most_if_rare:
                    words_of[operation][index] = "*"
    merged = {each: each._replace(name="".join(words)) for each, words in words_of.items()}
    if merged.keys() != set(merged.values()):
        for span in recording.spans():
            span.operation = merged[span.operation]


def separate_loops_over_queries(recording: Recording) -> None:
    """Make the query part of the target, for each operation that is seen to loop over queries.

    Otherwise it is no part of it, since a retry may carry a new time or signature there.
    """
    votes = Counter[Operation]()  # A loop has several queries answered, and a retry at most one.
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
    if looping := {operation for operation, lead in votes.items() if lead > 0}:
        for span in recording.spans():
            if span.operation in looping:
                span.target ^= span.query
