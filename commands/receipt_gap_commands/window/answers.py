"""What `window` says of one policy and a lone receiver, in either model."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from math import inf

from receipt_gap.lab.machine import CheckedHarm
from receipt_gap.published import window as published
from receipt_gap.published.schedule import Schedule
from receipt_gap.service.distributions import Ticks
from receipt_gap.service.receivers import Receiver
from receipt_gap.service.worst.assessment import assess, is_unsafe_only_by_breaks, retry_window
from receipt_gap.service.worst.bounds import Bound
from receipt_gap_workflow import lab_wording
from receipt_gap_workflow.study.analyses import analysis_of
from receipt_gap_workflow.study.phrases import time_range
from receipt_gap_workflow.study.service import words as service_words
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
VERDICT_WORDS = {True: "SAFE", False: "UNSAFE", None: "UNKNOWN"}
WORST_FIRST = (False, None, True)


def worst_of(verdicts: Collection[bool | None]) -> bool | None:
    """Combine verdicts, where False is unsafe, None is unknown and True is safe."""
    if False in verdicts:
        return False
    return None if None in verdicts else True


def counterexample_lines(counterexamples: dict[CheckedHarm, list[str]]) -> Iterator[str]:
    """Yield a line for each harm, with the steps that lead to it."""
    for harm in sorted(counterexamples, key=lambda harm: harm not in DECIDING_HARMS):
        steps, place = [], ""
        for step in counterexamples[harm]:
            # A step that happens where the last one did need not say where.
            steps.append(step.removeprefix(place))
            place = f"{step.partition(', ')[0]}, "
        yield f"{_HARM_LEADS[harm]}: {'; '.join(steps)}"


def break_lines(case: ServiceCase) -> Iterator[str]:
    """Yield advice for an unsafe case, if only a connection's breaking makes it so."""
    if is_unsafe_only_by_breaks(case.setting.world, case.policy, DECIDING_HARMS):
        yield (
            "That can happen only if a connection breaks while the work goes on. If yours never "
            "does, give each service `connection_breaks: 0` (--connection-breaks 0)."
        )


@dataclass
class Answer:
    """The worst case of one policy in one setting. Times are in ticks, and None is no limit."""

    case: Case
    description: str
    tick: Tick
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
    counterexamples: dict[CheckedHarm, list[str]] = field(default_factory=dict)
    unknowns: list[str] = field(default_factory=list)
    needs: list[str] = field(default_factory=list)
    loses_jobs: list[str] = field(default_factory=list)
    copies: int = 1  # how many times over second calls can make the sends
    advice_on_breaks: Callable[[], Iterable[str]] = tuple  # it takes a search of its own

    @property
    def safe(self) -> bool | None:
        """Whether no job can be duplicated or silently lost. None rests on an unknown."""
        return None if self.needs else not self.causes

    def reason(self, with_times: bool = True) -> str:
        """Return the reason for the verdict. Without its times, other cases can share it."""
        if self.needs:
            return f"it is safe only at best. Give {lab_wording.needs_words(self.needs)}"
        if self.causes:
            return "; and ".join(self._reasons(with_times))
        apart = ", apart from what is tolerated" if self.case.setting.tolerated else ""
        return f"no job can have two effects, or be confirmed with none{apart}"

    def length(self, ticks: Ticks | None, otherwise: str = "unbounded") -> str:
        """Return a time in words, or `otherwise` for no limit."""
        if ticks is None:
            return otherwise
        return time_text(ticks, self.tick) if self.tick else f"{ticks} ticks"

    def _reasons(self, with_times: bool = True) -> list[str]:
        retention = self.length(self.retention) if with_times else "a limited time"
        return [_REASONS[cause].format(retention=retention) for cause in self.causes]

    def lines(self) -> Iterator[str]:
        """Yield what the user needs in order to act: the limits of safety, and counterexamples."""
        if self.safe is False:
            yield from self.advice_on_breaks()
        if "key-changes" in self.causes and self.max_safe_attempts == 0:
            yield (
                "A second call (`delivers_twice`) makes a key of its own. If both calls carry the "
                "same one, such as a message's ID, the key is `per-operation`."
            )
        yield f"Most sends for one job: {_count(self.attempts)}"
        yield f"Most sends that are safe: {_count(self.max_safe_attempts)}"
        if self.copies > 1:
            yield f"Both count second calls, so they are {self.copies} times the `attempts` to set."
        queueing = f", of which queueing: {self.length(self.queueing)}" * (self.queueing != 0)
        yield f"Longest span from first arrival to last: {self.length(self.span)}{queueing}"
        yield f"Key retention: {self.length(self.retention, 'forever')}"
        if self.shortest_retention is not None:
            yield f"Shortest retention that is safe: {self.length(self.shortest_retention)}"
        else:
            yield "No finite retention makes this safe."
        if self.tick:
            yield f"Longest that a job can take: {self.length(self.longest_job)}"
        if self.unknowns:
            caveat = f"Those figures are at best, since this is not stated: {listed(self.unknowns)}"
            yield f"{caveat}. It is safe at worst too." if self.safe else caveat
        yield from counterexample_lines(self.counterexamples)
        yield from lab_wording.lost_job_lines(self.loses_jobs)

    def details(self) -> Iterator[str]:
        """Yield what `--verbose` adds: the threats, and when each send leaves."""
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
        """Return this case as `--json` gives it."""

        def number(ticks: Ticks | None) -> float | None:
            if ticks is None:
                return None
            return float(ticks * self.tick) if self.tick else int(ticks)

        setting, policy = self.case
        return ({"setting": setting.label} if setting.label else {}) | {
            "policy": policy.name,
            "safe": self.safe,
            "causes": self.causes,
            "reasons": self._reasons(),
            "needs": self.needs,
            "threats": self.threats,
            "violations": self.counterexamples,
            "loses_jobs": self.loses_jobs,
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


def _leaves(
    sends: int | None, leaves: Callable[[int, bool], Ticks | None]
) -> list[tuple[int, Ticks | None, Ticks | None]]:
    """Return the earliest and latest times of the first sends, and of the last."""
    shown = list(range(min(MAX_SENDS_LISTED if sends is None else sends, MAX_SENDS_LISTED)))
    if sends and sends > MAX_SENDS_LISTED:
        shown.append(sends - 1)
    return [(send + 1, leaves(send, False), leaves(send, True)) for send in shown]


def finite(bound: Bound) -> Fraction | None:
    """Return a bound, or None if it is infinite."""
    return None if bound == inf else Fraction(bound)


def finite_count(bound: Bound) -> int | None:
    """Return a bound on a count, or None if it is infinite."""
    return None if bound == inf else int(bound)


def service_answer(case: ServiceCase, tick: Tick) -> Answer:
    """Work out the worst case of a policy whose receiver has no steps."""
    world, stack = case.setting.world, case.policy
    assessment = assess(world, stack, deciding=DECIDING_HARMS)
    worst, threats, causes, max_safe_sends, shortest_retention = retry_window(assessment)
    return Answer(
        case=case,
        description=service_words.policy_text(stack, tick),
        tick=tick,
        causes=causes,
        attempts=finite_count(worst.sends),
        max_safe_attempts=finite_count(max_safe_sends),
        span=finite(worst.span),
        queueing=finite(worst.queueing),
        longest_job=finite(worst.longest_job),
        retention=world.retention,
        shortest_retention=finite(shortest_retention),
        leaves=_leaves(
            finite_count(worst.sends), lambda send, late: finite(worst.leaves(send, late))
        ),
        threats=threats,
        copies=worst.copies,
        advice_on_breaks=lambda: break_lines(case),
        unknowns=assessment.unknowns,
        needs=assessment.needs_of(assessment.findings[0].effect),
        loses_jobs=assessment.versions[0].layers_that_lose_jobs(),
        counterexamples=lab_wording.counterexample_words(assessment.findings),
    )


def published_answer(case: PublishedCase, tick: Tick) -> Answer:
    """Work out the worst case of a policy of the published model."""
    world, policy = case.setting.world, case.policy
    window = published.assess(world, policy)
    schedule = Schedule(world, replace(policy, attempts=window.attempts or MAX_SENDS_LISTED))
    return Answer(
        case=case,
        description=analysis_of(case).policy_text(tick),
        tick=tick,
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
