"""Reading and storing the keys for entities, second senders, parallel calls and undo."""

from fractions import Fraction

import pytest

from helpers import SMALL, study
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.study.service import storing
from receipt_gap_workflow.study.study import FORMAT_VERSION

EVERYTHING = SMALL + (
    """tick: 1ms
defaults:
  jobs: 20
  rate: 5/s
  entities: 3
  receiver:
    connection_breaks: 2%
    steps:
      - parallel:
          - {call: stock, undo: {attempts: 2, timeout: 1s}}
          - {call: bank, on_failure: continue}
        error: 10%
      - checkpoint
      - {effect: order, overwrites: yes}
  services: {stock: {processing: 5ms}, bank: {processing: 9ms}}
policies:
  - name: mine
    layers:
      - {name: queue, attempts: 2, timeout: 3s, ordered: yes, key: per-entity}
      - {name: browser, attempts: 1, delivers_twice: {chance: 1%, after: 50ms}}
"""
)


def test_they_are_read_and_survive_being_stored():
    (setting,) = study(EVERYTHING).settings
    world, (policy,) = setting.world, setting.policies
    assert (world.entities, world.receiver.connection_breaks) == (3, Fraction(1, 50))
    assert world.services[0].connection_breaks is None
    assert [bool(call.undo) for call in world.receiver.steps[0].parallel] == [True, False]
    assert policy.is_ordered and policy.key == "per-entity"
    assert policy.layers[1].second_call.chance == Fraction(1, 100)
    times = storing.distribution_codec(FORMAT_VERSION)
    for codec_of, value in ((storing.world_codec, world), (storing.policy_codec, policy)):
        codec = codec_of(times, FORMAT_VERSION)
        assert codec.read(codec.write(value)) == value


def test_overwrites_takes_any_spelling_of_yes():
    assert study(EVERYTHING.replace("overwrites: yes", "overwrites: True")) == study(EVERYTHING)


def test_their_parts_can_be_swept():
    sweep = "sweep:\n  browser.delivers_twice.chance: [0, 5%]\n"
    sweep += "  receiver.steps.parallel.parallel.stock.undo.attempts: [7]\n"
    never, sometimes = study(EVERYTHING + sweep).settings
    assert not never.policies[0].layers[1].delivers_twice
    assert sometimes.policies[0].layers[1].second_call.chance == Fraction(1, 20)
    assert never.world.receiver.steps[0].parallel[0].undo.layers[0].attempts == 7


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("  entities: 3\n", "\n", 16, "overwrites: needs entities"),
        ("{effect: order, overwrites", "{work: 1s, overwrites", 16, "belongs to an `effect`"),
        ("{effect: order, overwrites: yes}", "{outbox: bank, undo: {}}", 16, "belongs to a `call`"),
        ("{call: bank, on_failure: continue}", "{work: 1s}", 11, "lists only calls"),
        ("on_failure: continue", "error: 1%", 11, "beside `parallel` itself"),
        ("attempts: 1, deliv", "ordered: yes, deliv", 22, "outermost layer"),
        ("on_failure: continue", "via: {ordered: yes}", 13, "outermost layer"),
        ("attempts: 2, timeout: 1s", "key: forwarded", 12, "an undo carries no key"),
        ("stock: {processing: 5ms}", "stock: {steps: [{call: bank}]}", 12, "calls other services"),
        ("stock: {processing: 5ms}", "stock: {steps: [{work: 1s}]}", 12, "no effect to reverse"),
        ("{chance: 1%, after: 50ms}", "{chance: 1%}", 22, "`after` is missing"),
    ],
)
def test_a_key_that_makes_no_sense_is_refused_with_its_line(old, new, line, words):
    with pytest.raises(InputError, match=f"study.yaml.*{line}: .*{words}"):
        study(EVERYTHING.replace(old, new))


@pytest.mark.parametrize(
    ("overwrites", "figure"), [("no", "stale_jobs"), ("yes", "bank.stale_jobs_per_million")]
)
def test_a_limit_on_stale_jobs_needs_an_effect_that_overwrites(overwrites, figure):
    text = EVERYTHING.replace("overwrites: yes", f"overwrites: {overwrites}")
    with pytest.raises(InputError, match=r"23: .*can never fail"):
        study(f"{text}require: {{{figure}: {{below: 1}}}}\n")


@pytest.mark.parametrize("key", ["ordered: yes", "key: per-entity"])
def test_a_policy_cannot_use_entities_that_the_world_lacks(key):
    text = SMALL + f"tick: 1ms\ndefaults: {{jobs: 1, delay: 0}}\npolicies: [{{name: a, {key}}}]\n"
    with pytest.raises(InputError, match=r"5: .*needs entities"):
        study(text)
