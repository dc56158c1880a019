"""The few facts that are kept of each span. A log's rows become spans too."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import lru_cache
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
    """How a span ended. Those after REJECTED are failures."""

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


class Operation(NamedTuple):
    """What like spans have in common. `name` may hold private text, and so stays out of studies."""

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


# The cache makes like spans share one tuple.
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


def http_outcome(status: int) -> Outcome:
    """Return the outcome that an HTTP status stands for."""
    if status in (502, 503, 504, 408):
        return UNAVAILABLE
    if status >= 500:
        return ERROR
    special = {429: REFUSED, 499: CANCELLED, 0: ERROR}
    if status in special:
        return special[status]
    return REJECTED if status >= 400 or status in (307, 308) else OK


def envoy_outcome(response_flags: str) -> Outcome | None:
    """Return the outcome that Envoy's response flags give, if they give one."""
    flags = response_flags.split(",")
    if "UT" in flags:
        return TIMED_OUT
    if "DC" in flags:
        return CANCELLED
    return REFUSED if "UF" in flags or "UH" in flags else None


def path_of(url: str) -> str:
    """Return a URL's path, without its host or its query."""
    path = url.partition("?")[0].partition("#")[0]
    return "/" + path.partition("://")[2].partition("/")[2] if "://" in path else path


def query_hash(url: str) -> int:
    """Return a hash of a URL's query, or 0 if it has none."""
    return hash(url.partition("?")[2])


def without_ids(name: str) -> str:
    """Put * for each word that looks like an ID."""
    return _ID.sub("*", name.partition("?")[0][:200])


def cluster_name(cluster: str) -> str:
    """Return the service in an Envoy cluster's name, such as outbound|80||api.shop.svc."""
    if cluster.startswith("inbound|"):
        return "inbound"
    return cluster.rpartition("|")[2].partition(".")[0].strip("-;")


def merged_operations(spans_by_operation: Mapping[Operation, int]) -> dict[Operation, Operation]:
    """Map operations whose names differ in a word with very many rare values to one name.

    This catches the IDs that `without_ids` cannot know by their look, such as user names.
    """
    words_of = {operation: _SEPARATORS.split(operation.name) for operation in spans_by_operation}
    for index in range(0, max(map(len, words_of.values())), 2):  # Separators lie between.
        alike = defaultdict(list)
        for operation, words in words_of.items():
            if index < len(words):
                alike[operation.service, operation.verb, *words[:index]].append(operation)
        for operations in alike.values():
            spans = Counter[str]()
            for operation in operations:
                spans[words_of[operation][index]] += spans_by_operation[operation]
            most_if_rare = spans.total() / 10 if len(spans) > _MOST_NAMES else 0
            for words in map(words_of.__getitem__, operations):
                if spans[words[index]] <= most_if_rare:
                    words[index] = "*"
    names = {operation: "".join(words) for operation, words in words_of.items()}
    return {each: each._replace(name=name) for each, name in names.items() if name != each.name}
