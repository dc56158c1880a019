"""Reading the parts of a request from a probe file: its URL, headers and body, or a command."""

import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

from receipt_gap_commands.probe.placeholders import Placeholders
from receipt_gap_commands.probe.target import BodyKind, Headers, RequestTemplate
from receipt_gap_workflow.reading.document import Node

BODY_KEYS: tuple[BodyKind, ...] = ("body", "form", "raw_body")
_FORM_TYPE = "application/x-www-form-urlencoded"
_JSON_NUMBER = re.compile(r"-?(0|[1-9]\d{0,99})(\.\d+)?([eE][-+]?\d\d?)?")
_JSON_CONSTANTS = {"true": True, "false": False, "null": None, "~": None, "": None}
_HTTP_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def one_or_more(node: Node) -> list[Node]:
    """Return the items of a list that may not be empty. A lone value counts as a list of one."""
    items = [node] if isinstance(node.value, dict) else node.as_list()
    if not items:
        node.fail("is empty; list one at least")
    return items


class RequestReader:
    """A reader of request templates, which refuses any host that is not loopback or allowed."""

    def __init__(self, allowed_hosts: Collection[str] = ()) -> None:
        self.placeholders = Placeholders()
        self._allowed_hosts = {host.lower().strip("[]") for host in allowed_hosts}

    def expand_variables(self, node: Node) -> str:
        """Return a node's text with its environment variables filled in. It may hold secrets."""
        return self.placeholders.fill(self.placeholders.read_template(node), {})

    def url(self, node: Node) -> str:
        """Return a URL's template, once its host is known to be one that may be probed."""
        node = node.holding(node.text())
        try:
            url = urlsplit(self.expand_variables(node))
            _ = url.port  # Reading the port is what validates it.
        except ValueError:
            node.fail("its host or its port cannot be read")
        host = url.hostname or ""
        if "{" in url.netloc:
            node.fail("has a placeholder in its host, which must be known before anything is sent")
        if url.scheme not in ("http", "https") or not re.fullmatch(r"[\w.:@-]+", host):
            node.fail("must be a whole address, such as http://127.0.0.1:8000/charges")
        if "@" in url.netloc:
            node.fail("has a user's name in it; give an Authorization header instead")
        if not _is_loopback(host) and self._allowed_hosts.isdisjoint((host, url.netloc.lower())):
            # A host that came from an environment variable is never printed.
            shown = host if host in node.text().lower() else "HOST"
            node.fail(
                "its host is not loopback, and a probe causes real effects; "
                f"if it is a test service of yours, add --allow-host {shown}"
            )
        return node.text()

    def headers(self, node: Node) -> Headers:
        """Return header templates, with their names in title case."""
        headers = {}
        for name, value in node.entries().items():
            if not _HTTP_TOKEN.fullmatch(name) or name.title() in headers:
                value.fail("is repeated, or is no header's name")
            if name.lower() in ("content-length", "transfer-encoding"):
                value.fail("is the probe's to set; remove it")
            if re.search(r"[\x00-\x1f\x7f]", self.expand_variables(value)):
                value.fail("has a line break or another control character in it")
            headers[name.title()] = self.placeholders.read_template(value)
        return headers

    def principals(self, node: Node | None) -> list[Headers]:
        """Return the headers of one or two callers. By default there is one, with no headers."""
        if node is None:
            return [{}]
        items = one_or_more(node)
        if len(items) > 2:
            node.fail("the checks use two callers; list no more")
        principals = [self.headers(item) for item in items]
        as_sent = [self.placeholders.fill_json(headers, {}) for headers in principals]
        if len(as_sent) == 2 and as_sent[0] == as_sent[1]:
            node.fail("both callers would send the same headers; make them differ")
        return principals

    def request(self, fields: Mapping[str, Node], url: str, headers: Headers) -> RequestTemplate:
        """Return a request with the method and body in `fields`, and a Content-Type to suit."""
        method = fields["method"].text() if "method" in fields else "POST"
        if not _HTTP_TOKEN.fullmatch(method):
            fields["method"].fail("is not an HTTP method; write one such as POST")
        body_keys = [key for key in BODY_KEYS if key in fields]
        if len(body_keys) > 1:
            fields[body_keys[1]].fail(f"takes the place of `{body_keys[0]}`; give one")
        kind = body_keys[0] if body_keys else "body"
        if kind == "body" and headers.get("Content-Type", "").startswith(_FORM_TYPE):
            kind = "form"
        body = self._body(fields[body_keys[0]], kind) if body_keys else None
        if body is not None:
            headers = {"Content-Type": _content_type(body, kind)} | headers
        return RequestTemplate(method.upper(), url, headers, body, kind)

    def changed_body(self, node: Node, plain: RequestTemplate) -> Any:
        """Return the plain request's body, with the fields of `changed` merged into it."""
        changed = _merge(plain.body, self._body(node, plain.body_kind))
        if changed is None or changed == plain.body:
            node.fail("changes nothing in the body; give a field another value")
        return changed

    def _body(self, node: Node, kind: BodyKind) -> Any:
        if kind == "raw_body":
            return self.placeholders.read_template(node)
        if kind == "form" or isinstance(node.value, str):
            node.entries()  # This fails unless the node is a mapping or is empty.
        return self.json_value(node, all_text=kind == "form")

    def json_value(self, node: Node, all_text: bool = False) -> Any:
        """Return a node typed as in JSON: an unquoted 10 or true is typed, but `no` is text."""
        if isinstance(node.value, list):
            return [self.json_value(item, all_text) for item in node.value]
        if isinstance(node.value, dict) and not self.placeholders.is_unquoted_placeholder(node):
            return {key: self.json_value(item, all_text) for key, item in node.value.items()}
        text = self.placeholders.read_template(node)
        if all_text or node.is_quoted:
            return text
        if _JSON_NUMBER.fullmatch(text):
            return json.loads(text)
        return _JSON_CONSTANTS.get(text.lower(), text)

    def command(self, node: Node) -> list[str]:
        """Return the templates of a command's arguments, from a list or from {command: [...]}."""
        if isinstance(node.value, dict):
            node = node.fields(["command"], required=["command"])["command"]
        if not isinstance(node.value, list) or not node.value:
            node.fail("runs with no shell, so give a list of arguments, such as [psql, -Atc, ...]")
        return [self.placeholders.read_template(item) for item in node.value]


def _is_loopback(host: str) -> bool:
    """Decide without DNS, since a name could resolve to another address by the time it is used."""
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def _content_type(body: object, kind: BodyKind) -> str:
    if kind == "form":
        return _FORM_TYPE
    is_json = kind == "body" or str(body).lstrip().startswith(("{", "["))
    return "application/json" if is_json else "text/plain"


def _merge(body: object, changes: object) -> object:
    if not (isinstance(body, dict) and isinstance(changes, dict)):
        return changes
    return body | {key: _merge(body.get(key), change) for key, change in changes.items()}
