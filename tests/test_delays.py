import re
from collections import Counter

import pytest
from receipt_gap_workflow.study import to_json

from helpers import SMALL, run_jobs, study, write
from receipt_gap.model import HASH_RANGE
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.sources import hash_json


def with_delay(delay):
    return SMALL + f"tick: 100us\npolicies: [once]\ndefaults: {{jobs: 1, delay: {delay}}}"


def delays(content, options=""):
    write(content, "latency.csv")
    return study(with_delay(f"{{csv: latency.csv, {options}}}")).points[0].world.delay


def shares(distribution):
    rolls = range(HASH_RANGE // 2000, HASH_RANGE, HASH_RANGE // 1000 + 1)
    return Counter(distribution.travel(roll) for roll in rolls)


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
        ("latency_ms,,\n12.5,,\n40,,\n40,,\n1200,,\n", ""),
    ],
)
def test_exports_give_the_same_distribution(content, options):
    assert shares(delays(content, options)) == {125: 250, 400: 500, 12_000: 250}


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("latency\n12\n", "", "line 2: '12' has no unit"),
        ("latency_ms\n12\n", "unit: s", "disagrees"),
        ("elapsed_s,rtt\n1,20\n2,30\n", "", "several columns"),
        ("a,b\n1,2\n", "unit: ms", "several columns (a, b)"),
        ("a,rtt\n1,2\n", "column: rt, unit: ms", "did you mean 'rtt'"),
        ("latency_ms\n12\ntimeout\n", "", "line 3: 'timeout' is not a duration"),
        ("latency_ms\nN/A\n12\n", "unit: ms", "line 2: 'N/A' is not a duration"),
        ("id,latency_ms\na,N/A\nb,12\n", "column: 2, unit: ms", "line 2: 'N/A' is not a duration"),
        ("latency_ms\n12\n-3\n", "", "line 3: '-3' is not a duration"),
        ("latency_ms\n12,5\n40,5\n", "", "decimal: comma"),
        ("12,5\n40,5\n", "unit: ms", "decimal: comma"),
        ('latency_ms\n"1,200"\n40\n', "", "two ways"),
        ("id;latency_ms\n1;1.200\n2;40\n", "", "two ways"),
        ("id;latency_ms\n1;1.5\n2;4,5\n", "", "mixes"),
        ("name,latency_ms\na,12\nb,14\nTotal,26\n", "", "line 4 is a summary"),
        ("latency_ms,count\n12,900\n40,3\n", "", "suggests totals"),
        ("latency_ms\n12\n#N/A\n", "", "line 3: '#N/A' is not a duration"),
        ("latency_ms\n", "", "no samples"),
        ("latency_us\n1\n2\n", "", "round to no ticks"),
        ("durée_ms\n12\n".encode("cp1252"), "", "UTF-8"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(content, options, cause):
    with pytest.raises(InputError, match=rf"study.yaml:5: .*latency.csv.*{re.escape(cause)}"):
        delays(content, options)


def test_percentiles_are_met():
    point = study(with_delay("{p50: 4ms, p99: 90ms, max: 3s}")).points[0]
    seen = shares(point.world.delay)
    assert [sum(n for ticks, n in seen.items() if ticks <= top) for top in (40, 900, 30_000)] == [
        500,
        990,
        1000,
    ]
    assert (point.world.delay.travel(0), point.world.delay.travel(HASH_RANGE - 1)) == (1, 30_000)


def test_the_files_contents_are_part_of_the_study():
    seen = []
    for content in ("5ms\n", "5.0 ms\r\n", "6ms\n"):
        write(content, "latency.csv")
        plan, _ = run_jobs(with_delay("latency.csv"))
        seen.append((hash_json(to_json(plan.study)), bool(plan.jobs)))
    assert seen[0][0] == seen[1][0] != seen[2][0]
    assert [computed for _, computed in seen] == [True, False, True]
