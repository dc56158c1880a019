"""The sending side of a study: a stack of retrying layers. Times are in ticks, as in spec.py."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import islice
from typing import Literal, get_args

from receipt_gap.backoff import ATTEMPTS, BACKOFF, MAX_ROWS, Backoff, Key, Wrapper, check_length
from receipt_gap.fields import (
    CHANCE,
    REQUIRED,
    Checked,
    Choice,
    Count,
    Custom,
    Duration,
    Flag,
    Many,
    Part,
    Text,
    Times,
    check_range,
    declared,
    key_only,
    optional_part,
)
from receipt_gap.model import MAX_TICKS
from receipt_gap.service.distributions import Distribution, Ticks
from receipt_gap.service.mechanisms import Breaker, Quota, RetryBudget, Throttling

Failure = Literal["timeout", "unavailable", "error", "in_progress", "throttled"]
FAILURES: tuple[str, ...] = get_args(Failure)
# A request is `refused` before any work, while a `broken` connection can follow an effect.
KINDS_OF_UNAVAILABLE = ("refused", "broken")
RETRIABLE = (*FAILURES, *KINDS_OF_UNAVAILABLE)
MAX_LAYERS = 8

TIME_LIMIT = Duration(1, none=("none",))
_PERCENTILES = ("mean", "min", "p50", "p90", "p95", "p99", "max")
TIMES = Custom(Times(), "a [distribution](latency.md)", parts=_PERCENTILES)

WaitTable = tuple[tuple[Ticks, Ticks], ...]  # The shortest and longest wait before each retry.


@dataclass(frozen=True)
class Heartbeat(Checked):
    """The signs of life that a worker sends while it has a request."""

    every: Ticks = declared(Duration(1), REQUIRED, "how often a worker that has the request beats")
    timeout: Ticks = declared(Duration(1), REQUIRED, "the attempt times out this long after a beat")

    SAYS = "a heartbeat every {every}, timing out after {timeout}"


@dataclass(frozen=True)
class BackoffAfter(Checked):
    """The waits that follow one kind of answer, in place of the layer's usual ones."""

    answer: str = declared(Choice(RETRIABLE), REQUIRED, "the answer")
    backoff: Backoff = declared(BACKOFF, REQUIRED, "the waits after it")


@dataclass(frozen=True)
class SecondCall(Checked):
    """A second, independent call that a layer sometimes starts, as a double click does."""

    chance: Fraction = declared(CHANCE, REQUIRED, "the chance that a call has a second one")
    after: Distribution = declared(TIMES, REQUIRED, "how long after the first it starts")

    SAYS = "{chance} of calls are made again, after {after}"


@dataclass(frozen=True)
class Layer(Checked):
    """One thing that retries, such as an SDK, a proxy or a task queue. None means "no limit"."""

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
    timeout: Ticks | None = declared(TIME_LIMIT, None, "how long an attempt waits")
    timeout_from: Literal["sent", "taken"] = declared(
        Choice(),
        "sent",
        "with `taken`, a request's wait for a worker counts against neither the `timeout` nor the "
        "`heartbeat`. It matters only in the innermost layer",
        absent="its preset's, or `sent`",
        says="times an attempt from when it is {}",
        since=4,
    )
    connect_timeout: Ticks | None = declared(
        Duration(none=("none",)),
        None,
        "how long connecting may take besides. Only `window` uses it",
        says="{} more to connect",
    )
    deadline: Ticks | None = declared(TIME_LIMIT, None, "how long the whole call may take")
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
    backoff_after: BackoffAfter | None = declared(
        Part(BackoffAfter), None, "other waits for one kind of answer", is_internal=True, since=4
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
        Custom(Flag(), "`yes`, `no`, or `{chance, after}`", parts=("chance", "after")),
        False,
        "with that `chance`, it starts a second, independent call for the same job, `after` a "
        "distribution of time. With `yes` both are unknown, so only the checker allows for it",
        says="may deliver twice by itself",
        since=3,
    )
    second_call: SecondCall | None = declared(
        Part(SecondCall),
        None,
        "the rate of `delivers_twice`, if that is known",
        is_internal=True,
        says="{}",
        since=4,
    )
    ordered: bool = declared(
        Flag(),
        False,
        "whether a job waits until the earlier jobs of its entity have ended, as in a partition or "
        "a FIFO group. It belongs to a policy's outermost layer",
        says="runs one job of an entity at a time",
        since=4,
    )
    quota: Quota | None = declared(
        Part(Quota, none=("none",)), None, "a bucket of tokens that all jobs' retries draw on"
    )
    retry_budget: RetryBudget | None = optional_part(
        RetryBudget,
        "a limit on the retries in flight. A retry counts during its wait and its attempt",
    )
    throttling: Throttling | None = optional_part(
        Throttling, "gRPC's retry throttling, which stops retries once half of its tokens are gone"
    )
    breaker: Breaker | None = optional_part(
        Breaker, "a circuit breaker. While it is open, attempts fail as `unavailable`"
    )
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
    retries_other_answers: bool = declared(
        Flag(),
        False,
        "whether its config retries an answer that the model has no word for, such as a 520. The "
        "worst case takes such an answer to follow the effect",
        is_internal=True,
        says="retries other answers that can follow an effect",
        since=4,
    )
    key: Literal[Key, "forwarded", "per-entity"] = declared(
        Choice(),
        "none",
        "how long one idempotency key lasts. The innermost layer that states one decides, and a "
        "preset makes its own only if it is given none. In a `via`, `forwarded` derives it from "
        "the handler's own, and `per-call` is new for each run of the handler. With `per-entity`, "
        "all jobs of an entity carry the same key",
        absent="passes on what it is given",
    )
    heartbeat: Heartbeat | None = optional_part(
        Heartbeat, "a worker's signs of life, for the innermost layer"
    )
    times_first_beat: bool = declared(
        Flag(),
        True,
        "whether the heartbeat's clock starts with the timeout's. Up to service-2, it started at "
        "the first beat",
        is_internal=True,
        since=4,
        before=False,
    )
    loses_crashed_jobs: bool = declared(
        Flag("lost", "retried"),
        False,
        "if `lost`, the call ends with no retry when the worker that has its request dies. It "
        "matters only in the innermost layer, and `window` allows for a retry either way",
        key="crashed_jobs",
        absent="its preset's, or `retried`",
        says="loses a job whose worker dies",
        since=4,
    )
    hears_crashes: bool = declared(
        Flag(),
        True,
        "a queue of tasks has no connection to break",
        is_internal=True,
        says="hears nothing of a crash",
        since=3,
    )
    timeout_answer: Failure = declared(
        Choice(),
        "timeout",
        "what it passes outward once it has timed out",
        is_internal=True,
        says="reports a timeout as {}",
        since=3,
    )
    succeeds_past_deadline: bool = declared(
        Flag(), False, "as it could under service-1", is_internal=True, since=3, before=True
    )
    keeps_earlier_worst_case: bool = declared(
        Flag(),
        False,
        "whether its worst case is that of service-2 and before, on which stored intervals rest",
        is_internal=True,
        since=4,
        before=True,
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
            "the [deployed file](configs.md) of `envoy`, `istio` or `grpc`",
        ),
        key_only("route", Text(), "a route's name, path or number in it", absent="the only one"),
        key_only("method", Text(), "or gRPC's method", absent="the only entry"),
        key_only(
            "ignore",
            Many(Text()),
            "settings in the `config` that the model has no rule for, and that you accept",
        ),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for low, high in self.waits:
            check_range("a wait", high, low, MAX_TICKS)
        if self.attempts is None or self.attempts > MAX_ROWS:
            check_length(len(self.wait_table) < MAX_ROWS, self.attempts)

    def first_waits(self, count: int | None, after: str | None = None) -> WaitTable:
        """Return the waits before the first `count` retries. Later retries repeat the last row.

        `after` is the answer that is being retried, which matters if it has a `backoff_after`.
        """
        count = min(count or MAX_ROWS, MAX_ROWS)
        waits = self.waits[:count] or _table_of(self.backoff, count)
        if self.backoff_after and self.backoff_after.answer == after:
            waits = _table_of(self.backoff_after.backoff, count)
        if not self.queue_wait:
            return waits
        return tuple((low, min(high + self.queue_wait, MAX_TICKS)) for low, high in waits)

    def retries_all_of(self, failures: set[str]) -> bool:
        """Return whether the layer retries each of these answers, and a worker's crash too."""
        retries_crashes = self.retries_broken and not self.loses_crashed_jobs
        return retries_crashes and set(self.retry_on) >= failures

    @cached_property
    def wait_table(self) -> WaitTable:
        """The waits before every retry, up to the row that then repeats."""
        return self.first_waits(None)


@lru_cache(maxsize=4096)
def _table_of(backoff: Backoff, count: int) -> WaitTable:
    return tuple(islice(backoff.exact_waits(), count))


@dataclass(frozen=True)
class Stack(Checked):
    """A policy: layers of retries, in which each attempt of one layer is a call of the next."""

    name: str = declared(Text(), REQUIRED, "what results call it", absent="its preset's")
    layers: tuple[Layer, ...] = declared(
        Many(Part(Layer)),
        REQUIRED,
        f"up to {MAX_LAYERS}, outermost first",
        absent="one, whose keys stand here",
    )
    cost: int = declared(Count(1, 10**6), 1, "the credits that each send costs")

    ALSO_TAKES = (
        key_only("wrapper", Part(Wrapper, none=("none",)), "one more outer layer, with no timeout"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("the number of layers", len(self.layers), 1, MAX_LAYERS)
        if any(layer.ordered for layer in self.layers[1:]):
            raise ValueError("only the outermost layer can be `ordered`")

    @property
    def is_ordered(self) -> bool:
        """Whether only one job of an entity is open at a time."""
        return self.layers[0].ordered

    @property
    def key_depth(self) -> int | None:
        """The index of the layer that makes a new key for each of its calls, or None with no key.

        An index one past the last layer means that each send has a new key.
        """
        for depth, layer in enumerate(self.layers):
            if layer.key != "none":
                return {"per-call": depth, "per-attempt": depth + 1}.get(layer.key, 0)
        return None

    @property
    def key(self) -> str:
        """The `key` setting that applies to the requests that reach the service."""
        return next((layer.key for layer in self.layers if layer.key != "none"), "none")
