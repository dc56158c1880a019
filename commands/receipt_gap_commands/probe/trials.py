"""A trial is one fresh operation: what was sent for it, what came back, and its effects."""

from collections.abc import Callable
from time import monotonic, sleep
from typing import NamedTuple
from uuid import uuid4

from receipt_gap_commands.probe import wire
from receipt_gap_commands.probe.counting import count_effects
from receipt_gap_commands.probe.target import Target, Variant
from receipt_gap_commands.probe.wire import Answer, Trouble

PLAIN = Variant()


class Step(NamedTuple):
    at: float
    action: str
    result: str


class Trial:
    def __init__(self, target: Target) -> None:
        self.target, self.steps = target, list[Step]()
        self.operation, self.key, self._new_key = (str(uuid4()) for _ in range(3))
        self.effects, self._at_start = 0, count_effects(target, self.fill)
        self.answers: list[Answer] = []
        self.most_effects = 1  # that are no duplicate
        self.promised = 0  # the effects that callers were told of
        self.is_stuck = self.count_fell = False

    def fill(self, template: str, new_key: bool = False) -> str:
        ids = {"operation": self.operation, "key": self._new_key if new_key else self.key}
        return self.target.environment.filled(template, ids)

    def shown(self, answer: Answer) -> str:
        return self.target.environment.shown(str(answer))

    def note(self, action: str, result: str, at: float | None = None) -> None:
        self.steps.append(Step(at or monotonic(), action, result))

    def send(
        self,
        variant: Variant = PLAIN,
        node: int | None = None,
        hang_up_after: float | None = None,
        when_connected: Callable[[], object] = bool,
    ) -> Answer:
        """Unless a node is given, each request goes to the next, as behind a load balancer."""
        target, node = self.target, len(self.answers) if node is None else node
        request = target.request(variant, node, lambda text: self.fill(text, variant.new_key))
        answer = wire.exchange(request, target.timeout, hang_up_after, when_connected)
        self.answers.append(answer)
        self.promised = max(self.promised, answer.is_success)
        where = f" to url {node % len(target.urls) + 1}" if target.urls[1:] else ""
        result = self.shown(answer)
        if hang_up_after and answer.problem == wire.TIMED_OUT:
            result = "hung up before any answer"
        action = ", ".join(filter(None, (target.method + where, str(variant))))
        self.note(action, result, answer.sent)
        return answer

    def count(self) -> int:
        """The most that have been seen, since a restart may lose some."""
        now = count_effects(self.target, self.fill) - self._at_start
        self.count_fell |= now < self.effects
        if now > self.effects:
            self.effects = now
            self.note("count effects", str(now))
        return self.effects

    def await_effects(self, wanted: int, seconds: float) -> int:
        ends = monotonic() + seconds
        while self.count() < wanted and monotonic() < ends:
            sleep(0.05)
        return self.effects

    def first(self, variant: Variant = PLAIN) -> Answer:
        """A request that has to succeed and have its effect, for what follows to mean anything."""
        if not (answer := self.send(variant)).is_success:
            which = f" ({variant})" if variant != PLAIN else ""
            raise Trouble(
                f"a request with a fresh key{which} did not succeed: {self.shown(answer)}"
            )
        self.await_effects(1, self.target.patience + self.target.settle)
        return answer

    def retry(self, is_final: Callable[[Answer], bool], seconds: float) -> Answer:
        """Until an answer is final, or one that was sent after so long is not."""
        ends, pause = monotonic() + seconds, 0.05
        while not is_final(answer := self.send()) and answer.sent < ends:
            if answer.problem == wire.TIMED_OUT and answer.ended >= ends:
                break
            sleep(min(pause, max(ends - monotonic(), 0)))
            pause = min(2 * pause, max(seconds / 8, 0.05))
        return answer

    @property
    def violations(self) -> list[str]:
        found = {
            "duplicate": self.effects > self.most_effects,
            # A second, different request was told of a success, and nothing was done for it.
            "wrong_replay": self.promised == 2 and self.effects == 1,
            "stuck": self.is_stuck,
            "lost_work": self.promised and not (self.effects or self.count_fell),
        }
        return [name for name, is_seen in found.items() if is_seen]
