"""Reading OTLP JSON and Jaeger's JSON. Only the fields that are used are decoded."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from msgspec import Raw, Struct, json

from receipt_gap_commands.learn.spans import (
    CANCELLED,
    CLIENT,
    ERROR,
    INTERNAL,
    OK,
    PRODUCER,
    PROXY,
    READ_VERBS,
    REFUSED,
    REJECTED,
    SERVER,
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

# Each fact, and the attributes that hold it under old and new conventions and in Envoy.
_ATTRIBUTES = {
    "method": "http.request.method http.method",
    "route": "http.route url.template",
    "url": "url.full url.path http.url http.target",
    "status": "http.response.status_code http.status_code",
    "grpc_status": "rpc.grpc.status_code grpc.status_code",
    "rpc": "rpc.method",
    "command": "db.operation db.operation.name",
    "statement": "db.statement db.query.text sql.query",
    "peer": "peer.service",
    "system": "db.system db.system.name messaging.system rpc.service",
    "host": "server.address net.peer.name",
    "cluster": "upstream_cluster",
    "component": "component",
    "flags": "response_flags",
    "resends": "http.request.resend_count http.resend_count retry.count previous-rpc-attempts",
    "is_cancelled": "canceled",
    "is_error": "error",
    "reason": "error.type otel.status_description error.message",
    "kind": "span.kind",
    "sampler": "sampler.type",
    "sampler_share": "sampler.param",
    "sample_rate": "SampleRate",
}
_FACT_OF = {key: fact for fact, keys in _ATTRIBUTES.items() for key in keys.split()}
# OTLP gives a kind by its number or its name, and Jaeger by a word.
_KINDS = {
    **dict.fromkeys((2, "2", "SPAN_KIND_SERVER", "server"), SERVER),
    **dict.fromkeys((3, "3", "SPAN_KIND_CLIENT", "client"), CLIENT),
    **dict.fromkeys((4, "4", "SPAN_KIND_PRODUCER", "producer"), PRODUCER),
    **dict.fromkeys((5, "5", "SPAN_KIND_CONSUMER", "consumer"), SERVER),
}
_GRPC_OUTCOMES = {
    "0": OK,
    "1": CANCELLED,
    "4": TIMED_OUT,
    "14": UNAVAILABLE,
    **dict.fromkeys(("3", "5", "6", "7", "9", "11", "12", "16"), REJECTED),
}
_REASON_KEYS = ("exception.type", "exception.message", "event", "message", "error")
_REASONS = {
    TIMED_OUT: re.compile(r"time[d ]*out|deadline", re.IGNORECASE),
    REFUSED: re.compile(r"conn(ection)? ?refused", re.IGNORECASE),
    CANCELLED: re.compile(r"cancell?ed|AbortError", re.IGNORECASE),
}
_SQL_VERB = re.compile(r"\s*(select|insert|update|delete|commit|[hm]?[gs]et)\b", re.IGNORECASE)
# A statement that begins as a read may still write: by a second statement, by INTO, or by calling
# any function but these, some of which are SQL's own words.
_HARMLESS = (
    "select|from|join|on|using|where|and|or|not|in|any|all|exists|as|by|over|having|when|then|else"
    "|union|values|count|sum|min|max|avg|coalesce|cast|lower|upper|now"
)
_MAY_WRITE = re.compile(
    rf";\s*\S|\A\s*[hm]?get\b.*\n\s*\S|\b(into|nextval|next value)\b"
    rf"|\b(?!(?:{_HARMLESS})\b)\w++[\"`\]]?\s*\(",
    re.IGNORECASE,
)
_HTTP_NAME = re.compile(r"(?:HTTP )?(GET|HEAD|OPTIONS|POST|PUT|PATCH|DELETE)( /|$)")
# A host outside the cluster may be a customer's, so only these give a service its name.
_INTERNAL_HOST = re.compile(r"(?!localhost)([a-z][\w-]*)(\.[\w-]+\.svc[\w.]*)?(:\d+)?")
_THRESHOLD = re.compile(r"\bot=(?:[^,]*;)?th:([0-9a-f]{1,14})")

_UNSET = (None, 0, "0")

_Facts = dict[str, Any]  # the values of a span's attributes, by their names in _ATTRIBUTES


class _Value(Struct, rename="camel", gc=False):
    string_value: str | None = None
    int_value: int | str | None = None
    bool_value: bool | None = None
    double_value: float | str | None = None


class _Attribute(Struct, gc=False):
    key: str = ""
    value: _Value | None = None


class _Attributed(Struct, gc=False):
    """A resource, a scope, or one of a span's events."""

    attributes: list[_Attribute] = []


class _Status(Struct, gc=False):
    code: int | str = 0
    message: str = ""


class _OtlpSpan(Struct, rename="camel", gc=False):
    trace_id: str
    span_id: str
    start_time_unix_nano: int
    end_time_unix_nano: int
    parent_span_id: str | None = None
    trace_state: str | None = None
    name: str = ""
    kind: int | str = 0
    attributes: list[_Attribute] = []
    status: _Status | None = None
    events: Raw = Raw(b"[]")


class _Scope(Struct):
    scope: _Attributed | None = None
    spans: list[_OtlpSpan] = []


class _ResourceSpans(Struct, rename="camel"):
    resource: _Attributed | None = None
    scope_spans: list[_Scope] = []
    instrumentation_library_spans: list[_Scope] = []  # its name before OTLP 0.15


class _Tag(Struct, gc=False):
    key: str
    value: Any = None


class _Log(Struct, gc=False):
    fields: list[_Tag] | None = None


class _Reference(Struct, rename={"trace_id": "traceID", "span_id": "spanID"}, gc=False):
    trace_id: str
    span_id: str


class _JaegerSpan(
    _Reference,
    rename={"name": "operationName", "start": "startTime", "process_id": "processID"},
    gc=False,
):
    start: int  # in microseconds, as is the duration
    duration: int
    name: str = ""
    process_id: str = ""
    references: list[_Reference] | None = None
    tags: list[_Tag] | None = None
    logs: list[_Log] | None = None


class _Process(Struct, rename="camel"):
    service_name: str = ""


class _Document(Struct, rename="camel"):
    """Any of the formats. The parts of a list are decoded one at a time, to save memory."""

    resource_spans: list[Raw] = []
    batches: list[Raw] = []  # Tempo's name for the same
    result: "_Document | None" = None  # Jaeger's API v3 wraps OTLP in this
    data: list[Raw] | None = None  # Jaeger's traces, each of which has the next two
    spans: list[_JaegerSpan] = []
    processes: dict[str, _Process] = {}


_decode_documents = json.Decoder(_Document, strict=False).decode_lines
_decode_resource_spans = json.Decoder(_ResourceSpans, strict=False).decode
_decode_events = json.Decoder(list[_Attributed] | None, strict=False).decode


def read_spans(content: bytes, recording: Recording) -> Iterator[Raw]:
    """Add the spans of some JSON documents, and yield each trace or resource before decoding it.

    Raises msgspec.DecodeError or ValueError if they are malformed.
    """
    for document in _decode_documents(content):
        document = document.result or document
        _add_jaeger(document, recording)
        for part in document.data or ():
            yield part
            _add_jaeger(_decode_documents(part)[0], recording)
        for part in document.resource_spans + document.batches:
            yield part
            _add_otlp(_decode_resource_spans(part), recording)


def _plain(value: _Value | None) -> Any:
    """Return an attribute's value, of whichever type it is."""
    return value and (
        value.string_value or value.int_value or value.bool_value or value.double_value or 0
    )


def _add_otlp(batch: _ResourceSpans, recording: Recording) -> None:
    resource = batch.resource.attributes if batch.resource else []
    service = next((str(_plain(a.value)) for a in resource if a.key == "service.name"), "unknown")
    for scope in batch.scope_spans + batch.instrumentation_library_spans:
        marks = scope.scope.attributes if scope.scope else ()
        is_tail_sampled = any(mark.key.startswith("tailsampling.") for mark in marks)
        for raw in scope.spans:
            facts = {_FACT_OF[a.key]: _plain(a.value) for a in raw.attributes if a.key in _FACT_OF}
            if raw.status and raw.status.code in (2, "2", "STATUS_CODE_ERROR"):
                events = _decode_events(raw.events) or ()
                attributes = (attribute for event in events for attribute in event.attributes)
                reasons = [_plain(a.value) for a in attributes if a.key in _REASON_KEYS]
                facts |= {"is_error": True, "events": f"{raw.status.message} {reasons}"}
            if raw.trace_state and (threshold := _THRESHOLD.search(raw.trace_state)):
                share_dropped = int(threshold[1], 16) / 16 ** len(threshold[1])
                recording.note_sampling(raw.trace_id, 1 - share_dropped)
            if is_tail_sampled:
                recording.note_sampling(raw.trace_id, 0)
            facts["kind"] = raw.kind
            start, end = raw.start_time_unix_nano / 1e9, raw.end_time_unix_nano / 1e9
            span = _span(raw.span_id, raw.parent_span_id, start, end, service, raw.name, facts)
            _add(span, raw.trace_id, facts, recording)


def _add_jaeger(trace: _Document, recording: Recording) -> None:
    services = {key: process.service_name for key, process in trace.processes.items()}
    for raw in trace.spans:
        facts = {_FACT_OF[tag.key]: tag.value for tag in raw.tags or () if tag.key in _FACT_OF}
        if "is_error" in facts:
            fields = (field for log in raw.logs or () for field in log.fields or ())
            facts["events"] = [field.value for field in fields if field.key in _REASON_KEYS]
        parents = (link.span_id for link in raw.references or () if link.trace_id == raw.trace_id)
        service = services.get(raw.process_id) or "unknown"
        start, end = raw.start / 1e6, (raw.start + raw.duration) / 1e6
        span = _span(raw.span_id, next(parents, None), start, end, service, raw.name, facts)
        _add(span, raw.trace_id, facts, recording)


def _add(span: Span, trace_id: str, facts: _Facts, recording: Recording) -> None:
    recording.traces[trace_id].append(span)
    recording.records += 1
    if facts.get("sampler") == "probabilistic":
        recording.note_sampling(trace_id, float(facts.get("sampler_share") or 1))
    elif "sample_rate" in facts:
        recording.note_sampling(trace_id, 1 / max(float(facts["sample_rate"] or 1), 1))


def _span(
    span_id: str,
    parent: str | None,
    start: float,
    end: float,
    service: str,
    name: str,
    facts: _Facts,
) -> Span:
    fact = facts.get
    kind = _KINDS.get(fact("kind"), INTERNAL)
    if kind is SERVER and fact("component") == "proxy":
        kind = PROXY
    target, query, peer = name, 0, ""
    verb = str(fact("method", "")).upper() or fact("rpc") or str(fact("command", "")).upper()
    if "url" in facts:
        target, query = split_url(str(facts["url"]))
    elif "statement" in facts:
        target = str(facts["statement"])
        verb = _statement_verb(target, str(verb))
    if not verb and (named := _HTTP_NAME.match(name)):
        verb = named[1]
    if "method" in facts and ("route" in facts or "url" in facts):
        name = f"{verb} {fact('route') or target}"
    if "cluster" in facts:
        peer = cluster_name(str(facts["cluster"]))
    elif kind is CLIENT or kind is PRODUCER:
        host = str(fact("host") or str(fact("url")).partition("://")[2].partition("/")[0])
        peer = fact("peer") or fact("system") or _service_at(host)
        if host and not peer:
            name = f"{name} at {host.rpartition('@')[2]}"
    return Span(
        hash(span_id),
        hash(parent) if parent and parent.strip("0") else 0,
        start,
        max(start, end),
        shared_operation(service, without_ids(name), str(verb), str(peer)),
        kind,
        _outcome(facts),
        hash(target),
        query,
        fact("resends") not in _UNSET,
        fact("status") not in _UNSET or "grpc_status" in facts,
    )


@lru_cache(maxsize=1024)
def _statement_verb(statement: str, stated_verb: str) -> str:
    """Return a statement's verb, or CALL for one that has a read's verb and may write."""
    first_word = _SQL_VERB.match(statement)
    verb = stated_verb or (first_word[1].upper() if first_word else "")
    return "CALL" if verb in READ_VERBS and _MAY_WRITE.search(statement) else verb


@lru_cache(maxsize=1024)
def _service_at(host: str) -> str:
    internal = _INTERNAL_HOST.fullmatch(host)
    return internal[1] if internal else ""


def _outcome(facts: _Facts) -> Outcome:
    if "flags" in facts and (flagged := envoy_outcome(str(facts["flags"]))):
        return flagged
    if facts.get("is_cancelled") in (True, "true"):
        return CANCELLED
    if "grpc_status" in facts and str(facts["grpc_status"]) != "0":
        return _GRPC_OUTCOMES.get(str(facts["grpc_status"]), ERROR)
    status = str(facts.get("status", "0"))
    if status != "200" and status.isdecimal() and int(status) >= 300:
        return http_outcome(int(status))
    if facts.get("is_error") in (None, False, "false"):
        return OK
    reason = f"{facts['is_error']} {facts.get('reason')} {facts.get('events')}"
    return next((kind for kind, words in _REASONS.items() if words.search(reason)), ERROR)
