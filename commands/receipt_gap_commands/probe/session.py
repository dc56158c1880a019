"""What the checks of one probe share: its trials, and what is known of the service."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from threading import Event
from time import monotonic, sleep

from receipt_gap_commands.probe.answers import Answer
from receipt_gap_commands.probe.environment import Ids
from receipt_gap_commands.probe.target import PLAIN, Target, Variant
from receipt_gap_commands.probe.trials import Trial, fresh_ids
from receipt_gap_commands.probe.wire import Trouble

LEAST_WORK = 0.005  # seconds; nothing can be aimed at the middle of a quicker request
TOO_QUICK = "make the test build's handler take 100 ms or so"
QUOTES = """if it wants its key in quotes, as the IETF's draft does, add key_format: '"{key}"'"""


@dataclass
class Outcome:
    """Of one check."""

    trials: list[Trial] = field(default_factory=list)
    doubt: str = ""  # why it could not have failed
    needs: str = ""  # why it was skipped
    remark: str = ""
    named: str = ""  # a fault that no design of the lab's has
    advice: str = ""  # and what to do about it

    @property
    def violations(self) -> list[str]:
        return list(dict.fromkeys(name for trial in self.trials for name in trial.violations))

    @property
    def verdict(self) -> str:
        if self.needs:
            return "skipped"
        return "violated" if self.violations else "inconclusive" if self.doubt else "holds"


class Session:
    def __init__(self, target: Target) -> None:
        """If a lone request is not counted once, no count means anything, so that comes first."""
        self.target, self.outcome = target, Outcome()
        self._watched: list[tuple[Trial, Outcome]] = []
        self._settle, self.pace, self.patience = target.settle, target.timeout, target.patience
        self.counts_by_operation = True
        self.has_effect_outlived_error, self.watched_seconds = False, 0.0
        self.lone = self.trial()
        self.usual = self.time(self._send_lone())
        self.patience += self.usual.seconds  # a claim is rightly held while the work runs
        self.acts_later = self.usual.status == 202 or not self.lone.count()
        if self.lone.await_effects(1, self.patience + target.settle):
            self._settle = max(self._settle, 2 * (monotonic() - self.usual.ended))
            self.settle()
        self._see_one_effect()
        account, effects = self.lone.account, target.effects
        self.counts_by_operation = (not effects or effects.counts_by_operation) and (
            not account or all(map(account.is_named_by, account.calls))
        )

    def _send_lone(self) -> Answer:
        if not (answer := self.lone.send()).is_success:
            hint = "; redirects are not followed" if answer.status // 100 == 3 else ""
            if answer.status in (400, 422) and self.target.may_want_quotes:
                hint = f"; {QUOTES}"
            raise Trouble(f"a lone request did not succeed: {self.lone.shown(answer)}{hint}")
        if absent := [path for path, value in self.lone.names.items() if value is None]:
            raise Trouble(f"`same` names {absent[0]}, which is not in {self.lone.shown(answer)}")
        return answer

    def _see_one_effect(self) -> None:
        lone, provider = self.lone, self.target.provider
        if provider and lone.account and not lone.account.effects:
            others = self.target.environment.shown(", ".join(sorted(provider.others)))
            raise Trouble(
                f"a lone request brought the provider no {provider.stand_in.effect or 'effect'}, "
                f"so nothing was checked; it was asked for {others or 'nothing'}"
            )
        if lone.effects != 1 or (self.target.effects and lone.moved != 1):
            seen = lone.moved if self.target.effects and lone.moved != 1 else lone.effects
            raise Trouble(
                f"a lone request had {float(seen):g} effects, and not exactly one, so nothing was "
                "checked; see that `effects` counts this {operation}'s effects, or has its `step`"
            )

    def time(self, first: Answer) -> Answer:
        """The pace is the quickest that a first request has been seen to succeed."""
        if first.is_success:
            self.pace = min(self.pace, first.seconds)
        return first

    def trial(self, ids: Ids | None = None, is_judged: bool = True) -> Trial:
        if not self.counts_by_operation:
            self.settle()
            self._watched.clear()
        trial, outcome = Trial(self.target, ids or fresh_ids()), self.outcome
        self._watched.append((trial, outcome if is_judged else Outcome()))
        outcome.trials += [trial] if is_judged else []
        return trial

    def finished(self, variant: Variant = PLAIN, is_judged: bool = True) -> tuple[Trial, Answer]:
        """A request that has to succeed and have its effect, for what follows to mean anything."""
        trial = self.trial(is_judged=is_judged)
        if not (answer := trial.send(variant)).is_success:
            which = f" ({variant})" if variant != PLAIN else ""
            raise Trouble(
                f"a request with a fresh key{which} did not succeed: {trial.shown(answer)}"
            )
        trial.await_effects(1, self.patience + self.target.settle)
        return trial, self.time(answer)

    def is_a_result(self, answer: Answer) -> bool:
        """A replay may come as a 409, and the first answer may not be there to compare it with."""
        return answer.is_success or (answer.status == 409 and answer.is_shaped_like(self.usual))

    def settle(self, seconds: float = 0) -> None:
        """Wait for late effects, and count every operation again."""
        if not self._watched:
            return
        last = max(trial.last_sent for trial, _ in self._watched)
        sleep(max(last + max(self._settle, seconds) - monotonic(), 0))
        self.watched_seconds = monotonic() - last
        for trial, outcome in self._watched:
            try:
                trial.await_effects(trial.promised, last + self.patience - monotonic())
            except Trouble as trouble:
                trial.promised, outcome.doubt = min(trial.promised, trial.effects), str(trouble)
            if trial.count_fell:
                outcome.doubt = "the count of effects fell, so it could hide a duplicate"

    def watch(self) -> None:
        self.settle(self.target.patience + self._settle)


def under_way(thread: ThreadPoolExecutor, trial: Trial) -> Future[Answer]:
    leaving = Event()
    call = thread.submit(trial.send, when_connected=leaving.set)
    call.add_done_callback(lambda _: leaving.set())
    leaving.wait()
    return call
