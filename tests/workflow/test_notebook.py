import doctest

import numpy as np
import pytest

from helpers import ROOT, SERVICE, SMALL, run_jobs
from receipt_gap import KEYED, World, simulate
from receipt_gap_workflow import load_results, notebook, run_study
from receipt_gap_workflow.errors import InputError


@pytest.mark.slow
def test_a_study_from_a_dict():
    sweep = {"retention": np.array([4, 8]), "ack_loss": [np.float64(0.25)]}
    results = run_study(
        {"name": "mine", "seeds": np.int64(3), "settings": {"no": {}}, "sweep": sweep}, cores=2
    )
    assert (len(results.outcomes), len(results.summary), len(results.comparisons)) == (24, 8, 2)
    assert set(results.summary.setting) == set(results.events.setting) == {"no"}
    assert load_results(results.folder).outcomes.equals(results.outcomes)


@pytest.mark.slow
def test_the_examples_in_the_docstrings_run():
    runner = doctest.DocTestRunner()
    for function in (run_study, load_results):  # the second opens what the first wrote
        [examples] = doctest.DocTestFinder().find(function, globs=vars(notebook).copy())
        failed, attempted = runner.run(examples)
        assert attempted and not failed


def test_a_bad_dict_raises_with_the_cause():
    with pytest.raises(InputError, match=r"^the study: sweeps: unknown key"):
        run_study({"name": "mine", "seeds": 3, "sweeps": {}})
    with pytest.raises(InputError, match="holds no results"):
        load_results(".")


def test_tables_that_a_study_lacks_are_empty():
    results = load_results(run_jobs(SERVICE).out)
    assert results.comparisons.empty and results.timeline.ready.sum() == 20


def test_format_1_opens_with_never_as_null():
    assert load_results(ROOT / "tests/stored/format-1/results").outcomes.reset_at.isna().all()


def test_numpy_integers_and_a_policys_name():
    world = World(seed=np.int64(2**32 - 1), retention=np.int32(8))
    assert simulate(world, "keyed") == simulate(World(seed=2**32 - 1, retention=8), KEYED)


@pytest.mark.filterwarnings("error")
def test_names_that_look_like_numbers_or_missing_values_stay_names():
    run = run_jobs(
        f"{SMALL}tick: 1ms\ndefaults: {{jobs: 20, rate: 1/s, delay: 1ms, ack_loss: 50%}}\n"
        "settings: {'NA': {}}\ncompare: [['None', '007']]\n"
        "policies: [{name: 'None', preset: once}, {name: '007', preset: once}]"
    )
    results = load_results(run.out)
    for sheet in (results.summary, results.effects, results.services, results.causes):
        assert list(sheet.policy) == ["None", "007"] and set(sheet.setting) == {"NA"}
    assert results.comparisons[["policy", "minus"]].to_numpy().tolist() == [["None", "007"]]
    assert list(results.causes.effect) == ["", ""]  # which groupby keeps, as it would not a null
    assert results.summary.latency_p99_seconds.isna().all()
    results.summary["mine"] = 1
