import json
import re
import shlex
import shutil
import subprocess
import sys
from html import unescape
from pathlib import Path

import pandas as pd
import pytest

from helpers import EXAMPLES, SERVICE, SMALL, brightness, run_jobs
from receipt_gap_workflow.present.diagrams.svg import pens
from receipt_gap_workflow.present.report.page import written_question

ONE_WAY = SMALL + "sweep: {retention: [4, 8, 0]}\nrequire: {credits: {below: 19}}"


def as_it_opens(page, text):
    page.goto((run_jobs(text).out / "report.html").resolve().as_uri())
    return page


def unfolded(page):
    page.locator("details").evaluate_all("all => all.forEach(e => e.open = true)")
    return page


def opened(page, text):
    return unfolded(as_it_opens(page, text))


def example(name, old, new):
    text = (EXAMPLES / f"{name}.yaml").read_text()
    assert old in text
    return text.replace(old, new)


def height(page):
    return page.evaluate("document.documentElement.scrollHeight")


def test_the_frozen_report(page, frozen_run):
    page.goto((frozen_run / "results/report.html").as_uri())
    assert height(page) < 7000
    text = unfolded(page).inner_text("body")
    for words in (
        "no key was there to stop the repeat",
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


def chart_data(page, name, place=0):
    return json.loads(page.get_by_role("img", name=name).nth(place).get_attribute("data-values"))


def test_a_storm_leads_with_recovery(page):
    page.set_viewport_size({"width": 1280, "height": 800})
    text = (EXAMPLES / "retry-storm.yaml").read_text().replace("seeds: 100", "seeds: 2")
    opened(page, text)
    assert page.locator(".chart").first.bounding_box()["y"] < 300
    assert page.locator(".chart").first.get_attribute("aria-label") == "worlds not recovered"
    assert page.inner_text(".lead").startswith(
        "Some worlds had not recovered by their last job, for ten (plain)"
    )
    assert re.search(r"Close to collapse.*ten \(plain\)", page.inner_text("#found"))
    assert page.locator("main h2").first.inner_text() == "Over time"
    table = pd.read_csv("results/studies/retry-storm/results.csv")
    worst = page.locator(".case summary").first.inner_text()
    assert f"ten (plain) {table.duplicated_jobs_per_million.max():,.0f} duplicated jobs" in worst
    drawn = [figure for _, figure in chart_data(page, "confirmed")]
    columns = [f"confirmed_per_job{end}" for end in ("", "_ci_low", "_ci_high")]
    assert [end for figure in drawn for end in figure] == pytest.approx(
        100 * table[columns].to_numpy().ravel(), rel=1e-5
    )
    storm = chart_data(page, "The queue")
    assert storm["lines"]["queue"][-1] > 50_000 and storm["disturbances"] == [[60, 90]]
    assert storm["last_arrival"] == pytest.approx(300, rel=0.03) and storm["end"] < 350
    assert {chart_data(page, "The queue", n)["top"] for n in range(6)} == {storm["top"]}
    assert "Median recovery: never" in page.locator(".recovery").first.inner_text()
    assert "p99 latency if confirmed" in page.get_by_role("region", name="Results").inner_text()


def test_it_speaks_of_no_queue_and_no_shared_luck_where_there_is_none(page):
    opened(page, SERVICE.replace("queue", "outer"))
    assert "queue" not in page.inner_text("#timeline .panels")
    assert "more seeds" not in page.inner_text("header")


def test_a_one_way_sweep_draws_its_means_and_no_key_is_not_zero(page):
    data = chart_data(opened(page, ONE_WAY), "duplicates by retention")
    table = pd.read_csv("results/studies/small/results.csv").query("policy == 'keyed'")
    assert [mean for mean, *_ in data["lines"]["keyed"]] == table.duplicates_mean.tolist()
    assert data["values"] == ["4", "8", "forever"] and "retention=0" not in page.inner_text(
        "#results"
    )
    assert page.get_by_role("region", name="Cases that meet").locator("td.meets").count() == 3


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
    chart = page.locator("#sweep").get_by_role("img", name="sends per job").text_content()
    assert all(f"{design}:" in chart for design in designs)


@pytest.mark.slow
def test_what_was_asked_is_what_ran(page):
    opened(
        page,
        f"{SMALL}tick: 1ms\npolicies: [{{preset: stripe-python, wrapper: {{attempts: 2}}}}]\n"
        "defaults: {jobs: 2, job_interval: 1s, delay: 1ms, timeout: 1s, "
        "ack_outage: {from: 3s, to: 4s}}\n"
        "sweep: {ack_outage.to: {from: 4s, to: 303s, step: 1s}}\ntrajectories: none\n"
        "require: {attempts: {below: 99}}",
    )
    asked = page.inner_text("#asked dl")
    assert all(
        words in asked for words in ("preset stripe-python", "timeout 1s", "wrapper (2 attempts")
    )
    assert "80s" not in asked
    assert "ack_outage 3s to 4s" in asked and "303s (300 values)" in asked


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs poppler-utils")
def test_a_printed_page_keeps_every_column(page):
    limit = "require: {attempts_per_job: {below: 99}}\nsweep: {receiver.workers: [1, 2]}\n"
    paused = SERVICE.replace("lease: 1s", "lease: 1s, pause: {from: 1s, to: 2s}")
    assert not as_it_opens(page, paused + limit).locator("#results table").is_visible()
    page.pdf(path="page.pdf", format="A4")
    printed = subprocess.run(
        ["pdftotext", "-raw", "page.pdf", "-"], capture_output=True, text=True
    ).stdout
    cells = unfolded(page).get_by_role("region", name="Results").locator("th, td").all_inner_texts()
    assert (
        all(re.sub(r"\s", "", cell) in re.sub(r"\s", "", printed) for cell in cells)
        and "meets" in printed
    )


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


@pytest.mark.slow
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


def test_it_says_which_design_has_no_harm_why_the_others_fail_and_what_it_assumes(page):
    opened(page, example("checkout", "jobs: 100000", "jobs: 4000") + "trajectories: none")
    assert "was seen for unique-row;" in page.inner_text("#found .lead")
    cases = {text.split()[0]: text for text in page.locator(".case").all_inner_texts()}
    cache, lock, stored = (cases[name] for name in ("cache", "redis-lock", "stored-errors"))
    assert "recorded only once the work is done" in cache and "Middleware that stores" in cache
    assert "its claim was released" in lock and "the error was stored" in stored
    assert "in the same transaction" in cases["unique-row"]
    assert "receiver.design" not in page.inner_text("header")


ORDERS = (
    example("orders", "jobs: 1000000", "jobs: 300")
    .replace("0.1%", "10%")
    .replace("below: 1}", "below: 5000}")
    .replace("50ms,", "50ms, workers: 50,")
)


def test_it_opens_with_the_question_and_says_that_the_double_charges_have_gone(page):
    as_it_opens(page, ORDERS)
    rate = pd.read_csv("results/studies/orders/effects.csv").duplicated_jobs_per_million[0]
    assert page.inner_text("#question").startswith("Is a card charged twice less than once")
    assert "(charge) below 5,000" in page.inner_text("#required-limits")
    assert page.locator("#found li").all_inner_texts() == [
        f"today FAILS, with duplicated jobs per million (charge): {rate:,.0f}.",
        "key-forwarded meets, with duplicated jobs per million (charge): none seen.",
    ]
    assert page.locator("header .chart").count() == 1
    today, fixed = chart_data(page, "duplicated jobs per million (charge)")
    assert today[1][1] < rate < today[1][2]
    assert fixed == ["key-forwarded: none seen, meets", [0, 0, 0]]  # so it has no bar
    assert page.inner_text("#cases").count("The study gives no chance to: request_loss") == 1
    assert not page.locator("#timeline .chart").first.is_visible() and height(page) < 2600
    assert "preset stripe-python" not in page.inner_text("body")
    assert unfolded(page).inner_text("body").count("key per-call") == 1


def test_a_whole_system(page):
    opened(page, ORDERS)
    today, fixed = page.get_by_role("img", name="The services in").all_text_contents()
    assert re.search(r"charge: [\d,]+ duplicated", today) and "charge: none seen" in fixed
    assert re.search(r"50 workers, load \d+%", today)
    rates = pd.read_csv("results/studies/orders/effects.csv").duplicated_jobs_per_million
    assert f"{rates[0]:,.0f}" in page.get_by_role("region", name="Effects").inner_text()
    assert "the repeat came under a new key" in page.locator(".cause").first.inner_text()
    assert "This assumes that" in page.locator(".case").last.inner_text()
    assert page.get_by_role("img", name="Messages of job").locator(".lifeline").count() == 5
    assert re.search("key-forwarded\\s+step 2 .* key forwarded", page.inner_text("#asked dl"))


@pytest.mark.slow
def test_the_fix_command_of_a_failing_case_runs(page):
    as_it_opens(page, ORDERS)
    [command] = page.locator(".fix code").all_inner_texts()
    program, *words = shlex.split(f"{command} --budget 1 --cores 1")
    done = subprocess.run(
        [Path(sys.executable).with_name(program), *words], capture_output=True, text=True
    )
    assert done.returncode == 0 and "orders, today" in done.stdout, done.stderr


@pytest.mark.parametrize(
    ("start", "question"),
    [
        ("# Is it safe?\n# It retries.\n\n# A note.\n", "Is it safe?"),
        ("# For Acme, who must not know. Is it safe?\n", ""),
        ("---\n# yaml-language-server: $schema=x?\n## Is <b> safe?\n", "Is <b> safe?"),
        ("# \u5b89\u5168\uff1f\u306f\u3044\n", "\u5b89\u5168\uff1f"),
        ("# Copyright us. See https://example.com/?page=1\n", ""),
        ("seeds: 3\n# Why three?\n", ""),
    ],
)
def test_only_an_opening_comment_that_asks_is_the_question(start, question):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        for line_end in ("\n", "\r\n"):
            content = f"{start}name: x\n".replace("\n", line_end).encode(encoding)
            assert written_question(content) == question


@pytest.mark.slow
def test_an_audit_derives_the_question_too(cli):
    done = cli("verify", run_jobs(f"# Is it safe?\n{SMALL}").out)
    assert done.code == 0 and "report.html" not in done.out


def test_a_sweep_leads_with_where_each_policy_holds_and_its_chart_names_each_setting(page):
    sweep = f"{SMALL}defaults: {{delay: 1, request_loss: 0}}\npolicies: [retry, keyed]\n"
    sweep += "sweep: {ack_loss: [0%, 20%, 40%, 60%]}\n"
    as_it_opens(page, sweep)
    retry, keyed = page.locator("header #edges li").all_inner_texts()
    assert retry.endswith("ack_loss: shows no harm up to 0%, has duplicated jobs from 20%")
    assert keyed.startswith("keyed, by ack_loss: shows no harm")
    labels = [label for label, _ in chart_data(page, "duplicates")]
    assert len(set(labels)) == 6 and all("(ack loss" in label for label in labels)
    assert page.locator("main h2").first.inner_text() == "Across the sweep"
    as_it_opens(page, sweep + "require: {duplicates: {below: 3}}")
    assert "keyed, by ack_loss: meets from 0% to 60%" in page.inner_text("header #edges")


def test_never_marks_stand_at_their_value(page):
    policies = ", ".join(f"{{name: p{n}, attempts: 1, timeout: {n}s}}" for n in range(1, 13))
    opened(
        page,
        f"{SMALL}tick: 1ms\ndefaults: {{jobs: 40, rate: 9/s, delay: 1ms}}\n"
        f"policies: [{policies}]\nsweep: {{ack_loss: [0%, 90%, 1%]}}\n"
        "require: {latency_p50: {below: 5s}}",
    )
    chart = page.get_by_role("img", name="p50 latency by ack_loss")
    centres = """all => all.map(e => e.getBoundingClientRect())
        .map(box => [box.x + box.width / 2, box.y + box.height / 2])"""
    [(tick, _)] = chart.locator("text", has_text="90%").evaluate_all(centres)
    marks = sorted(chart.locator("use").evaluate_all(centres), key=lambda mark: mark[1])[:12]
    assert [x for x, _ in marks] == pytest.approx([tick] * 12, abs=1.5)
    assert len({round(y) for _, y in marks}) == 12 and marks[0][1] > chart.bounding_box()["y"]


def test_panels_of_curves_and_of_spreads_share_their_scales(page):
    opened(
        page,
        f"{SMALL}policies: [retry]\nsettings: {{calm: {{ack_loss: 0, delay: 1}}, rough: {{}}}}\n"
        "sweep: {jobs: [10, 20]}",
    )
    for name in ("duplicates by jobs", "Seeds by duplicates"):
        first, *others = page.get_by_role("img", name=name).all()
        ticks = [chart.locator("text").all_text_contents() for chart in (first, *others)]
        assert len(ticks) > 1 and all(each == ticks[0] for each in ticks)
    assert chart_data(page, "duplicates by jobs")["lines"]["retry"] == [[0, 0, 0]] * 2


def test_a_short_last_step_is_drawn_no_higher_than_the_data(page):
    text = example("pick-a-setting", "count: 10000", "count: 20")
    opened(page, text.replace("[2, 3, 4, 5, 6, 8]", "[8]").replace("500ms, 2s, 10s, ", ""))
    data = chart_data(page, "Each second")
    steps = pd.read_parquet("results/studies/pick-a-setting/timeline.parquet")
    *_, (start, end, drawn) = (
        span
        for span in zip(data["seconds"], data["seconds"][1:], data["lines"]["sends"], strict=False)
        if span[0] < data["last_arrival"]
    )
    sends = steps[steps.seconds.between(start, end, inclusive="left")].sends.sum()
    assert drawn == pytest.approx(sends / (end - start), rel=1e-3)


def test_the_drawing_shows_unconfirmed_jobs_a_second_sender_and_a_tolerated_harm(page):
    opened(
        page,
        f"{SMALL}tick: 1ms\ndefaults: {{jobs: 50, rate: 9/s, delay: 1ms, ack_loss: 30%}}\n"
        "policies:\n  - {name: one, attempts: 1, timeout: 1s, key: none}\n"
        "  - {name: two, attempts: 1, timeout: 1s, delivers_twice: {chance: 20%, after: 1s}}\n"
        "tolerate: {effect: duplicate}",
    )
    one, two = (page.get_by_role("img", name=f"services in {name}") for name in ("one", "two"))
    assert re.search(r"[\d,]+ unconfirmed jobs", one.get_attribute("aria-label"))
    assert "no harm" not in one.text_content() and "twice" not in one.text_content()
    words = two.get_attribute("aria-label")
    assert "two makes 20% of its calls twice" in words and "per million (tolerated)" in words
    assert "left out of every total and verdict: effect (duplicate)" in page.inner_text("header")


def test_the_drawing_shows_parallel_calls_and_undo(page):
    opened(page, example("saga", "jobs: 20000", "jobs: 100"))
    drawing = page.get_by_role("img", name="services in retry-refund")
    words = drawing.get_attribute("aria-label")
    assert "calls stock and bank in parallel" in words and drawing.locator(".undo").count() == 2
    assert re.search("bank;[^.]*\\.?[^;]*; undone if receiver fails, with 3 attempts", words)
    assert "An undo takes no time" in page.inner_text("#limits")


def test_it_shows_stale_writes(page):
    text = example("webhooks", "jobs: 20000", "jobs: 200").replace("seeds: 20", "seeds: 2")
    as_it_opens(page, text.replace("entities: 1000", "entities: 5"))
    assert page.locator("header").get_by_role("img", name="stale jobs per million").is_visible()
    worst = page.locator(".case").first.inner_text()
    assert re.search(r"status: [\d,]+ stale jobs", worst) and "of stale jobs:" in worst
    assert "sends one job of an entity at a time" in page.text_content("#cases")


def test_a_plain_study_meets_none_of_the_rarer_features(page):
    words = opened(page, SERVICE).inner_text("body").lower()
    for rare in ("stale", "undo", "parallel", "tolerated", "entity", "collapse", "recovery"):
        assert not re.search(rf"\b{rare}\b", words), rare
    assert "with p50" in page.inner_text(".case") and "one at a time" not in words


def test_it_says_why_a_verdict_is_undecided(page):
    as_it_opens(
        page,
        f"{SMALL}tick: 1ms\ndefaults: {{jobs: 50, rate: 9/s, receiver: {{processing: 20ms}}}}\n"
        "policies: [{name: c, attempts: 5, timeout: 30s, key: none}]\n"
        "require: {duplicated_jobs_per_million: {below: 500000}}",
    )
    assert re.search("Undecided, c: the faults .* left out.*ack_loss", page.inner_text("header"))
    assert "by an unstated fault" in page.inner_text(".harms") and not page.locator(".fix").count()


def test_a_heat_map_marks_only_the_figure_that_failed(page):
    opened(
        page,
        f"{SMALL}policies: [retry]\nsweep: {{ack_loss: [0.5, 0.6], timeout: [4, 12]}}\n"
        "require: {duplicates: {below: 0.1}, credits: {below: 1000}}",
    )
    marked = page.locator(".map", has_text="\u2717")
    assert marked.count() == 1 and page.locator(".map").count() > 2
    assert marked.get_attribute("aria-label").startswith("mean duplicates under retry")
    assert "meets" not in page.inner_text("#opening .figures")


def test_long_japanese_names_are_whole_on_a_phone(page):
    name = "\u6c7a\u6e08\u30b5\u30fc\u30d3\u30b9\u306e\u518d\u8a66\u884c" * 4
    page.set_viewport_size({"width": 390, "height": 700})
    opened(
        page,
        f"name: {name}\ntick: 1ms\nseeds: 2\nsettings: {{{name}1: , {name}2: {{ack_loss: 9%}}}}\n"
        f"defaults:\n  jobs: 20\n  rate: 5/s\n  receiver: {{steps: [{{call: {name}}}, "
        f"{{effect: {name}a, error: 20%}}]}}\n  services: {{{name}: {{processing: 1ms}}}}\n"
        f"policies: [{{name: {name}, attempts: 2, timeout: 1s, key: none}}]\n"
        f"require: {{{name}a.duplicated_jobs_per_million: {{below: 1}}}}",
    )
    cut = """all => all.filter(e => e.checkVisibility()).filter(e => {
        const frame = (e.closest('svg, .sideways') ?? document.body).getBoundingClientRect();
        const box = e.getBoundingClientRect();
        if (e.tagName == 'text') return box.left < frame.left - 1 || box.right > frame.right + 1;
        return e.scrollWidth > e.clientWidth + 1;
    }).map(e => e.outerHTML)"""
    assert page.locator("text, th, td, dt, dd, p, summary").evaluate_all(cut) == []
    assert page.locator("#worst .diagram").count() and not page.locator(".sideways").evaluate_all(
        cut
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_each_row_says_which_limit_failed_and_on_what_figure(page):
    opened(
        page,
        f"{SMALL}tick: 1ms\ndefaults: {{jobs: 500, rate: 9/s, delay: 1ms, request_loss: 1e-9}}\n"
        "policies: [{name: p, attempts: 1, timeout: 1s}]\nsweep: {ack_loss: [0, 0.05, 0.7]}\n"
        "require: {confirmed_per_job: {above: 0.95}, latency_p50: {below: 5s}}",
    )
    assert "1 meets the limits, 1 fails and 1 is undecided" in page.inner_text("#found")
    failing = page.get_by_role("region", name="undecided or fail").locator("tbody").last
    share = pd.read_csv("results/studies/small/results.csv").confirmed_per_job[2]
    assert "confirmed above 95%" in failing.locator(".fails").inner_text()
    assert f"{share:.1%} \u2717" in failing.inner_text() and "ack loss 70%" in failing.inner_text()
    assert "0%, 5%, 70%" in page.inner_text("#asked dl")
    assert "\u25b2 is never: p at 70%" in page.inner_text("#sweep")


@pytest.mark.parametrize(
    ("interval", "timeout"), [("100ms", "500ms"), ("100ms", "30s"), ("7ms", "1s"), ("3s", "1s")]
)
def test_steady_arrivals_are_drawn_steady(interval, timeout):
    ran = run_jobs(
        f"{SMALL}tick: 1ms\ndefaults: {{jobs: 50, job_interval: {interval}, delay: 1ms, "
        f"ack_loss: 5%}}\npolicies: [{{name: p, attempts: 2, timeout: {timeout}}}]"
    )
    page = (ran.out / "report.html").read_text()
    data = json.loads(unescape(re.search('Each second: p" data-values="(.*?)"', page)[1]))
    rate = {"100ms": 10, "7ms": 1000 / 7, "3s": 1 / 3}[interval]
    during = [
        ready
        for end, ready in zip(data["seconds"][1:], data["lines"]["ready"], strict=True)
        if end <= 49 / rate
    ]
    assert during and during == pytest.approx([rate] * len(during), rel=1e-3)
    assert max(data["lines"]["sends"]) < 1.6 * rate


def test_a_large_sweep_shows_its_storms_and_counts_the_rest(page):
    opened(
        page,
        "name: x\ntick: 1ms\nseeds: {first: 9001, count: 1}\ntrajectories: none\n"
        "defaults: {jobs: 400, job_interval: 100ms, receiver: "
        "{processing: 90ms, pause: {from: 2s, to: 6s}}}\n"
        "policies: [{name: p, attempts: 3, timeout: 1s}]\n"
        f"sweep: {{receiver.workers: {list(range(12, 0, -1))}}}",
    )
    shown = page.locator("#timeline h3").all_inner_texts()
    assert {shown[0], shown[2]} == {"workers 1", "workers 2"} and "workers 12" not in shown
    assert page.inner_text("#timeline .left-out") == "timeline.parquet has 4 more cases."


def test_heat_maps_share_their_shades_and_have_a_key(page):
    opened(
        page,
        f"{SMALL}policies: [retry]\nsettings: {{few: {{jobs: 4}}, many: {{jobs: 20}}}}\n"
        "sweep: {ack_loss: [0.2, 0.6], timeout: [4, 12]}",
    )
    cells = page.get_by_role("region", name="duplicates under retry").locator("td")
    pairs = "all => all.map(e => [parseFloat(e.textContent), parseInt(e.style.cssText.slice(4))])"
    shades = [shade for _, shade in sorted(cells.evaluate_all(pairs))]
    assert len(shades) == 8 and shades == sorted(shades) and shades.count(max(shades)) == 1
    assert page.locator(".key").first.locator("span").count() >= 3


@pytest.mark.parametrize("name", ["W" * 60, "MAXIMUM PATIENCE " * 3, "\u518d\u8a66\u884c" * 20])
def test_no_label_leaves_its_chart(page, name):
    opened(page, f"{SMALL}policies: [{{name: {name}}}, keyed]")
    overflow = """all => Math.max(...all.map(e =>
        e.getBoundingClientRect().right - e.closest('figure').getBoundingClientRect().right))"""
    assert page.locator(".chart text").evaluate_all(overflow) <= 0


def test_a_narrow_table_says_that_it_scrolls_and_cuts_no_cell(page):
    results = opened(page, SERVICE).get_by_role("region", name="Results")
    sign = "e => getComputedStyle(e, '::before').content"
    assert "Scroll" not in results.evaluate(sign)
    page.set_viewport_size({"width": 390, "height": 700})
    is_cut = """box => {
        const left = box.querySelector('th[scope=row]').getBoundingClientRect().right;
        const right = box.getBoundingClientRect().right;
        return [...box.querySelectorAll('td')].map(e => e.getBoundingClientRect()).some(own =>
            [left, right].some(edge => own.left + 2 < edge && edge < own.right - 2))
    }"""
    for x in (0, 50, 170, 9999):
        results.evaluate(f"e => e.scrollTo({x}, 0)")
        assert not results.evaluate(is_cut)
    page.wait_for_timeout(100)
    assert "Scroll sideways" in results.evaluate(sign)


def test_print_keeps_intervals_legible_and_a_legend_with_its_charts(page):
    opened(page, SERVICE + "sweep: {ack_loss: [0.1, 0.2]}").emulate_media(media="print")
    sizes = "all => all.map(e => parseFloat(getComputedStyle(e).fontSize) * 72 / 96)"
    assert min(page.locator("td small").evaluate_all(sizes)) >= 6
    together = """all => all.map(e => e.closest('.panel')).map(own =>
        Boolean(own.querySelector('.chart')) && getComputedStyle(own).breakInside)"""
    assert page.locator(".legend").evaluate_all(together) == ["avoid"] * 3


def test_a_case_is_readable_on_a_phone(page):
    page.set_viewport_size({"width": 390, "height": 700})
    as_it_opens(
        page,
        example("saga", "jobs: 20000", "jobs: 300") + "  charge.missed_per_million: {below: 1}\n",
    )
    assert page.locator(".harms .rate").first.bounding_box()["width"] >= 90
    lines_of_each = "all => all.map(e => e.getClientRects().length)"
    assert set(page.locator(".case .option").evaluate_all(lines_of_each)) == {1}
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
