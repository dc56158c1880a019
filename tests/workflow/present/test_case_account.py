"""What a run says of one case."""

import re

import pytest

from helpers import EXAMPLES, SMALL, run_jobs

POLICY = "{name: p, attempts: 1, timeout: 1s}"


def run(world, rest="", policy=POLICY):
    return run_jobs(
        f"{SMALL}tick: 1ms\ntrajectories: none\npolicies: [{policy}]\n"
        f"defaults: {{jobs: 200, rate: 20/s, {world}}}\n{rest}"
    )


@pytest.mark.parametrize(
    ("harm", "rest"),
    [
        ("stale", "require: {stale_jobs_per_million: {below: 1}}"),
        ("missed", "require: {missed_per_million: {below: 1}}\ntolerate: {email: missed}"),
    ],
)
def test_a_harm_that_counts_in_only_one_effect_has_one_line(harm, rest):
    steps = (
        "[{effect: status, overwrites: yes, error: 0%}, {work: 1ms, error: 30%}, {effect: email}]"
    )
    world = f"entities: 3, request_loss: 30%, receiver: {{steps: {steps}}}"
    ran = run(world, rest, "{name: p, attempts: 2, timeout: 1s}")
    [line] = re.findall(rf"(?m)^  \w+  +{harm} .*", ran.said)
    rate = ran.summary()["stale_jobs_per_job" if harm == "stale" else "missed_per_job"]["mean"]
    assert line.split()[:3] == ["status", harm, f"{rate * 1e6:,.0f}"] and "below 1: " in line


def test_a_rare_bad_undo_comes_first_only_if_it_breaks_a_limit():
    steps = "[{call: bank, undo: {attempts: 1}}, {work: 1ms, error: 50%}, {effect: order}]"
    world = f"receiver: {{steps: {steps}}}, services: {{bank: {{unavailable: 10%}}}}"
    said = run(world).said_in_full
    assert said.index("the sender gave up") < said.index("an undo failed")
    said = run(world, "require: {partial_per_million: {below: 1}}").said_in_full
    assert (
        said.index("Cause of partial jobs") < said.index("an undo failed") < said.index("gave up")
    )


def test_the_causes_of_a_limited_harm_come_first_whichever_figure_is_limited():
    world = "delay: 1ms, request_loss: 30%, ack_loss: 30%"
    limit = "require: {delivered_per_job: {above: 99.9%}}"
    said = run(world, limit, "{name: p, attempts: 2, timeout: 1s, key: none}").said_in_full
    assert said.index("of missed jobs:") < said.index("of duplicates:")


@pytest.mark.slow
def test_a_partial_job_that_was_confirmed_is_not_said_to_have_failed():
    text = (EXAMPLES / "outbox.yaml").read_text().replace("jobs: 20000", "jobs: 300")
    said = run_jobs(text).said_in_full
    assert "Confirmed 100%" in said and "partial: they have some effects, and miss others" in said


def test_a_presets_general_note_is_left_to_verbose():
    ran = run("delay: 1ms", policy="stripe-python")
    assert "StripeClient" not in ran.said and "--verbose lists" in ran.said
    assert "StripeClient" in ran.said_in_full


@pytest.mark.slow
def test_what_is_tolerated_is_said_however_full_the_screen_is():
    steps = ", ".join(f"{{effect: e{n}, error: 2%}}" for n in range(8))
    rest = "tolerate: {e0: missed}\nsweep: {ack_loss: {from: 0, to: 0.13, step: 0.01}}"
    assert "verdict: e0 (missed)" in run(f"receiver: {{steps: [{steps}]}}", rest).said
