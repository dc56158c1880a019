"""Reading the parts of a request from a probe file: its URL, headers and body, or a command."""

import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

from receipt_gap_commands.probe.environment import Environment
from receipt_gap_commands.probe.target import FORM, Headers, Template
from receipt_gap_workflow.reading.document import Node

BODY_KEYS = ("body", "form", "raw_body")
_JSON_NUMBER = re.compile(r"-?(0|[1-9]\d{0,99})(\.\d+)?([eE][-+]?\d\d?)?")
_JSON_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def one_or_more(node: Node) -> list[Node]:
    items = [node] if isinstance(node.value, dict) else node.as_list()
    return items or node.fail("is empty; list one at least")


def _is_loopback(host: str) -> bool:
    """No name is looked up, since what it stands for could change before it is used."""
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def _laid_over(body: Any, changes: Any) -> Any:
    if not (isinstance(body, dict) and isinstance(changes, dict)):
        return changes
    return body | {key: _laid_over(body.get(key), own) for key, own in changes.items()}


class Reader:
    def __init__(self, allowed_hosts: Collection[str]) -> None:
        self.environment = Environment()
        self._allowed = {host.lower().strip("[]") for host in allowed_hosts}

    def sample(self, node: Node) -> str:
        return self.environment.filled(self.environment.template(node), {})

    def url(self, node: Node) -> str:
        node = node.holding(node.text())
        try:
            url = urlsplit(self.sample(node))
            host, _ = url.hostname or "", url.port
        except ValueError:
            node.fail("its host or its port cannot be read")
        if "{" in url.netloc:
            node.fail("has a placeholder in its host, which must be known before anything is sent")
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
            if re.search(r"[\x00-\x1f\x7f]", self.sample(value)):
                value.fail("has a line break or another control character in it")
            found[name.title()] = self.environment.template(value)
        return found

    def principals(self, node: Node | None) -> list[Headers]:
        if node is None:
            return [{}]
        items = one_or_more(node)
        if len(items) > 2:
            node.fail("the checks use two callers; list no more")
        found = [self.headers(item) for item in items]
        sent = [{k: self.environment.filled(v, {}) for k, v in h.items()} for h in found]
        if sent[1:] == sent[:1]:
            node.fail("both callers would send the same headers; make them differ")
        return found

    def request(self, fields: Mapping[str, Node], url: str, headers: Headers) -> Template:
        method = fields["method"].text() if "method" in fields else "POST"
        if not _TOKEN.fullmatch(method):
            fields["method"].fail("is not an HTTP method; write one such as POST")
        given = [key for key in BODY_KEYS if key in fields]
        if given[1:]:
            fields[given[1]].fail(f"takes the place of `{given[0]}`; give one")
        encoding = given[0] if given else "body"
        if encoding == "body" and headers.get("Content-Type", "").startswith(FORM):
            encoding = "form"
        body = self._body(fields[given[0]], encoding) if given else None
        if body is not None:
            is_json = encoding == "body" or str(body).lstrip().startswith(("{", "["))
            kind = FORM if encoding == "form" else "application/json" if is_json else "text/plain"
            headers = {"Content-Type": kind} | headers
        return Template(method.upper(), url, headers, body, encoding)

    def changed(self, node: Node, plain: Template) -> Any:
        changed = _laid_over(plain.body, self._body(node, plain.encoding))
        if changed is None or changed == plain.body:
            node.fail("changes nothing in the body; give a field another value")
        return changed

    def _body(self, node: Node, encoding: str) -> Any:
        if encoding == "raw_body":
            return self.environment.template(node)
        if encoding == "form" or isinstance(node.value, str):
            node.entries()
        return self.value(node, encoding == "form")

    def value(self, node: Node, is_form: bool) -> Any:
        """As in JSON, an unquoted 10 or true is not text. All else is, even `no` and 010."""
        if isinstance(node.value, list):
            return [self.value(item, is_form) for item in node.value]
        if isinstance(node.value, dict) and not self.environment.is_bare_placeholder(node):
            return {key: self.value(own, is_form) for key, own in node.value.items()}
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
