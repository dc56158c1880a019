import json
import re
import shutil
import subprocess

import pandas as pd
import pytest

from helpers import EXAMPLES, SERVICE, SMALL, brightness, run_jobs
from receipt_gap_workflow.report.palette import pens

ONE_WAY = SMALL + "sweep: {retention: [4, 8, 0]}\nrequire: {credits: {below: 19}}"


def opened(page, text):
    page.goto((run_jobs(text).out / "report.html").resolve().as_uri())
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
    assert page.locator(".diagram").count() > 12
    assert page.get_by_role("img", name="duplicates, keyed minus retry").first.is_visible()
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def chart_data(page, name):
    return json.loads(page.get_by_role("img", name=name).first.get_attribute("data-values"))


def test_it_opens_with_a_picture_and_what_was_found(page):
    page.set_viewport_size({"width": 1280, "height": 800})
    text = (EXAMPLES / "retry-storm.yaml").read_text().replace("seeds: 6", "seeds: 2")
    opened(page, text)
    assert (
        page.locator(".chart").first.bounding_box()["y"]
        < 300
        < page.locator("table").first.bounding_box()["y"]
    )
    table = pd.read_csv("results/studies/retry-storm/results.csv")
    found = page.inner_text("#found")
    assert (
        f"reach {table.duplicated_jobs_per_million.max():,.0f}" in found
        and "had not recovered" in found
    )
    assert f"Missed jobs a million reach {table.missed_per_million.max():,.0f}" in found
    assert f"unconfirmed jobs a million reach {table.unconfirmed_per_million.max():,.0f}" in found
    assert "a seed is one sample" in page.inner_text("header")
    drawn = [figure for _, figure in chart_data(page, "duplicated jobs a million")]
    columns = [f"duplicated_jobs_per_job{end}" for end in ("", "_ci_low", "_ci_high")]
    assert [end for figure in drawn for end in figure] == pytest.approx(
        1e6 * table[columns].to_numpy().ravel(), rel=1e-5
    )
    assert max(chart_data(page, "The queue")["lines"]["queue"]) > 10_000
    assert "p99 latency" in page.get_by_role("region", name="Results").inner_text()


def test_it_speaks_of_no_queue_and_no_shared_luck_where_there_is_none(page):
    opened(page, SERVICE.replace("queue", "outer"))
    assert "queue" not in page.inner_text("#timeline ~ .legend")
    assert "more seeds" not in page.inner_text("header")


def test_a_one_way_sweep_draws_its_means_and_no_key_is_not_zero(page):
    data = chart_data(opened(page, ONE_WAY), "duplicates by retention")
    table = pd.read_csv("results/studies/small/results.csv").query("policy == 'keyed'")
    assert [mean for mean, *_ in data["lines"]["keyed"]] == table.duplicates_mean.tolist()
    assert data["values"] == ["4", "8", "forever"] and "retention=0" not in page.inner_text(
        "#results ~ div"
    )
    assert page.get_by_role("region", name="Settings that meet").locator("td.meets").count() == 3


def test_a_wide_heat_map_has_its_numbers_and_rare_is_not_zero(page):
    sweep = "{retention: {from: 0, to: 12, step: 1}, ack_loss: [0.01, 0.9]}"
    opened(
        page,
        f"name: x\nseeds: 40\npolicies: [keyed]\ndefaults: {{jobs: 3, delay: 2}}\nsweep: {sweep}",
    )
    cells = page.get_by_role("region", name="worlds with a duplicate under keyed").locator("td")
    shown = cells.evaluate_all(
        "all => all.map(e => [e.textContent.trim(), getComputedStyle(e).backgroundColor])"
    )
    shares = pd.read_csv("results/studies/x/results.csv").worlds_with_duplicate_share
    assert sorted(text for text, _ in shown) == sorted(
        f"{100 * s:g}%" if s else "none seen" for s in shares
    )
    blank = {colour for text, colour in shown if text == "none seen"}
    assert 0 < shares[shares > 0].min() <= 0.05 and len(blank) == 1
    assert not blank & {colour for text, colour in shown if text != "none seen"}


def test_many_policies_with_long_names_stay_apart_and_in_view(page):
    names = [f"{'a-very-long-name-for-a-policy-' * 2}{n:02}" for n in range(12)]
    policies = ", ".join(
        f"{{name: {name}, attempts: {n + 1}, cost: 1e4}}" for n, name in enumerate(names)
    )
    opened(
        page,
        f"{SMALL}policies: [{policies}]\ndefaults: {{jobs: 15}}\n"
        f"sweep: {{budget: [150000, 150001, 160000]}}",
    )
    assert page.locator(".legend span").all_inner_texts() == names
    assert (
        len(set(page.locator(".legend svg").evaluate_all("all => all.map(e => e.innerHTML)"))) == 12
    )
    labels = page.get_by_role("img", name="credits by budget").locator("text").all_text_contents()
    assert len(set(labels)) == len(labels) and "150001" in labels
    results = page.get_by_role("region", name="Results")
    assert results.evaluate("e => e.scrollWidth <= e.clientWidth")
    page.set_viewport_size({"width": 390, "height": 700})
    results.scroll_into_view_if_needed()
    results.evaluate("e => e.scrollTo(9999, 9999)")
    frame, name, heading = (
        own.bounding_box()
        for own in (
            results,
            results.locator("th[scope=row]").last,
            results.locator("thead th").last,
        )
    )
    assert (
        frame["x"] - 1 <= name["x"] and name["width"] < 200 and abs(heading["y"] - frame["y"]) < 3
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_every_category_of_a_sweep_is_named(page):
    designs = [
        "cache",
        "ledger",
        "lease",
        "reconcile",
        "fenced",
        "seen-set",
        "stored-errors",
        "unique-row-outside-call",
    ]
    opened(page, f"{SERVICE}sweep: {{receiver.design: [{', '.join(designs)}]}}")
    chart = page.locator("#sweep ~ section").get_by_role("img", name="sends a job").text_content()
    assert all(f"={design}:" in chart for design in designs)


def test_what_was_asked_is_what_ran(page):
    opened(
        page,
        f"{SMALL}tick: 1ms\npolicies: [{{preset: stripe-python, wrapper: {{attempts: 2}}}}]\n"
        "defaults: {jobs: 2, job_interval: 1s, delay: 1ms, timeout: 1s, "
        "ack_outage: {from: 3s, to: 4s}}\n"
        "sweep: {ack_outage.to: {from: 4s, to: 303s, step: 1s}}\ntrajectories: none\n"
        "require: {attempts: {below: 99}}",
    )
    asked = page.inner_text("#asked + dl")
    assert all(
        words in asked for words in ("preset stripe-python", "timeout 1s", "wrapper (2 attempts")
    )
    assert "80s" not in asked
    assert (
        "ack_outage 3s to 303s"
        in page.get_by_role("region", name="Settings that meet").inner_text()
    )


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs poppler-utils")
def test_a_printed_page_keeps_every_column(page):
    limit = "require: {attempts_per_job: {below: 99}}\nsweep: {receiver.workers: [1, 2]}\n"
    opened(page, SERVICE.replace("lease: 1s", "lease: 1s, pause: {from: 1s, to: 2s}") + limit)
    page.pdf(path="page.pdf", format="A4")
    printed = subprocess.run(
        ["pdftotext", "-raw", "page.pdf", "-"], capture_output=True, text=True
    ).stdout
    cells = page.get_by_role("region", name="Results").locator("th, td").all_inner_texts()
    assert (
        all(re.sub(r"\s", "", cell) in re.sub(r"\s", "", printed) for cell in cells)
        and "meets" in printed
    )
    assert page.locator("details").count() == 0


def test_dark_mode(page):
    opened(page, SMALL).emulate_media(color_scheme="dark")
    assert brightness(page, "backgroundColor") < 60 and brightness(page, "color") > 190
    ink = page.locator(".chart text").first.evaluate("e => getComputedStyle(e).fill")
    assert ink in ("currentcolor", page.evaluate("getComputedStyle(document.body).color"))


def test_names_stay_text(page):
    name = '<img src=x onerror=alert(1)>"{{7*7}}&amp;'
    text = f"name: '{name}'\nseeds: 2\nsettings: {{'{name}': }}\n"
    text += f"policies: [{{name: '{name}'}}, keyed]\n"
    opened(page, text + f"compare: [[keyed, '{name}']]\nsweep: {{jobs: [2, 3], budget: [8, 9]}}")
    assert page.inner_text("h1") == name and page.locator("img").count() == 0


def test_a_policy_keeps_its_colour():
    assert pens(["mine", "keyed"])["keyed"].colour == pens(["keyed"])["keyed"].colour
    assert len(set(pens([*"abcdefghijklmn", "keyed", "retry"]).values())) == 16


def test_a_thousand_settings_stay_under_5_mb():
    sweep = "{budget: {from: 1, to: 40, step: 1}, timeout: {from: 1, to: 25, step: 1}}"
    ran = run_jobs(f"name: x\nseeds: 2\ntrajectories: none\ndefaults: {{jobs: 2}}\nsweep: {sweep}")
    report = (ran.out / "report.html").read_text()
    assert len(report.encode()) < 5_000_000 and "default budget=40 timeout=25" in report


def test_the_worst_jobs_diagram_shows_why():
    text = (EXAMPLES / "wrapper-in-an-outage.yaml").read_text()
    ran = run_jobs(text.replace("30000", "30").replace("20ms", "20s"))
    report = (ran.out / "report.html").read_text()
    assert all(words in report for words in ("send 4, key 2", "duplicate effect", "is replayed"))
