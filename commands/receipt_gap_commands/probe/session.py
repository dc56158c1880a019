"""What the checks of one probe share: its trials, and what is known of the service's pace."""

from dataclasses import dataclass, field
from time import monotonic, sleep

from receipt_gap_commands.probe.target import Target, Variant
from receipt_gap_commands.probe.trials import Trial
from receipt_gap_commands.probe.wire import Answer, Trouble
from receipt_gap_workflow.text import counted


@dataclass
class Outcome:
    """Of one check."""

    trials: list[Trial] = field(default_factory=list)
    doubt: str = ""  # why it could not have failed
    needs: str = ""  # why it was skipped
    remark: str = ""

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
        self.target, self.outcome = target, Outcome()
        self._unsettled: list[tuple[Trial, Outcome]] = []
        self._settle, self.pace = target.settle, target.timeout
        self.lone = self.trial()

    def see_one_effect(self) -> None:
        """Before any check: if a lone request is not counted once, no count means anything."""
        began, answer = monotonic(), self.lone.send()
        if not answer.is_success:
            cause = self.lone.shown(answer)
            redirect = "; redirects are not followed" if answer.status // 100 == 3 else ""
            raise Trouble(f"a lone request did not succeed: {cause}{redirect}")
        if self.lone.await_effects(1, self.target.patience + self.target.settle):
            self._settle = max(self._settle, 2 * (monotonic() - began))
            self.settle()
        if self.lone.effects != 1:
            raise Trouble(
                f"a lone request had {counted(self.lone.effects, 'effect')}, and not exactly one, "
                "so nothing was checked; see that `effects` counts this {operation}'s effects"
            )
        self.time(answer)

    def time(self, first: Answer) -> Answer:
        """The pace is the quickest that a first request has been seen to succeed."""
        if first.is_success:
            self.pace = min(self.pace, first.seconds)
        return first

    def trial(self) -> Trial:
        if not self.target.effects.counts_by_operation:
            self.settle()
        trial = Trial(self.target)
        self.outcome.trials.append(trial)
        self._unsettled.append((trial, self.outcome))
        return trial

    def finished(self) -> tuple[Trial, Answer]:
        trial = self.trial()
        return trial, self.time(trial.first())

    def see_accepted(self, variant: Variant) -> None:
        """A request that is refused even alone, or is not counted, could break nothing."""
        trial = self.trial()
        trial.first(variant)
        if not trial.effects:
            trial.promised = 0
            raise Trouble(f"`effects` does not count a lone request ({variant})")

    def settle(self) -> None:
        """Wait for late effects, and count every open trial again."""
        unsettled, self._unsettled = self._unsettled, []
        if unsettled:
            sleep(self._settle)
        missing_until = monotonic() + self.target.patience
        for trial, outcome in unsettled:
            try:
                trial.await_effects(trial.promised, missing_until - monotonic())
            except Trouble as trouble:
                trial.promised, outcome.doubt = 0, str(trouble)
            if trial.count_fell:
                outcome.doubt = "the count of effects fell, so it could hide a duplicate"
