"""Reading a probe file into a `Target`. Every error names the line that caused it."""

import inspect
import re
import ssl
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from types import MappingProxyType

from receipt_gap_commands.probe.answers import AnswerPattern, AnswerRules
from receipt_gap_commands.probe.checks.catalog import CHECKS
from receipt_gap_commands.probe.placeholders import GENERATED_NAMES, uses_any
from receipt_gap_commands.probe.provider import Provider
from receipt_gap_commands.probe.replies import DEFAULT_REPLY, Reply
from receipt_gap_commands.probe.request_reader import BODY_KEYS, RequestReader, one_or_more
from receipt_gap_commands.probe.stand_in import StandIn
from receipt_gap_commands.probe.target import (
    AFTER_EFFECT,
    BEFORE_EFFECT,
    SIGNATURE_FORMATS,
    Command,
    EffectCounter,
    FailurePoint,
    Headers,
    SetupRequest,
    Signature,
    Target,
)
from receipt_gap_commands.probe.verdicts import CheckName
from receipt_gap_commands.probe.wire import ASYNC_HINT, Function
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.durations import read_seconds

Fields = Mapping[str, Node]
Functions = Mapping[str, Callable[..., object]]

_FAILURE_KEYS: tuple[FailurePoint, ...] = (AFTER_EFFECT, BEFORE_EFFECT)
_HTTP_KEYS = ("url", "method", "key_header", "key_format", "principals", "sign", *_FAILURE_KEYS)
_KEYS = (
    *_HTTP_KEYS,
    *BODY_KEYS,
    *("headers", "send", "changed", "before", "ca_file"),
    *("answers", "same", "repeats", "effects", "provider", "restart", "retention", "checks"),
    *("patience", "settle", "timeout", "copies", "rounds"),
)
_DEFAULTS = {
    "key_header": "Idempotency-Key",
    "key_format": "{key}",
    "repeats": "replayed",
    "patience": "5s",
    "settle": "1s",
    "timeout": "10s",
    "copies": "12",
    **dict.fromkeys(("headers", "answers", *_FAILURE_KEYS), ""),
}
_REPLY_KEYS = {"status", "headers", "body"}
_LONGEST_WAIT = 3600
_LONGEST_RETENTION = 30 * 86400


def read_target(
    root: Node,
    folder: Path,
    allowed_hosts: Collection[str],
    functions: Functions = MappingProxyType({}),
) -> Target:
    """Return the target that a probe file's keys describe. Nothing is sent or run.

    Commands will run in `folder`. A host that is not loopback must be in `allowed_hosts`.
    `functions` has what to call in place of the value of `effects`, `restart` or `send`.
    """
    given = root.fields(_KEYS, aliases={"urls": "url"})
    for key, alternative in (("url", "send"), ("effects", "provider")):
        if key not in given and alternative not in given:
            root.fail(f"`{key}` is missing; add it, or `{alternative}`")
    for key in given:
        if key in _HTTP_KEYS and "send" in given:
            given[key].fail("is for HTTP, and `send` takes its place; remove one")
    fields = {key: root.holding(text) for key, text in _DEFAULTS.items()} | given

    reader = RequestReader(allowed_hosts)
    # This comes first, because the other keys may use the placeholders that it saves.
    setup_requests = _read_setup_requests(fields, reader) if "before" in fields else []
    headers = reader.headers(fields["headers"])
    principals = reader.principals(fields.get("principals"))
    failure_headers = {}
    for point in _FAILURE_KEYS:
        if point_headers := reader.headers(fields[point]):
            failure_headers[point] = point_headers
    key_header = _read_key_header(fields, reader)
    for name in key_header:
        if any(name in others for others in (headers, *failure_headers.values(), *principals)):
            root.fail(f"the probe makes {name} itself; remove it from the headers")
    plain = reader.request(fields, "", headers | key_header)

    counter = _read_counter(fields, functions, reader) if "effects" in fields else None

    target = Target(
        placeholders=reader.placeholders,
        folder=folder,
        urls=[reader.url(node) for node in one_or_more(fields["url"])] if "url" in fields else [],
        send_command=_read_command("send", fields, functions, reader),
        plain_request=plain,
        changed_body=reader.changed_body(fields["changed"], plain) if "changed" in fields else None,
        principals=principals,
        setup_requests=setup_requests,
        signature=_read_signature(fields["sign"], reader) if "sign" in fields else None,
        tls=_read_ca_file(fields["ca_file"], folder, reader) if "ca_file" in fields else None,
        answer_rules=_read_answer_rules(fields),
        refuses_repeats=fields["repeats"].choice(("replayed", "refused")) == "refused",
        may_want_quoted_key=bool(key_header) and "key_format" not in given,
        counter=counter,
        provider=_read_provider(fields["provider"], reader) if "provider" in fields else None,
        failure_headers=failure_headers,
        restart_command=_read_command("restart", fields, functions, reader),
        retention=(
            read_wait(fields["retention"], _LONGEST_RETENTION) if "retention" in fields else None
        ),
        named_checks=read_check_names(fields["checks"]) if "checks" in fields else [],
        patience=read_wait(fields["patience"]),
        states_patience="patience" in given,
        settle=read_wait(fields["settle"]),
        timeout=read_wait(fields["timeout"]),
        copies=fields["copies"].count(2, 200),
        rounds=fields["rounds"].count(1, 1000) if "rounds" in fields else None,
    )
    names_operation = uses_any(reader.placeholders.names, plain, target.urls, target.send_command)
    if not (target.sends_key or names_operation):
        fields["send" if target.send_command else "key_header"].fail(
            "nothing tells one operation from another; put {key} or {operation} in the request"
        )
    return target


def read_wait(node: Node, longest: int = _LONGEST_WAIT) -> float:
    """Return a positive duration in seconds."""
    seconds = read_seconds(node)
    if not 0 < seconds <= longest:
        node.fail(f"must be more than nothing, and at most {longest // 3600}h")
    return float(seconds)


def _read_command(key: str, fields: Fields, functions: Functions, reader: RequestReader) -> Command:
    """Return the function or the command that a key gives, or an empty list if it is absent."""
    if key not in functions:
        return reader.command(fields[key]) if key in fields else []
    if inspect.iscoroutinefunction(functions[key]):
        fields[key].fail(f"is async; {ASYNC_HINT}")
    names = reader.placeholders.names + (["body"] if key == "send" else [])
    try:
        signature = inspect.signature(functions[key])
        wanted = [name for name in signature.parameters if name in names]
        signature.bind(**dict.fromkeys(wanted))
    except (TypeError, ValueError):
        fields[key].fail(
            f"its arguments are passed by name, so call them any of: {', '.join(names)}"
        )
    return Function(functions[key], {name: "{" + name + "}" for name in wanted})


def read_check_names(node: Node) -> list[CheckName]:
    """Return the checks that a list names, in the order in which reports show them."""
    items = (item.holding(item.text().replace("_", "-")) for item in one_or_more(node))
    chosen = {item.choice(CHECKS, "check") for item in items}
    return [name for name in CHECKS if name in chosen]


def _read_key_header(fields: Fields, reader: RequestReader) -> Headers:
    """Return the one header that carries the key, or no headers if the key goes elsewhere."""
    name, key_format = fields["key_header"], fields["key_format"]
    if "send" in fields or name.text().lower() == "none":
        return {}
    if "{key}" not in reader.placeholders.read_template(key_format):
        key_format.fail("must have {key} in it, or every request would share one key")
    return reader.headers(name.holding({name.text(): key_format}))


def _read_setup_requests(fields: Fields, reader: RequestReader) -> list[SetupRequest]:
    """Read `before`, and add the names that it saves to the reader's placeholders."""
    step_keys = ("url", "method", "headers", *BODY_KEYS, "save")
    steps = [node.fields(step_keys, ["url"]) for node in one_or_more(fields["before"])]
    saves = [step["save"].entries() if "save" in step else {} for step in steps]
    unsaved = []
    for save in saves:
        for name, node in save.items():
            if not re.fullmatch(r"\w+", name) or name in reader.placeholders.names:
                node.fail("is taken, or is no single word; give it another name")
            reader.placeholders.names.append(name)
            unsaved.append(name)

    shared = reader.headers(fields["headers"]) | reader.principals(fields.get("principals"))[0]
    shared.pop("Content-Type", None)
    setup_requests = []
    for step, save in zip(steps, saves, strict=True):
        # A step gets the first caller's headers, except any that it is too early to fill in.
        headers = {name: value for name, value in shared.items() if not uses_any(unsaved, value)}
        if "headers" in step:
            headers |= reader.headers(step["headers"])
        template = reader.request(step, reader.url(step["url"]), headers)
        for name in unsaved:
            if uses_any([name], template):
                step["url"].fail(f"this request uses {{{name}}} before it has been saved")
        paths = {name: node.text() for name, node in save.items()}
        setup_requests.append(SetupRequest(template, paths))
        unsaved = [name for name in unsaved if name not in save]
    return setup_requests


def _read_signature(node: Node, reader: RequestReader) -> Signature:
    fields = node.fields(("header", "hmac_sha256", "format"), ("header", "hmac_sha256"))
    # Reading it as a header with no value checks the name, and puts it in title case.
    [header] = reader.headers(node.holding({fields["header"].text(): node.holding("")}))
    implied = (name for name, known in SIGNATURE_FORMATS.items() if header in known.known_headers)
    format_name = next(implied, "hex")
    if "format" in fields:
        format_name = fields["format"].choice(SIGNATURE_FORMATS)
    secret = fields["hmac_sha256"]
    signature = Signature(header, reader.placeholders.read_template(secret), format_name)
    try:
        signature.headers(reader.expand_variables(secret), b"", "")
    except ValueError:
        secret.fail("must be base64 for this format, as whsec_... is")
    return signature


def _read_ca_file(node: Node, folder: Path, reader: RequestReader) -> ssl.SSLContext:
    path = folder / Path(reader.expand_variables(node)).expanduser()
    try:
        return ssl.create_default_context(cafile=path)
    except OSError as error:
        node.fail(f"cannot be read as PEM certificates: {error.strerror}")


def _read_answer_rules(fields: Fields) -> AnswerRules:
    nodes = fields["answers"].fields(("success", "refused"))
    patterns = {key: _read_answer_pattern(node) for key, node in nodes.items()}
    same = [node.text() for node in fields["same"].as_list()] if "same" in fields else None
    return AnswerRules(patterns.get("success"), patterns.get("refused"), same)


def _read_answer_pattern(node: Node) -> AnswerPattern:
    fields = node.fields(("status", "has", "is"))
    if not fields or ("is" in fields and "has" not in fields):
        node.fail("give `has` with a path, or a `status`; `is` needs `has`")
    statuses = one_or_more(fields["status"]) if "status" in fields else []
    path = fields["has"].text() if "has" in fields else ""
    value = fields["is"].text() if "is" in fields else None
    return AnswerPattern([status.count(200, 599) for status in statuses], path, value)


def _read_counter(fields: Fields, functions: Functions, reader: RequestReader) -> EffectCounter:
    """Read `effects`, and work out whether it counts one operation's effects or all of them."""
    if "effects" in functions:
        counter = EffectCounter(command=_read_command("effects", fields, functions, reader))
    else:
        counter = _read_url_or_command(fields["effects"], reader)
    if uses_any(["key"], counter):
        fields["effects"].fail(
            "a duplicate may be filed under another key, so count by {operation}"
        )
    names_operation = uses_any(
        reader.placeholders.names, counter.url, counter.command, counter.path
    )
    # A saved value in a header is a login, which operations may share, so it does not count.
    names_operation |= uses_any(GENERATED_NAMES, counter.headers)
    return counter._replace(counts_by_operation=names_operation)


def _read_url_or_command(node: Node, reader: RequestReader) -> EffectCounter:
    if isinstance(node.value, str):
        node = node.holding({"url": node})
    fields = node.fields(("url", "command", "headers", "path", "step"))
    if ("url" in fields) == ("command" in fields):
        node.fail("give a `url` or a `command`, and not both")
    url = reader.url(fields["url"]) if "url" in fields else None
    command = reader.command(fields["command"]) if "command" in fields else []
    headers = reader.headers(fields["headers"]) if "headers" in fields else {}
    path = reader.placeholders.read_template(fields["path"]) if "path" in fields else ""
    step = fields["step"].number(-(10**18), 10**18) if "step" in fields else None
    if step == 0:
        fields["step"].fail("is how far one effect moves the number, so cannot be 0")
    return EffectCounter(url, command, headers, path, step)


def _read_provider(node: Node, reader: RequestReader) -> Provider:
    fields = node.fields((*StandIn._fields, "keys"), required=["port"])
    fields["port"] = fields["port"].holding(reader.expand_variables(fields["port"]))
    stand_in = read_stand_in(fields, reader)
    return Provider(stand_in, deduplicates="keys" in fields and fields["keys"].flag())


def read_stand_in(fields: Fields, reader: RequestReader) -> StandIn:
    """Return the stand-in's settings, from the keys of `provider` or options of the same names."""
    settings = StandIn()._asdict()
    for key in ("host", "key_header", "key_path"):
        if key in fields:
            settings[key] = fields[key].text()
    if "port" in fields:
        settings["port"] = fields["port"].count(1, 65535)
    if "key_header" in fields and "key_path" in fields:
        fields["key_path"].fail("takes the place of the key's header; give one")
    if "effect" in fields:
        match = re.fullmatch(r"([A-Za-z*]+)\s+(/\S*)", fields["effect"].text())
        if not match:
            fields["effect"].fail('must be a method and a path, such as "POST /v1/charges"')
        method, path = match.groups()
        settings["effect"] = f"{method.upper()} {re.sub(r'{[^/]*}', '*', path)}"
    if "answer" in fields:
        settings["answer"] = _read_reply(fields["answer"], reader)
    return StandIn(**settings)


def _read_reply(node: Node, reader: RequestReader) -> Reply:
    """Read `answer`, which is either {status, headers, body} or the body by itself."""
    parts = node.value if isinstance(node.value, dict) else {}
    status = parts.get("status", node.holding("200"))
    is_whole_reply = parts and parts.keys() <= _REPLY_KEYS and str(status.value).isdecimal()
    if not is_whole_reply:
        parts, status = {"body": node}, node.holding("200")
    placeholders = reader.placeholders
    placeholders.names.append("id")  # Only in this body is {id} a placeholder.
    body = reader.json_value(parts["body"]) if "body" in parts else DEFAULT_REPLY.body
    placeholders.names.pop()
    headers = reader.headers(parts["headers"]) if "headers" in parts else {}
    body, headers = placeholders.fill_json(body, {}), placeholders.fill_json(headers, {})
    return Reply(status.count(200, 599), body, headers, is_users_body="body" in parts)
