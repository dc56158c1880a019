import json

import pytest

from helpers import EXAMPLES, SERVICE, SMALL, study, write
from receipt_gap_workflow.study.stored import from_json, to_json
from receipt_gap_workflow.study.study_file import read_study
from receipt_gap_workflow.text import json_text

CLEAN = "name: café two\nseeds: {first: 1, count: 1000}\nsettings:\n  a: {ack_loss: 0.002}\n"
TIMED = SMALL + "tick: 1ms\npolicies: [stripe-python]\n"
ONE_JOB = SMALL + "tick: 1ms\ndefaults: {jobs: 1, delay: 1ms}\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("0.002", "2e-3"),
        CLEAN.replace("0.002", "0.2%"),
        CLEAN.replace("0.002", "'0.2 %'"),
        CLEAN.replace("1000", "1e3"),
        CLEAN.replace("1000", "1_000"),
        CLEAN.replace("1000", "01000"),
        CLEAN.replace("1000", "1000.0"),
        CLEAN.replace("{first: 1, count: 1000}", "1000"),
        CLEAN.replace("ack_loss", "ackLoss"),
        CLEAN.replace("é", "e\u0301"),
        CLEAN.replace("{ack_loss: 0.002}", "{<<: {ack_loss: 0.002, jobs: 1}, jobs: 18}"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
        "---\n" + CLEAN + "defaults:\n",
    ],
)
def test_files_as_people_type_them(text):
    assert study(text) == study(CLEAN)


def test_json_in_place_of_yaml():
    tree = {"name": "café two", "seeds": {"count": 1e3}, "settings": {"a": {"ackLoss": 2e-3}}}
    assert study("\ufeff" + json.dumps(tree, indent="\t"), "study.json") == study(CLEAN)


def test_names_stay_as_written():
    names = ["no", "2024", "010", "1:30", "null", "1e3"]
    found = study(SMALL + "settings:\n" + "".join(f"  {name}:\n" for name in names))
    assert [point.name for point in found.settings] == names


def test_nothing_of_the_frozen_study_is_merged_in():
    found = study(SMALL)
    assert [point.label for point in found.settings] == ["default"]
    assert (found.expect_sha256, found.scenarios, found.compare) == (
        None,
        None,
        (("keyed", "retry"),),
    )


def test_a_sweep_ends_exactly_and_is_crossed_with_each_setting():
    found = study(SMALL + "settings: {a: , b: }\nsweep: {ack_loss: {from: 0, to: 0.3, step: 0.1}}")
    assert [point.world.ack_loss for point in found.settings] == [0, 0.1, 0.2, 0.3] * 2
    assert found.settings[-1].label == "b ack_loss=0.3"


def test_durations_and_nested_fields_can_be_swept():
    found = study(
        TIMED + "defaults: {jobs: 1, delay: 1ms, ack_outage: {from: 1s, to: 2s}}\nsweep:\n"
        "  timeout: {from: 500ms, to: 1s, step: 0.5s}\n  ack_outage.to: [1min]\n"
        "  wrapper: {attempts: [2]}\n  backoff.base: [2s]\n  key: [per-operation]"
    )
    assert [point.policies[0].layers[1].timeout for point in found.settings] == [500, 1000]
    world, [stack] = found.settings[0].world, found.settings[0].policies
    assert (world.ack_outage.start, world.ack_outage.end) == (1000, 60_000) and stack.key_depth == 0
    assert ([layer.attempts for layer in stack.layers], stack.layers[1].backoff.base) == (
        [2, 3],
        2000,
    )


def test_a_named_layer_and_the_receiver_can_be_swept():
    sweep = "{gateway.timeout: [1s, 2s], receiver.workers: [3], receiver.design.on_error: [store]}"
    first, second = study(f"{SERVICE}sweep: {sweep}").settings
    assert [[own.timeout for own in p.policies[0].layers] for p in (first, second)] == [
        [3000, 1000],
        [3000, 2000],
    ]
    receiver = first.world.receiver
    assert (receiver.workers, receiver.design.on_error, receiver.design.recovery) == (
        3,
        "store",
        "takeover",
    )


@pytest.mark.parametrize(
    ("own", "setting", "ticks"),
    [(", timeout: 1s", ", timeout: 2s", 1000), ("", ", timeout: 2s", 2000), ("", "", 80_000)],
)
def test_the_policys_timeout_wins_then_the_settings_then_the_presets(own, setting, ticks):
    text = ONE_JOB.replace("delay: 1ms", f"delay: 1ms{setting}")
    assert (
        study(f"{text}policies: [{{preset: stripe-python{own}}}]")
        .settings[0]
        .policies[0]
        .layers[0]
        .timeout
        == ticks
    )


def test_events_are_not_kept_unasked_where_a_storm_could_outgrow_their_limit():
    storm = (EXAMPLES / "retry-storm.yaml").read_text().replace("seeds: 100", "seeds: 1")
    assert study(storm).trajectories and not study(storm.replace("15000", "40000")).trajectories


def test_a_timed_study_inherits_no_frozen_default():
    [point] = study(ONE_JOB + "policies: [{preset: keyed, attempts: 2, timeout: 1s}]").settings
    world = point.world
    assert (world.budget, world.horizon, world.request_loss, world.ack_loss) == (None, None, 0, 0)
    assert point.policies[0].cost == 1


def test_a_sweep_overrides_a_policys_own_value_but_once_stays_once():
    text = (
        "policies: [once, {name: p, attempts: 2, timeout: 3}]\nsweep: {attempts: [5], timeout: [7]}"
    )
    once, own = study(SMALL + text).settings[0].policies
    assert (once.attempts, own.attempts, own.timeout) == (1, 5, 7)


@pytest.mark.parametrize(
    "path", sorted(set(EXAMPLES.glob("*.yaml")) - {EXAMPLES / "reported-failures.yaml"})
)
def test_examples_survive_being_stored(path):
    found = read_study(path)
    assert from_json(json.loads(json_text(to_json(found)))) == found


def test_the_starter_runs_and_replaces_nothing(cli):
    assert cli("init").code == 0
    done = cli("run", "study.yaml", "--dry-run")
    assert done.code == 0 and "12 runs" in done.out and "MB of disk" in done.out
    write("mine")
    assert (
        cli("init").code == 2 and write("x", "other").with_name("study.yaml").read_text() == "mine"
    )


BOMB = "".join(f"k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 9 if n else 'x')}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SMALL + "sweeps: {}", ":3: sweeps: unknown key; did you mean 'sweep'"),
        (
            SMALL + "defaults: {ack_los: 0.1}",
            "defaults.ack_los: unknown key; did you mean 'ack_loss'",
        ),
        (SMALL + "name: again", ":3: name: is repeated"),
        (SMALL + "defaults: {ack_loss: 0.1, ackLoss: 0.2}", "two spellings"),
        (SMALL + "defaults: {ack_loss: 20}", "ack_loss: must be a number from 0 to 1"),
        (SMALL + "defaults: {ack_loss: .nan}", "must be a number"),
        (SMALL + "defaults:\n  ack_loss: 0,2", "no comma"),
        (SMALL + "defaults: {jobs: 2.5}", "jobs: must be a whole number"),
        (SMALL + "defaults: {jobs: }", "jobs: has no value"),
        (SMALL + "defaults: {attempts: 3}", "belongs to a policy"),
        (SMALL + "defaults: {timeout: 30s}", "add `tick: 1ms`"),
        (SMALL + "defaults:\n\tjobs: 3", "spaces, not tabs"),
        ("name: x\nseeds: {first: 4294967295, count: 2}", "past 2^32 - 1"),
        ("name: x\nseeds: {count: 4e9}", "past the limit of 1,000,000,000"),
        ("name: x", "`seeds` is missing"),
        ("", "is empty"),
        (SMALL + "defaults:\n\u00a0\u00a0jobs: 3", "no-break spaces"),
        ("name:\u00a0x\nseeds: 3", "no-break spaces"),
        (SMALL + "sweep: {jobs: [1, 2}\n", "from line 3"),
        ("name: ../x\nseeds: 1", "not safe as a path"),
        (SMALL + "settings: {a/b: }", "not safe as a path"),
        (SMALL + "sweep: {}", "sweep: is empty"),
        (SMALL + "sweep: {retention: []}", "sweep.retention: is empty"),
        (SMALL + "sweep: {retention: [4, 4.0]}", "listed twice"),
        (SMALL + "sweep: {retention: {from: 9, to: 1, step: 1}}", "is empty"),
        (SMALL + "sweep: {retention: {from: 1, to: 9, step: 0}}", "more than 0"),
        (SMALL + "sweep: {retention: {from: 1, to: 1e12, step: 1}}", "past the limit"),
        (
            SMALL + "sweep: {jobs: &r {from: 1, to: 9000, step: 1}, budget: *r}",
            "81,000,000 settings",
        ),
        (SMALL + "settings: {a: {jobs: 2}}\nsweep: {jobs: [3]}", "also swept"),
        (SMALL + "defaults: {budget: 1e12, horizon: 1e12, ack_loss: 1}", "sends in a run, past"),
        (SMALL + "policies: [retry, retry]", "repeated"),
        (SMALL + "compare: [keyed, retry]", "[[keyed, retry]]"),
        (SMALL + "trajectories: [1]", "9001 to 9004"),
        (SMALL + "expect_sha256: abc", "64 hexadecimal"),
        (SMALL + "require: {duplicates: {below: 1%}}", "worlds_with_duplicate"),
        (SMALL + "require: {credits: 50}", "{below:"),
        (BOMB, "limit of 200,000 values"),
        ("a: &a [*a]", "contains itself"),
        (CLEAN.encode("cp1252"), "save it as UTF-8"),
        (TIMED + "defaults: {jobs: 1, delay: 5}", "defaults.delay: 5 needs a unit"),
        (TIMED + "defaults: {jobs: 1, delay: 100us}", "rounds to no ticks"),
        (TIMED + "defaults: {jobs: 2, delay: 1ms}", "no default for `job_interval`"),
        (TIMED + "defaults: {jobs: 1, delay: 1ms, retention: 0s}", "forever"),
        (TIMED + "defaults: {jobs: 1, delay: 1ms, retention: sqs}", "sqs-fifo"),
        (
            TIMED + "defaults: {jobs: 1, delay: 1ms, ack_outage: {from: 2s, to: 1s}}",
            "ends before it starts",
        ),
        (TIMED + "defaults: {jobs: 1, delay: {p50: 9ms, p99: 5ms, max: 1s}}", "cannot decrease"),
        (TIMED + "defaults: {jobs: 1, delay: {p50: 9ms}}", "does not make a curve"),
        (SMALL + "sweep: {budget: [500, 1,000]}", "1,000 is read as two values"),
        ("name: x\nseeds: 1048576\ndefaults: {jobs: 30000}", "give the study a `tick`"),
        (SMALL + "defaults: {ack_loss: 1.25e-10}", "give the study a `tick`"),
        (SMALL + "defaults: {rate: 5/s}", "add `tick: 1ms`"),
        (SMALL + 'settings: {"a\\e[2J": }', r"a\x1b[2J"),
        (SERVICE.replace("design: redis-lock, ", ""), "say what the receiver does with one"),
        (SERVICE.replace(", lease: 1s", ""), "as in `lease: 30s`"),
        (SERVICE.replace("  retention: 1s\n", ""), "give a `retention`"),
        (SERVICE.replace("redis-lock", "check-then-insert"), "lab check"),
        (SERVICE.replace("redis-lock", "{like: cache, provider_key: expiring}"), "lab check"),
        (SERVICE + "sweep: {attempts: [2]}", "as in gateway.attempts"),
        (ONE_JOB + "policies: [{preset: stripe}]", "did you mean 'stripe-python'|unknown preset"),
        (
            ONE_JOB + "policies: [{preset: temporal, key: none, timeout: 1s}]",
            "unlimited attempts and there is no horizon",
        ),
        (ONE_JOB + "policies: [{preset: temporal, key: none, attempts: 3}]", "give a `timeout`"),
        (
            ONE_JOB + "policies: [{preset: tenacity, key: none, wrapper: {attempts: 2}}]",
            "never returns to its wrapper",
        ),
        (SMALL + "policies: [stripe-python]", "add `tick: 1ms`"),
    ],
    ids=lambda value: repr(value)[-40:],
)
def test_bad_input_is_refused_before_any_job(cli, tmp_path, text, cause):
    done = cli("run", write(text), "--dry-run")
    assert done.code == 2 and done.err.startswith("error: study.yaml") and done.err.count("\n") == 1
    assert any(one in done.err for one in cause.split("|"))
    assert [path.name for path in tmp_path.iterdir()] == ["study.yaml"]
