"""The receiving side of a study: a service, its handler's steps and the network in front of it.

Times are in ticks, as in spec.py.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal, get_args

from receipt_gap.fields import (
    CHANCE,
    NO_LIMIT,
    REQUIRED,
    Checked,
    Choice,
    Count,
    Custom,
    Duration,
    Flag,
    Itself,
    Many,
    Number,
    Part,
    Text,
    Times,
    declarations,
    declared,
    key_only,
    optional_part,
)
from receipt_gap.lab.designs import SWITCHES, Design
from receipt_gap.service.distributions import INSTANT, MAX_DRAW, Distribution, Ticks
from receipt_gap.service.mechanisms import RateLimit
from receipt_gap.service.senders import FAILURES, TIME_LIMIT, TIMES, Stack

# The ways in which the work of a service without `steps` can end badly.
ENDINGS = ("error_before_effect", "error_after_effect", "crash", "crash_before_effect")
RECEIVER_CHANCES = ("unavailable", *ENDINGS)
LOSSES = ("request_loss", "ack_loss")
FIRST_SERVICE = "receiver"
MAX_REPEATS = 10_000


@dataclass(frozen=True)
class Span(Checked):
    """The time from tick `start` up to, but not including, tick `end`."""

    start: int = declared(Duration(is_whole=True), REQUIRED, "when it starts", key="from")
    end: int = declared(Duration(is_whole=True), REQUIRED, "when it is over", key="to")
    factor: Fraction = declared(Number(1, 1), Fraction(1), "always 1", is_internal=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.end < self.start:
            raise ValueError("it ends before it starts; `to` must not be earlier than `from`")


@dataclass(frozen=True)
class ScaledSpan(Span):
    """A span during which arrivals or work times are multiplied by a factor."""

    factor: Fraction = declared(
        Number(Fraction(1, 1000), 1000), Fraction(1), "the multiplier", absent="required"
    )


@dataclass(frozen=True)
class Incident(Span):
    """A span during which a service refuses requests, or throws, by chance."""

    unavailable: Fraction = declared(CHANCE, Fraction(0), "the chance of a refusal during it")
    error: Fraction = declared(
        CHANCE, Fraction(0), "the chance of a throw, if the handler's first work ends during it"
    )

    SAYS = "from {start} to {end}, with {unavailable} refused and {error} errors"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.unavailable or self.error):
            raise ValueError("nothing fails in it; give `unavailable` or `error`")


def optional_span(about: str, of: type = Span, since: int = 1) -> Any:
    """Declare a field that holds a span or, by default, None."""
    return declared(Part(of, none=NO_LIMIT[1:]), None, about, absent="none", since=since)


def _fault(about: str, since: int = 1) -> Any:
    """Declare the chance of a fault.

    If it is not stated, a run takes it as 0, but the worst case allows for the fault.
    """
    return declared(CHANCE, None, about, absent="0 in a run", since=since)


_MEAN = Duration(1, MAX_DRAW // 100)


@dataclass(frozen=True)
class Kills(Checked):
    """Shutdowns of workers, which strike each running request independently."""

    every: Ticks = declared(_MEAN, REQUIRED, "the mean time until one hits a running request")
    grace: Ticks = declared(
        Duration(), 0, "how long the request then has to finish, before it dies"
    )

    SAYS = "every {every} on average, with {grace} of grace"


@dataclass(frozen=True)
class Stalls(Checked):
    """Freezes of workers, which strike each running request independently."""

    every: Ticks = declared(_MEAN, REQUIRED, "the mean time until one hits a running request")
    length: Distribution = declared(TIMES, REQUIRED, "how long it is frozen", key="for")

    SAYS = "every {every} on average, for {length}"


StepAction = Literal[
    "work", "effect", "call", "outbox", "commit", "checkpoint", "repeat", "parallel"
]
ACTIONS: tuple[StepAction, ...] = get_args(StepAction)


@dataclass(frozen=True)
class Step(Checked):
    """One step of a handler, as a study writes it. Exactly one of the ACTIONS is set."""

    work: Distribution | None = declared(TIMES, None, "takes time")
    effect: str | None = declared(
        Text(),
        None,
        "writes to the service's own store. Under `transaction: record-and-effect` it counts only "
        "at the commit",
    )
    overwrites: Literal["no", "yes", "if-newer"] = declared(
        Choice(),
        "no",
        "whether the `effect` sets a value of the job's entity. A repeat is then no duplicate, but "
        "a write after a newer job's is stale. `if-newer` skips such a write",
        since=4,
    )
    call: str | None = declared(
        Text(), None, "calls that service and waits, holding its worker. It is never rolled back"
    )
    outbox: str | None = declared(
        Text(),
        None,
        "a call that is saved as an effect is, starts once it counts, and runs by itself",
    )
    via: Stack | None = declared(
        Custom(Part(Stack), "a policy"),
        None,
        "the layers of a `call` or an `outbox`. To a service with a design, it must have a `key`",
        absent="one attempt",
    )
    undo: Stack | None = declared(
        Custom(Part(Stack), "a policy"),
        None,
        "if the handler throws after it has started this `call`, it first asks the service, "
        "through these layers, to reverse the effect",
        since=4,
    )
    on_failure: Literal["throw", "continue"] = declared(
        Choice(), "throw", "what the handler does if its `call` fails"
    )
    commit: bool = declared(
        Flag(),
        False,
        "completes the record, and ends any transaction. A later failure is replayed as a success",
        absent="after the last step",
    )
    checkpoint: bool = declared(
        Flag(),
        False,
        "commits the effects so far. A later run under this record starts here, or with no "
        "`design`, any later run of the job",
    )
    repeat: int | None = declared(
        Count(1, MAX_REPEATS), None, "a batch. Each round has effects and keys of its own"
    )
    steps: tuple["Step", ...] = declared(Custom(Many(Itself()), "a list"), (), "what it repeats")
    parallel: tuple["Step", ...] = declared(
        Custom(Many(Itself()), "a list of calls"),
        (),
        "starts them together, and waits until all have ended. It then throws if one has failed",
        since=4,
    )
    error: Fraction | None = _fault("the chance that the handler throws once this step is done")
    crash: Fraction | None = _fault("the chance that it dies then")

    def __post_init__(self) -> None:
        super().__post_init__()
        given = [name for name in ACTIONS if getattr(self, name)]
        if len(given) != 1:
            has = f"; this has {' and '.join(given)}" if given else ""
            raise ValueError(f"a step is one of {', '.join(ACTIONS)}{has}")
        if bool(self.repeat) != bool(self.steps):
            raise ValueError("`repeat` and `steps` go together")
        if bool(self.via) != bool(self.callee) or (self.on_failure != "throw" and not self.call):
            raise ValueError(
                "`via` belongs to a `call` or an `outbox`, and `on_failure` to a `call`"
            )
        if (self.error or 0) + (self.crash or 0) > 1:
            raise ValueError("its error and its crash add up to more than 100%")
        if self.overwrites != "no" and not self.effect:
            raise ValueError("`overwrites` belongs to an `effect`")
        if self.undo and not self.call:
            raise ValueError("`undo` belongs to a `call`")
        if any(stack.is_ordered for stack in self.stacks):
            raise ValueError("only the outermost layer of the study's policy can be `ordered`")
        if any(not step.call or step.error or step.crash for step in self.parallel):
            raise ValueError(
                "`parallel` lists only calls; put an `error` or a `crash` beside `parallel` itself"
            )

    @property
    def stacks(self) -> list[Stack]:
        """The layers of this step's call, and then those of its undo, where it has them."""
        return [stack for stack in (self.via, self.undo) if stack]

    @property
    def action(self) -> StepAction:
        """The name of the one action that is set."""
        return next(name for name in ACTIONS if getattr(self, name))

    @property
    def callee(self) -> str | None:
        """The service that this step calls, directly or through an outbox."""
        return self.call or self.outbox

    def problem_under(self, design: Design | None) -> str | None:
        """Return why this step cannot be used with a design, or None if it can."""
        if self.commit and not design:
            return "`commit` writes to a record, so the service needs a `design`"
        if self.checkpoint and design and design.reserve == "no":
            return "`checkpoint` notes its place in a claim, and this design makes none"
        if design and design.provider_key != "none":
            return "`provider_key` is for one effect; with steps, `call` the provider with a key"
        return None


def every_step(steps: Iterable[Step]) -> Iterator[Step]:
    """Yield the steps as they are written, and once each step inside a batch or `parallel`."""
    for step in steps:
        yield step
        yield from every_step(step.steps or step.parallel)


@dataclass(frozen=True, kw_only=True)
class Receiver(Checked):
    """What a service does with a request: its work, its faults, its capacity and its design.

    The handler is either `processing` followed by one effect, or a list of `steps`. A study's
    `receiver` key becomes one of these. For example, this takes 80 ticks, with four workers:

    >>> from receipt_gap.service.distributions import constant
    >>> Receiver(processing=constant(80), workers=4).work.longest
    80
    """

    processing: Distribution | None = declared(
        TIMES,
        None,
        "the work's length. The effect comes at its end, even if the caller has left",
        absent="zero in a run",
    )
    effect: str | None = declared(
        Text(), None, "the name of that effect", absent="`effect`, or the service's name", since=3
    )
    steps: tuple[Step, ...] = declared(
        Custom(Many(Part(Step)), "a list"),
        (),
        "what its handler does, in place of `processing` and its chances",
        since=3,
    )
    unavailable: Fraction | None = _fault("the chance of an instant refusal (503)")
    error_before_effect: Fraction | None = _fault("the chance that the work ends in an error (500)")
    error_after_effect: Fraction | None = _fault("the chance of an error after the effect")
    crash: Fraction | None = _fault("the chance of dying after the effect, with no clean-up")
    crash_before_effect: Fraction | None = _fault("the chance of dying just before it", since=3)
    connection_breaks: Fraction | None = _fault(
        "the chance that the connection breaks at a random moment of the work, which goes on. The "
        "sender hears `unavailable`",
        since=4,
    )
    crashes: Literal["heard", "silent"] = declared(
        Choice(),
        "heard",
        "a crash breaks the connection, and is heard at once as `unavailable`, unless `silent`",
        since=3,
        before="silent",
    )
    error_answer: Literal["error", "unavailable"] = declared(
        Choice(), "error", "what a failed handler answers", since=3
    )
    workers: int | None = declared(
        Count(1, none=NO_LIMIT), None, "how many requests run at once", is_shared=True
    )
    queue: int | None = declared(
        Count(0, none=NO_LIMIT), None, "how many may wait in line. A full queue refuses at once"
    )
    drop_abandoned: bool = declared(
        Flag(), False, "whether a queued request is skipped once its attempt has been given up"
    )
    order: Literal["fifo", "lifo"] = declared(
        Choice(), "fifo", "which queued request is next", since=3
    )
    max_wait: Ticks | None = declared(
        TIME_LIMIT, None, "a request that has been queued for this long is refused", since=3
    )
    rate_limit: RateLimit | None = optional_part(
        RateLimit, "with no token the answer is `throttled`, and Retry-After is in whole seconds"
    )
    incident: Incident | None = optional_span("requests fail by chance", Incident, since=3)
    slowdown: ScaledSpan | None = optional_span(
        "work that starts then takes so many times as long", ScaledSpan
    )
    pause: Span | None = optional_span("no work advances")
    design: Design | None = declared(
        Custom(Part(Design), "a name, or `{like: NAME, SWITCH: VALUE}`", parts=SWITCHES),
        None,
        "what it does with a key: a [lab design](lab.md)",
        absent="no keys are kept. Without `steps`, it is required if a policy has a key",
    )
    lease: Ticks | None = declared(
        Duration(1), None, "how long until a claim lapses", absent="required with a recovery"
    )
    renew: Ticks | None = declared(
        TIME_LIMIT, None, "how often a running request renews its lease", since=3
    )
    kills: Kills | None = optional_part(Kills, "shutdowns, which hit each request independently")
    stalls: Stalls | None = optional_part(Stalls, "freezes, which hit each request independently")
    cancels: bool = declared(
        Flag(),
        False,
        "whether work stops, as an error would end it, once its attempt has been given up",
        since=3,
    )
    wakes_held_requests: bool = declared(
        Flag(),
        True,
        "whether a request that waits for a claim notices an earlier owner completing the key. Up "
        "to service-2, it watched only the present owner",
        is_internal=True,
        since=4,
        before=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if sum(self.endings) > 1:
            raise ValueError("its errors and its crashes add up to more than 100%")
        if self.steps and (self.processing or self.effect or any(self.endings)):
            raise ValueError(
                "it has `steps`, so put its work, its effect and their chances among those"
            )
        if self.renew and not self.lease:
            raise ValueError("it has no `lease` to renew; give one")
        if self.design and (problem := next(self._design_problems(self.design), None)):
            raise ValueError(problem)
        for step in every_step(self.steps):
            if problem := step.problem_under(self.design):
                raise ValueError(problem)
        batched = (inner for step in self.steps for inner in every_step(step.steps))
        if sum(step.commit for step in self.steps) > 1 or any(step.commit for step in batched):
            raise ValueError("a handler commits once; between items, use `checkpoint`")

    @property
    def work(self) -> Distribution:
        """The distribution of `processing`, which takes no time if it is not given."""
        return self.processing or INSTANT

    @property
    def endings(self) -> list[Fraction]:
        """The chance of each of the ENDINGS."""
        return [getattr(self, name) or Fraction(0) for name in ENDINGS]

    @property
    def failures(self) -> set[str]:
        """The failures that this service's callers can meet."""
        return {failure for failure in FAILURES if failure != "throttled" or self.rate_limit}

    @property
    def bounds_waiting(self) -> bool:
        """Whether a request's wait for a worker is bounded, whatever the load."""
        return bool(self.max_wait) or self.queue == 0 or (bool(self.queue) and self.order == "fifo")

    @property
    def throws_early(self) -> bool:
        """Whether an incident can make the handler throw after its first work."""
        return bool(self.incident and self.incident.error)

    @property
    def may_crash(self) -> bool:
        """Whether a worker can die in a run."""
        in_steps = any(step.crash for step in every_step(self.steps))
        return bool(self.crash or self.crash_before_effect or self.kills or in_steps)

    @property
    def overwrites(self) -> set[str]:
        """The effects that set a value of the job's entity."""
        return {str(step.effect) for step in every_step(self.steps) if step.overwrites != "no"}

    @property
    def why_irreversible(self) -> str | None:
        """Why a call of this service cannot have an `undo`, or None if it can."""
        steps = list(every_step(self.steps))
        if any(step.callee for step in steps):
            return "calls other services, and an undo reverses only a service's own effects"
        if self.overwrites:
            return "overwrites a value, and an undo cannot bring the old one back"
        if steps and not any(step.effect for step in steps):
            return "has no effect to reverse"
        return None

    @property
    def is_one_instant(self) -> bool:
        """Whether it records a key and acts in one instant, like a world with no `receiver`."""
        optional = (field.name for field in declarations(Receiver) if field.default is None)
        has_options = any(getattr(self, name) for name in optional if name != "processing")
        return self.work == INSTANT and not self.steps and not has_options

    def _design_problems(self, design: Design) -> Iterator[str]:
        for switch, value in (("admission", "read-then-write"), ("provider_key", "expiring")):
            if getattr(design, switch) == value:
                yield (
                    f"a design with {switch}={value} has no clock in a study; "
                    "`receipt-gap lab check` says what can happen to it"
                )
        if design.recovery != "none" and self.lease is None:
            yield "its design hands lapsed claims on, so say when they lapse, as in `lease: 30s`"


@dataclass(frozen=True, kw_only=True)
class Hop(Checked):
    """The network in front of a service, and how long that service keeps keys."""

    request_loss: Fraction = declared(CHANCE, Fraction(0), "the chance that a request is lost")
    ack_loss: Fraction = declared(CHANCE, Fraction(0), "the chance that its answer is lost")
    zero_losses: tuple[str, ...] = declared(
        Many(Choice(LOSSES)),
        (),
        "which of those two the study states as 0, and does not merely leave out",
        is_internal=True,
        since=4,
    )
    delay: Distribution = declared(
        Custom(Times(), TIMES.written),
        INSTANT,
        "the one-way time of each request and answer. A lone duration is the top of a uniform one",
        absent="zero; required with no `receiver`",
    )
    request_outage: Span | None = optional_span("each request that leaves then is lost")
    ack_outage: Span | None = optional_span("each answer that leaves then is lost")
    retention: Ticks | None = declared(
        Custom(Duration(1), "a duration, `forever`, or a name from `receipt-gap presets`"),
        None,
        "how long a completed key is kept",
        absent="forever; required if the design expires records",
    )
    reset_at: int | None = declared(
        Custom(Duration(1, is_whole=True), "a duration, or `never`"),
        None,
        "when every key, claim and checkpoint is forgotten",
        absent="never",
    )


@dataclass(frozen=True, kw_only=True)
class Service(Receiver, Hop):
    """A named receiver together with its hop."""

    name: str = declared(Text(), FIRST_SERVICE, "its key under `services`", is_internal=True)

    ALSO_TAKES = (
        key_only(
            "ours",
            Flag(),
            "whether [`fix`](fix.md) may change this service. With `no`, it never suggests that",
            absent="it changes nothing there, and says if only that would help",
        ),
    )

    @property
    def calls(self) -> list[Step]:
        """The steps that call another service, in the order in which they are written."""
        return [step for step in every_step(self.steps) if step.callee]

    @property
    def times(self) -> list[Distribution]:
        """The distribution of each step of work."""
        return [step.work for step in every_step(self.steps) if step.work] or [self.work]

    @property
    def disturbances(self) -> list[Span]:
        """The service's outages, incident, slowdown and pause, where it has them."""
        spans = (getattr(self, field.name) for field in declarations(Service))
        return [span for span in spans if isinstance(span, Span)]
