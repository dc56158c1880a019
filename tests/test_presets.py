"""Each preset against the real library, offline."""

import inspect
import random
import re
from fractions import Fraction
from importlib.metadata import version
from types import SimpleNamespace

import pytest

from receipt_gap.clients import as_policy
from receipt_gap.presets import KEY_WINDOWS, PRESETS

MICROSECOND = Fraction(1, 10**6)


def assert_waits(name, wait):
    """`wait(n, roll)` is the library's wait before retry n, when its dice give `roll`."""
    policy = as_policy(name, PRESETS[name].client.in_ticks(MICROSECOND))
    for retry in range(1, 16):
        low, high = (float(ticks * MICROSECOND) for ticks in policy.wait_before(retry))
        real = sorted(wait(retry, roll) for roll in (0, 0.5, 1))
        assert real == pytest.approx([low, (low + high) / 2, high]), retry


@pytest.fixture
def rolling(monkeypatch):
    def fix(roll):
        monkeypatch.setattr(random, "uniform", lambda low, high: low + roll * (high - low))

    return fix


@pytest.mark.parametrize(
    ("name", "package"),
    list(zip(PRESETS, ("stripe", "botocore", "openai", "tenacity", "temporalio"), strict=True)),
)
def test_the_recorded_version_is_the_one_tested(name, package):
    assert version(package).startswith(PRESETS[name].version + ".")


def test_stripe(rolling):
    import stripe
    from stripe._api_requestor import _APIRequestor

    http, client = stripe.RequestsClient(), PRESETS["stripe-python"].client
    assert_waits("stripe-python", lambda n, roll: rolling(roll) or http._sleep_time_seconds(n))
    assert (client.attempts, client.timeout) == (stripe.max_network_retries + 1, http._timeout)
    requestor = _APIRequestor._global_instance()
    keys = {
        requestor.request_headers("post", "V1", {"api_key": "none"})["Idempotency-Key"]
        for _ in range(2)
    }
    assert len(keys) == 2 and client.key == "per-call"


def test_botocore():
    from botocore.config import Config
    from botocore.retries import standard

    def wait(retry, roll):
        context = standard.RetryContext(attempt_number=retry)
        return standard.ExponentialBackoff(random=lambda: roll).delay_amount(context)

    assert_waits("botocore-standard", wait)
    client = PRESETS["botocore-standard"].client
    assert (client.attempts, client.timeout) == (
        standard.DEFAULT_MAX_ATTEMPTS,
        Config().read_timeout,
    )


def test_openai(monkeypatch):
    import openai
    from openai._models import FinalRequestOptions

    real, options = (
        openai.OpenAI(api_key="none"),
        FinalRequestOptions(method="post", url="/", max_retries=20),
    )

    def wait(retry, roll):
        monkeypatch.setattr(openai._base_client, "random", lambda: roll)
        return real._calculate_retry_timeout(21 - retry, options)

    assert_waits("openai-python", wait)
    client = PRESETS["openai-python"].client
    assert (client.attempts, client.timeout) == (real.max_retries + 1, real.timeout.read)
    assert real._idempotency_header is None and client.key == "none"


def test_tenacity(rolling):
    import tenacity

    wait = tenacity.wait_random_exponential()
    assert_waits(
        "tenacity", lambda n, roll: rolling(roll) or wait(SimpleNamespace(attempt_number=n))
    )
    assert tenacity.Retrying().stop is tenacity.stop_never
    assert PRESETS["tenacity"].client.attempts is None


def test_temporal():
    from temporalio.common import RetryPolicy

    real = RetryPolicy()
    first = real.initial_interval.total_seconds()
    # The server applies the cap, so the library only documents it.
    cap = first * int(re.search(r"Default (\d+)x", inspect.getsource(RetryPolicy))[1])
    assert_waits("temporal", lambda n, _: min(first * real.backoff_coefficient ** (n - 1), cap))
    assert (real.maximum_attempts, PRESETS["temporal"].client.attempts) == (0, None)


@pytest.mark.parametrize(
    ("name", "service", "operation", "member"),
    [
        ("sqs-fifo", "sqs", "SendMessage", "MessageDeduplicationId"),
        ("dynamodb", "dynamodb", "TransactWriteItems", "ClientRequestToken"),
    ],
)
def test_windows_in_botocores_service_models(name, service, operation, member):
    from botocore.session import Session

    shape = Session().get_service_model(service).operation_model(operation).input_shape
    minutes = set(re.findall(r"(\d+)[- ]minute", shape.members[member].documentation))
    assert minutes == {str(KEY_WINDOWS[name].seconds // 60)}


def test_presets_are_listed_with_their_schedules(cli):
    out = cli("presets").out
    assert all(name in out for name in (*PRESETS, *KEY_WINDOWS))
    assert "3 attempts; timeout 80s; waits 500ms, 500ms to 1s;" in out
