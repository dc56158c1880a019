"""A trial is one fresh operation: what was sent for it, what came back, and its effects."""

import re
from collections.abc import Callable
from fractions import Fraction
from itertools import count
from math import ceil
from secrets import randbelow
from time import monotonic, sleep
from typing import Any, NamedTuple
from uuid import uuid4

from receipt_gap_commands.probe import answers, wire
from receipt_gap_commands.probe.answers import TIMED_OUT, Answer
from receipt_gap_commands.probe.counting import read_count
from receipt_gap_commands.probe.environment import Ids
from receipt_gap_commands.probe.target import PLAIN, Before, Target, Variant
from receipt_gap_commands.probe.wire import Request, Trouble


class Step(NamedTuple):
    at: float
    action: str
    result: str


def fresh_ids() -> dict[str, Any]:
    """The number fits a column of 32 bits."""
    return {"operation": str(uuid4()), "key": str(uuid4()), "number": 10**9 + randbelow(10**9)}


class Trial:
    def __init__(self, target: Target, ids: Ids) -> None:
        self.target, self.ids, self.steps = target, dict(ids), list[Step]()
        for number, step in enumerate(target.before, start=1):
            self._prepare(number, step)
        marks = [str(ids["operation"]), str(ids["number"])]
        self.account = target.provider.open_account(marks) if target.provider else None
        self._at_start, self._nodes = read_count(target, self.ids), count()
        self.effects, self.moved = 0, Fraction(0)
        self.most_effects: float = 1  # that are no duplicate
        self.promised = 0  # the effects that callers were told of
        self.found, self.count_fell = set[str](), False  # violations that no count shows
        self.names: dict[str, Any] = {}
        self.renamed = ""  # the field in which two successes differ
        self.is_one_request = True  # and so should reach a provider under one key
        self.last_sent = monotonic()

    def _prepare(self, number: int, step: Before) -> None:
        target = self.target
        request = step.request.filled(target.environment, self.ids, target.trust)
        answer = wire.exchange(request, target.timeout)
        if answer.status // 100 not in (2, 3):
            raise Trouble(f"request {number} of `before` did not succeed: {self.shown(answer)}")
        for name, path in step.save.items():
            value = answers.field(answer.body, path)
            if path.lower().startswith("headers."):
                value = answer.headers.get(path.lower().removeprefix("headers."))
                value = value and value.partition(";")[0]  # a cookie, without its attributes
            # The answer is not shown, since it may hold a token.
            if value in (None, "") or re.search(r"[\x00-\x1f\x7f]", answers.as_text(value)):
                raise Trouble(f"request {number} of `before` gave no {path} on one line to save")
            self.ids[name] = value

    def fill(self, template: str) -> str:
        return self.target.environment.filled(template, self.ids)

    def shown(self, answer: Answer) -> str:
        return self.target.environment.shown(str(answer), self.ids)

    def note(self, action: str, result: str, at: float | None = None) -> None:
        self.steps.append(Step(at or monotonic(), action, result))

    def send(
        self,
        variant: Variant = PLAIN,
        node: int | None = None,
        hang_up_after: float | None = None,
        when_connected: Callable[[], object] = bool,
        is_noted: bool = True,
    ) -> Answer:
        """Unless a node is given, each request goes to the next, as behind a load balancer."""
        target, node = self.target, next(self._nodes) if node is None else node
        ids = self.ids | ({"key": str(uuid4())} if variant.new_key else {})
        request = target.request(variant, node, ids)
        if target.send:
            when_connected()
            answer = self._run_command(request, ids)
        else:
            answer = wire.exchange(request, target.timeout, hang_up_after, when_connected)
        answer, self.last_sent = target.meanings.judged(answer), monotonic()
        self.promised = max(self.promised, answer.is_success)
        if variant._replace(fails="") != PLAIN:
            self.is_one_request = False
        elif answer.is_success:
            for path, value in target.meanings.names(answer).items():
                if self.names.setdefault(path, value) != value:
                    self.renamed = path
        if is_noted:
            where = f" to url {node % len(target.urls) + 1}" if target.urls[1:] else ""
            did = "the command" if target.send else request.method + where
            has_left = hang_up_after and answer.problem == TIMED_OUT
            result = "hung up before any answer" if has_left else self.shown(answer)
            self.note(", ".join(filter(None, (did, str(variant)))), result, answer.sent)
        return answer

    def _run_command(self, request: Request, ids: Ids) -> Answer:
        """Its output may be a message's own ID, so is read only if the file says how."""
        target, sent, status = self.target, monotonic(), 200
        command = [target.environment.filled(word, ids) for word in target.send]
        try:
            output = wire.output_of(command, target.folder, target.timeout, request.body)
        except Trouble as trouble:
            status, output = 500, str(trouble).encode()
        is_read = status == 500 or target.meanings != answers.Meanings()
        ended = monotonic()
        return Answer(status, output if is_read else b"", "", sent, ended, ended - sent)

    def knock(self, url: str) -> Answer:
        """A request that has no effect, to see whether the server is free to answer."""
        request = Request("OPTIONS", self.fill(url), {}, trust=self.target.trust)
        return wire.exchange(request, self.target.timeout)

    def count(self) -> int:
        """The most that have been seen, since a restart may lose some."""
        self.moved = read_count(self.target, self.ids) - self._at_start
        if self.target.effects and self.target.effects.step:
            self.moved = abs(self.moved)  # a balance may go either way
        now = max(ceil(self.moved), self.account.effects if self.account else 0)
        self.count_fell |= now < self.effects
        if now > self.effects:
            self.effects = now
            self.note("count effects", str(now))
        return self.effects

    def await_effects(self, wanted: int, seconds: float, pause: float = 0.05) -> int:
        ends = monotonic() + seconds
        while self.count() < wanted and monotonic() < ends:
            sleep(pause)
        return self.effects

    def retry(
        self, is_final: Callable[[Answer], bool], seconds: float, variant: Variant = PLAIN
    ) -> Answer:
        """Until an answer is final, or one that was sent after so long is not."""
        ends, pause = monotonic() + seconds, 0.05
        while not is_final(answer := self.send(variant)) and answer.sent < ends:
            if answer.problem == TIMED_OUT and answer.ended >= ends:
                break
            sleep(min(pause, max(ends - monotonic(), 0)))
            pause = min(2 * pause, max(seconds / 8, 0.05))
        return answer

    def gives_up(self, last: Answer) -> None:
        """For a retry that never succeeded."""
        if last.status == 429 or not (last.status or last.problem == TIMED_OUT):
            raise Trouble(f"the last retry got {self.shown(last)}")
        self.found.add("stuck")

    @property
    def violations(self) -> list[str]:
        is_doubled = self.effects > self.most_effects
        # A second, different request was told of a success, and nothing was done for it.
        is_misled = self.promised == 2 and self.effects == 1
        is_lost = self.promised and not (self.effects or self.count_fell)
        seen = {
            "duplicate": is_doubled,
            "wrong_replay": is_misled or (self.renamed and not is_doubled),
            "stuck": False,
            "no_replay": False,
            "lost_work": is_lost and "wrong_replay" not in self.found,
        }
        return [name for name, is_seen in seen.items() if is_seen or name in self.found]
