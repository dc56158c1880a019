"""The state that the checks of one probe share, and what they have shown."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from threading import Event
from time import monotonic, sleep

from receipt_gap_commands.probe.answers import Answer
from receipt_gap_commands.probe.placeholders import Ids
from receipt_gap_commands.probe.provider import OperationAccount
from receipt_gap_commands.probe.target import PLAIN, Target, Variant
from receipt_gap_commands.probe.trials import Trial, fresh_ids
from receipt_gap_commands.probe.verdicts import CheckName, Diagnosis, Verdict, Violation
from receipt_gap_commands.probe.wire import ProbeError

MIN_WORK_SECONDS = 0.005  # Nothing can be aimed at the middle of a quicker request.
SLOW_DOWN_HINT = "make the test build's handler take 100 ms or so"
QUOTED_KEY_HINT = (
    """if it wants its key in quotes, as the IETF's draft does, add key_format: '"{key}"'"""
)


@dataclass
class CheckResult:
    """The trials of one check, and what they show. A late effect can still change the verdict."""

    trials: list[Trial] = field(default_factory=list)
    unmet_need: str = ""  # This says why the check was skipped.
    doubt: str = ""  # This says why the check could not have shown a fault.
    caveat: str = ""  # This says what a verdict of "holds" rests on, or leaves out.
    diagnosis: Diagnosis | None = None

    @property
    def witnesses(self) -> dict[Violation, Trial]:
        """The first trial that showed each violation, in the order of the trials."""
        witnesses: dict[Violation, Trial] = {}
        for trial in self.trials:
            for violation in trial.violations:
                witnesses.setdefault(violation, trial)
        return witnesses

    @property
    def violations(self) -> list[Violation]:
        """Each violation that any trial showed."""
        return list(self.witnesses)

    @property
    def evidence(self) -> list[Trial]:
        """The witnesses, with each trial listed once."""
        return list(dict.fromkeys(self.witnesses.values()))

    @property
    def verdict(self) -> Verdict:
        """The check's verdict. A violation stands even if the check could not finish."""
        if self.unmet_need:
            return Verdict.SKIPPED
        if self.violations:
            return Verdict.VIOLATED
        return Verdict.INCONCLUSIVE if self.doubt else Verdict.HOLDS


class ProbeSession:
    """One run of the probe, which starts trials for the checks and watches them for late effects.

    Creating a session sends a lone request as a baseline. It raises ProbeError unless that has
    exactly one effect, because no later count would then mean anything.
    """

    def __init__(self, target: Target, checks: dict[CheckName, CheckResult]) -> None:
        self.target = target
        self.checks = checks
        self.result = CheckResult()  # This belongs to the check that is running.
        self.work_seconds = target.timeout  # It falls to the time of the quickest first request.
        self.counts_by_operation = True
        self.effect_outlived_error = False  # If one did, errors do not roll effects back.
        self.watched_seconds = 0.0  # The last operation was watched this long for late effects.
        self._watched: list[tuple[Trial, CheckResult]] = []
        self._settle_seconds = target.settle

        self.baseline = self.new_trial()
        self.baseline_answer = self._send_baseline()
        # A service rightly holds its claim while the work runs, so patience starts after that.
        self.patience = target.patience + self.baseline_answer.service_seconds
        self.had_effect_when_answered = self.baseline.count_effects() > 0
        # An asynchronous service does the work after its answer, as a queue's worker does.
        self.is_asynchronous = (
            self.baseline_answer.status == 202 or not self.had_effect_when_answered
        )
        if self.baseline.await_effects(1, self.patience + target.settle):
            effect_lag = monotonic() - self.baseline_answer.ended_at
            self._settle_seconds = max(target.settle, 2 * effect_lag)
            self.settle()
        self._require_one_effect()
        if target.counter and not target.counter.counts_by_operation:
            self.counts_by_operation = False
        account = self.baseline.account
        if account and not all(account.is_named_by(call) for call in account.calls):
            self.counts_by_operation = False

    @property
    def provider_accounts(self) -> list[OperationAccount]:
        """The provider's accounts of the operations that should have reached it under one key."""
        trials = [self.baseline]
        for result in self.checks.values():
            trials += result.trials
        return [trial.account for trial in trials if trial.account and trial.is_one_request]

    def _send_baseline(self) -> Answer:
        trial = self.baseline
        answer = trial.send()
        if not answer.is_success:
            hint = "; redirects are not followed" if answer.status // 100 == 3 else ""
            if answer.status in (400, 422) and self.target.may_want_quoted_key:
                hint = f"; {QUOTED_KEY_HINT}"
            raise ProbeError(f"a lone request did not succeed: {trial.redact(answer)}{hint}")
        for path, value in trial.identifiers.items():
            if value is None:
                raise ProbeError(f"`same` names {path}, which is not in {trial.redact(answer)}")
        self.record_work_time(answer)
        return answer

    def _require_one_effect(self) -> None:
        trial, provider = self.baseline, self.target.provider
        if provider and trial.account and not trial.account.effects:
            others = self.target.placeholders.redact(", ".join(sorted(provider.other_requests)))
            raise ProbeError(
                f"a lone request brought the provider no {provider.stand_in.effect or 'effect'}, "
                f"so nothing was checked; it was asked for {others or 'nothing'}"
            )
        is_counter_wrong = self.target.counter and trial.counter_change != 1
        count = trial.counter_change if is_counter_wrong else trial.effects
        if count != 1:
            raise ProbeError(
                f"a lone request had {float(count):g} effects, and not exactly one, so nothing was "
                "checked; see that `effects` gives the number of this {operation}'s effects (a "
                "list counts as its length), or has its `step`"
            )

    def record_work_time(self, first: Answer) -> None:
        """Lower `work_seconds` if this first request of an operation succeeded more quickly."""
        if first.is_success:
            self.work_seconds = min(self.work_seconds, first.service_seconds)

    def new_trial(self, ids: Ids | None = None, is_judged: bool = True) -> Trial:
        """Start a trial. If it is judged, it counts towards the running check's verdict."""
        if not self.counts_by_operation:
            # Effects cannot be told apart, so the last operation must be over before this starts.
            self.settle()
            self._watched.clear()
        trial = Trial(self.target, ids or fresh_ids())
        result = self.result if is_judged else CheckResult()
        result.trials.append(trial)
        self._watched.append((trial, result))
        return trial

    def finished_trial(
        self, variant: Variant = PLAIN, is_judged: bool = True
    ) -> tuple[Trial, Answer]:
        """Start a trial, send its first request, and wait for the effect. Raise if it fails."""
        trial = self.new_trial(is_judged=is_judged)
        answer = trial.send(variant)
        if not answer.is_success:
            which = f" ({variant})" if variant != PLAIN else ""
            raise ProbeError(
                f"a request with a fresh key{which} did not succeed: {trial.redact(answer)}"
            )
        trial.await_effects(1, self.patience + self.target.settle)
        self.record_work_time(answer)
        return trial, answer

    def confirms_work(self, answer: Answer) -> bool:
        """Return whether an answer tells the caller that the work is done.

        A replay may come as a 409. The first answer may be lost, so the baseline's stands in.
        """
        if answer.is_success:
            return True
        return answer.status == 409 and answer.is_shaped_like(self.baseline_answer)

    def settle(self, extra_seconds: float = 0) -> None:
        """Wait for late effects, and then count every watched operation again."""
        if not self._watched:
            return
        quiet_since = max(trial.quiet_since for trial, _ in self._watched)
        sleep(max(quiet_since + self._settle_seconds + extra_seconds - monotonic(), 0))
        self.watched_seconds = monotonic() - quiet_since
        deadline = quiet_since + self.patience
        for trial, result in self._watched:
            try:
                trial.await_effects(trial.promised_effects, deadline - monotonic())
            except ProbeError as error:
                # An effect that cannot be counted must not be reported as lost.
                trial.promised_effects = min(trial.promised_effects, trial.effects)
                result.doubt = str(error)
            if trial.count_fell:
                result.doubt = "the count of effects fell, so it could hide a duplicate"


def send_in_background(executor: ThreadPoolExecutor, trial: Trial) -> Future[Answer]:
    """Send a trial's request in another thread, and return once it has connected or failed."""
    has_started = Event()
    pending = executor.submit(trial.send, when_connected=has_started.set)
    pending.add_done_callback(lambda _: has_started.set())
    has_started.wait()
    return pending
