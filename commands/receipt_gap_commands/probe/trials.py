"""Trials. A trial is one fresh operation: its requests, their answers, and its effects."""

import itertools
import json
import re
from collections.abc import Callable
from fractions import Fraction
from math import ceil
from numbers import Number
from secrets import randbelow
from time import monotonic, sleep
from typing import Any, NamedTuple
from uuid import uuid4

from receipt_gap_commands.probe import wire
from receipt_gap_commands.probe.answers import TIMED_OUT, Answer, AnswerRules, as_text, json_field
from receipt_gap_commands.probe.placeholders import Ids
from receipt_gap_commands.probe.target import (
    PLAIN,
    EffectCounter,
    RequestTemplate,
    SetupRequest,
    Target,
    Variant,
)
from receipt_gap_commands.probe.verdicts import Violation
from receipt_gap_commands.probe.wire import Function, HttpRequest, ProbeError
from receipt_gap_workflow.reading.document import NUMBER

# Databases and their APIs give these names to the count of a group of rows.
_COUNT_COLUMN = re.compile(r"_?count(\(.*\))?", re.IGNORECASE)


class LogEntry(NamedTuple):
    """One thing that the probe did in a trial, and what came of it."""

    at: float
    action: str
    result: str


def fresh_ids() -> dict[str, Any]:
    """Return the IDs of a new operation. The number fits a 32-bit column."""
    return {"operation": str(uuid4()), "key": str(uuid4()), "number": 10**9 + randbelow(10**9)}


class Trial:
    """One operation against the service. Creating it makes the setup requests and a first count."""

    def __init__(self, target: Target, ids: Ids) -> None:
        self.target = target
        self.ids = dict(ids)
        self.log: list[LogEntry] = []
        for number, setup in enumerate(target.setup_requests, start=1):
            self._send_setup(number, setup)
        markers = [str(ids["operation"]), str(ids["number"])]
        self.account = target.provider.open_account(markers) if target.provider else None
        self._count_at_start = self._read_counter()
        self._next_node = itertools.count()
        self.counter_change = Fraction(0)  # This comes from `effects` alone, not the provider.
        self.effects = 0  # This is the highest count so far.
        self.count_fell = False
        self.allowed_effects = 1  # Any more are duplicates.
        self.promised_effects = 0  # Callers were told of this many.
        self.flagged: set[Violation] = set()  # Checks add the violations that no count shows.
        self.identifiers: dict[str, object] = {}  # These name the resource that was created.
        self.changed_identifier = ""  # This is the path of one on which two successes disagree.
        self.is_one_request = True  # If so, it should reach a provider under one key.
        self.quiet_since = monotonic()  # This is the time of the last answer or restart.
        self.watched_seconds = 0.0  # The last count came this long after that.

    @property
    def violations(self) -> list[Violation]:
        """The violations that the counts and answers so far show."""
        violations = set(self.flagged)
        if self.effects > self.allowed_effects:
            violations.add(Violation.DUPLICATE)
        elif self.changed_identifier:
            violations.add(Violation.WRONG_REPLAY)
        if self.promised_effects == 2 and self.effects == 1:
            # A second, different request was told of a success, and nothing was done for it.
            violations.add(Violation.WRONG_REPLAY)
        is_missing = self.promised_effects and not self.effects and not self.count_fell
        if is_missing and Violation.WRONG_REPLAY not in self.flagged:
            violations.add(Violation.LOST_WORK)
        return [violation for violation in Violation if violation in violations]

    def fill(self, template: str) -> str:
        """Fill a template with this operation's values."""
        return self.target.placeholders.fill(template, self.ids)

    def redact(self, untrusted: Answer | ProbeError) -> str:
        """Return an answer or an error as one line that is safe to print."""
        return self.target.placeholders.redact(str(untrusted), self.ids)

    def note(self, action: str, result: str, at: float | None = None) -> None:
        """Add an entry to the log, which a report shows as evidence."""
        self.log.append(LogEntry(at or monotonic(), action, result))

    def send(
        self,
        variant: Variant = PLAIN,
        node: int | None = None,
        hang_up_after: float | None = None,
        when_connected: Callable[[], object] = lambda: None,
        is_logged: bool = True,
    ) -> Answer:
        """Send the operation's request once, and return the classified answer.

        Unless a node is given, each request goes to the next URL, as behind a load balancer.
        """
        target = self.target
        if node is None:
            node = next(self._next_node)
        ids = self.ids | ({"key": str(uuid4())} if variant.new_key else {})
        request = target.request(variant, node, ids)
        if target.send_command:
            when_connected()
            answer = self._send_by_command(variant, request, ids)
        else:
            answer = wire.exchange(request, target.timeout, hang_up_after, when_connected)
        answer = target.answer_rules.classify(answer)
        self._record(variant, answer)
        if is_logged:
            action = "`send`" if target.send_command else request.method
            if len(target.urls) > 1:
                action += f" to url {node % len(target.urls) + 1}"
            if variant != PLAIN:
                action += f", {variant}"
            has_hung_up = hang_up_after and answer.problem == TIMED_OUT
            result = "hung up before any answer" if has_hung_up else self.redact(answer)
            self.note(action, result, answer.sent_at)
        return answer

    def retry_until(
        self, is_final: Callable[[Answer], bool], seconds: float, variant: Variant = PLAIN
    ) -> Answer:
        """Resend with backoff until an answer is final or time is up, and return the last answer.

        One request is sent after the deadline, so that the service gets the whole of the time.
        """
        deadline = monotonic() + seconds
        pause = 0.05
        while not is_final(answer := self.send(variant)) and answer.sent_at < deadline:
            if answer.problem == TIMED_OUT and answer.ended_at >= deadline:
                break
            sleep(min(pause, max(deadline - monotonic(), 0)))
            pause = min(2 * pause, max(seconds / 8, 0.05))
        return answer

    def give_up(self, last: Answer) -> None:
        """Flag the operation as stuck, or raise if a rate limit or a lost connection is why."""
        is_disconnected = not last.status and last.problem != TIMED_OUT
        if last.status == 429 or is_disconnected:
            raise ProbeError(f"the last retry got {self.redact(last)}")
        self.flagged.add(Violation.STUCK)

    def ping(self, url: str) -> Answer:
        """Send an OPTIONS request, which has no effect, to see whether the server can answer."""
        request = HttpRequest("OPTIONS", self.fill(url), {}, tls=self.target.tls)
        return wire.exchange(request, self.target.timeout)

    def count_effects(self) -> int:
        """Count the effects again. Return the highest count so far, as a restart may lose some."""
        self.watched_seconds = monotonic() - self.quiet_since
        self.counter_change = self._read_counter() - self._count_at_start
        if self.target.counter and self.target.counter.step:
            self.counter_change = abs(self.counter_change)  # A balance may move either way.
        count = max(ceil(self.counter_change), self.account.effects if self.account else 0)
        self.count_fell |= count < self.effects
        if count > self.effects:
            self.effects = count
            self.note("count effects", str(count))
        return self.effects

    def await_effects(self, wanted: int, seconds: float, pause: float = 0.05) -> int:
        """Poll until there are this many effects or time is up, and return the count."""
        deadline = monotonic() + seconds
        while self.count_effects() < wanted and monotonic() < deadline:
            sleep(pause)
        return self.effects

    def _record(self, variant: Variant, answer: Answer) -> None:
        self.quiet_since = monotonic()
        if answer.is_success:
            self.promised_effects = max(self.promised_effects, 1)
        if variant.changed_body or variant.second_caller or variant.new_key:
            self.is_one_request = False
        elif answer.is_success:
            for path, value in self.target.answer_rules.identifiers(answer).items():
                if self.identifiers.setdefault(path, value) != value:
                    self.changed_identifier = path

    def _exchange(self, template: RequestTemplate) -> Answer:
        request = template.fill(self.target.placeholders, self.ids, self.target.tls)
        return wire.exchange(request, self.target.timeout)

    def _send_setup(self, number: int, setup: SetupRequest) -> None:
        answer = self._exchange(setup.template)
        if answer.status // 100 not in (2, 3):
            raise ProbeError(f"request {number} of `before` did not succeed: {self.redact(answer)}")
        for name, path in setup.save.items():
            if path.lower().startswith("headers."):
                header = answer.headers.get(path.lower().removeprefix("headers."), "")
                value = header.partition(";")[0]  # This drops a cookie's attributes.
            else:
                value = json_field(answer.body, path)
            # The answer is not shown, since it may hold a token.
            if value in (None, "") or re.search(r"[\x00-\x1f\x7f]", as_text(value)):
                raise ProbeError(f"request {number} of `before` gave no {path} on one line to save")
            self.ids[name] = value

    def _send_by_command(self, variant: Variant, request: HttpRequest, ids: Ids) -> Answer:
        """Run `send`, and treat its success as a 200 and its failure as a 500."""
        target, send = self.target, self.target.send_command
        sent_at = monotonic()
        try:
            status = 200
            if isinstance(send, Function):
                body = target.placeholders.fill_json(target.template(variant, 0).body, ids)
                output = _as_output(send({**ids, "body": body}))
            else:
                command = [target.placeholders.fill(word, ids) for word in send]
                output = wire.output_of(command, target.folder, target.timeout, request.body)
            if target.answer_rules == AnswerRules():
                # The output may be a new message ID each time, so it is read only on request.
                output = b""
        except ProbeError as error:
            status, output = 500, str(error).encode()
        ended_at = monotonic()
        return Answer(
            status, output, "", sent_at, ended_at, ended_at - sent_at, is_from_command=True
        )

    def _read_counter(self) -> Fraction:
        """Return the reading of `effects`, in units of one effect."""
        counter = self.target.counter
        if not counter:
            return Fraction(0)
        try:
            return _parse_count(self._fetch_count(counter), self.fill(counter.path), counter.step)
        except ProbeError as error:
            raise ProbeError(f"effects could not be counted: {self.redact(error)}") from None

    def _fetch_count(self, counter: EffectCounter) -> bytes:
        if isinstance(counter.command, Function):
            count = counter.command(self.ids)
            # A row may hold the count and so keep its length, and a bool cannot count to two.
            if isinstance(count, bool) or not isinstance(count, Number | str | bytes):
                raise ProbeError(
                    f"expected a number, and got a value of type {type(count).__name__}; return "
                    "len(rows) if there is a row for each effect, or take the count out of its row"
                )
            return _as_output(count)
        if counter.url is None:
            command = [self.fill(word) for word in counter.command]
            return wire.output_of(command, self.target.folder, self.target.timeout)
        answer = self._exchange(RequestTemplate("GET", counter.url, dict(counter.headers)))
        if answer.status // 100 != 2:
            redirect = "a redirect, which is not followed: " if answer.status // 100 == 3 else ""
            raise ProbeError(f"its URL gave {redirect}{answer}")
        return answer.body


def _as_output(value: object) -> bytes:
    """Return a function's result as a command would have printed it."""
    if isinstance(value, bytes):
        return value
    if isinstance(value, str):
        return value.encode()
    return json.dumps(value, default=str).encode()


def _parse_count(content: bytes, path: str, step: Fraction | None) -> Fraction:
    """Read a number of effects from a JSON list, a whole number or, given a step, a balance."""
    text = content.decode(errors="replace")
    value = json_field(content, path)
    if value is None:
        wanted = f"JSON with {path} in it" if path else "a number or a JSON list"
        raise ProbeError(f"expected {wanted}, and got: {text}")
    if isinstance(value, list):
        _refuse_grouped_rows(value)
        return len(value) / (step or Fraction(1))
    if step and re.fullmatch(NUMBER, str(value)):
        return Fraction(str(value)) / step
    if not str(value).removesuffix(".0").isdecimal():
        raise ProbeError(
            "expected a whole number or a list, to which `path` can point, or with `step` a "
            f"balance: {text}"
        )
    return Fraction(str(value))


def _refuse_grouped_rows(rows: list[object]) -> None:
    """Raise if a row has a count and no ID, as one from GROUP BY does."""
    for row in rows:
        columns = row if isinstance(row, dict) and "id" not in row else {}
        if column := next(filter(_COUNT_COLUMN.fullmatch, columns), None):
            raise ProbeError(
                f"a row has `{column}` in it and no `id`, so it may stand for several effects; "
                "give the number alone, or point `path` at it, or list each effect with its `id`"
            )
