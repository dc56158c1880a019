"""The reader of gRPC's service config."""

import pytest

from config_helpers import layer, refusal

BACKOFF = {"initialBackoff": "0.1s", "maxBackoff": "1s", "backoffMultiplier": 2}


def entry(attempts, service="", method="", codes=("UNAVAILABLE",), **more):
    policy = BACKOFF | {"maxAttempts": attempts, "retryableStatusCodes": codes}
    return {"name": [{"service": service, "method": method}], "retryPolicy": policy} | more


def read(*entries, method="Create"):
    return layer("grpc", {"methodConfig": entries}, f"method: {method}")


@pytest.mark.parametrize(
    ("method", "attempts"),
    [
        ("a.Orders/Create", 2),
        ("a.Orders/List", 3),
        ("a.Orders.Create", 2),
        ("b.Orders/X", 4),
        ("default/X", 5),
    ],
)
def test_the_narrowest_entry_applies(method, attempts):
    entries = entry(5), entry(4, "b.Orders"), entry(3, "a.Orders"), entry(2, "a.Orders", "Create")
    assert read(*entries, method=method).attempts == attempts


@pytest.mark.parametrize(
    ("entries", "method", "message"),
    [
        ([entry(2, "a.Orders"), entry(3, "b.Orders")], "Orders/Create", "a.Orders, b.Orders"),
        ([entry(2, "a.Orders"), entry(3)], "Create", "a.Orders, the default"),
        ([entry(2, "a.Orders"), entry(3, "a.Orders", "Create")], "create", "case-sensitive"),
        ([entry(2), entry(3, "a.v1.Orders")], "Ordres/Create", "did you mean a.v1.Orders"),
        ([entry(2), entry(3, "a.v1.Orders")], "OrderService/Create", "did you mean a.v1.Orders"),
        ([entry(2), entry(3, "a.v1.Orders")], "orders/Create", "did you mean a.v1.Orders"),
        ([entry(2), entry(3, "a.v1.Orders")], "a.Orders/Create", "did you mean a.v1.Orders"),
        ([entry(2, "a.Orders"), entry(3, "a.Orders", "Create")], "Orders", "several fit"),
        ([entry(2, "a.Orders", "Create")], "Craete", "none fits"),
        ([entry(2, resendPolicy={})], "Create", "resendPolicy is unknown here"),
    ],
)
def test_a_doubt_is_a_question(entries, method, message):
    assert message in refusal("grpc", {"methodConfig": entries}, f"method: {method}")


@pytest.mark.parametrize("code", ["CANCELLED", "DEADLINE_EXCEEDED", "NOT_FOUND", 15])
def test_a_code_with_no_word_in_the_model_may_follow_the_effect(code):
    retrying = read(entry(3, codes=[code]))
    assert retrying.retries_other_answers and retrying.retry_on == ("error",)


def test_the_cap_of_five_attempts_may_have_been_lifted():
    assert (read(entry(9)).attempts, read(entry(9)).unstated) == (5, ("attempts",))
    assert read(entry(5)).unstated == ()


def test_the_waits_are_a_guess_if_attempts_are_added_to_a_file_with_no_retries():
    assert layer("grpc", {"timeout": "5s"}).unstated == ()
    assert layer("grpc", {"timeout": "5s"}, "attempts: 3").unstated == ("backoff",)
    assert layer("grpc", {"methodConfig": [entry(2)]}, "attempts: 3").unstated == ()


def test_a_policy_with_no_max_attempts_retries_until_its_timeout():
    retrying = read(entry(None, timeout="60s"))
    assert (retrying.attempts, retrying.deadline) == (None, 60_000)


def test_wait_for_ready_can_hold_an_attempt_until_the_deadline():
    assert read(entry(3, waitForReady=True, timeout="5s")).connect_timeout == 5000
    assert read(entry(3, waitForReady=True)).unstated == ("connect_timeout",)
