"""What `window` says of one case: the checker's verdict, and the figures that explain it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from math import inf

from receipt_gap.lab.machine import CheckedHarm
from receipt_gap.lab.search import WORST_FIRST, Verdict
from receipt_gap.lab.systems import Finding
from receipt_gap.published import window as published
from receipt_gap.published.schedule import Schedule
from receipt_gap.service.distributions import Ticks
from receipt_gap.service.receivers import Receiver
from receipt_gap.service.worst.assessment import Assessment, assess, retry_window
from receipt_gap.service.worst.bounds import Bound
from receipt_gap_workflow import lab_wording
from receipt_gap_workflow.study.phrases import time_range
from receipt_gap_workflow.study.settings import Case, PublishedCase, ServiceCase, Tick
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.text import Json, listed, table
from receipt_gap_workflow.units import time_text

MAX_SENDS_LISTED = 20
_REASONS = {
    "no-key": "it sends no key, so every retry that arrives acts again, at any retention",
    "key-changes": "its key changes, so a later attempt looks new, at any retention",
    "receiver-resets": "the receiver resets and forgets its keys, at any retention",
    "outlives-key": "retries can outlive the key, which is kept for {retention}",
    "may-queue": "retries that queue behind others can outlive the key, which is kept for "
    "{retention}",
    "separate-stores": "a retry can reach a store that has not seen its key",
    "overlap": "a retry can arrive while earlier work still runs, and the design lets both act",
    "crash": "a worker can die after its effect, and the design then lets a retry act again",
    "error": "the handler can throw, and the design then lets a retry act again",
    "slow": "work can outlast its lease, and the design then lets two workers act",
    "lost-work": "a retry can be told that the work is done, though it never is",
    "shared-key": "all jobs of an entity share a key, so a new one can be taken for a repeat",
}
_HARM_LEADS: dict[CheckedHarm, str] = {
    "duplicate": "Twice",
    "stuck": "Also, a job can be blocked for good",
    "lost_work": "Confirmed and not done",
    "stale": "Stale",
    "left_standing": "Also, it can stand after the job has failed",
}
# The harms that decide the verdict. The others are reported beside it.
DECIDING_HARMS: tuple[CheckedHarm, ...] = ("duplicate", "lost_work", "stale")
_VERBS = {"duplicate": "repeat", "lost_work": "be confirmed without", "stale": "write a stale"}
VERDICT_WORDS: dict[Verdict, str] = {
    "holds": "SAFE",
    "violated": "UNSAFE",
    "inconclusive": "UNKNOWN",
}
IS_SAFE: dict[Verdict, bool | None] = {"holds": True, "violated": False, "inconclusive": None}
# The published model has no handlers to search, and nothing that a study can leave unstated.
_NOTHING_TO_CHECK = Assessment([], [], [], {}, DECIDING_HARMS, [])


@dataclass
class Answer(ABC):
    """The worst case of one policy in one setting. Times are in ticks, and None is no limit."""

    case: Case
    tick: Tick
    assessment: Assessment

    @cached_property
    def verdict(self) -> Verdict:
        """Whether a job can be duplicated, silently lost or stale."""
        return self.assessment.verdict()

    @abstractmethod
    def reason(self, with_times: bool = True) -> str:
        """Return the reason for the verdict. Without its times, other cases can share it."""

    def lines(self) -> Iterator[str]:
        """Yield what the user needs in order to act."""
        if self.assessment.is_violated_only_by_breaks():
            yield (
                "That can happen only if a connection breaks while the work goes on. If yours "
                "never does, give each service `connection_breaks: 0` (--connection-breaks 0)."
            )
        yield from self._explanation()
        yield from lab_wording.lost_job_lines(self.assessment.loses_jobs)

    @abstractmethod
    def _explanation(self) -> Iterator[str]: ...

    @abstractmethod
    def details(self) -> Iterator[str]:
        """Yield what `--verbose` adds."""

    def as_json(self) -> Json:
        """Return this case as `--json` gives it."""
        setting, policy = self.case
        named: Json = {"setting": setting.label} if setting.label else {}
        return named | {"policy": policy.name, "safe": IS_SAFE[self.verdict]}

    def _length(self, ticks: Ticks | None, otherwise: str = "unbounded") -> str:
        if ticks is None:
            return otherwise
        return time_text(ticks, self.tick) if self.tick else f"{ticks} ticks"

    def _number(self, ticks: Ticks | None) -> float | None:
        if ticks is None:
            return None
        return float(ticks * self.tick) if self.tick else int(ticks)


@dataclass
class ReceiverAnswer(Answer):
    """The answer for a lone receiver of either model, with the limits of its safety."""

    causes: Sequence[str]
    attempts: int | None
    max_safe_attempts: int | None
    span: Ticks | None
    queueing: Ticks | None
    longest_job: Ticks | None
    retention: Ticks | None
    shortest_retention: Ticks | None  # None if no retention makes it safe
    leaves: list[tuple[int, Ticks | None, Ticks | None]]  # a send's number, earliest and latest
    threats: Sequence[str] = ()
    copies: int = 1  # how many times over second calls can make the sends

    @cached_property
    def verdict(self) -> Verdict:
        """Any cause makes it unsafe. In the published model, the causes are all that there is."""
        return "violated" if self.causes else self.assessment.verdict()

    def reason(self, with_times: bool = True) -> str:
        """Name the causes, with the retention if `with_times`."""
        if self.verdict == "inconclusive":
            return _safe_only_at_best(self.assessment.keys_to_state())
        if self.verdict == "violated":
            return "; and ".join(self._reasons(with_times))
        apart = ", apart from what is tolerated" if self.case.setting.tolerated else ""
        return f"no job can have two effects, or be confirmed with none{apart}"

    def _reasons(self, with_times: bool = True) -> list[str]:
        retention = self._length(self.retention) if with_times else "a limited time"
        return [_REASONS[cause].format(retention=retention) for cause in self.causes]

    def _explanation(self) -> Iterator[str]:
        if "key-changes" in self.causes and self.max_safe_attempts == 0:
            yield (
                "A second call (`delivers_twice`) makes a key of its own. If both calls carry the "
                "same one, such as a message's ID, the key is `per-operation`."
            )
        yield f"Most sends for one job: {_count(self.attempts)}"
        yield f"Most sends that are safe: {_count(self.max_safe_attempts)}"
        if self.copies > 1:
            yield f"Both count second calls, so they are {self.copies} times the `attempts` to set."
        queued = "" if self.queueing == 0 else f", of which queueing: {self._length(self.queueing)}"
        yield f"Longest span from first arrival to last: {self._length(self.span)}{queued}"
        yield f"Key retention: {self._length(self.retention, 'forever')}"
        if self.shortest_retention is not None:
            yield f"Shortest retention that is safe: {self._length(self.shortest_retention)}"
        else:
            yield "No finite retention makes this safe."
        if self.tick:
            yield f"Longest that a job can take: {self._length(self.longest_job)}"
        if unknowns := self.assessment.unknowns:
            caveat = f"Those figures are at best, since this is not stated: {listed(unknowns)}"
            yield f"{caveat}. It is safe at worst too." if self.verdict == "holds" else caveat
        yield from _counterexample_lines(self.assessment.findings)

    def details(self) -> Iterator[str]:
        """Yield the threats, and when each send leaves."""
        if self.threats:
            yield f"Threats that can happen here: {listed(self.threats)}"
        rows = []
        for send, earliest, latest in self.leaves:
            if earliest is None or latest is None:
                rows.append([send, "unbounded"])
            else:
                rows.append([send, time_range(earliest, latest, self.tick)])
        yield from ("", *table(["send", "leaves at"], rows, text_columns=0).splitlines())

    def as_json(self) -> Json:
        """Add the causes and the figures."""
        number = self._number
        return super().as_json() | {
            "causes": self.causes,
            "reasons": self._reasons(),
            "needs": self.assessment.keys_to_state(),
            "threats": self.threats,
            "violations": lab_wording.counterexample_words(self.assessment.findings),
            "loses_jobs": self.assessment.loses_jobs,
            "attempts": self.attempts,
            "most_sends": self.attempts,
            "max_safe_attempts": self.max_safe_attempts,
            "unit": "seconds" if self.tick else "ticks",
            "span": number(self.span),
            "queueing": number(self.queueing),
            "longest_job": number(self.longest_job),
            "retention": number(self.retention),
            "shortest_safe_retention": number(self.shortest_retention),
            "leaves": [
                {"attempt": send, "earliest": number(earliest), "latest": number(latest)}
                for send, earliest, latest in self.leaves
            ],
        }


class GraphAnswer(Answer):
    """The answer for a receiver with steps, with a verdict for each effect."""

    def reason(self, with_times: bool = True) -> str:
        """Name the effects that can be harmed. No times are part of this reason."""
        effects_with = self.assessment.effects_with
        if self.verdict == "inconclusive":
            return _safe_only_at_best(sorted(self.assessment.keys_to_state()))
        if self.verdict == "violated":
            harms = filter(effects_with, DECIDING_HARMS)
            phrases = [f"{_VERBS[harm]} {listed(effects_with(harm))}" for harm in harms]
            return f"a job can {', or '.join(phrases)}"
        reason = "no job can have any effect twice, or be confirmed without one"
        if any(service.overwrites for service in self.case.setting.services):
            reason += ", or write over a newer value"
        if self.case.setting.tolerated:
            reason += ", apart from what is tolerated"
        if standing := effects_with("left_standing"):
            reason += f". A job that fails can still leave {listed(standing)} standing"
        return reason

    def _explanation(self) -> Iterator[str]:
        assessment, findings = self.assessment, self.assessment.findings_by_effect()
        for effect in sorted(findings, key=lambda e: WORST_FIRST.index(assessment.verdict(e))):
            verdict, keys = assessment.verdict(effect), listed(_keys(findings[effect]), "or")
            yield f"{effect}: {VERDICT_WORDS[verdict].lower()} (key: {keys})"
            if verdict == "inconclusive" and self.verdict == "violated":  # or the reason says it
                yield f"  Give {lab_wording.needs_words(assessment.keys_to_state(effect))}."
            yield from (f"  {line}" for line in _counterexample_lines(findings[effect]))

    def details(self) -> Iterator[str]:
        """Yield the bounds for each service."""
        for name, sends, span in self._service_bounds():
            most = "any number" if sends is None else f"at most {sends:,}"
            yield f"Sends to {name} for one job: {most}, within {self._length(span, 'any time')}"

    def _service_bounds(self) -> Iterator[tuple[str, int | None, Ticks | None]]:
        worst = self.assessment.versions[0]
        for name, reach in worst.reaches.items():
            yield name, _finite_count(worst.most_sends[name]), _finite(reach.span)

    def as_json(self) -> Json:
        """Add the bounds for each service, and the verdict on each effect."""
        assessment = self.assessment
        return super().as_json() | {
            "needs": sorted(assessment.keys_to_state()),
            "loses_jobs": assessment.loses_jobs,
            "unit": "seconds",
            "services": {
                name: {"most_sends": sends, "span": self._number(span)}
                for name, sends, span in self._service_bounds()
            },
            "effects": [
                {
                    "effect": effect,
                    "safe": IS_SAFE[assessment.verdict(effect)],
                    "keys": _keys(findings),
                    "needs": assessment.keys_to_state(effect),
                    "violations": lab_wording.counterexample_words(findings),
                }
                for effect, findings in assessment.findings_by_effect().items()
            ],
        }


def answer_for(case: Case, tick: Tick) -> Answer:
    """Work out the worst case of one policy in one setting."""
    if not isinstance(case, ServiceCase):
        return _published_answer(case, tick)
    assessment = assess(case.setting.world, case.policy, deciding=DECIDING_HARMS)
    if case.setting.world.is_graph:
        return GraphAnswer(case, tick, assessment)
    bounds, threats, causes, max_safe_sends, shortest_retention = retry_window(assessment)
    sends = _finite_count(bounds.sends)
    return ReceiverAnswer(
        case,
        tick,
        assessment,
        causes=causes,
        attempts=sends,
        max_safe_attempts=_finite_count(max_safe_sends),
        span=_finite(bounds.span),
        queueing=_finite(bounds.queueing),
        longest_job=_finite(bounds.longest_job),
        retention=case.setting.world.retention,
        shortest_retention=_finite(shortest_retention),
        leaves=_leaves(sends, lambda send, late: _finite(bounds.leaves(send, late))),
        threats=threats,
        copies=bounds.copies,
    )


def _published_answer(case: PublishedCase, tick: Tick) -> Answer:
    world, policy = case.setting.world, case.policy
    window = published.assess(world, policy)
    schedule = Schedule(world, replace(policy, attempts=window.attempts or MAX_SENDS_LISTED))
    return ReceiverAnswer(
        case,
        tick,
        _NOTHING_TO_CHECK,
        causes=window.causes,
        attempts=window.attempts,
        max_safe_attempts=window.max_safe_attempts,
        span=window.span,
        queueing=window.queueing,
        longest_job=None,
        retention=world.retention or None,
        shortest_retention=window.shortest_retention,
        leaves=_leaves(
            window.attempts, lambda n, late: schedule.latest(n) if late else schedule.earliest(n)
        ),
    )


def _leaves(
    sends: int | None, leaves: Callable[[int, bool], Ticks | None]
) -> list[tuple[int, Ticks | None, Ticks | None]]:
    """Return the earliest and latest times of the first sends, and of the last."""
    shown = list(range(min(MAX_SENDS_LISTED if sends is None else sends, MAX_SENDS_LISTED)))
    if sends and sends > MAX_SENDS_LISTED:
        shown.append(sends - 1)
    return [(send + 1, leaves(send, False), leaves(send, True)) for send in shown]


def _finite(bound: Bound) -> Fraction | None:
    return None if bound == inf else Fraction(bound)


def _finite_count(bound: Bound) -> int | None:
    return None if bound == inf else int(bound)


def _safe_only_at_best(needs: Iterable[str]) -> str:
    return f"it is safe only at best. Give {lab_wording.needs_words(needs)}"


def _keys(findings: Iterable[Finding]) -> list[str]:
    return list(dict.fromkeys(map(lab_wording.key_words, findings)))


def _counterexample_lines(findings: Iterable[Finding]) -> Iterator[str]:
    """Yield a line for each harm, with the steps that lead to it."""
    counterexamples = lab_wording.counterexample_words(findings)
    for harm in sorted(counterexamples, key=lambda harm: harm not in DECIDING_HARMS):
        steps, place = [], ""
        for step in counterexamples[harm]:
            # A step that happens where the last one did need not say where.
            steps.append(step.removeprefix(place))
            place = f"{step.partition(', ')[0]}, "
        yield f"{_HARM_LEADS[harm]}: {'; '.join(steps)}"


def _count(sends: int | None) -> str:
    return "any number" if sends is None else f"{sends:,}"


def assumptions(study: Study) -> Iterator[str]:
    """Yield what every verdict on this study assumes."""
    yield "Any request or answer may be lost, and every wait may be its longest."
    yield "A key's life starts when its work is done, and repeats do not extend it."
    receivers = [next(iter(setting.services), Receiver()) for setting in study.settings]
    if not all(receiver.design or receiver.steps for receiver in receivers):
        yield "With no design given, the receiver records a key and causes its effect in one step."
    if study.settings[0].services:
        yield "Any error or crash may happen, unless it is stated as 0 (or left out of --against)."
        yield "A connection may break in mid-work, unless `connection_breaks` is stated as 0."
    if any(
        receiver.design and not (receiver.processing or receiver.steps) for receiver in receivers
    ):
        yield "No `processing` (--processing) was given, so the work may take any time."
    if any(service.overwrites for setting in study.settings for service in setting.services):
        yield "An `if-newer` write checks and writes in one step, and only these jobs write."
    yield "The client never pauses or restarts, and only a stated `rate_limit` sends Retry-After."
