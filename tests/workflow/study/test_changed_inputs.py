from pathlib import Path

import pytest

from helpers import study
from receipt_gap_workflow.present.before_after import input_text
from receipt_gap_workflow.study.changed_inputs import changed_inputs

ORDERS = (Path(__file__).parents[3] / "examples/orders.yaml").read_text()
ORDERS = ORDERS.replace("  key-forwarded: {receiver.steps.stripe.via.key: forwarded}\n", "")
PUBLISHED = "name: p\nseeds: 4\nsettings: {only: {}}\npolicies: [{name: p, attempts: 3}]\n"


def changes(base, head):
    cases = [next(study(text).cases) for text in (base, head)]
    return changed_inputs(*cases)


@pytest.mark.parametrize(
    ("base", "line"),
    [
        (ORDERS, "receiver.steps.stripe.via.key: per-call -> forwarded"),
        (ORDERS, "receiver.steps.order.error: 0.1% -> 0.10001%"),
        (ORDERS, "receiver.steps.1.work: 20ms -> 25ms"),
        (ORDERS, "receiver.design.fencing: no -> yes"),
        (ORDERS, "receiver.design: redis-lock -> unique-row"),
        (ORDERS, "receiver.workers: unlimited -> 40"),
        (ORDERS, "receiver.pause: none -> {from: 1s, to: 2s}"),
        (ORDERS, "stripe.processing.p99: 3s -> 4s"),
        (ORDERS, "gateway.timeout: 10s -> 1.5s"),
        (ORDERS, "gateway.retry_on: [timeout, unavailable] -> [timeout]"),
        (ORDERS, "queue.backoff: none -> {base: 1s, jitter: full}"),
        (ORDERS, "rate: 200/s -> 50/s"),
        (PUBLISHED, "ack_loss: 40% -> 40.01%"),
        (PUBLISHED, "attempts: 3 -> 5"),
    ],
)
def test_a_change_is_listed_as_the_sweep_that_made_it_wrote_it(base, line):
    path, values = line.split(": ", 1)
    head = f"{base}sweep:\n  {path}: [{values.split(' -> ')[1]}]\n"
    assert list(map(input_text, changes(base, head))) == [line]


def test_another_spelling_or_tick_is_no_change():
    head = ORDERS.replace("24h", "1440min").replace("0.1%", "0.001").replace("1ms", "500us")
    assert changes(ORDERS, head) == []


def test_moved_steps_and_a_dropped_layer_are_listed():
    order = "      - {effect: order, error: 0.1%}\n"
    head = ORDERS.replace(order, "").replace("      - call: stripe", order + "      - call: stripe")
    head = "".join(line for line in head.splitlines(True) if "name: gateway" not in line)
    assert list(map(input_text, changes(ORDERS, head))) == [
        "receiver.steps: [work, stripe, order, mailer] -> [work, order, stripe, mailer]",
        "layers: [queue, gateway] -> [queue]",
        "gateway: {attempts: 2, timeout: 10s, retry_on: [timeout, unavailable]} -> none",
    ]
