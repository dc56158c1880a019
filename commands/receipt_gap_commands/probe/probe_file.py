"""Reading a probe file."""

import re
import ssl
from collections.abc import Collection, Mapping
from pathlib import Path

from receipt_gap_commands.probe.answers import Meanings, Rule
from receipt_gap_commands.probe.checks import CHECKS
from receipt_gap_commands.probe.environment import FRESH
from receipt_gap_commands.probe.provider import Provider
from receipt_gap_commands.probe.requests import BODY_KEYS, Reader, one_or_more
from receipt_gap_commands.probe.signing import FORMATS, Signature, usual_format
from receipt_gap_commands.probe.stand_in import Reply, StandIn
from receipt_gap_commands.probe.target import AFTER, BEFORE, Before, Effects, Headers, Target
from receipt_gap_workflow.reading import document
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.durations import read_seconds

Nodes = Mapping[str, Node]

_OF_HTTP = ("url", "method", "key_header", "key_format", "principals", "sign", AFTER, BEFORE)
_KEYS = (
    *(*_OF_HTTP, *BODY_KEYS, "headers", "send", "changed", "before", "ca_file"),
    *("answers", "same", "repeats", "effects", "provider", "restart", "retention", "checks"),
    *("patience", "settle", "timeout", "copies", "rounds"),
)
_DEFAULTS = {"key_header": "Idempotency-Key", "key_format": "{key}", "repeats": "replayed"}
_DEFAULTS |= {"patience": "5s", "settle": "1s", "timeout": "10s", "copies": "12"}
_DEFAULTS |= dict.fromkeys(("headers", "answers", AFTER, BEFORE), "")
STAND_IN_KEYS = ("host", "port", "effect", "key_header", "key_path", "answer")
_LONGEST_WAIT, _LONGEST_RETENTION = 3600, 30 * 86400


def read_target(path: Path, allowed_hosts: Collection[str]) -> Target:
    root = document.load(path)
    given = root.fields(_KEYS, aliases={"urls": "url"})
    for key, other in (("url", "send"), ("effects", "provider")):
        if key not in given and other not in given:
            root.fail(f"`{key}` is missing; add it, or `{other}`")
    for key in given.keys() & _OF_HTTP if "send" in given else ():
        given[key].fail("is for HTTP, and `send` takes its place; remove one")
    top = {key: root.holding(text) for key, text in _DEFAULTS.items()} | given
    reader = Reader(allowed_hosts)
    before = _read_before(top, reader)
    headers, principals = reader.headers(top["headers"]), reader.principals(top.get("principals"))
    failing = {key: own for key in (AFTER, BEFORE) if (own := reader.headers(top[key]))}
    key_header = _read_key_header(top, reader)
    for name in key_header:
        if any(name in own for own in (headers, *failing.values(), *principals)):
            root.fail(f"the probe makes {name} itself; remove it from the headers")
    plain = reader.request(top, "", headers | key_header)
    target = Target(
        environment=reader.environment,
        folder=path.parent,
        urls=[reader.url(node) for node in one_or_more(top["url"])] if "url" in top else [],
        send=reader.command(top["send"]) if "send" in top else [],
        plain=plain,
        changed_body=reader.changed(top["changed"], plain) if "changed" in top else None,
        principals=principals,
        before=before,
        signature=_read_signature(top["sign"], reader) if "sign" in top else None,
        trust=_read_trust(top["ca_file"], path.parent, reader) if "ca_file" in top else None,
        meanings=_read_meanings(top),
        refuses_repeats=top["repeats"].choice(("replayed", "refused")) == "refused",
        may_want_quotes=bool(key_header) and "key_format" not in given,
        effects=_read_effects(top["effects"], reader) if "effects" in top else None,
        provider=_read_provider(top["provider"], reader) if "provider" in top else None,
        failing=failing,
        restart=reader.command(top["restart"]) if "restart" in top else [],
        retention=seconds(top["retention"], _LONGEST_RETENTION) if "retention" in top else None,
        named_checks=_read_checks(top["checks"]) if "checks" in top else None,
        patience=seconds(top["patience"]),
        settle=seconds(top["settle"]),
        timeout=seconds(top["timeout"]),
        copies=top["copies"].count(2, 200),
        rounds=top["rounds"].count(1, 1000) if "rounds" in top else None,
    )
    sent = repr((plain, target.urls, target.send))
    if not (target.sends_key or any(f"{{{name}}}" in sent for name in reader.environment.names)):
        at = top["send"] if target.send else top["key_header"]
        at.fail("nothing tells one operation from another; put {key} or {operation} in the request")
    return target


def _read_checks(node: Node) -> list[str]:
    names = (item.holding(item.text().replace("_", "-")) for item in one_or_more(node))
    return [name.choice(CHECKS, "check") for name in names]


def seconds(node: Node, longest: int = _LONGEST_WAIT) -> float:
    if not 0 < (found := read_seconds(node)) <= longest:
        node.fail(f"must be more than nothing, and at most {longest // 3600}h")
    return float(found)


def _read_key_header(top: Nodes, reader: Reader) -> Headers:
    if "send" in top or top["key_header"].text().lower() == "none":
        return {}
    if "{key}" not in reader.environment.template(top["key_format"]):
        top["key_format"].fail("must have {key} in it, or every request would share one key")
    return reader.headers(top["key_header"].holding({top["key_header"].text(): top["key_format"]}))


def _read_before(top: Nodes, reader: Reader) -> list[Before]:
    known = ("url", "method", "headers", *BODY_KEYS, "save")
    steps = (
        [n.fields(known, ["url"]) for n in one_or_more(top["before"])] if "before" in top else []
    )
    saves = [step["save"].entries() if "save" in step else {} for step in steps]
    for name, node in (item for own in saves for item in own.items()):
        if not re.fullmatch(r"\w+", name) or name in reader.environment.names:
            node.fail("is taken, or is no single word; give it another name")
        reader.environment.names.append(name)
    shared = reader.headers(top["headers"]) | reader.principals(top.get("principals"))[0]
    shared.pop("Content-Type", None)
    found = []
    for place, (step, save) in enumerate(zip(steps, saves, strict=True)):
        unsaved = [f"{{{name}}}" for own in saves[place:] for name in own]
        headers = {k: v for k, v in shared.items() if not any(name in v for name in unsaved)}
        headers |= reader.headers(step["headers"]) if "headers" in step else {}
        request = reader.request(step, reader.url(step["url"]), headers)
        for name in filter(repr(request).__contains__, unsaved):
            step["url"].fail(f"this request uses {name} before it has been saved")
        found.append(Before(request, {name: node.text() for name, node in save.items()}))
    return found


def _read_signature(node: Node, reader: Reader) -> Signature:
    fields = node.fields(("header", "hmac_sha256", "format"), ("header", "hmac_sha256"))
    [header] = reader.headers(node.holding({fields["header"].text(): node.holding("")}))
    form = fields["format"].choice(FORMATS) if "format" in fields else usual_format(header)
    signature = Signature(header, reader.environment.template(fields["hmac_sha256"]), form)
    try:
        signature.headers(reader.sample(fields["hmac_sha256"]), b"", "")
    except ValueError:
        fields["hmac_sha256"].fail("must be base64 for this format, as whsec_... is")
    return signature


def _read_trust(node: Node, folder: Path, reader: Reader) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=folder / Path(reader.sample(node)).expanduser())
    except OSError as error:
        node.fail(f"cannot be read as PEM certificates: {error.strerror}")


def _read_meanings(top: Nodes) -> Meanings:
    def rule(node: Node) -> Rule:
        own = node.fields(("status", "has", "is"))
        if not own or ("is" in own and "has" not in own):
            node.fail("give `has` with a path, or a `status`; `is` needs `has`")
        statuses = one_or_more(own["status"]) if "status" in own else []
        has, value = (own[key].text() if key in own else None for key in ("has", "is"))
        return Rule([status.count(200, 599) for status in statuses], has or "", value)

    rules = {key: rule(node) for key, node in top["answers"].fields(("success", "refused")).items()}
    same = [node.text() for node in top["same"].as_list()] if "same" in top else None
    return Meanings(rules.get("success"), rules.get("refused"), same)


def _read_effects(node: Node, reader: Reader) -> Effects:
    if isinstance(node.value, str):
        node = node.holding({"url": node})
    fields = node.fields(("url", "command", "headers", "path", "step"))
    if ("url" in fields) == ("command" in fields):
        node.fail("give a `url` or a `command`, and not both")
    url = reader.url(fields["url"]) if "url" in fields else None
    command = reader.command(fields["command"]) if "command" in fields else []
    headers = reader.headers(fields.get("headers", node.holding({})))
    path = reader.environment.template(fields["path"]) if "path" in fields else ""
    step = fields["step"].number(-(10**18), 10**18) if "step" in fields else None
    if step == 0:
        fields["step"].fail("is how far one effect moves the number, so cannot be 0")
    place = repr((url, command, path))
    if "{key}" in place + repr(headers):
        node.fail("a duplicate may be filed under another key, so count by {operation}")
    # What was saved for a header is a login, which need not be an operation's own.
    is_own = any(f"{{{name}}}" in place for name in reader.environment.names)
    is_own |= any(f"{{{name}}}" in repr(headers) for name in FRESH)
    return Effects(url, command, headers, path, step, is_own)


def _read_provider(node: Node, reader: Reader) -> Provider:
    fields = node.fields((*STAND_IN_KEYS, "keys"), required=["port"])
    fields["port"] = fields["port"].holding(reader.sample(fields["port"]))
    return Provider(read_stand_in(fields, reader), "keys" in fields and fields["keys"].flag())


def read_stand_in(fields: Nodes, reader: Reader) -> StandIn:
    own = StandIn()._asdict()
    own |= {key: fields[key].text() for key in ("host", "key_header", "key_path") if key in fields}
    if "port" in fields:
        own["port"] = fields["port"].count(1, 65535)
    if "key_header" in fields and "key_path" in fields:
        fields["key_path"].fail("takes the place of the key's header; give one")
    if "effect" in fields:
        if not (found := re.fullmatch(r"([A-Za-z*]+)\s+(/\S*)", fields["effect"].text())):
            fields["effect"].fail('must be a method and a path, such as "POST /v1/charges"')
        own["effect"] = f"{found[1].upper()} {re.sub(r'{[^/]*}', '*', found[2])}"
    if "answer" in fields:
        own["answer"] = _read_reply(fields["answer"], reader)
    return StandIn(**own)


def _read_reply(node: Node, reader: Reader) -> Reply:
    """It is a status, headers and a body, or else is the body itself."""
    parts = node.value if isinstance(node.value, dict) else {}
    status = parts.get("status", node.holding("200"))
    if not (parts and parts.keys() <= set(Reply._fields) and str(status.value).isdecimal()):
        parts, status = {"body": node}, node.holding("200")
    environment = reader.environment
    environment.names.append("id")
    body = reader.value(parts["body"], False) if "body" in parts else StandIn().answer.body
    environment.names.pop()
    headers = reader.headers(parts["headers"]) if "headers" in parts else {}
    return Reply(status.count(200, 599), *environment.filled_json([body, headers], {}))
