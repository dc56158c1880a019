"""Real clients' retry defaults and real receivers' key windows. Times are in seconds."""

from fractions import Fraction
from typing import NamedTuple

from receipt_gap.clients import JITTERS, Backoff, Client


class Preset(NamedTuple):
    client: Client
    version: str
    source: str
    assumes: str


class KeyWindow(NamedTuple):
    seconds: int
    source: str


_CALLERS_KEY = "The caller sends one key for the whole operation, and sets the timeout."

PRESETS = {
    "stripe-python": Preset(
        Client(
            attempts=3,
            timeout=Fraction(80),
            # The library never waits less than its base, which undoes the first wait's jitter.
            backoff=Backoff(
                Fraction("0.5"), cap=Fraction(5), jitter=JITTERS["equal"], jitters_first=False
            ),
            key="per-call",
            accepts_late_acks=False,
        ),
        version="17.2",
        source="stripe/_http_client.py in the stripe package",
        assumes="The module-level API, which makes a new key for each call.",
    ),
    "botocore-standard": Preset(
        Client(
            attempts=3,
            timeout=Fraction(60),
            backoff=Backoff(Fraction("0.05"), cap=Fraction(20), jitter=JITTERS["full"]),
            key="per-call",
            accepts_late_acks=False,
        ),
        version="1.45",
        source="botocore/retries/standard.py in the botocore package",
        assumes="No throttling, and an API with an idempotency token (else set key: none). "
        "For DynamoDB, set attempts: 4 and backoff: {base: 25ms}.",
    ),
    "openai-python": Preset(
        Client(
            attempts=3,
            timeout=Fraction(600),
            backoff=Backoff(
                Fraction("0.5"), cap=Fraction(8), jitter=(Fraction("0.75"), Fraction(1))
            ),
            accepts_late_acks=False,
        ),
        version="3.76",
        source="openai/_base_client.py and _constants.py in the openai package",
        assumes="No idempotency key, since the library sends none by default.",
    ),
    "tenacity": Preset(
        Client(
            backoff=Backoff(Fraction(1), jitter=JITTERS["full"]),
            key="per-operation",
            accepts_late_acks=False,
        ),
        version="9.2",
        source="wait_random_exponential in the tenacity package",
        assumes=_CALLERS_KEY,
    ),
    "temporal": Preset(
        Client(
            backoff=Backoff(Fraction(1), cap=Fraction(100)),
            key="per-operation",
            accepts_late_acks=False,
        ),
        version="1.38",
        source="RetryPolicy, as an activity's default, in the temporalio package",
        assumes=_CALLERS_KEY,
    ),
}

# As their makers gave them in December 2026.
KEY_WINDOWS = {
    "stripe": KeyWindow(24 * 3600, "docs.stripe.com/api/idempotent_requests (at least this long)"),
    "sqs-fifo": KeyWindow(5 * 60, "MessageDeduplicationId in botocore's SQS service model"),
    "dynamodb": KeyWindow(10 * 60, "ClientRequestToken in botocore's DynamoDB service model"),
    "nats-jetstream": KeyWindow(2 * 60, "server/stream.go in nats-io/nats-server (the default)"),
    "lambda-powertools": KeyWindow(3600, "aws-lambda-powertools 3.42, idempotency (the default)"),
}
