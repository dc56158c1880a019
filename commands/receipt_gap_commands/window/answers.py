"""What `window` says of one policy in one setting, for either model."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from fractions import Fraction
from math import inf
from typing import Any

from receipt_gap.model import Policy, World
from receipt_gap.published import window as published
from receipt_gap.published.schedule import Schedule
from receipt_gap.service.distributions import Ticks
from receipt_gap.service.graph import graph_of
from receipt_gap.service.receivers import Receiver
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld
from receipt_gap.service.worst import window as service
from receipt_gap.service.worst.bounds import Bound
from receipt_gap_workflow.study.descriptions import policy_text
from receipt_gap_workflow.study.phrases import time_range
from receipt_gap_workflow.study.settings import ServiceSetting, Setting, Tick
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.text import Json, listed, table
from receipt_gap_workflow.units import time_text

MAX_SENDS_LISTED = 20
_REASONS = {
    "no-key": "it sends no key, so every retry that arrives acts again, at any retention",
    "key-changes": "its key changes, so a later attempt looks new, at any retention",
    "receiver-resets": "the receiver resets and forgets its keys, at any retention",
    "outlives-key": "retries can outlive the key, which is kept for {retention}",
    "may-queue": "one job's retries fit in {retention}, but may not if they queue behind others",
    "separate-stores": "a retry can reach a store that has not seen its key",
    "overlap": "a retry can arrive while earlier work still runs, and the design lets both act",
    "crash": "a worker can die after its effect, and the design then lets a retry act again",
    "error": "the handler can throw, and the design then lets a retry act again",
    "slow": "work can outlast its lease, and the design then lets two workers act",
}
_NEEDS = {
    "key": "the `key` (--key) that your code keeps around {of}, which sends none itself",
    "queue_wait": "the longest `queue_wait` (--queue-wait) in {of}'s queue",
    "connect_timeout": "{of}'s `connect_timeout` (--connect-timeout)",
    "attempts": "{of}'s `attempts` (--attempts), since its preset's number is only a guess",
    "backoff": "{of}'s `backoff` (--backoff), since its preset's waits are only a guess",
    "queue": "{of} a `max_wait`, or a limit on a FIFO `queue`, since a retry may wait any time",
    "deadline": "{of}'s `deadline` (--deadline), which the config's missing listener decides",
    "processing": "{of}'s `design` and `processing` (--design, --processing), or a `deadline`, "
    "since a failure can come at any time while nothing ends an attempt",
    "max": "a `max` for the file of {of}, since a request can be slower than every sample",
}
OTHER_HARMS = {
    "stuck": "a job can be blocked for good",
    "lost_work": "a job can be confirmed and never done",
}


VERDICT_WORDS = {True: "SAFE", False: "UNSAFE", None: "UNKNOWN"}


def worst_of(verdicts: Collection[bool | None]) -> bool | None:
    return False if False in verdicts else None if None in verdicts else True


def asked_for(needs: list[str]) -> str:
    parts = (name.rpartition(".") for name in needs)
    return "; and ".join(_NEEDS[key].format(of=of) for of, _, key in parts)


def layers_that_lose_jobs(world: ServiceWorld, stack: Stack) -> list[str]:
    """The names of those that lose a job when its worker dies, unless crashes are ruled out."""
    names = (
        link.stack.layers[-1].name
        for link in graph_of(world).links(stack)
        if link.stack.layers[-1].loses_crashed_jobs
        and (link.callee.may_crash or link.callee.crash_before_effect is None)
    )
    return list(dict.fromkeys(names))


def lost_job_lines(layer_names: list[str]) -> Iterator[str]:
    """The warning for each layer that loses a job when its worker dies."""
    for name in layer_names:
        yield f"Also, a job can be lost: {name} may not deliver it again if its worker dies."


@dataclass
class Answer:
    """Times are in ticks, and None is "no limit"."""

    setting: str
    policy: str
    description: str
    tick: Tick
    causes: list[str]
    attempts: int | None
    max_safe_attempts: int | None
    span: Ticks | None
    queueing: Ticks | None
    longest_job: Ticks | None
    retention: Ticks | None
    shortest_retention: Ticks | None  # None if none is enough
    leaves: list[tuple[int, Ticks | None, Ticks | None]]  # a send's number, earliest and latest
    threats: list[str] = field(default_factory=list)
    stories: dict[str, list[str]] = field(default_factory=dict)
    unknowns: list[str] = field(default_factory=list)
    needs: list[str] = field(default_factory=list)
    loses_jobs: list[str] = field(default_factory=list)

    @property
    def safe(self) -> bool | None:
        return None if self.needs else not self.causes

    @property
    def verdict(self) -> str:
        if self.needs:
            return f"UNKNOWN: it is safe only at best. Give {asked_for(self.needs)}."
        if self.causes:
            return f"UNSAFE: {'; and '.join(self.reasons)}."
        return "SAFE: no job can have two effects."

    def length(self, ticks: Ticks | None, otherwise: str = "unbounded") -> str:
        if ticks is None:
            return otherwise
        return time_text(ticks, self.tick) if self.tick else f"{ticks} ticks"

    @property
    def reasons(self) -> list[str]:
        return [
            _REASONS[cause].format(retention=self.length(self.retention)) for cause in self.causes
        ]

    def lines(self, in_full: bool) -> Iterator[str]:
        return _lines(self, in_full)

    def as_json(self) -> Json:
        def number(ticks: Ticks | None) -> float | None:
            return None if ticks is None else float(ticks * self.tick) if self.tick else int(ticks)

        return ({"setting": self.setting} if self.setting else {}) | {
            "policy": self.policy,
            "safe": self.safe,
            "causes": self.causes,
            "reasons": self.reasons,
            "needs": self.needs,
            "threats": self.threats,
            "violations": self.stories,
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


def answer_for(point: Setting, policy: Any, tick: Tick) -> Answer:
    if isinstance(point, ServiceSetting):
        return _service_answer(point.label, point.world, policy, tick)
    return _published_answer(point.label, point.world, policy, tick)


def _leaves(
    sends: int | None, leaves: Callable[[int, bool], Ticks | None]
) -> list[tuple[int, Ticks | None, Ticks | None]]:
    """The first sends, and the last."""
    shown = list(range(min(MAX_SENDS_LISTED if sends is None else sends, MAX_SENDS_LISTED)))
    if sends and sends > MAX_SENDS_LISTED:
        shown.append(sends - 1)
    return [(send + 1, leaves(send, False), leaves(send, True)) for send in shown]


def finite(bound: Bound) -> Fraction | None:
    return None if bound == inf else Fraction(bound)


def finite_count(bound: Bound) -> int | None:
    return None if bound == inf else int(bound)


def _service_answer(label: str, world: ServiceWorld, stack: Stack, tick: Tick) -> Answer:
    (causes, threats, stories, worst), most, shortest, unknowns, needs = service.assess(
        world, stack
    )
    return Answer(
        setting=label,
        policy=stack.name,
        description=policy_text(stack, tick),
        tick=tick,
        causes=causes,
        attempts=finite_count(worst.sends),
        max_safe_attempts=finite_count(most),
        span=finite(worst.span),
        queueing=finite(worst.queueing),
        longest_job=finite(worst.longest_job),
        retention=world.retention,
        shortest_retention=finite(shortest),
        leaves=_leaves(
            finite_count(worst.sends), lambda send, late: finite(worst.leaves(send, late))
        ),
        threats=threats,
        unknowns=unknowns,
        needs=needs,
        loses_jobs=layers_that_lose_jobs(world, stack),
        stories={name: list(map(str, steps)) for name, steps in stories.items()},
    )


def _published_answer(label: str, world: World, policy: Policy, tick: Tick) -> Answer:
    found = published.assess(world, policy)
    schedule = Schedule(world, replace(policy, attempts=found.attempts or MAX_SENDS_LISTED))
    return Answer(
        setting=label,
        policy=policy.name,
        description=policy_text(policy, tick),
        tick=tick,
        causes=found.causes,
        attempts=found.attempts,
        max_safe_attempts=found.max_safe_attempts,
        span=found.span,
        queueing=found.queueing,
        longest_job=None,
        retention=world.retention or None,
        shortest_retention=found.shortest_retention,
        leaves=_leaves(
            found.attempts, lambda n, late: schedule.latest(n) if late else schedule.earliest(n)
        ),
    )


def _lines(answer: Answer, in_full: bool) -> Iterator[str]:
    name = ", ".join(filter(None, (answer.setting, answer.policy)))
    yield answer.verdict
    yield f"{name}: {answer.description}"
    if in_full:
        rows = [
            [
                send,
                "unbounded" if low is None or high is None else time_range(low, high, answer.tick),
            ]
            for send, low, high in answer.leaves
        ]
        yield f"\n{table(['send', 'leaves at'], rows, text_columns=0)}\n"

    def count(sends: int | None) -> str:
        return "any number" if sends is None else f"{sends:,}"

    yield f"Most sends for one job: {count(answer.attempts)}"
    if answer.tick:
        yield f"Longest that a job can take: {answer.length(answer.longest_job)}"
    queueing = (
        "" if answer.queueing == 0 else f", of which queueing: {answer.length(answer.queueing)}"
    )
    yield f"Longest span from first arrival to last: {answer.length(answer.span)}{queueing}"
    yield f"Key retention: {answer.length(answer.retention, 'forever')}"
    yield f"Most sends that are safe: {count(answer.max_safe_attempts)}"
    shortest = answer.length(answer.shortest_retention, "none is enough")
    yield f"Shortest retention that is safe: {shortest}"
    if answer.unknowns:
        yield f"Those figures are at best, since this is not stated: {listed(answer.unknowns)}"
    if answer.threats:
        yield f"Threats that can happen here: {listed(answer.threats)}"
    for harm, steps in answer.stories.items():
        also = f"Also, {OTHER_HARMS[harm]}" if harm in OTHER_HARMS else f"The lab's shortest {harm}"
        yield f"{also}: {', '.join(steps)}"
    yield from lost_job_lines(answer.loses_jobs)


def assumptions(study: Study) -> Iterator[str]:
    yield "Any request or answer may be lost, and every wait may be its longest."
    yield "A key's life starts when its work is done, and repeats do not extend it."
    receivers = [p.services[0] if p.services else Receiver() for p in study.settings]
    if not all(receiver.design or receiver.steps for receiver in receivers):
        yield "With no design given, the receiver records a key and causes its effect in one step."
    if study.model.has_clock:
        yield "Any error or crash may happen, unless it is stated as 0 (or left out of --against)."
        yield "A connection does not break while its request is still being worked on."
    if any(
        receiver.design and not (receiver.processing or receiver.steps) for receiver in receivers
    ):
        yield "No `processing` (--processing) was given, so the work may take any time."
    yield "The client never pauses or restarts, and only a stated `rate_limit` sends Retry-After."
