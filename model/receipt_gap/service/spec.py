"""A world and a retry stack, as a study describes them.

Times are exact numbers of ticks, which a run rounds to the nearest. None is "no limit".
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any

from receipt_gap.backoff import ATTEMPTS, BACKOFF, KEYS, MAX_ROWS, Backoff, Wrapper, check_length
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
    check_range,
    declarations,
    declared,
    key_only,
    shares_anything,
)
from receipt_gap.lab.designs import SWITCHES, Design
from receipt_gap.model import MAX_TICKS
from receipt_gap.service.distributions import INSTANT, MAX_DRAW, Distribution, Ticks
from receipt_gap.service.mechanisms.breaker import Breaker
from receipt_gap.service.mechanisms.budget import RetryBudget
from receipt_gap.service.mechanisms.quota import Quota
from receipt_gap.service.mechanisms.rate_limit import RateLimit
from receipt_gap.service.mechanisms.throttle import Throttling

FAILURES = ("timeout", "unavailable", "error", "in_progress", "throttled")
KINDS_OF_UNAVAILABLE = ("refused", "broken")  # before any work; by a connection's breaking
RETRIABLE = (*FAILURES, *KINDS_OF_UNAVAILABLE)
ENDINGS = ("error_before_effect", "error_after_effect", "crash", "crash_before_effect")
RECEIVER_CHANCES = ("unavailable", *ENDINGS)
FIRST_SERVICE = "receiver"
MAX_LAYERS = 8
MAX_SERVICES = 32
MAX_REPEATS = 10_000
MAX_JOBS = 10**9

_LIMIT = Duration(1, none=("none",))
_PERCENTILES = ("mean", "min", "p50", "p90", "p95", "p99", "max")
TIMES = Custom(Times(), "a [distribution](latency.md)", parts=_PERCENTILES)


@dataclass(frozen=True)
class Span(Checked):
    """From tick `start` up to, but not at, tick `end`."""

    start: int = declared(Duration(is_whole=True), REQUIRED, "when it starts", key="from")
    end: int = declared(Duration(is_whole=True), REQUIRED, "when it is over", key="to")
    factor: Fraction = declared(Number(1, 1), Fraction(1), "always 1", is_internal=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.end < self.start:
            raise ValueError("it ends before it starts; `to` must not be earlier than `from`")


@dataclass(frozen=True)
class ScaledSpan(Span):
    factor: Fraction = declared(
        Number(Fraction(1, 1000), 1000), Fraction(1), "how many times", absent="required"
    )


@dataclass(frozen=True)
class Incident(Span):
    unavailable: Fraction = declared(CHANCE, Fraction(0), "the chance of a refusal then")
    error: Fraction = declared(CHANCE, Fraction(0), "of a throw, if its first work ends then")

    SAYS = "from {start} to {end}, with {unavailable} refused and {error} errors"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.unavailable or self.error):
            raise ValueError("nothing fails in it; give `unavailable` or `error`")


def _span(about: str, of: type = Span, since: int = 1) -> Any:
    return declared(Part(of, none=NO_LIMIT[1:]), None, about, absent="none", since=since)


def _optional(of: type, about: str) -> Any:
    return declared(Part(of, none=("none",)), None, about, since=3)


def _fault(about: str, since: int = 1) -> Any:
    """None is "not stated": never in a run, and possible in a worst case."""
    return declared(CHANCE, None, about, absent="0 in a run", since=since)


_MEAN = Duration(1, MAX_DRAW // 100)


@dataclass(frozen=True)
class Heartbeat(Checked):
    every: Ticks = declared(Duration(1), REQUIRED, "how often a worker that has the request beats")
    timeout: Ticks = declared(Duration(1), REQUIRED, "the attempt times out so long after a beat")

    SAYS = "a heartbeat every {every}, timing out after {timeout}"


@dataclass(frozen=True)
class Kills(Checked):
    every: Ticks = declared(_MEAN, REQUIRED, "the mean time until a running request meets one")
    grace: Ticks = declared(Duration(), 0, "it dies unless it ends within this long")

    SAYS = "every {every} on average, with {grace} of grace"


@dataclass(frozen=True)
class Stalls(Checked):
    every: Ticks = declared(_MEAN, REQUIRED, "the mean time until a running request meets one")
    length: Distribution = declared(TIMES, REQUIRED, "how long it is frozen", key="for")

    SAYS = "every {every} on average, for {length}"


@dataclass(frozen=True)
class Layer(Checked):
    name: str = declared(Text(), REQUIRED, "what sweeps and results call it", absent="its preset's")
    preset: str | None = declared(
        Custom(Text(), "a name"),
        None,
        "a real client, or a frozen policy, that the other keys override. A layer named after one "
        "starts from it",
    )
    attempts: int | None = declared(
        ATTEMPTS,
        None,
        "how many in one call. With no limit, give a `deadline`, `horizon` or `budget`",
    )
    timeout: Ticks | None = declared(_LIMIT, None, "how long an attempt waits")
    connect_timeout: Ticks | None = declared(
        Duration(none=("none",)),
        None,
        "how long connecting may take besides. Only `window` uses it",
        says="{} more to connect",
    )
    deadline: Ticks | None = declared(_LIMIT, None, "how long the whole call may take")
    backoff: Backoff = declared(
        BACKOFF,
        Backoff(),
        "the waits, which must level off within 10,000 attempts",
        absent="no wait",
    )
    waits: tuple[tuple[Ticks, Ticks], ...] = declared(
        Custom(Many(Many(Duration())), "a list of durations"),
        (),
        "in place of `backoff`; the last repeats",
    )
    queue_wait: Ticks | None = declared(
        Duration(),
        None,
        "the longest that a retry waits in a queue of tasks, after its own wait",
        says="of which up to {} is in a queue",
        since=3,
    )
    retry_on: tuple[str, ...] = declared(
        Many(Choice(RETRIABLE)),
        FAILURES,
        "the answers that are retried. `unavailable` is a 502, 503 or 504 or a broken connection, "
        "and can follow an effect; `throttled` is a 429. The innermost layer may name `refused`, "
        "which came before any work, or `broken`, which is only the connection's breaking",
        absent="every failure",
        says="retries on {}",
    )
    hears_failures: bool = declared(
        Flag("heard", "unheard"),
        True,
        "`unheard` if the timeout has to run out first, as for a queue's redelivery",
        key="failures",
        says="hears no failures",
    )
    accepts_late_acks: bool = declared(
        Flag("accepted", "ignored"),
        False,
        "what becomes of a success after its attempt's timeout. None counts after the `deadline`",
        key="late_acks",
        absent="ignored, unless failures are unheard",
    )
    stops_when_abandoned: bool = declared(
        Flag("stops", "continues"),
        False,
        "what a call does once an outer layer that ignores late answers has given it up",
        key="when_abandoned",
        says="stops when abandoned",
    )
    delivers_twice: bool = declared(
        Flag(),
        False,
        "whether it can deliver again by itself, as standard SQS can. Only `window` uses it",
        says="may deliver twice by itself",
        since=3,
    )
    quota: Quota | None = declared(
        Part(Quota, none=("none",)), None, "a bucket of tokens that all jobs' retries draw on"
    )
    retry_budget: RetryBudget | None = _optional(
        RetryBudget, "a retry needs a place, and holds it through its wait and its attempt"
    )
    throttling: Throttling | None = _optional(Throttling, "gRPC's: no retry at or below half")
    breaker: Breaker | None = _optional(Breaker, "while it is open, attempts fail as `unavailable`")
    instances: int = declared(
        Count(1, 1000),
        1,
        "copies of it, each with its own quota, budget and breaker. A job uses one, at random",
        says="{} instances",
        since=3,
    )
    hedge: Ticks | None = declared(
        Duration(none=("none",)),
        None,
        "with no answer after this long, the next attempt starts and the earlier ones stay open",
        says="hedges after {}",
        since=3,
    )
    honours_retry_after: bool = declared(
        Flag("honoured", "ignored"),
        False,
        "if honoured, a `throttled` answer's wait replaces the backoff",
        key="retry_after",
        says="honours Retry-After",
        since=3,
    )
    retries_broken: bool = declared(
        Flag(),
        True,
        "whether its `unavailable` takes in a broken connection",
        is_internal=True,
        says="does not retry a broken connection",
        since=3,
    )
    key: str = declared(
        Choice((*KEYS, "forwarded")),
        "none",
        "how long one idempotency key lasts. The innermost layer that states one decides, and a "
        "preset makes its own only if it is given none. In a `via`, `forwarded` derives it from "
        "the handler's own, and `per-call` is new for each run of the handler",
        absent="passes on what it is given",
    )
    heartbeat: Heartbeat | None = _optional(Heartbeat, "for the innermost layer")
    hears_crashes: bool = declared(
        Flag(),
        True,
        "a queue of tasks has no connection to break",
        is_internal=True,
        says="hears nothing of a crash",
        since=3,
    )
    timeout_answer: str = declared(
        Choice(FAILURES),
        "timeout",
        "what it passes outward once it has timed out",
        is_internal=True,
        says="reports a timeout as {}",
        since=3,
    )
    succeeds_past_deadline: bool = declared(
        Flag(), False, "as it could under service-1", is_internal=True, since=3, before=True
    )
    unstated: tuple[str, ...] = declared(
        Many(Text()),
        (),
        "what its preset cannot know, and was not given",
        is_internal=True,
        since=3,
    )

    ALSO_TAKES = (
        key_only(
            "config",
            Text(),
            "the [deployed file](overload.md#read-the-real-config) of `envoy`, `istio` or `grpc`",
        ),
        key_only("route", Text(), "a route's name, path or number in it", absent="the only one"),
        key_only("method", Text(), "or gRPC's method", absent="the only entry"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for low, high in self.waits:
            check_range("a wait", high, low, MAX_TICKS)
        if self.attempts is None or self.attempts > MAX_ROWS:
            check_length(len(self.wait_table) < MAX_ROWS, self.attempts)

    def first_waits(self, count: int | None) -> tuple[tuple[Ticks, Ticks], ...]:
        """The range of the wait before each of so many retries; the last repeats."""
        count = min(count or MAX_ROWS, MAX_ROWS)
        own = self.waits[:count] or _table_of(self.backoff, count)
        if not self.queue_wait:
            return own
        return tuple((low, min(high + self.queue_wait, MAX_TICKS)) for low, high in own)

    @cached_property
    def wait_table(self) -> tuple[tuple[Ticks, Ticks], ...]:
        return self.first_waits(None)


@lru_cache(maxsize=4096)
def _table_of(backoff: Backoff, count: int) -> tuple[tuple[Ticks, Ticks], ...]:
    return tuple(islice(backoff.exact_waits(), count))


@dataclass(frozen=True)
class Stack(Checked):
    name: str = declared(Text(), REQUIRED, "what results call it", absent="its preset's")
    layers: tuple[Layer, ...] = declared(
        Many(Part(Layer)),
        REQUIRED,
        f"up to {MAX_LAYERS}, outermost first",
        absent="one, whose keys stand here",
    )
    cost: int = declared(Count(1, 10**6), 1, "credits a send")

    ALSO_TAKES = (
        key_only("wrapper", Part(Wrapper, none=("none",)), "one more outer layer, with no timeout"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("the number of layers", len(self.layers), 1, MAX_LAYERS)

    @property
    def key_depth(self) -> int | None:
        """Each call of this layer has a key of its own. One past the last layer is each send."""
        for depth, layer in enumerate(self.layers):
            if layer.key != "none":
                return {"per-call": depth, "per-attempt": depth + 1}.get(layer.key, 0)
        return None

    @property
    def key(self) -> str:
        """The one that reaches the service."""
        return next((layer.key for layer in self.layers if layer.key != "none"), "none")


ACTIONS = ("work", "effect", "call", "outbox", "commit", "checkpoint", "repeat")


@dataclass(frozen=True)
class Step(Checked):
    """It has one of the ACTIONS."""

    work: Distribution | None = declared(TIMES, None, "takes time")
    effect: str | None = declared(
        Text(),
        None,
        "writes to the service's own store. Under `transaction: record-and-effect` it counts only "
        "at the commit",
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
    on_failure: str = declared(
        Choice(("throw", "continue")), "throw", "what the handler does if its `call` fails"
    )
    commit: bool = declared(
        Flag(),
        False,
        "completes the record, and ends any transaction. A later failure is replayed as a success",
        absent="after the last step",
    )
    checkpoint: bool = declared(
        Flag(), False, "commits the effects so far. A later run under this record starts here"
    )
    repeat: int | None = declared(
        Count(1, MAX_REPEATS), None, "a batch. Each round has effects and keys of its own"
    )
    steps: tuple["Step", ...] = declared(Custom(Many(Itself()), "a list"), (), "what it repeats")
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

    @property
    def action(self) -> str:
        return next(name for name in ACTIONS if getattr(self, name))

    @property
    def callee(self) -> str | None:
        return self.call or self.outbox

    def problem_under(self, design: Design | None) -> str | None:
        if (self.commit or self.checkpoint) and not design:
            return f"`{self.action}` writes to a record, so the service needs a `design`"
        if self.checkpoint and design and design.reserve == "no":
            return "`checkpoint` notes its place in a claim, and this design makes none"
        if design and design.provider_key != "none":
            return "`provider_key` is for one effect; with steps, `call` the provider with a key"
        return None


def every_step(steps: Iterable[Step]) -> Iterator[Step]:
    """As they are written, with those inside a batch once."""
    for step in steps:
        yield step
        yield from every_step(step.steps)


@dataclass(frozen=True, kw_only=True)
class Receiver(Checked):
    """What a service does with a request."""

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
    crashes: str = declared(
        Choice(("heard", "silent")),
        "heard",
        "a crash breaks the connection, and is heard at once as `unavailable`, unless `silent`",
        since=3,
        before="silent",
    )
    error_answer: str = declared(
        Choice(("error", "unavailable")), "error", "what a failed handler answers", since=3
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
    order: str = declared(Choice(("fifo", "lifo")), "fifo", "which queued request is next", since=3)
    max_wait: Ticks | None = declared(
        _LIMIT, None, "a request that has been queued for this long is refused", since=3
    )
    rate_limit: RateLimit | None = _optional(
        RateLimit, "with no token the answer is `throttled`, and Retry-After is in whole seconds"
    )
    incident: Incident | None = _span("requests fail by chance", Incident, since=3)
    slowdown: ScaledSpan | None = _span(
        "work that starts then takes so many times as long", ScaledSpan
    )
    pause: Span | None = _span("no work advances")
    design: Design | None = declared(
        Custom(Part(Design), "a name, or `{like: NAME, SWITCH: VALUE}`", parts=SWITCHES),
        None,
        "what it does with a key: a [lab design](lab.md)",
        absent="required if a policy has a key",
    )
    lease: Ticks | None = declared(
        Duration(1), None, "how long until a claim lapses", absent="required with a recovery"
    )
    renew: Ticks | None = declared(
        _LIMIT, None, "how often a running request renews its lease", since=3
    )
    kills: Kills | None = _optional(Kills, "shutdowns, which strike each request by itself")
    stalls: Stalls | None = _optional(Stalls, "freezes, which strike each request by itself")
    cancels: bool = declared(
        Flag(),
        False,
        "whether work stops, as an error would end it, once its attempt has been given up",
        since=3,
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
        if sum(step.commit for step in self.steps) > 1 or any(
            inner.commit for step in self.steps for inner in every_step(step.steps)
        ):
            raise ValueError("a handler commits once; between items, use `checkpoint`")

    @property
    def work(self) -> Distribution:
        return self.processing or INSTANT

    @property
    def endings(self) -> list[Fraction]:
        """The chance of each bad end to the work."""
        return [getattr(self, name) or Fraction(0) for name in ENDINGS]

    @property
    def failures(self) -> set[str]:
        """Those that its callers can meet."""
        return {own for own in FAILURES if own != "throttled" or self.rate_limit}

    @property
    def bounds_waiting(self) -> bool:
        """Whether it limits a request's wait for a worker, whatever the load."""
        return bool(self.max_wait) or self.queue == 0 or (bool(self.queue) and self.order == "fifo")

    @property
    def throws_early(self) -> bool:
        return bool(self.incident and self.incident.error)

    @property
    def may_crash(self) -> bool:
        in_steps = any(step.crash for step in every_step(self.steps))
        return bool(self.crash or self.crash_before_effect or self.kills or in_steps)

    @property
    def is_one_instant(self) -> bool:
        """Whether it only records a key and acts, as a world with no `receiver` does."""
        given = (own.name for own in declarations(Receiver) if own.default is None)
        return (
            self.work == INSTANT
            and not self.steps
            and not any(getattr(self, name) for name in given if name != "processing")
        )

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
    """The network in front of a service, and how long that keeps keys."""

    request_loss: Fraction = declared(CHANCE, Fraction(0), "the chance that a request is lost")
    ack_loss: Fraction = declared(CHANCE, Fraction(0), "the chance that its answer is lost")
    delay: Distribution = declared(
        Custom(Times(), TIMES.written),
        INSTANT,
        "the one-way time of each request and answer. A lone duration is the top of a uniform one",
        absent="zero; required with no `receiver`",
    )
    request_outage: Span | None = _span("each request that leaves then is lost")
    ack_outage: Span | None = _span("each answer that leaves then is lost")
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
    name: str = declared(Text(), FIRST_SERVICE, "its key under `services`", is_internal=True)

    @property
    def calls(self) -> list[Step]:
        return [step for step in every_step(self.steps) if step.callee]

    @property
    def times(self) -> list[Distribution]:
        """Of its work."""
        return [step.work for step in every_step(self.steps) if step.work] or [self.work]

    @property
    def disturbances(self) -> list[Span]:
        spans = (getattr(self, own.name) for own in declarations(Service))
        return [span for span in spans if isinstance(span, Span)]


@dataclass(frozen=True)
class ServiceWorld(Hop):
    """A world without its seed. Its own Hop is the first service's."""

    jobs: int = declared(
        Count(1, MAX_JOBS), REQUIRED, "how many", absent="this or `duration` is required"
    )
    job_interval: Ticks = declared(
        Duration(high=10**12),
        0,
        "jobs arrive evenly from tick 1, or with 0 all at once",
        absent="this or `rate` is required for several jobs",
    )
    arrives_at_random: bool = declared(
        Custom(Flag(), "a rate, such as `50/s`"),
        False,
        "jobs arrive at random (Poisson)",
        key="rate",
        absent="none",
    )
    surge: ScaledSpan | None = _span("jobs arrive so many times as fast", ScaledSpan)
    horizon: int | None = declared(
        Duration(1, is_whole=True, none=NO_LIMIT), None, "the last moment for a send"
    )
    budget: int | None = declared(
        Count(0, none=NO_LIMIT), None, "the credits that a policy may spend", is_shared=True
    )
    receiver: Receiver = declared(
        Custom(Part(Receiver), "keys, or `none`"),
        Receiver(),
        "the service that the policies call. A setting changes only the keys that it gives",
        absent="it records a key and acts in one instant",
    )
    services: tuple[Service, ...] = declared(
        Custom(Many(Part(Service)), "names, each with keys"),
        (),
        "the others. Each takes a receiver's keys, and its own `delay`, losses, outages, "
        "`retention` and `reset_at`",
        since=3,
    )
    ticks_a_second: Fraction = declared(
        Number(0, 10**18), Fraction(1000), "from the study's `tick`", is_internal=True, since=3
    )

    ALSO_TAKES = (
        key_only("duration", Duration(1), "in place of `jobs`: as many as arrive in this long"),
        key_only(
            "timeout",
            _LIMIT,
            "for each policy's innermost layer, unless it has its own",
            absent="the preset's",
        ),
    )

    def __post_init__(self) -> None:
        if self.arrives_at_random:  # the mean gap may be far less than a tick
            check_range("the ticks between jobs", self.job_interval, Fraction(1, 1000), 10**12)
        super().__post_init__()
        check_range("the last job's tick", self.jobs * self.job_interval, 0, 10 * MAX_TICKS)
        check_range("the number of services", len(self.every_service), 1, MAX_SERVICES)

    @cached_property
    def every_service(self) -> tuple[Service, ...]:
        """Those that a job can reach, each before any that it calls."""
        parts = ((self, Hop), (self.receiver, Receiver))
        first = {
            own.name: getattr(part, own.name) for part, of in parts for own in declarations(of)
        }
        named = {service.name: service for service in self.services}
        found: dict[str, Service] = {}

        def visit(service: Service, callers: tuple[str, ...]) -> None:
            path = (*callers, service.name)
            for callee in (str(step.callee) for step in reversed(service.calls)):
                if callee in path:
                    raise ValueError(f"its calls form a loop: {' calls '.join((*path, callee))}")
                if callee not in named:
                    raise ValueError(f"{service.name} calls {callee!r}, which is no service")
                if callee not in found:
                    visit(named[callee], path)
            found[service.name] = service

        visit(Service(**first), ())
        return tuple(reversed(found.values()))

    @property
    def is_graph(self) -> bool:
        return bool(self.receiver.steps)

    @property
    def disturbances(self) -> list[Span]:
        own = [self.surge] if self.surge else []
        return [*own, *(span for service in self.every_service for span in service.disturbances)]


def every_layer(world: ServiceWorld, stack: Stack) -> list[Layer]:
    """The policy's, and then those of each service's calls. Events number them in this order."""
    stacks = [stack, *(step.via for service in world.every_service for step in service.calls)]
    return [layer for own in stacks if own for layer in own.layers]


def jobs_meet(world: ServiceWorld, stack: Stack) -> bool:
    """Whether one job can change what happens to another."""
    return any(map(shares_anything, (world, *world.every_service, *every_layer(world, stack))))


def jobs_are_independent(world: ServiceWorld, stack: Stack) -> bool:
    """Random arrivals tie each job's time to all earlier ones, which matters if the time does."""
    time_matters = world.horizon or any(s.reset_at or s.disturbances for s in world.every_service)
    return not jobs_meet(world, stack) and not (world.arrives_at_random and time_matters)


def most_run_sends(world: ServiceWorld) -> int:
    return max(10**8, 20 * world.jobs) * (10 if world.is_graph else 1)
