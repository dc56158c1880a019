import pandas as pd
import pytest

from helpers import EXAMPLES, SMALL, run_jobs
from receipt_gap_workflow.pages.svg import policy_colours

ONE_WAY = SMALL + "sweep: {retention: [4, 8, 16]}\nrequire: {credits: {below: 30}}"
TWO_WAY = SMALL + "policies: [retry, keyed]\nsweep: {retention: [4, 8], timeout: [2, 4, 6]}"


def opened(page, text):
    page.goto((run_jobs(text).out / "report.html").as_uri())
    return page


def test_the_frozen_report(page, frozen_run):
    page.goto((frozen_run / "results/report.html").as_uri())
    text = page.inner_text("body")
    for words in (
        "2,560 of 2,560 outcomes match",
        "14.016",
        "receipt-gap world --seed",
        "ed93916b",
    ):
        assert words in text
    assert page.get_by_role("region", name="The lab's cases").locator("tbody tr").count() == 16
    assert page.locator(".diagram").count() == 1 + 4
    assert page.get_by_role("img", name="duplicates, keyed minus retry").first.is_visible()
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_one_way_sweep_has_curves_with_bands(page):
    chart = opened(page, ONE_WAY).get_by_role("img", name="duplicates by retention")
    strokes = chart.locator("polyline").evaluate_all(
        "all => all.map(e => e.getAttribute('stroke'))"
    )
    assert strokes == list(policy_colours(["once", "retry", "random", "keyed"]).values())
    assert chart.locator("polygon").count() == 4
    assert page.get_by_role("region", name="Settings that meet").locator("tbody tr").count() == 3


def test_a_two_way_sweep_has_heat_maps_of_its_means(page):
    chart = opened(page, TWO_WAY).get_by_role(
        "img", name="duplicates under keyed, by retention and timeout"
    )
    means = pd.read_csv("results/studies/small/results.csv").query("policy == 'keyed'")
    expected = means.sort_values(["timeout", "retention"]).duplicates_mean.tolist()
    shown = [float(text) for text in chart.locator("text.small").all_text_contents()]
    assert shown == pytest.approx(expected, abs=0.051)


def test_names_stay_text(page):
    name = '<img src=x onerror=alert(1)>"{{7*7}}&amp;'
    text = f"name: '{name}'\nseeds: 2\nsettings: {{'{name}': }}\n"
    text += f"policies: [{{name: '{name}'}}, keyed]\n"
    opened(page, text + f"compare: [[keyed, '{name}']]\nsweep: {{jobs: [2, 3], budget: [8, 9]}}")
    assert page.inner_text("h1") == name and page.locator("img").count() == 0


def test_a_policy_keeps_its_colour():
    assert policy_colours(["mine", "keyed"])["keyed"] == policy_colours(["keyed"])["keyed"]
    assert len(set(policy_colours(["a", "b", "c", "d", "e", "f", "keyed", "retry"]).values())) == 8


def test_a_thousand_settings_stay_under_5_mb():
    sweep = "{budget: {from: 1, to: 40, step: 1}, timeout: {from: 1, to: 25, step: 1}}"
    ran = run_jobs(f"name: x\nseeds: 2\ntrajectories: none\ndefaults: {{jobs: 2}}\nsweep: {sweep}")
    report = (ran.out / "report.html").read_text()
    assert len(report.encode()) < 5_000_000 and report.count("default budget=40 timeout=25") >= 2


def test_the_worst_jobs_diagram_shows_why():
    text = (EXAMPLES / "wrapper-in-an-outage.yaml").read_text()
    ran = run_jobs(text.replace("30000", "30").replace("20ms", "20s"))
    report = (ran.out / "report.html").read_text()
    assert all(
        words in report for words in ("attempt 4, key 2", "duplicate effect", "repeat suppressed")
    )
