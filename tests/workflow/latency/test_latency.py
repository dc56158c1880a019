"""Measured latencies. tests/exports has files that the tools themselves wrote."""

import csv
import json
import re
from collections import Counter

import pytest

from helpers import ROOT, SMALL, run_jobs, study, summaries, write
from receipt_gap_workflow.errors import InputError

EXPORTS = ROOT / "tests/exports"


def with_work(processing, tick="100us"):
    return (
        SMALL + f"tick: {tick}\npolicies: [once]\n"
        f"defaults: {{jobs: 1, receiver: {{processing: {processing}}}}}"
    )


def work(processing, tick="100us"):
    return study(with_work(processing, tick)).settings[0].world.receiver.processing


def delays(content, options=""):
    write(content, "latency.csv")
    return work(f"{{csv: latency.csv, {options}}}")


def shares(distribution):
    return Counter(distribution.quantile((n + 0.5) / 1000) for n in range(1000))


def samples(distribution):
    return [
        t
        for t, times in zip(distribution.ticks, distribution.weights, strict=True)
        for _ in range(times)
    ]


def rows_of(name):
    with (EXPORTS / name).open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("latency_ms\n12.5\n40\n40\n1200\n", ""),
        ("12.5\n40\n40\n1200", "unit: ms"),
        ("\ufeffLatency (ms)\r\n\r\n1200\r\n 40 \r\n\r\n40\r\n12.5\r\n,\r\n", ""),
        ("latencyMs\r12.5\r40\r40\r1200\r", ""),
        ("12.5ms\n40 ms\n0.04s\n1.2s\n", ""),
        ("duration_seconds\n1.25e-2\n.04\n0.040\n1.200\n", ""),
        (
            "Zeit;Dauer\n10:00;12,5\n10:01;40\n;\n10:02;40\n10:03;1.200,0\n",
            "column: dauer, unit: ms",
        ),
        ("sep=;\nid;latency [ms]\n1;12.5\n2;40\n3;40\n4;1200\n", ""),
        ("id\tlatency ms\n1\t12,5\n2\t40\n3\t40\n4\t1200\n", ""),
        ('Export, 2026\n\nid,rtt\n1,12.5\n2,40\n3,\n4,40\n5,"1,200"\n', "column: rtt, unit: ms"),
        ("Export\n# by a tool\nlatency_ms\n12.5\n40\n40\n1200\n", ""),
        ("a,12.5\nb,40\nc,40\nd,1200\n", "column: 2, unit: ms"),
        ("latency_ms\n12,5\n40\n40\n1200\n", "decimal: comma"),
        ("latency_mS\n12.5\n40\n40\n1200\n", ""),
        ("Latency (ms) US\n12.5\n40\n40\n1200\n", ""),
        ("latency\n1s200ms\n40ms\n40ms\n12.5ms\n", ""),
        ("latency_ms,requests\n12.5,5\n40,10\n1200,5\n9,0\n", "count: requests"),
        ("a|latency_ms\n1|12.5\n2|40\n3|40\n4|1200\n", "delimiter: '|'"),
        (
            'rtt_ms,agent\n12.5,a\n40,"X (X11; Linux)"\n40,"a, b"\n1200,"Mozilla/5.0 (X11; Linux)"',
            "",
        ),
        ("latency_ms,,\n12.5,,\n40,,\n40,,\n1200,,\n", ""),
    ],
)
def test_columns_as_people_save_them(content, options):
    assert shares(delays(content, options)) == {125: 250, 400: 500, 12_000: 250}


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("latency\n12\n", "", "line 2: '12' has no unit"),
        ("latency_ms\n12\n", "unit: s", "disagrees"),
        ("elapsed_s,rtt\n1,20\n2,30\n", "", "several columns"),
        ("a,b\n1,2\n", "unit: ms", "several columns"),
        ("a,rtt\n1,2\n", "column: rt, unit: ms", "did you mean 'rtt'"),
        ("latency_ms\n12\ntimeout\n", "", "line 3: 'timeout' is not a duration"),
        ("latency_ms\nN/A\n12\n", "unit: ms", "line 2: 'N/A' is not a duration"),
        ("id,latency_ms\na,N/A\nb,12\n", "column: 2, unit: ms", "line 2: 'N/A' is not a duration"),
        ("latency_ms\n12\n-3\n", "", "line 3: '-3' is not a duration"),
        ("latency_ms\n12,5\n40,5\n", "", "decimal: comma"),
        ("12,5\n40,5\n", "unit: ms", "decimal: comma"),
        ('latency_ms\n"1,200"\n40\n', "", "line 2: '1,200' can be read two ways"),
        ("id;latency_ms\n1;1.200\n2;40\n", "", "two ways"),
        ("id;latency_ms\n1;1.5\n2;4,5\n", "", "mixes"),
        ("name,latency_ms\na,12\nb,14\nTotal,26\n", "", "line 4 is a summary"),
        ("latency_ms,count\n12,900\n40,3\n", "", "suggests totals"),
        ("latency_ms\n12\n#N/A\n", "", "line 3: '#N/A' is not a duration"),
        ("latency_ms\n", "", "no samples"),
        ('id,latency_ms\na,1\n"b,2\nc,3\n', "", "line 3: unexpected end of data"),
        *(
            (f"{title}{first}\n40\n900\n", "unit: ms", f"{first!r} is not a duration")
            for title in ("latency\n", "")
            for first in ("timeout", ">30000", "30 000")
        ),
        ("id,response_ms,retry_delay_ms\n1,40,0\n", "", "several columns"),
        ("id,name,latency_ms\n1,a,40\n2,b,2100\n,Total,2140\n", "", "line 4 is a summary"),
        ("name,latency_ms\na,40\nb,2100\nTotals,2140\n", "", "line 4 is a summary"),
        ("latency_ms\n40\n900\n1200\n2140\n", "", "line 5 is the sum"),
        ("latency_ms,requests\n40,9000\n900,99\n30000,1\n", "", "`count: requests`"),
        *(
            ("percentile,latency_ms\n25,70\n50,100\n99,300\n", own, "as in {p50: 100ms,")
            for own in ("", "count: percentile", "count: none")
        ),
        ("Percentage served,Time in ms\n0,1.5\n1,2.5\n2,3\n", "", "table of percentiles"),
        ('{"type":"Metric","data":{"name":"vus"},"metric":"vus"}\n', "", "--out csv"),
        ('<?xml version="1.0"?>\n<testResults version="1.2">\n', "", "output_format=csv"),
        ("RUN\tShop\tshop\t1798705062000\nREQUEST\t\tpay\t1\t9\tOK\n", "", "Gatling"),
        ("Timestamp,User Count,Type,Name,Requests/s\n1,2,,All,3\n", "", "_stats.csv"),
        (
            "Time,latency_ms\n" + "".join(f"2026-12-01 10:0{n}:00,4{n}\n" for n in range(5)),
            "column: latency_ms",
            "Grafana",
        ),
        ("latency_ms\n40\n900\n", "max: 500ms", "above its `max`"),
        ("stat,latency_ms\np50,40\np99,900\n", "", "line 2 is a summary"),
        ("latency_us\n1\n2\n", "", "round to no ticks"),
        ("durée_ms\n12\n".encode("cp1252"), "", "UTF-8"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(content, options, cause):
    with pytest.raises(InputError, match=rf"study.yaml:5: .*latency.csv.*{re.escape(cause)}"):
        delays(content, options)


def test_a_file_sorted_slowest_first_keeps_its_worst_rows():
    assert samples(delays("latency\n2m\n1m30s\n900ms\n40ms\n")) == [400, 9000, 900_000, 1_200_000]


def test_jmeter_is_read_by_elapsed_and_failures_count():
    write((EXPORTS / "jmeter.jtl").read_bytes(), "run.jtl")
    health, pay = [22, 22, 23, 23, 23, 23], [62, 73, 85, 87, 143, 503]  # 62 and 503 failed
    assert samples(work("{jmeter: run.jtl}", "1ms")) == health + pay
    assert samples(work("{jmeter: run.jtl, endpoint: pay}", "1ms")) == pay
    with pytest.raises(InputError, match="did you mean 'pay'"):
        work("{jmeter: run.jtl, endpoint: pya}")


def test_k6():
    rows = [row for row in rows_of("k6.csv") if row["metric_name"] == "http_req_duration"]
    name = rows[0]["name"]
    for options, own in (
        ("", rows),
        (f"endpoint: '{name}'", [r for r in rows if r["name"] == name]),
    ):
        found = samples(work(f"{{k6: {EXPORTS}/k6.csv, {options}}}", "1us"))
        assert found == pytest.approx(
            sorted(1000 * float(row["metric_value"]) for row in own), abs=1
        )
    assert 0 < len(found) < len(rows)


def test_hey():
    expected = sorted(round(10_000 * float(row["response-time"])) for row in rows_of("hey.csv"))
    assert samples(work(f"{{hey: {EXPORTS}/hey.csv}}")) == expected


def test_an_export_that_a_spreadsheet_has_saved_again():
    write("Response-Time;DNS\r\n1,234;0\r\n  \r\n0,0726;0\r\n", "hey.csv")
    assert samples(work("{hey: hey.csv}")) == [726, 12_340]
    write("Response-Time;DNS\r\n1,234;0\r\n", "hey.csv")
    with pytest.raises(InputError, match="two ways"):
        work("{hey: hey.csv}")


def test_locust():
    for row in rows_of("locust_stats.csv"):
        found = work(f"{{locust: {EXPORTS}/locust_stats.csv, endpoint: '{row['Name']}'}}", "1us")
        least, most = (1000 * float(row[f"{end} Response Time"]) for end in ("Min", "Max"))
        median = min(max(1000 * float(row["50%"]), least), most)
        assert [found.quantile(0.5), found.quantile(1)] == pytest.approx([median, most], abs=1)


def test_hdr_histogram():
    found = work(f"{{hdr: {EXPORTS}/hdr.txt, unit: ms}}")  # of 1 ms, 2 ms, ... 200 ms
    assert [found.quantile(s) for s in (0.5, 0.9, 1)] == pytest.approx([1000, 1800, 2000], rel=0.01)
    with pytest.raises(InputError, match="add `unit: ms`"):
        work(f"{{hdr: {EXPORTS}/hdr.txt}}")


def test_prometheus():
    text = (EXPORTS / "prometheus.txt").read_text()
    for labels, path in (("", ""), ("labels: {path: /pay}", 'path="/pay"')):
        buckets = Counter()
        for line in text.splitlines():
            if (top := re.search('le="(.*?)"', line)) and path in line:
                buckets[float(top[1])] += float(line.split()[-1])
        found = samples(work(f"{{prometheus: {EXPORTS}/prometheus.txt, max: 1min, {labels}}}"))
        assert found.pop() == 600_000  # for the next request
        for top, count in buckets.items():
            assert sum(ticks <= top * 10_000 for ticks in found) == count
        assert {ticks / 10_000 for ticks in found} <= {*buckets, 60}


def test_a_buckets_exemplar_is_not_its_count():
    write(
        't_seconds_bucket{path="/{id}",le="0.1"} 2 # {trace_id="a"} 0.05 1.7e9\n'
        't_seconds_bucket{path="/{id}",le="1.0"} 3 # {trace_id="b"} 0.7\n'
        't_seconds_bucket{path="/{id}",le="+Inf"} 3\n# EOF\n',
        "m",
    )
    assert samples(work("{prometheus: m}", "1ms")) == [100, 100, 1000]


def test_requests_past_prometheus_last_bucket_need_a_bound():
    write(
        't_seconds_bucket{le="0.1"} 5\nt_seconds_bucket{le="1"} 9\n'
        't_seconds_bucket{le="+Inf"} 10\n',
        "m",
    )
    with pytest.raises(InputError, match=r"in the \+Inf bucket alone.*after its caller has timed"):
        work("{prometheus: m}")
    assert work("{prometheus: m, max: 30s}").longest == 300_000


@pytest.mark.parametrize("path", sorted(EXPORTS.iterdir()), ids=lambda path: path.name)
def test_an_export_in_the_wrong_place_is_refused_with_the_right_spelling(path):
    tool = re.search(r"(\w+?)(_stats)?\.\w+$", str(path))[1]
    for text in (
        with_work(f"{{csv: {path}}}"),
        f"{SMALL}tick: 1ms\ndefaults: {{jobs: 1, delay: {{{tool}: {path}}}}}",
    ):
        with pytest.raises(InputError, match=re.escape(f"receiver: {{processing: {{{tool}: FILE")):
            study(text)


def test_a_timeout_at_the_measured_p99_duplicates_one_job_in_a_hundred():
    write("latency_ms\n" + "".join(f"{n}\n" for n in range(1, 1001)), "latency.csv")
    text = with_work("latency.csv", "1ms").replace("jobs: 1,", "jobs: 1e5, rate: 9/s,")
    [[own]] = summaries(text.replace("once", "{name: p, attempts: 2, timeout: 990ms}"))
    assert own["duplicated_jobs_per_job"]["mean"] == pytest.approx(0.01, rel=0.05)


def test_a_delays_percentiles_are_joined_in_log_time():
    text = (
        f"{SMALL}tick: 1ms\npolicies: [once]\n"
        f"defaults: {{jobs: 1, delay: {{p50: 120ms, p99: 2.5s, max: 30s}}}}"
    )
    seen = shares(study(text).settings[0].world.delay)
    over = [sum(n for ticks, n in seen.items() if ticks > top) for top in (120, 1000, 2500)]
    assert over == [500, 52, 10]


def test_a_list_is_no_delay():
    with pytest.raises(InputError, match="delay: expected keys with values"):
        study(f"{SMALL}tick: 1ms\ndefaults: {{jobs: 1, delay: [{{p50: 1s}}]}}")


def test_what_was_read_is_shown_wherever_results_are(cli):
    write("id,latency_ms\n1,40\n2,900\n3,30000\n", "latency.csv")
    ran = run_jobs(with_work("latency.csv"))
    read = "column 'latency_ms', in ms; 3 samples, median 900ms, p99 30s, maximum 30s"
    assert read in ran.said
    for command in (["window"], ["run", "--dry-run"], ["world", "--study"]):
        assert read in cli(*command, "study.yaml").out
    assert "3 samples, median 900ms" in (ran.out / "report.html").read_text()


def test_the_files_contents_are_part_of_the_study():
    computed = []
    for content in ("5ms\n", "5.0 ms\r\n", "6ms\n"):
        write(content, "latency.csv")
        computed.append(bool(run_jobs(with_work("latency.csv")).computed))
    assert computed == [True, False, True]


def judged(processing, policy, limit):
    text = with_work(processing, "1ms").replace(
        "jobs: 1,", "jobs: 1e6, rate: 9/s, ack_loss: 1e-12,"
    )
    text = text.replace("once", f"{{name: p, attempts: 2, {policy}}}")
    [[own]] = summaries(f"{text}\nrequire: {{duplicated_jobs_per_million: {{below: {limit}}}}}")
    return own["duplicated_jobs_per_job"], own["require"]["verdict"]


@pytest.mark.parametrize("slowest", ["", "1002\n"])
def test_samples_that_were_cut_off_took_longer(slowest):
    rows = "".join(f"{50 + n % 300}\n" for n in range(9720)) + "1000\n" * 280
    write(f"latency_ms\n{rows}{slowest}", "latency.csv")
    figure, verdict = judged("latency.csv", "timeout: 1s", 10_000)
    assert (figure["mean"], verdict) == (pytest.approx(0.028, rel=0.02), "fails")
    figure, verdict = judged("latency.csv", "timeout: 2s", 10_000)
    assert verdict == "undecided" and figure["ci95"][1] > 0.028
    assert judged("{csv: latency.csv, max: 3s}", "timeout: 2s", 10_000)[1] == "undecided"


def test_four_samples_certify_nothing_finer_than_one_in_five(cli):
    write("latency_ms\n40\n55\n90\n120\n", "latency.csv")
    assert judged("latency.csv", "timeout: 1s", 1)[1] == "undecided"
    assert judged("latency.csv", "timeout: 1s", 300_000)[1] == "meets"
    assert judged("{csv: latency.csv, max: 500ms}", "timeout: 1s", 1)[1] == "meets"
    figure, _ = judged("{csv: latency.csv, max: 5s}", "timeout: 1s", 1)
    assert figure["mean"] == pytest.approx(0.2, rel=0.01)
    receiver = "design: cache, crash: 0, error_after_effect: 0, connection_breaks: 0, processing"
    for options, safe in (("", None), ("max: 500ms", True), ("max: 5s", False)):
        text = with_work(f"{{csv: latency.csv, {options}}}").replace("processing", receiver)
        text = text.replace("once", "{name: p, attempts: 2, timeout: 1s, key: per-call}")
        done = cli("window", write(text.replace("jobs: 1,", "jobs: 1, retention: 1h,")), "--json")
        assert json.loads(done.out)["safe"] is safe


def test_k6_requests_that_were_never_sent_are_left_out():
    rows = ["0,dial: connection refused,0"] * 3 + ["80,,200", "1000,request timeout,0"]
    head = "metric_name,timestamp,metric_value,error,status\n"
    write(head + "".join(f"http_req_duration,1,{row}\n" for row in rows), "k6.csv")
    assert samples(work("{k6: k6.csv}", "1ms")) == [80, 1000]
    assert samples(work("{k6: k6.csv, max: 9s}", "1ms")) == [80, 9000, 9000]
    with pytest.raises(InputError, match="a count, not a time"):
        work("{k6: k6.csv, metric: http_reqs}")
    with pytest.raises(InputError, match="no samples of grpc_req_duration"):
        work("{k6: k6.csv, metric: grpc_req_duration, endpoint: pay}")


def test_jmeters_parts_and_unsent_requests_are_left_out():
    rows = ["1041,pay,200", "294,pay-0,302", "747,pay-1,200", "30,step-1,200", "0,pay,Non HTTP: x"]
    write("timeStamp,elapsed,label,responseCode\n" + "".join(f"1,{r}\n" for r in rows), "run.jtl")
    assert samples(work("{jmeter: run.jtl}", "1ms")) == [30, 1041]


def test_hey_hides_its_failures_until_it_is_told_how_many_were_sent():
    assert work(f"{{hey: {EXPORTS}/hey.csv}}").unseen == 1
    assert work(f"{{hey: {EXPORTS}/hey.csv, sent: 15}}").unseen == 4 / 16


def test_vegetas_table_gives_its_own_unit():
    head = "Value(ms)  Percentile  TotalCount  1/(1-Percentile)\n"
    write(f"{head}10 0.0 0 1\n100 0.5 50 2\n300 1.0 100 1e7\n", "plot.txt")
    assert work("{hdr: plot.txt}", "1ms").quantile(0.5) == 100


def test_each_table_of_percentiles_has_its_own_unit():
    table = "Value({}) Percentile TotalCount\n1 0.0 0\n2 0.5 50\n3 1.0 100\n"
    write(table.format("ms") + table.format("s"), "plot.txt")
    medians = [work(f"{{hdr: plot.txt, series: {n}}}", "1ms").quantile(0.5) for n in (1, 2)]
    assert medians == [2, 2000]
