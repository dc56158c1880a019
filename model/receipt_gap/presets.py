"""Real clients' retry defaults and real receivers' key windows. Times are in seconds."""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from receipt_gap.backoff import JITTERS, Backoff
from receipt_gap.service.mechanisms.budget import RetryBudget
from receipt_gap.service.mechanisms.quota import Quota
from receipt_gap.service.senders import BackoffAfter, Heartbeat, Layer


class Preset(NamedTuple):
    layer: Layer  # with times in seconds
    version: str
    source: str
    assumes: str
    # For DynamoDB, botocore has other defaults. These are keys as a study file would write them.
    for_dynamodb: Mapping[str, object] = {}
    key_is: str = "known"  # or "the caller's", or "rare"
    cap_in_first_waits: int | None = None
    timeout_sets_connecting: bool = False
    connecting_caps_backoff_after: bool = False
    idle_timeout: int | None = None  # what ends a call that has no deadline
    throttles_beats: bool = False
    has_no_timeout: bool = False  # as against one that its user must set
    has_only_a_deadline: bool = False
    has_a_budget_per_proxy: bool = False


class KeyWindow(NamedTuple):
    seconds: int
    source: str
    assumes: str = ""
    design: str | None = None


def _layer(**fields: object) -> Layer:
    return Layer("", **fields)  # type: ignore[arg-type]


_SIDEKIQ_POLL = Fraction("7.5")  # the longest that one process leaves a retry that is due
_OF_A_SERVER = ("timeout", "unavailable", "error")
_NOT_409 = (*_OF_A_SERVER, "throttled")
_NO_ANSWER = ("timeout", "refused", "broken")
_ENVOYS_WAITS = Backoff(Fraction("0.025"), cap=Fraction("0.25"), jitter=JITTERS["full"])
_REFUSALS = "A service's refusal is taken for a connection that failed."
_TRICKLES = "Nothing bounds a reply that trickles, since each byte restarts the read timer."
_CALLERS_KEY = "It sends no key itself; any key is one that the caller keeps for the operation."
_PASSES_KEY_ON = "It makes no key, and passes on any that it is given."
_PREFETCHING = (
    "The clock starts when a worker takes the job. A worker that prefetches starts it early: "
    "for that, set timeout_from: sent."
)
_GUESSED_ATTEMPTS = "so no SAFE or `meets` rests on them; give `attempts`."
_BOTOCORE = (
    "Few AWS operations have an idempotency token, so `key` is as you state it. "
    "Config's max_attempts counts retries: N there is N + 1 attempts here. "
    f"Retry-After is not read. {_TRICKLES}"
)
_STAINLESS = Preset(
    _layer(
        attempts=3,
        timeout=600,
        connect_timeout=5,
        backoff=Backoff(Fraction("0.5"), cap=Fraction(8), jitter=(Fraction("0.75"), Fraction(1))),
        honours_retry_after=True,
    ),
    version="",
    source="",
    assumes=f"It sends no idempotency key, and meets no Retry-After over two minutes. {_TRICKLES}",
    timeout_sets_connecting=True,
)

PRESETS = {
    "stripe-python": Preset(
        _layer(
            attempts=3,
            timeout=80,
            connect_timeout=80,
            # The library never waits less than its base, which undoes the first wait's jitter.
            backoff=Backoff(
                Fraction("0.5"), cap=Fraction(5), jitter=JITTERS["equal"], jitters_first=False
            ),
            retry_on=(*_OF_A_SERVER, "in_progress"),
            key="per-call",
        ),
        version="17.2",
        source="stripe/_http_client.py in the stripe package",
        assumes="The module-level API, which makes a new key for each call; "
        f"StripeClient sends once unless told otherwise. {_TRICKLES}",
        timeout_sets_connecting=True,
    ),
    "botocore-standard": Preset(
        _layer(
            attempts=3,
            timeout=60,
            connect_timeout=60,
            backoff=Backoff(Fraction("0.05"), cap=Fraction(20), jitter=JITTERS["full"]),
            backoff_after=BackoffAfter(
                "throttled", Backoff(Fraction(1), cap=Fraction(20), jitter=JITTERS["full"])
            ),
            retry_on=_NOT_409,
            quota=Quota(capacity=500, cost=14, refund=1, refunds_retry=True, throttled_cost=5),
        ),
        version="1.45",
        source="botocore/retries/standard.py in the botocore package",
        assumes="One client, and so one quota, for all jobs. A retry after throttling costs 5 "
        "tokens. With a setting's `retention: dynamodb`, it takes DynamoDB's defaults, which in "
        f"a `via` you must give: attempts: 4 and backoff: {{base: 25ms}}. {_BOTOCORE}",
        for_dynamodb={"attempts": "4", "backoff": {"base": "25ms"}},
        key_is="rare",
    ),
    "botocore-legacy": Preset(
        _layer(
            attempts=5,
            timeout=60,
            connect_timeout=60,
            backoff=Backoff(Fraction(1), jitter=JITTERS["full"]),
            retry_on=_NOT_409,
        ),
        version="1.45",
        source="botocore/retryhandler.py and data/_retry.json in the botocore package",
        assumes="The legacy mode, which was the default up to 1.43. With a setting's "
        "`retention: dynamodb`, it takes DynamoDB's defaults, which in a `via` you must give: "
        "attempts: 10 "
        f"and backoff: {{base: 50ms, jitter: none}}. {_BOTOCORE}",
        for_dynamodb={"attempts": "10", "backoff": {"base": "50ms", "jitter": "none"}},
        key_is="rare",
    ),
    "openai-python": _STAINLESS._replace(
        version="3.76", source="openai/_base_client.py and _constants.py in the openai package"
    ),
    "anthropic-python": _STAINLESS._replace(
        version="2.25",
        source="anthropic/_base_client.py and _constants.py in the anthropic package",
    ),
    "tenacity": Preset(
        _layer(backoff=Backoff(Fraction(1), jitter=JITTERS["full"])),
        version="9.2",
        source="wait_random_exponential in the tenacity package",
        assumes=f"A bare @retry does not wait: for that, set backoff: none. {_CALLERS_KEY}",
        key_is="the caller's",
    ),
    "temporal": Preset(
        _layer(
            backoff=Backoff(Fraction(1), cap=Fraction(100)),
            timeout_from="taken",
            unstated=("queue_wait",),
            hears_crashes=False,
        ),
        version="1.38",
        source="RetryPolicy, as an activity's default, in the temporalio package",
        assumes="Waits are capped at 100 times the first. A retry's time in the task queue "
        f"is your `queue_wait`, and in a run is otherwise none. With a `heartbeat`, the SDK "
        "sends beats no more often than 0.8 of its timeout, or than each minute. It leaves out "
        f"the details that a beat hands to the next attempt. {_PREFETCHING} {_CALLERS_KEY}",
        throttles_beats=True,
        key_is="the caller's",
        cap_in_first_waits=100,
    ),
    "grpc": Preset(
        _layer(
            attempts=5,
            backoff=Backoff(
                Fraction("0.1"), cap=Fraction(1), jitter=(Fraction("0.8"), Fraction("1.2"))
            ),
            retry_on=("unavailable",),
            stops_when_abandoned=True,
            unstated=("attempts", "backoff"),
        ),
        version="1.86",
        source="the retry policy of a service config, in the grpcio package",
        assumes="Retries are off unless configured, so with no `config` this is a usual policy, "
        "whose `attempts` and `backoff` no SAFE or `meets` rests on until you give them. A channel "
        "caps attempts at 5 unless told otherwise; your `attempts` is taken as it is. It retries "
        "on UNAVAILABLE alone, within your `deadline`. A server that dies after its effect gives "
        f"that code too. {_PASSES_KEY_ON}",
        has_only_a_deadline=True,
    ),
    "envoy": Preset(
        _layer(
            attempts=2,
            connect_timeout=5,
            deadline=15,
            stops_when_abandoned=True,
            backoff=_ENVOYS_WAITS,
            retry_on=_OF_A_SERVER,
            retry_budget=RetryBudget(Fraction(0), 3),
            timeout_answer="unavailable",
        ),
        version="1.40",
        source="Envoy's route_components and circuit_breaker protos, and the program itself",
        assumes="With no `config`, a retry policy on 5xx, and a cluster's limit of 3 retries at "
        "once. `timeout` is per_try_timeout, and `deadline` the route's timeout. With no `config` "
        "and `deadline: none`, the default stream idle timeout still ends a call at 300 s. "
        "num_retries N is N + 1 attempts. No request's headers change the policy. "
        f"{_PASSES_KEY_ON}",
        idle_timeout=300,
        has_a_budget_per_proxy=True,
        cap_in_first_waits=10,
        has_no_timeout=True,
    ),
    "istio": Preset(
        _layer(
            attempts=3,
            connect_timeout=10,
            stops_when_abandoned=True,
            backoff=_ENVOYS_WAITS,
            retry_on=("unavailable",),
            timeout_answer="unavailable",
        ),
        version="1.30",
        source="Istio's virtual_service and destination_rule protos, and route/retry/retry.go",
        assumes="With no `config`, the mesh's usual policy, on a route that may carry gRPC; for "
        "plain HTTP set retry_on: refused. Istio's attempts: N is N + 1 here. `timeout` is "
        "perTryTimeout, and `deadline` the route's timeout. The receiving sidecar turns a "
        "broken connection into UNAVAILABLE, which is retried. It leaves out that sidecar's own "
        f"retries. {_PASSES_KEY_ON}",
        has_a_budget_per_proxy=True,
        cap_in_first_waits=10,
        has_no_timeout=True,
    ),
    "nginx": Preset(
        _layer(
            attempts=2,
            timeout=60,
            connect_timeout=60,
            stops_when_abandoned=True,
            retry_on=_NO_ANSWER,
            unstated=("attempts",),
            timeout_answer="unavailable",
        ),
        version="1.22",
        source="proxy_next_upstream in nginx's proxy module, and the program itself",
        assumes="Each server in the upstream is tried once, and none is marked as down. The 2 "
        f"attempts are a guess at their number, {_GUESSED_ATTEMPTS} The method "
        "is PUT or DELETE, or `non_idempotent` is set; for a plain POST set retry_on: refused. It "
        f"leaves out the extra try after a reused connection fails. {_REFUSALS} {_PASSES_KEY_ON}",
    ),
    "urllib3": Preset(
        _layer(
            attempts=4,
            retry_on=("timeout", "unavailable", "throttled"),
            honours_retry_after=True,
        ),
        version="2.8",
        source="util/retry.py in the urllib3 package",
        assumes="Its own default of 3 retries, for a method such as PUT that Retry allows; for a "
        "plain POST set retry_on: refused. requests makes no retry unless it is given a Retry. "
        "It retries a 503 only if that has Retry-After, and waits for it. Here every `unavailable` "
        "answer is such a 503, and asks for no wait unless you give `waits`. If yours send no "
        "Retry-After, set retry_on: [timeout, throttled, refused, broken]. "
        f"{_TRICKLES} {_PASSES_KEY_ON}",
        timeout_sets_connecting=True,
    ),
    "haproxy": Preset(
        _layer(
            attempts=4,
            retry_on=_OF_A_SERVER,
            timeout_answer="unavailable",
            backoff_after=BackoffAfter("refused", Backoff(Fraction(1), factor=Fraction(1))),
            unstated=("connect_timeout",),
        ),
        version="2.6",
        source="`retries` and `retry-on` in HAProxy's configuration manual",
        assumes="`retries 3` and `retry-on all-retryable-errors`; `timeout` is `timeout server`, "
        "and `connect_timeout` is `timeout connect`. It goes on after its client has left; with "
        "`option abortonclose`, which is the default from 3.3, set "
        f"when_abandoned: stops. {_REFUSALS} HAProxy then waits 1 s, or `timeout connect` if that "
        "is less. It does not wait after a 503: if yours refuses with one, set backoff: none. "
        f"{_PASSES_KEY_ON}",
        connecting_caps_backoff_after=True,
    ),
    "sqs-consumer": Preset(
        _layer(
            attempts=10,
            timeout=30,
            hears_failures=False,
            accepts_late_acks=True,
            delivers_twice=True,
            timeout_from="taken",
            unstated=("queue_wait", "attempts"),
        ),
        version="December 2026",
        source="VisibilityTimeout and maxReceiveCount in botocore's SQS service model",
        assumes="With no redrive policy, attempts go on until the message expires. The 10 here "
        f"are a guess at your maxReceiveCount, {_GUESSED_ATTEMPTS} A "
        "failure is silence, and the earlier consumer goes on working. It sends no key. A standard "
        "queue can also deliver twice by itself, which `window` allows for and a run leaves out; "
        f"for a FIFO queue, set delivers_twice: no. {_PREFETCHING}",
    ),
    "sidekiq": Preset(
        _layer(
            attempts=26,
            waits=tuple((c**4 + 15, c**4 + 15 + 10 * (c + 1) + _SIDEKIQ_POLL) for c in range(25)),
            timeout_from="taken",
            loses_crashed_jobs=True,
            unstated=("queue_wait", "crashed_jobs"),
        ),
        version="8.1",
        source="Sidekiq's job retry schedule",
        assumes="Any error is retried, for about 20 days, which outlives a key of 24 h. "
        "It has no timeout, and sends no key. A job is removed when it is fetched, so a worker "
        "that is killed loses it. With the paid reliable fetch, or for shutdowns that put "
        "unfinished jobs back, set crashed_jobs: retried.",
        has_no_timeout=True,
    ),
    "celery-redis": Preset(
        _layer(
            attempts=10,
            timeout=3600,
            timeout_from="taken",
            waits=((0, 100),),
            retry_on=("timeout",),
            accepts_late_acks=True,
            loses_crashed_jobs=True,
            hears_crashes=False,
            unstated=("queue_wait", "attempts", "crashed_jobs"),
        ),
        version="5.7",
        source="visibility_timeout in kombu's Redis transport, and acks_late in the celery package",
        assumes="`acks_late`, so a task that is still running after the visibility timeout, which "
        "is `timeout`, is delivered again by kombu's next scan, up to 100 s later. Celery sets no "
        f"limit on that. The 10 attempts are this preset's, {_GUESSED_ATTEMPTS} A task that "
        "throws is acknowledged. So is one whose child process is killed, and every crash or kill "
        "is taken to be that, so its job is lost. If the whole worker dies, or you have "
        "`task_reject_on_worker_lost`, set crashed_jobs: retried; a run then waits out the "
        f"timeout. It leaves out autoretry and ETAs. {_PREFETCHING} {_PASSES_KEY_ON}",
    ),
    "bullmq": Preset(
        _layer(
            attempts=2,
            timeout_from="taken",
            waits=((0, 60),),
            retry_on=("timeout",),
            heartbeat=Heartbeat(15, 30),
            hears_crashes=False,
            unstated=("queue_wait",),
        ),
        version="6.2",
        source="lockDuration, lockRenewTime, stalledInterval and maxStalledCount in its Worker",
        assumes="The lock is the `heartbeat`. A job whose lock has gone is put back within two "
        "sweeps, once, even with no retries. It leaves out BullMQ's own `attempts`, which are "
        f"counted apart; for those, add an outer layer that retries on error. "
        f"{_PREFETCHING} {_PASSES_KEY_ON}",
        has_no_timeout=True,
    ),
    "kafka-consumer": Preset(
        _layer(
            attempts=10,
            timeout=300,
            heartbeat=Heartbeat(3, 45),
            hears_failures=False,
            timeout_from="taken",
            unstated=("queue_wait", "attempts"),
        ),
        version="3.0",
        source="max.poll.interval.ms in Kafka's ConsumerConfig; its session timeout and heartbeat "
        "interval are from secondary pages",
        assumes="A job is one poll's batch, whose offsets are committed after it is handled; write "
        "it with `repeat`. A late commit fails, and the new owner starts the batch again. Kafka "
        f"sets no limit on that. The 10 attempts are this preset's, {_GUESSED_ATTEMPTS} It leaves "
        "out auto-commit, the time to rebalance, and the order within a partition. "
        f"{_PREFETCHING} {_PASSES_KEY_ON}",
    ),
}


def in_ticks(layer: Layer, tick: Fraction) -> Layer:
    """A preset's layer, at a tick of so many seconds."""

    def scaled(backoff: Backoff) -> Backoff:
        return replace(backoff, base=backoff.base / tick, cap=backoff.cap and backoff.cap / tick)

    after = layer.backoff_after
    return replace(
        layer,
        timeout=layer.timeout and layer.timeout / tick,
        heartbeat=(beat := layer.heartbeat) and Heartbeat(beat.every / tick, beat.timeout / tick),
        deadline=layer.deadline and layer.deadline / tick,
        connect_timeout=layer.connect_timeout and layer.connect_timeout / tick,
        backoff=scaled(layer.backoff),
        backoff_after=after and replace(after, backoff=scaled(after.backoff)),
        waits=tuple((low / tick, high / tick) for low, high in layer.waits),
    )


# As their makers gave them in December 2026.
KEY_WINDOWS = {
    "stripe": KeyWindow(24 * 3600, "docs.stripe.com/api/idempotent_requests (at least this long)"),
    "sqs-fifo": KeyWindow(5 * 60, "MessageDeduplicationId in botocore's SQS service model"),
    "dynamodb": KeyWindow(
        10 * 60,
        "ClientRequestToken in botocore's DynamoDB service model",
        "That is TransactWriteItems' window. Only 5 of DynamoDB's 62 operations take a token; "
        "PutItem and UpdateItem do not.",
    ),
    "nats-jetstream": KeyWindow(
        2 * 60,
        "server/stream.go in nats-io/nats-server (the default)",
        "The window is shorter if the stream's MaxAge or the server's limit is, and a mirror "
        "has none.",
    ),
    "lambda-powertools": KeyWindow(
        3600,
        "aws-lambda-powertools 3.42, idempotency (the default)",
        "It deletes its record when the handler raises, and a claim lapses when the Lambda times "
        "out: the lab's redis-lock.",
        design="redis-lock",
    ),
}
