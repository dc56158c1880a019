"""What `window` and the lab say of entities, second calls, parallel calls and undo."""

import json

import pytest

from helpers import SMALL, write

RETRIES = "attempts: 2, timeout: 5s"
KEYED = f"{RETRIES}, key: per-operation"
NO_FAULTS = "crash: 0, error_after_effect: 0, connection_breaks: 0"


def harms(cli, defaults, policy):
    """Return the harms that `window` finds for each effect, which the lab must find too."""
    text = f"{SMALL}tick: 1ms\ndefaults: {{jobs: 1, {defaults}}}\npolicies: [{{name: p, {policy}}}]"
    done = cli("window", write(text), "--json")
    assert done.code in (0, 1), done.err or done.out
    [answer] = json.loads(done.out)["stacks"]
    by_window = {
        effect.get("effect", "effect"): set(effect["violations"])
        for effect in answer.get("effects", [answer])
    }
    deciding = set().union(*by_window.values()) - {"stuck", "left_standing"}
    assert done.code == bool(deciding)
    [case] = json.loads(cli("lab", "check", "--study", "study.yaml", "--json").out)["cases"]
    for effect in case["effects"]:
        assert by_window[effect["effect"]] <= effect["violations"].keys()
    return by_window


def printed(cli):
    return " ".join(cli("window", "study.yaml").out.split())


@pytest.mark.parametrize(
    ("work", "overwrites", "faults", "policy", "is_stale"),
    [
        ("0s", "yes", "", RETRIES, True),
        ("0s", "if-newer", "", RETRIES, False),
        ("0s", "yes", "", f"{RETRIES}, ordered: yes", False),
        ("6s", "yes", NO_FAULTS, f"{RETRIES}, ordered: yes", True),
        ("6s", "if-newer", "", f"{RETRIES}, ordered: yes", False),
        ("6s", "yes", NO_FAULTS, "attempts: 1, timeout: 5s, ordered: yes", True),
        ("1s", "yes", "", f"{RETRIES}, ordered: yes", True),  # the connection may break
        ("1s", "yes", "connection_breaks: 0", f"{RETRIES}, ordered: yes", False),
        ("1s", "yes", NO_FAULTS, f"{RETRIES}, ordered: yes, deadline: 5.5s", True),
        ("0s", "yes", "", f"{RETRIES}, ordered: yes, delivers_twice: yes", True),
    ],
)
def test_a_write_is_stale_unless_it_is_checked_or_cannot_outlast_its_turn(
    cli, work, overwrites, faults, policy, is_stale
):
    steps = f"[{{work: {work}}}, {{effect: status, overwrites: {overwrites}}}]"
    defaults = f"entities: 1000, receiver: {{steps: {steps}, {faults}}}"
    assert harms(cli, defaults, policy) == {"status": {"stale"} if is_stale else set()}
    assert ("the older job writes status over it" in printed(cli)) == is_stale


@pytest.mark.parametrize(
    ("step", "why"),
    [
        ("{call: db, via: {attempts: 1, timeout: 2s}}", None),
        ("{call: db, via: {attempts: 1, timeout: 1s}}", "db still has a request"),
        ("{call: db, via: {attempts: 1, timeout: 2s}, crash: 1%}", "when receiver dies"),
        ("{outbox: db, via: {attempts: 1, timeout: 2s}}", "the outbox of receiver"),
    ],
)
def test_order_does_not_hold_back_a_call_that_outlives_its_job(cli, step, why):
    db = f"{{steps: [{{work: 1s}}, {{effect: status, overwrites: yes}}], {NO_FAULTS}}}"
    defaults = f"entities: 9, receiver: {{steps: [{step}], {NO_FAULTS}}}, services: {{db: {db}}}"
    assert ("stale" in harms(cli, defaults, f"{RETRIES}, ordered: yes")["status"]) == bool(why)
    assert (why or "SAFE") in printed(cli)


def calling(step, provider, handler=""):
    return f"receiver: {{steps: [{step}], {handler}}}, services: {{pay: {{{provider}}}}}"


PROVIDER = "design: unique-row, processing: 0s, effect: charge"


@pytest.mark.parametrize(
    ("defaults", "key", "is_lost"),
    [
        ("retention: 5min, delay: 1ms", "per-entity", True),
        ("retention: 5min, delay: 1ms", "per-operation", False),
        ("receiver: {design: {like: unique-row, identity: operation}}", "per-entity", False),
        (
            calling(f"{{call: pay, via: {{{RETRIES}, key: forwarded}}}}", PROVIDER),
            "per-entity",
            True,
        ),
        (calling(f"{{call: pay, via: {{{RETRIES}, key: per-entity}}}}", PROVIDER), "none", True),
        (calling(f"{{call: pay, via: {{{KEYED}}}}}", PROVIDER), "per-entity", False),
    ],
)
def test_a_key_that_an_entitys_jobs_share_swallows_work(cli, defaults, key, is_lost):
    [effect_harms] = harms(cli, f"entities: 9, {defaults}", f"{RETRIES}, key: {key}").values()
    assert effect_harms == ({"lost_work"} if is_lost else set())
    assert ("a new job is taken for a repeat" in printed(cli)) == is_lost


def saga(key, provider=PROVIDER, handler=NO_FAULTS):
    once = "attempts: 1, timeout: 1s"
    call = f"{{call: pay, via: {{{once}, key: {key}}}, undo: {{{once}}}, error: 10%}}"
    return calling(f"{call}, {{effect: order}}", provider, handler)


def test_a_charge_can_stand_after_its_job_has_failed(cli):
    assert harms(cli, saga("none"), "attempts: 1, timeout: 5s") == {
        "charge": {"left_standing"},
        "order": set(),
    }
    assert "A job that fails can still leave charge standing." in printed(cli)
    assert "request 1 tries to undo its call of pay, and that fails" in printed(cli)
    checked = cli("lab", "check", "--study", "study.yaml")
    assert checked.code == 0 and "VIOLATED" not in checked.out
    assert "left_standing of charge" in checked.out and "`partial_per_million`" in checked.out


@pytest.mark.parametrize(
    ("undo", "design", "against", "code"),
    [
        (True, "unique-row", [], 1),
        (True, "stored-errors", [], 1),
        (True, "stored-errors", ["--against", "error,slow"], 0),
        (False, "unique-row", [], 0),
    ],
)
def test_which_sagas_pass_the_lab_if_their_sender_retries(cli, undo, design, against, code):
    defaults = saga("forwarded", "design: unique-row", f"design: {design}")
    if not undo:
        defaults = defaults.replace(", undo: {attempts: 1, timeout: 1s}", "")
    harms(cli, f"retention: forever, {defaults}", KEYED)
    assert cli("lab", "check", "--study", "study.yaml", *against).code == code


@pytest.mark.parametrize(
    ("key", "provider", "handler", "how"),
    [
        ("forwarded", PROVIDER, NO_FAULTS, "succeeded, though it was undone"),
        ("forwarded", PROVIDER, f"design: unique-row, {NO_FAULTS}", "though it was undone"),
        ("per-call", PROVIDER, NO_FAULTS, None),
        ("per-call", PROVIDER.replace("0s", "2s"), NO_FAULTS, None),
        ("per-call", f"{PROVIDER}, delay: 2s", NO_FAULTS, "that was given up lands late"),
        ("forwarded", PROVIDER, f"design: stored-errors, {NO_FAULTS}", None),
    ],
)
def test_a_success_can_rest_on_a_refunded_charge(cli, key, provider, handler, how):
    defaults = f"retention: 1h, {saga(key, provider, handler)}"
    assert ("lost_work" in harms(cli, defaults, KEYED)["charge"]) == bool(how)
    assert how is None or how in printed(cli)


@pytest.mark.parametrize(
    ("design", "key", "after", "duplicates"),
    [
        ("cache", "per-operation", "50ms", True),
        ("unique-row", "per-operation", "50ms", False),
        ("unique-row", "per-call", "50ms", True),
        ("unique-row", "per-operation", "2h", True),  # the key has gone by then
    ],
)
def test_a_second_call(cli, design, key, after, duplicates):
    defaults = f"retention: 1h, receiver: {{design: {design}, processing: 200ms, {NO_FAULTS}}}"
    policy = f"attempts: 1, timeout: 5s, key: {key}, delivers_twice: {{chance: 1%, after: {after}}}"
    assert harms(cli, defaults, policy) == {"effect": {"duplicate"} if duplicates else set()}
    assert "Most sends for one job: 2" in printed(cli) and "2 times the `attempts`" in printed(cli)


@pytest.mark.parametrize("in_a_call", [False, True])
@pytest.mark.parametrize(
    ("key", "retention", "code"),
    [("per-call", "forever", 1), ("per-operation", "1h", 3), ("per-operation", "forever", 0)],
)
def test_a_second_call_with_no_rate_may_have_a_new_key_or_come_at_any_time(
    cli, in_a_call, key, retention, code
):
    layer = f"name: p, {RETRIES}, key: {key}, delivers_twice: yes"
    service = "design: unique-row, processing: 1s"
    defaults = f"retention: {retention}, receiver: {{{service}}}"
    if in_a_call:
        defaults = calling(f"{{call: pay, via: {{{layer}}}}}", f"{service}, retention: {retention}")
        layer = "name: sender, attempts: 1"
    write(f"{SMALL}tick: 1ms\ndefaults: {{jobs: 1, {defaults}}}\npolicies: [{{{layer}}}]")
    for command in (["window"], ["lab", "check", "--study"]):
        done = cli(*command, "study.yaml")
        assert done.code == code, done.err or done.out
        assert ("p's `delivers_twice`" in " ".join(done.out.split())) == (code == 3)


@pytest.mark.parametrize(("design", "duplicates"), [("cache", True), ("unique-row", False)])
def test_a_broken_connection(cli, design, duplicates):
    faults = NO_FAULTS.replace("breaks: 0", "breaks: 2%")
    defaults = f"retention: 1h, receiver: {{design: {design}, processing: 1s, {faults}}}"
    assert harms(cli, defaults, KEYED) == {"effect": {"duplicate"} if duplicates else set()}


@pytest.mark.parametrize(("on_failure", "repeats"), [("throw", True), ("continue", False)])
def test_a_parallel_call_is_repeated_if_one_that_is_listed_before_it_fails(
    cli, on_failure, repeats
):
    once = "via: {attempts: 1, timeout: 4s}"
    calls = (
        f"{{call: a, {once}, on_failure: {on_failure}}}, {{call: b, {once}, on_failure: continue}}"
    )
    defaults = (
        f"retention: 1h, receiver: {{design: unique-row, steps: [{{parallel: [{calls}]}}], "
        f"{NO_FAULTS}}}, services: {{a: {{processing: 1s}}, b: {{processing: 1s}}}}"
    )
    assert ("duplicate" in harms(cli, defaults, KEYED)["b"]) == repeats


@pytest.mark.parametrize(("crash", "repeated"), [("0", set()), ("1%", {"duplicate"})])
def test_a_checkpoint_needs_no_design(cli, crash, repeated):
    steps = (
        f"[{{effect: row, crash: {crash}}}, checkpoint, {{work: 1s, error: 1%}}, {{effect: mail}}]"
    )
    found = harms(cli, f"receiver: {{steps: {steps}, {NO_FAULTS}}}", RETRIES)
    assert found == {"row": repeated, "mail": {"duplicate"}}
