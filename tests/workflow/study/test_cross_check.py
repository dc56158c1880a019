"""Compiled runs are compared with interpreted ones, through every disturbance."""

import pytest

from helpers import EXAMPLES, load, run_jobs, study
from receipt_gap.published import lockstep
from receipt_gap.service import runs
from receipt_gap.service.engine import compiled
from receipt_gap_workflow.errors import Failure
from receipt_gap_workflow.study.published.engine import PublishedEngine
from receipt_gap_workflow.study.sampling import SAMPLE_SIZE, cross_checked
from receipt_gap_workflow.study.service import checks
from receipt_gap_workflow.study.study_file import read_study

LATE = "from: 50min, to: 51min"
# Each is a key of the setting, and the field of the compiled rules that carries it out.
DISTURBANCES = {
    "surge": (f"surge: {{{LATE}, factor: 5}}", "surge"),
    "horizon": ("horizon: 50min", "horizon"),
    "request_outage": (f"{{hop}}request_outage: {{{LATE}}}", "request_outage"),
    "ack_outage": (f"{{hop}}ack_outage: {{{LATE}}}", "ack_outage"),
    "reset_at": ("{hop}reset_at: 50min", "design.reset_at"),
    "pause": (f"{{service}}.pause: {{{LATE}}}", "pause"),
    "slowdown": (f"{{service}}.slowdown: {{{LATE}, factor: 3}}", "slowdown"),
    "refusals": (f"{{service}}.incident: {{{LATE}, unavailable: 50%}}", "incident"),
    "errors": (f"{{service}}.incident: {{{LATE}, error: 50%}}", "incident"),
    "kills": ("{service}.kills: {every: 100h}", "kill_gaps"),
    "stalls": ("{service}.stalls: {every: 100h, for: 2s}", "stall_gaps"),
}
HANDLER = "{processing: {mean: 200ms}, design: unique-row}"
ALONE = f"  ack_loss: 30%\n  receiver: {HANDLER}\n"
CALLED = (
    "  receiver:\n    steps: [{call: db, via: {attempts: 3, timeout: 1s, key: forwarded}}]\n"
    f"  services: {{db: {HANDLER[:-1]}, ack_loss: 30%}}}}\n"
)


def ignore_in_compiled_code(monkeypatch, path):
    true_run = compiled.run

    def run(sim):
        *parents, name = path.split(".")
        for owner in [sim.rules] if hasattr(sim.rules, path) else sim.rules.services:
            for parent in parents:
                owner = getattr(owner, parent)
            setattr(owner, name, 2**61 if name == "horizon" else type(getattr(owner, name))())
        if path == "surge":
            sim.rules.surge_length = 0
        return true_run(sim)

    monkeypatch.setattr(compiled, "run", run)


@pytest.mark.parametrize(
    ("arrivals", "services"),
    [("rate: 20/s", ALONE), ("rate: 5000/s", CALLED), ("job_interval: 0ms", ALONE)],
    ids=["steady", "fast-and-downstream", "all-at-once"],
)
@pytest.mark.parametrize("kind", DISTURBANCES)
def test_compiled_code_that_ignores_a_late_disturbance_is_caught(
    monkeypatch, kind, arrivals, services
):
    key, field = DISTURBANCES[kind]
    key = key.replace("{hop}", "db." if services is CALLED else "")
    key = key.replace("{service}", "db" if services is CALLED else "receiver")
    [setting] = study(
        f"name: late\ntick: 1ms\nseeds: 2\ndefaults:\n  jobs: 60000\n  {arrivals}\n{services}"
        f"settings:\n  late:\n    {key}\n"
        "policies: [{name: mine, attempts: 3, timeout: 1s, key: per-operation}]"
    ).settings
    checks.cross_check(setting, range(9001, 9003))
    ignore_in_compiled_code(monkeypatch, field)
    with pytest.raises(Failure, match="in a run of its disturbances brought forward"):
        checks.cross_check(setting, range(9001, 9003))


def test_the_pause_of_the_retry_storm_is_checked(monkeypatch):
    text = (EXAMPLES / "retry-storm.yaml").read_text().replace("seeds: 100", "seeds: 1")
    ignore_in_compiled_code(monkeypatch, "pause")
    with pytest.raises(Failure, match=r"setting plain, seed 1, policy three, .* the interpreter"):
        run_jobs(text)


def test_a_storm_in_a_short_run_is_cut_off_and_stays_interpreted(monkeypatch):
    [setting] = study(
        "name: storm\ntick: 1ms\nseeds: 2\ndefaults:\n  jobs: 1000\n  rate: 1/s\n"
        "  receiver: {processing: 10min}\npolicies: [{name: eager, attempts: 9999, timeout: 5ms}]"
    ).settings
    true_run, sends = runs.run, []

    def run(world, policy, seeds, is_compiled, *more):
        measured = true_run(world, policy, seeds, is_compiled, *more)
        sends.append((is_compiled, measured.services["receiver"]["sends"][0]))
        return measured

    monkeypatch.setattr(checks, "_STOP_AFTER_SENDS", 500)
    monkeypatch.setattr(runs, "run", run)
    checks.cross_check(setting, range(9001, 9003))
    assert sends == [(True, 501), (False, 501)]


def test_a_small_study_has_every_setting_checked():
    small = read_study(EXAMPLES / "retry-storm.yaml")
    assert cross_checked(small) == {"plain", "drops-abandoned"}


def test_the_sample_of_a_large_sweep_has_each_combination_of_features():
    sweep = study(
        "name: wide\ntick: 1ms\nseeds: 1\npolicies: [{name: mine, attempts: 2}]\n"
        "defaults: {jobs: 5, rate: 1/s, receiver: {processing: 1s, workers: 2}}\n"
        "settings: {a: , lifo: {receiver.order: lifo}, b: }\n"
        "sweep: {timeout: {from: 2ms, to: 100ms, step: 1ms}, receiver.queue: [5, 6, 0, 7, 8, 9]}"
    )
    sample = cross_checked(sweep)
    firsts = {
        f"{name} timeout=2ms receiver.queue={queue}" for name in ("a", "lifo") for queue in (5, 0)
    }
    assert firsts <= sample and sweep.settings[-1].label in sample
    assert SAMPLE_SIZE <= len(sample) <= SAMPLE_SIZE + len(firsts)


def test_a_run_and_its_audit_check_the_sample_and_say_so(cli, monkeypatch):
    true_run, interpreted = PublishedEngine.run, []

    def run(engine, seeds, is_compiled, *more):
        if not is_compiled:
            interpreted.append(engine.setting)
        return true_run(engine, seeds, is_compiled, *more)

    monkeypatch.setattr(PublishedEngine, "run", run)
    monkeypatch.setattr("receipt_gap_workflow.study.sampling.SAMPLE_SIZE", 3)
    monkeypatch.setattr("receipt_gap_workflow.study.analyses.SAMPLE_SIZE", 3)
    ran = run_jobs(
        "name: wide\nseeds: 2000\ntrajectories: none\npolicies: [retry]\n"
        "sweep: {jobs: [5, 5000, 6, 7, 8, 9, 10]}"
    )
    assert [setting.swept["jobs"] for setting in interpreted] == [5, 5000, 7, 10]
    assert not lockstep.suits(interpreted[1].world, *interpreted[1].policies)
    said = "3 evenly spaced settings, and in the first setting to use each combination of features"
    assert said in load(ran.out / "verification.json")["checked"]
    assert said in cli("verify", ran.out).out and interpreted[4:] == interpreted[:4]
