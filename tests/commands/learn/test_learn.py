"""`receipt-gap learn` on small traces and logs that are written out by hand."""

import gzip
import json
from itertools import count
from pathlib import Path

import pytest
import yaml

from helpers import write
from receipt_gap_commands.learn import files, report
from receipt_gap_commands.learn.command import fit_files
from receipt_gap_commands.learn.study_text import study_text
from receipt_gap_workflow.study.study_file import read_study
from traced_runs import otlp_line, otlp_span

SERVER, CLIENT, PRODUCER, CONSUMER = 2, 3, 4, 5
TIMEOUT = {"error": "true", "error.type": "ReadTimeout"}


def span(service, kind, start, end, *children, path="/pay", method="POST", status=200, **more):
    """Times are in milliseconds."""
    attributes = {"http.method": method, "url.path": path} | more
    if status and "error" not in more:
        attributes["http.status_code"] = status
    return service, kind, start, end, attributes, children


def charge(start, end, served_until=None, status=200, **more):
    served = span("payments", SERVER, start, served_until or end, status=status)
    return span("orders", CLIENT, start, end, served, status=status, **more)


def order(*calls, **more):
    return span("orders", SERVER, 0, 1000, *calls, **{"path": "/orders"} | more)


def spans_of(*roots):
    """Each root is a trace, which starts a second after the last."""
    ids, spans = count(1), []

    def add(tree, trace, parent):
        service, kind, start, end, attributes, children = tree
        span_id, times = f"{next(ids):016x}", (trace + start / 1000, trace + end / 1000)
        spans.append(
            (service, otlp_span(f"trace{trace}", span_id, parent, kind, *times, attributes))
        )
        for child in children:
            add(child, trace, span_id)

    for trace, root in enumerate(roots):
        add(root, trace, "")
    return spans


class Learned:
    """What is learned from a file, short of simulating it."""

    def __init__(self, content, root=None, **columns):
        content = otlp_line(content) if isinstance(content, list) else content
        self.seen, self.system = fit_files([write(content, "data")], columns, root)
        self.warnings = " ".join(report.warnings(self.seen, self.system))
        self.text = study_text(self.system, self.seen, [self.warnings])
        read_study(write(self.text, "learned.yaml"))
        study = yaml.safe_load(self.text)
        self.defaults, self.layers = study["defaults"], study["policies"][0]["layers"][1:]
        self.steps = self.defaults["receiver"].get("steps")
        self.repeats = {
            operation.service: (len(repeats.completed), len(repeats.possible))
            for operation, repeats in self.seen.repeats.items()
        }


RETRIED = order(charge(0, 200, 450, **TIMEOUT), charge(300, 400))


def test_it_says_what_happened_and_writes_a_study_that_runs(cli):
    done = cli("learn", write(otlp_line(spans_of(RETRIED, *[order(charge(0, 100))] * 49)), "t"))
    lines = [" ".join(line.split()) for line in done.out.splitlines()]
    assert done.code == 0 and len(lines) <= 40 and max(map(len, done.out.splitlines())) <= 100
    assert "orders payments POST /pay 1: 49, 2: 1 200ms 100ms" in lines
    assert "payments POST /pay 1 1" in lines and "IDs for the first: trace0" in lines
    assert "trace0" not in Path("study.yaml").read_text()
    assert len(list(read_study(Path("study.yaml")).cases)) == 2


def test_it_says_where_the_study_is_wrong(cli):
    """The model has no branches, so a write that a tenth of the jobs make is made by all."""
    traces = write(otlp_line(spans_of(*[order(charge(0, 100)), *[order()] * 9] * 10)), "t")
    warning = "DISAGREES with the data on sends per job to payments"
    assert warning in cli("learn", traces).out and warning in Path("study.yaml").read_text()


def test_failures_that_come_in_bursts_are_said_to_disagree(cli):
    """15% of jobs fail, and a study of independent failures gives 4%."""
    failed = order(*(charge(n, n + 9, status=500) for n in (0, 20, 40)), status=500)
    traces = write(otlp_line(spans_of(*[failed] * 15, *[order(charge(0, 9))] * 85)), "t")
    rows = json.loads(cli("learn", traces, "--json").out)["comparison"]
    disagreeing = {row["measure"] for row in rows if row["verdict"] == "disagrees"}
    assert disagreeing == {"failures", "repeats"}


def test_an_existing_file_is_kept(cli):
    write("mine")
    done = cli("learn", write(otlp_line(spans_of(RETRIED)), "t"))
    assert done.code == 2 and "exists already" in done.err
    assert Path("study.yaml").read_text() == "mine"


def test_a_loop_is_not_a_retry():
    learned = Learned(spans_of(order(charge(0, 100), charge(100, 200), charge(200, 300))))
    assert learned.steps[2]["repeat"] == 3 and not learned.repeats


def test_a_loop_that_goes_on_past_a_failure_is_not_a_retry():
    def loop(status):
        return order(charge(0, 100, status=status), charge(100, 200), charge(200, 300))

    learned = Learned(spans_of(*[loop(200)] * 5, *[loop(500)] * 3))
    assert not learned.repeats and learned.steps[2]["steps"][0]["on_failure"] == "continue"


def test_a_call_to_another_path_is_not_a_retry():
    calls = charge(0, 100, status=500, path="/pay/1001"), charge(100, 200, path="/pay/1002")
    assert not Learned(spans_of(order(*calls))).repeats


def reserve(start, end):
    return span("orders", CLIENT, start, end, span("stock", SERVER, start, end), path="/reserve")


@pytest.mark.parametrize(
    ("calls", "repeats"),
    [
        ([reserve(0, 9), reserve(10, 19)], {"stock": (0, 1)}),
        ([reserve(0, 500), reserve(300, 309)], {"stock": (0, 1)}),
        (
            [reserve(0, 9), charge(10, 19, status=500), reserve(50, 59), charge(60, 69)],
            {"stock": (0, 1), "payments": (0, 1)},
        ),
        ([reserve(0, 9), charge(10, 19, status=401), charge(20, 29)], {}),
    ],
    ids=["twice", "a hedge", "a retry of both calls", "after a rejection"],
)
def test_a_lone_write_that_is_sent_again_is_a_possible_repeat(calls, repeats):
    learned = Learned(spans_of(*[order(reserve(0, 9), charge(10, 19))] * 3, order(*calls)))
    assert learned.repeats == repeats and learned.seen.jobs_with_possible_repeats == bool(repeats)
    assert ("A write to stock was sent again 1 time " in learned.warnings) == bool(repeats)


def test_a_query_tells_calls_apart_only_where_a_loop_over_queries_shows():
    def job(*queries, first_status=200):
        return order(
            *(
                charge(10 * n, 10 * n + 9, status=200 if n else first_status, path=f"/pay?{query}")
                for n, query in enumerate(queries)
            )
        )

    went_on, retried = job("a", "b", first_status=500), job("a", "a", "b", first_status=500)
    assert Learned(spans_of(job("a"), went_on)).repeats == {"payments": (0, 1)}
    loops = [job("a", "b"), job("a", "b", "c")] * 2
    assert not Learned(spans_of(*loops, went_on)).repeats
    assert Learned(spans_of(*loops, went_on, retried)).repeats == {"payments": (0, 1)}


def test_rows_of_one_request_that_loop_over_queries_are_not_attempts():
    rows = [envoy_row(n, 9, 1) | {"path": f"/pay?item={n}", "request_id": "a"} for n in range(3)]
    learned = Learned(json_lines(*rows))
    assert learned.seen.jobs == 3 and not learned.repeats


def test_a_word_for_no_id_joins_no_rows():
    rows = [envoy_row(second, 9, 1) | {"request_id": "null"} for second in range(3)]
    assert Learned(json_lines(*rows)).seen.jobs == 3


@pytest.mark.parametrize(
    ("attributes", "is_read"),
    [
        ({"db.statement": "select count(*) from t where a in (1, 2) and (b or c);"}, True),
        ({"db.operation": "find"}, True),
        ({"db.statement": "GET key"}, True),
        ({"db.statement": "GET key\nINCR key"}, False),
        ({"db.statement": "SELECT charge_card(42)", "db.operation": "SELECT"}, False),
        ({"db.statement": 'SELECT * FROM "billing"."charge" (42)'}, False),
        ({"db.statement": "SELECT nextval('invoices')"}, False),
        ({"db.statement": "SELECT 1; UPDATE t SET a = a + 1"}, False),
        ({"db.statement": "select * into copy from t"}, False),
        ({"rpc.method": "Select"}, False),
    ],
)
def test_what_only_begins_as_a_read_is_a_write(attributes, is_read):
    learned = Learned(spans_of(order(("orders", CLIENT, 0, 5, attributes, ()))))
    assert learned.system.services[1].operation.is_read == is_read


def test_an_error_may_have_followed_the_effect_and_a_refusal_cannot():
    failed = order(charge(0, 100, status=503), charge(100, 200))
    refused = span("orders", CLIENT, 0, 1, **{"error": "true", "error.type": "ECONNREFUSED"})
    learned = Learned(spans_of(failed, order(refused, charge(100, 200))))
    assert learned.repeats == {"payments": (0, 1)}
    payments = learned.defaults["services"]["payments"]
    assert (payments["error_after_effect"], payments["unavailable"]) == ("33.3%", "25%")


@pytest.mark.parametrize(
    ("ending", "timeout"), [({"status": 500}, None), ({"error": "true"}, "100ms")]
)
def test_an_error_whose_server_goes_on_is_a_timeout_unless_it_was_answered(ending, timeout):
    learned = Learned(spans_of(order(charge(0, 100, 150, **ending), charge(200, 210))))
    assert learned.steps[2]["via"].get("timeout") == timeout


def test_only_a_verb_makes_a_read():
    def query(start, statement):
        return (
            "orders",
            CLIENT,
            start,
            start + 5,
            {"db.system": "mysql", "db.statement": statement},
            (),
        )

    learned = Learned(spans_of(order(query(0, "select 1"), query(10, "CALL get_user()"))))
    services = learned.defaults["services"]
    assert {name: "effect" in keys for name, keys in services.items()} == {
        "mysql": True,
        "mysql-SELECT": False,
    }


def test_failures_that_were_not_retried_say_nothing_of_the_others():
    via = Learned(spans_of(order(charge(0, 9, status=500), status=500))).steps[2]["via"]
    assert via == {"attempts": 3, "retry_on": ["timeout", "unavailable"]}


def test_retries_inside_a_library_show_in_the_servers_spans():
    runs = span("payments", SERVER, 7000, 7600), span("payments", SERVER, 7200, 7300)
    learned = Learned(spans_of(order(span("orders", CLIENT, 0, 300, *runs))))
    assert learned.repeats == {"payments": (1, 1)} and learned.steps[2]["via"]["timeout"] == "200ms"


def test_a_librarys_span_may_wrap_the_attempts_of_a_call_or_several_calls():
    attempts = charge(0, 200, 450, **TIMEOUT), charge(300, 400)
    for inside, calls in ((attempts, 1), ((*attempts, charge(400, 500, path="/capture")), 2)):
        learned = Learned(spans_of(order(span("orders", CLIENT, 0, 500, *inside, path="/sdk"))))
        assert learned.repeats == {"payments": (1, 1)}
        assert learned.steps[2].get("repeat", 1) == calls


def test_a_failure_before_routing_is_no_new_operation():
    unrouted = span("payments", SERVER, 0, 1, status=503, path="/")
    retried = order(span("orders", CLIENT, 0, 1, unrouted, status=503), charge(10, 20))
    learned = Learned(spans_of(retried, order(charge(0, 10))))
    assert list(learned.defaults["services"]) == ["payments"]
    assert learned.repeats == {"payments": (0, 1)}


def test_a_message_that_is_consumed_twice():
    runs = span("mailer", CONSUMER, 50, 90), span("mailer", CONSUMER, 30_050, 30_090)
    learned = Learned(spans_of(order(span("orders", PRODUCER, 0, 5, *runs))))
    assert learned.repeats == {"mailer": (1, 1)} and learned.steps[2]["outbox"] == "mailer"
    assert learned.steps[2]["via"] == {"attempts": 3, "waits": ["30000ms"]}


def test_a_write_to_a_server_with_no_spans_may_hide_retries():
    call = span("orders", CLIENT, 0, 5, **{"peer.service": "stripe"})
    assert "No server's span shows for stripe" in Learned(spans_of(order(call))).warnings


def test_sidecars_stand_for_applications_that_have_no_spans():
    def hop(caller, callee, *calls):
        inbound = span(
            callee, SERVER, 0, 50, *calls, component="proxy", upstream_cluster="inbound|80||"
        )
        return span(
            caller, CLIENT, 0, 50, inbound, upstream_cluster=f"outbound|80||{callee}.shop.svc"
        )

    learned = Learned(spans_of(hop("gateway", "orders", hop("orders", "payments"))))
    assert [each.operation.service for each in learned.system.services] == ["orders", "payments"]


def test_spans_in_any_order_or_twice_give_the_same_study():
    spans = spans_of(RETRIED, order(charge(0, 100)))
    assert Learned(spans[::-1] + spans).text == Learned(spans).text


def test_a_missing_span_is_never_taken_for_no_repeat():
    root, first, served, *rest = spans_of(RETRIED)
    assert Learned([root, first, *rest]).repeats == {"payments": (0, 1)}
    assert "Spans are missing from 1 trace" in Learned([root, served, *rest]).warnings


@pytest.mark.parametrize(
    ("thresholds", "rate", "warning"),
    [("cc", "4/s", ""), ("c0", "1/s", "likelier to be kept"), ("", "1/s", "no sampling rate")],
)
def test_sampling(thresholds, rate, warning):
    spans = spans_of(order(), order())
    for (_, each), threshold in zip(spans, thresholds, strict=False):
        each["traceState"] = f"ot=th:{threshold}"
    learned = Learned(spans)
    assert learned.defaults["rate"] == rate
    assert warning in learned.warnings and bool(warning) == bool(learned.warnings)


def test_a_stated_share_does_not_hide_a_tail_samplers_mark():
    mark = {"attributes": [{"key": "tailsampling.policy", "value": {"stringValue": "errors"}}]}
    text = otlp_line(spans_of(order(SampleRate=10), order(SampleRate=10)))
    assert Learned(text).defaults["rate"] == "10/s"
    marked = text.replace('{"spans":', f'{{"scope":{json.dumps(mark)},"spans":')
    assert "likelier to be kept" in Learned(marked).warnings


def test_no_private_text_reaches_the_study():
    def job(user):
        url = f"https://{user}:secret@{user}.example.com/hook/{user}?token=secret"
        hook = "orders", CLIENT, 0, 9, {"http.method": "POST", "http.url": url}, ()
        mailer = "mailer alice@example.com 10.1.2.3 6F9619FF-BEEF-D011-B42D-00C04FC964FF"
        mail = span(mailer, SERVER, 10, 19, path=f"/to/{user}")
        return order(hook, mail, path=f"/users/{user}/orders/8675309")

    for users in (["alice"], [f"alice{a}{b}" for a in "abcdefg" for b in "abcdefg"]):
        spans = spans_of(*map(job, users))
        for _, each in spans:
            each["name"] = "alice 8675309"
        learned = Learned(spans)
        assert learned.seen.jobs == len(users)
        assert list(learned.defaults["services"]) == ["external", "mailer"]
        for private in ("alice", "secret", "example", "8675309", "10.1", "10-1", "hook"):
            assert private not in learned.text


@pytest.mark.parametrize(
    "name", ["no", "null", "1e3", "a: b\n# c", "*x", "delay", "envoy", "", "né"]
)
def test_any_service_name_stays_text(name):
    called = span(name, SERVER, 0, 9)
    learned = Learned(spans_of(span(name, CLIENT, 0, 99, order(called))))
    [layer], [service] = learned.layers, learned.defaults["services"]
    assert isinstance(layer["name"], str) and learned.steps[2]["call"] == service
    assert not any(
        each.preset for each in next(read_study(Path("learned.yaml")).cases).policy.layers
    )


def test_a_cycle_of_calls_is_cut_and_said_to_be():
    back = span("payments", CLIENT, 1, 8, order())
    call = span("orders", CLIENT, 0, 9, span("payments", SERVER, 0, 9, back))
    assert "leaves out calls to orders" in Learned(spans_of(order(call))).warnings


def test_the_root_is_the_busiest_unless_it_is_named(cli):
    spans = spans_of(RETRIED, *[order(path="/health", method="GET")] * 2)
    assert str(Learned(spans).seen.entry) == "orders GET /health"
    assert str(Learned(spans, "/orders").seen.entry) == "orders POST /orders"
    assert Learned(spans, "payments").layers[0]["timeout"] == "200ms"
    assert "did you mean" in cli("learn", "data", "--root", "orders get /helth").err


def as_jaeger(spans):
    def converted(service, otlp):
        start, end = (int(otlp[f"{key}TimeUnixNano"]) // 1000 for key in ("start", "end"))
        tags = [
            {"key": a["key"], "value": next(iter(a["value"].values()))} for a in otlp["attributes"]
        ]
        kind = {"key": "span.kind", "value": "server" if otlp["kind"] == SERVER else "client"}
        ids = {"traceID": otlp["traceId"], "spanID": otlp["spanId"]}
        parents = [ids | {"spanID": otlp["parentSpanId"]}] if otlp["parentSpanId"] else []
        times = {"startTime": start, "duration": end - start}
        return ids | times | {"references": parents, "tags": [*tags, kind], "processID": service}

    processes = {service: {"serviceName": service} for service, _ in spans}
    trace = {"spans": [converted(*each) for each in spans], "processes": processes}
    return json.dumps({"data": [trace], "errors": None}, indent=2)


FORMS = {
    "one document": lambda spans: json.dumps(json.loads(otlp_line(spans)), indent=2),
    "a line for each span": lambda spans: "\r\n".join(otlp_line([each]) for each in spans),
    "gzip": lambda spans: gzip.compress(otlp_line(spans).encode()),
    "a byte-order mark": lambda spans: "\ufeff" + otlp_line(spans),
    "kinds by name": lambda spans: otlp_line(spans).replace(
        '"kind":3', '"kind":"SPAN_KIND_CLIENT"'
    ),
    "kinds as text": lambda spans: otlp_line(spans).replace('"kind":3', '"kind":"3"'),
    "Jaeger": as_jaeger,
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_study(form):
    spans = spans_of(RETRIED)
    assert Learned(FORMS[form](spans)).text == Learned(spans).text


def test_a_process_of_jaegers_may_have_no_name():
    text = as_jaeger(spans_of(order(charge(0, 9))))
    learned = Learned(text.replace('"serviceName": "orders"', '"serviceName": ""'))
    assert learned.seen.entry.service == "unknown" and learned.steps[2]["call"] == "payments"


def json_lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def envoy_row(second, milliseconds, attempts, status=200, flags="-"):
    return {
        "start_time": f"2027-01-02T10:00:{second:02}.000Z",
        "method": "POST",
        "path": "/pay?card=4242",
        "response_code": status,
        "response_flags": flags,
        "duration": milliseconds,
        "request_id": f"request{second}",
        "upstream_request_attempt_count": attempts,
    }


def test_envoys_log_with_a_count_of_attempts():
    rows = envoy_row(0, 100, 1), envoy_row(1, 600, 2), envoy_row(2, 1500, 3, 504, "URX,UT")
    learned = Learned(json_lines(*rows))
    assert (learned.layers[0]["attempts"], learned.layers[0]["timeout"]) == (3, "500ms")
    assert learned.repeats == {"server": (0, 2)} and "is an estimate" in learned.warnings


def test_a_log_that_cannot_show_retries_does_not_report_none(cli):
    row = envoy_row(0, 100, 1)
    del row["upstream_request_attempt_count"]
    learned = json.loads(cli("learn", write(json_lines(row), "log"), "--json").out)
    assert learned["repeats"] is None and "cannot show a retry" in learned["warnings"][0]
    assert {row["observed"] for row in learned["comparison"] if row["measure"] == "repeats"} == {
        None
    }


def test_rows_of_two_servers_logs_are_not_attempts_of_one_job():
    paths = [Path(host, "access.log") for host in "ab"]
    for second, path in enumerate(paths):
        path.parent.mkdir()
        path.write_text(json_lines(envoy_row(second, 9, 1) | {"request_id": "-"}))
    seen, _ = fit_files(paths, {}, None)
    assert seen.jobs == 2 and not seen.repeats


def test_nginxs_log():
    row = {"time_local": "02/Jan/2027:10:00:00 +0000", "request": "PUT /pay HTTP/1.1"}
    row |= {"status": "200", "request_time": "0.626"}
    row |= {"upstream_status": "504, 200", "upstream_response_time": "0.501, 0.125"}
    learned = Learned(json_lines(row))
    assert learned.layers[0]["timeout"] == "500ms" and learned.repeats == {"server": (0, 1)}


CSV = "when;took;code;op\n1800000000.0;500;504;a\n1800000000.7;80;200;a\n\n1800000001;90;200;b\n"


def test_a_csv_with_a_row_for_each_attempt():
    learned = Learned(CSV, start="when", duration="took:ms", status="code", id="op")
    assert learned.seen.jobs == 2
    assert (learned.layers[0]["timeout"], learned.layers[0]["waits"]) == ("500ms", ["200ms"])


def durations_csv(*durations):
    rows = (f"180000000{second},5;{cell};200\n" for second, cell in enumerate(durations))
    return "start;duration_ms;status\n" + "".join(rows)


@pytest.mark.parametrize(
    ("cells", "milliseconds"),
    [(["1.013", "20,5"], [1013, 20.5]), (["1.013", "0.020"], [1.013, 0.02])],
)
def test_a_csvs_other_durations_show_its_decimal_mark(cells, milliseconds):
    seconds = Learned(durations_csv(*cells)).seen.confirmed_seconds
    assert 1000 * seconds == pytest.approx(milliseconds, abs=0.001)


GOOD = otlp_line(spans_of(RETRIED))
PRETTY = FORMS["one document"](spans_of(RETRIED))
HEADER = "start_time,duration_ms,status\n2027-01-02T10:00:00Z,5,200\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (GOOD + GOOD[:-9], "line 2: Input data was truncated"),
        (GOOD * 2 + GOOD.replace('"spanId"', '"id"'), "line 3: Object missing required field"),
        (PRETTY.replace('"resource": {', '"resource" {'), "line 4: JSON is malformed"),
        (PRETTY.replace('"spanId"', '"id"'), "line 3: Object missing required field `spanId`"),
        (gzip.compress(GOOD.encode())[:-9], "not a whole gzip file"),
        (HEADER + "yesterday,5,200\n", "line 3: its time is 'yesterday'"),
        (HEADER + "2027-01-02T10:00:00Z,-5,200\n", "line 3: duration_ms is '-5'"),
        (HEADER + "2027-01-02T10:00:00Z,5\n", "line 3: has 2 cells"),
        (HEADER + '2027-01-02T10:00:00Z,"5,200\n' + HEADER, "line 3: is neither JSON nor CSV"),
        (HEADER.replace("_ms", ""), "--column duration=duration:ms"),
        (durations_csv("20", "1.013"), "line 3: '1.013' can be read two ways"),
        (HEADER + '2027-01-02T10:00:00Z,"1,013",200\n', "line 3: '1,013' can be read two ways"),
        (durations_csv("2.5", "2,5"), "mixes decimal points and decimal commas"),
        ("# my traces\n" + GOOD, "is neither JSON nor CSV"),
        (CSV, "--column duration=NAME"),
        (
            '1.2.3.4 - - [02/Jan/2027:10:00:00 +0000] "GET / HTTP/1.1" 200\n' * 2,
            "JSON lines or CSV",
        ),
        ("", "no spans and no rows"),
    ],
    ids=lambda value: value[:30] if len(value) < 60 else "",
)
def test_a_malformed_file_is_refused(cli, content, message):
    done = cli("learn", write(content, "data"))
    assert done.code == 2 and message in done.err and not Path("study.yaml").exists()


@pytest.mark.parametrize("limit", ["MAX_RECORDS", "MAX_BYTES", "MAX_DOCUMENT_BYTES"])
def test_input_past_a_limit_is_refused(cli, monkeypatch, limit):
    monkeypatch.setattr(files, limit, 2)
    done = cli("learn", write(GOOD, "data"))
    assert done.code == 2 and "the limit of" in done.err


def test_the_limit_on_spans_holds_for_a_trace_of_jaegers_on_each_line(cli, monkeypatch):
    monkeypatch.setattr(files, "MAX_RECORDS", 2)
    [trace] = json.loads(as_jaeger(spans_of(RETRIED)))["data"]
    assert "the limit of" in cli("learn", write(json_lines(trace), "data")).err
