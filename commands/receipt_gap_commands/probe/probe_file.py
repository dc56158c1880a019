"""Reading a probe file."""

import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from receipt_gap_commands.probe.checks import CHECKS
from receipt_gap_commands.probe.environment import Environment, is_bare_placeholder
from receipt_gap_commands.probe.target import FORM, Effects, Headers, Target
from receipt_gap_workflow.reading import document
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.durations import read_seconds

_KEYS = (
    *("url", "method", "headers", "key_header", "key_format", "body", "form", "changed"),
    *("principals", "effects", "fail_after_effect", "restart", "retention", "checks"),
    *("patience", "settle", "timeout", "copies", "rounds"),
)
_DEFAULTS = {"method": "POST", "key_header": "Idempotency-Key", "key_format": "{key}"}
_DEFAULTS |= {"patience": "5s", "settle": "1s", "timeout": "10s", "copies": "12", "rounds": "5"}
_DEFAULTS |= dict.fromkeys(("headers", "fail_after_effect"), "")
_SAMPLE_IDS = {"operation": "operation", "key": "key"}
_JSON_NUMBER = re.compile(r"-?(0|[1-9]\d{0,99})(\.\d+)?([eE][-+]?\d\d?)?")
_JSON_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_LONGEST_WAIT, _LONGEST_RETENTION = 3600, 30 * 86400


def read_target(path: Path, allowed_hosts: Collection[str]) -> Target:
    root = document.load(path)
    given = root.fields(_KEYS, required=("url", "effects"), aliases={"urls": "url"})
    top = {key: root.holding(text) for key, text in _DEFAULTS.items()} | given
    reader = _Reader(allowed_hosts)
    headers = reader.headers(top["headers"])
    is_form = "form" in top or headers.get("Content-Type", "").startswith(FORM)
    body, changed = reader.bodies(top, is_form)
    if body is not None:
        headers = {"Content-Type": FORM if is_form else "application/json"} | headers
    key = {top["key_header"].text(): top["key_format"]}
    if "{key}" not in reader.environment.template(top["key_format"]):
        top["key_format"].fail("must have {key} in it, or every request would share one key")
    key_header = reader.headers(top["key_header"].holding(key))
    principals = reader.principals(top.get("principals"))
    failing = reader.headers(top["fail_after_effect"])
    if any(key_header.keys() & own.keys() for own in (headers, failing, *principals)):
        root.fail(f"the probe makes {next(iter(key))} itself; remove it from the headers")
    if not _TOKEN.fullmatch(top["method"].text()):
        top["method"].fail("is not an HTTP method; write one such as POST")
    return Target(
        environment=reader.environment,
        folder=path.parent,
        urls=[reader.url(node) for node in _one_or_more(top["url"])],
        method=top["method"].text().upper(),
        headers=headers | key_header,
        is_form=is_form,
        body=body,
        changed_body=changed,
        principals=principals,
        effects=reader.effects(top["effects"]),
        fail_after_effect=failing,
        restart=reader.command(top["restart"]) if "restart" in top else [],
        retention=_seconds(top["retention"], _LONGEST_RETENTION) if "retention" in top else None,
        named_checks=_read_checks(top["checks"]) if "checks" in top else None,
        patience=_seconds(top["patience"]),
        settle=_seconds(top["settle"]),
        timeout=_seconds(top["timeout"]),
        copies=top["copies"].count(2, 200),
        rounds=top["rounds"].count(1, 1000),
    )


def _one_or_more(node: Node) -> list[Node]:
    return node.as_list() or node.fail("is empty; list one at least")


def _read_checks(node: Node) -> list[str]:
    names = (item.holding(item.text().replace("_", "-")) for item in _one_or_more(node))
    return [name.choice(CHECKS, "check") for name in names]


def _seconds(node: Node, longest: int = _LONGEST_WAIT) -> float:
    if not 0 < (seconds := read_seconds(node)) <= longest:
        node.fail(f"must be more than nothing, and at most {longest // 3600}h")
    return float(seconds)


def _is_loopback(host: str) -> bool:
    """No name is looked up, since what it stands for could change before it is used."""
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def _laid_over(body: Any, changes: Any) -> Any:
    if not (isinstance(body, dict) and isinstance(changes, dict)):
        return changes
    return body | {key: _laid_over(body.get(key), own) for key, own in changes.items()}


class _Reader:
    def __init__(self, allowed_hosts: Collection[str]) -> None:
        self.environment = Environment()
        self._allowed = {host.lower().strip("[]") for host in allowed_hosts}

    def _sample(self, node: Node) -> str:
        return self.environment.filled(self.environment.template(node), _SAMPLE_IDS)

    def url(self, node: Node) -> str:
        node = node.holding(node.text())
        try:
            url = urlsplit(self._sample(node))
            host, _ = url.hostname or "", url.port
        except ValueError:
            node.fail("its host or its port cannot be read")
        if url.scheme not in ("http", "https") or not re.fullmatch(r"[\w.:@-]+", host):
            node.fail("must be a whole address, such as http://127.0.0.1:8000/charges")
        if "@" in url.netloc:
            node.fail("has a user's name in it; give an Authorization header instead")
        if not _is_loopback(host) and self._allowed.isdisjoint((host, url.netloc.lower())):
            shown = host if host in node.text().lower() else "HOST"  # or it is a variable's
            node.fail(
                "its host is not loopback, and a probe causes real effects; "
                f"if it is a test service of yours, add --allow-host {shown}"
            )
        return node.text()

    def headers(self, node: Node) -> Headers:
        found = {}
        for name, value in node.entries().items():
            if not _TOKEN.fullmatch(name) or name.title() in found:
                value.fail("is repeated, or is no header's name")
            if name.lower() in ("content-length", "transfer-encoding"):
                value.fail("is the probe's to set; remove it")
            if re.search(r"[\x00-\x1f\x7f]", self._sample(value)):
                value.fail("has a line break or another control character in it")
            found[name.title()] = self.environment.template(value)
        return found

    def principals(self, node: Node | None) -> list[Headers]:
        if node is None:
            return [{}]
        items = [node] if isinstance(node.value, dict) else _one_or_more(node)
        if len(items) > 2:
            node.fail("the checks use two callers; list no more")
        found = [self.headers(item) for item in items]
        sent = [{k: self.environment.filled(v, _SAMPLE_IDS) for k, v in h.items()} for h in found]
        if sent[1:] == sent[:1]:
            node.fail("both callers would send the same headers; make them differ")
        return found

    def bodies(self, top: Mapping[str, Node], is_form: bool) -> tuple[Any, Any]:
        if "form" in top and "body" in top:
            top["form"].fail("takes the place of `body`; give one")
        written = top.get("form") or top.get("body")
        for node in filter(None, (written, top.get("changed"))):
            if is_form or isinstance(node.value, str):
                node.entries()
        body = self._value(written, is_form) if written else None
        if "changed" not in top:
            return body, None
        changed = _laid_over(body, self._value(top["changed"], is_form))
        if changed is None or changed == body:
            top["changed"].fail("changes nothing in the body; give a field another value")
        return body, changed

    def _value(self, node: Node, is_form: bool) -> Any:
        """As in JSON, an unquoted 10 or true is not text. All else is, even `no` and 010."""
        if isinstance(node.value, list):
            return [self._value(item, is_form) for item in node.value]
        if isinstance(node.value, dict) and not is_bare_placeholder(node):
            return {key: self._value(own, is_form) for key, own in node.value.items()}
        text = self.environment.template(node)
        if is_form or node.is_quoted:
            return text
        return (
            json.loads(text)
            if _JSON_NUMBER.fullmatch(text)
            else _JSON_WORDS.get(text.lower(), text)
        )

    def command(self, node: Node) -> list[str]:
        if isinstance(node.value, dict):
            node = node.fields(["command"], required=["command"])["command"]
        if not isinstance(node.value, list) or not node.value:
            node.fail("runs with no shell, so give a list of arguments, such as [psql, -Atc, ...]")
        return [self.environment.template(item) for item in node.value]

    def effects(self, node: Node) -> Effects:
        if isinstance(node.value, str):
            node = node.holding({"url": node})
        fields = node.fields(("url", "command", "headers", "path"))
        if ("url" in fields) == ("command" in fields):
            node.fail("give a `url` or a `command`, and not both")
        path = (
            re.findall(r"[^./\[\]]+", fields["path"].text().lstrip("$")) if "path" in fields else []
        )
        effects = Effects(
            url=self.url(fields["url"]) if "url" in fields else None,
            command=self.command(fields["command"]) if "command" in fields else [],
            headers=self.headers(fields.get("headers", node.holding({}))),
            path=path,
        )
        if "{key}" in repr(effects):
            node.fail("a duplicate may be filed under another key, so count by {operation}")
        return effects
