"""Uses every runtime dependency in the working folder, and prints what no version may change.

check-lowest.sh runs this in two environments, and compares what it prints.
"""

import json
import os
import pty
import re
import subprocess
import sys
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from receipt_gap_workflow import load_results

COMMAND = Path(sys.executable).with_name("receipt-gap")
DEMO = Path(__file__).resolve().parents[1] / "examples/service/demo.py"
# These lines come only when a step happens to be slow.
PROGRESS = re.compile(r"(?m)^(\d+ of \d+ steps done|\w+: \d+%)\n")

# The lockstep kernel cannot run the random policy on 40 jobs, so both kernels are used.
KERNEL_STUDY = """
name: kernel
seeds: {first: 9001, count: 2000}
trajectories: [9001]
sweep: {jobs: [18, 40], retention: [4, 16]}
"""
# The engine is compiled once for plain settings, and once for all others.
SERVICE_STUDY = """
name: service
tick: 1ms
seeds: {first: 9001, count: 100}
defaults:
  jobs: 400
  rate: 50/s
  retention: 24h
  receiver:
    processing: {p50: 120ms, p99: 2.5s, max: 30s}
    error_after_effect: 1%
    design: redis-lock
    lease: 2s
settings:
  plain:
  stalling: {receiver.stalls: {every: 10s, for: 3s}}
policies:
  - name: client
    layers: [{name: client, attempts: 3, timeout: 1s, key: per-operation}]
require:
  duplicated_jobs_per_million: {below: 1}
"""


def receipt_gap(*words):
    """Returns what the command printed. A library's warning counts as a failure."""
    done = subprocess.run([COMMAND, *words], capture_output=True, text=True)
    if done.returncode or PROGRESS.sub("", done.stderr):
        sys.exit(f"{COMMAND} {words} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def print_digest(name, content):
    print(name, sha256(content).hexdigest())


def run_and_audit(folder, study):
    """Uses Snakemake, PyYAML, NumPy, PyArrow, SciPy, Jinja, Matplotlib, tabulate and pandas."""
    Path(f"{folder}.yaml").write_text(study)
    printed = receipt_gap("run", f"{folder}.yaml", "--out", folder, "--cores", "1")
    assert "compiled" in printed.splitlines()[0], printed
    print(PROGRESS.sub("", printed))
    print(receipt_gap("verify", folder))
    print(json.dumps(json.loads(Path(folder, "verification.json").read_bytes()), indent=1))
    for path in sorted(Path(folder).rglob("*.csv")):
        print_digest(path, path.read_bytes())
    assert "<svg" in Path(folder, "report.html").read_text()

    results = load_results(folder)
    for table in ("outcomes", "summary", "events", "timeline"):
        print_digest(f"{folder} {table}", getattr(results, table).to_csv().encode())


@contextmanager
def replay_server(*words):
    """Uses Flask and Werkzeug. Yields a function that fetches a path."""
    with subprocess.Popen(
        [COMMAND, "play", "--no-browser", *words], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            url = re.search(r"http://127.0.0.1:\S+", server.stdout.readline())[0]
            yield lambda path: build_opener(ProxyHandler({})).open(url + path).read()
        finally:
            server.terminate()


def probe_with_a_stand_in():
    """Uses Werkzeug's server, for the provider that the probe plays."""
    done = subprocess.run([sys.executable, DEMO, "orders"], capture_output=True, text=True)
    assert "The provider's key changed across retries." in done.stdout, done


def learn_from_a_trace():
    """Uses msgspec."""
    spans = [
        {
            "traceId": f"{n:032x}",
            "spanId": f"{n:016x}",
            "name": "POST /pay",
            "kind": 2,
            "startTimeUnixNano": str(n * 10**9),
            "endTimeUnixNano": str(n * (10**9 + 10**6)),
        }
        for n in range(1, 51)
    ]
    resource = {"attributes": [{"key": "service.name", "value": {"stringValue": "shop"}}]}
    trace = {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": spans}]}]}
    Path("trace.json").write_text(json.dumps(trace))
    print(receipt_gap("learn", "trace.json", "--out", "learned.yaml"))
    print(Path("learned.yaml").read_text())


def show_a_progress_bar():
    """Uses Rich, which draws only on a terminal."""
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    words = [COMMAND, "lab", "check", "fenced"]
    subprocess.run(words, stdout=subprocess.DEVNULL, stderr=terminal, env=environment, check=True)
    os.close(terminal)
    assert b"Working" in os.read(screen, 4096)


if __name__ == "__main__":
    run_and_audit("service", SERVICE_STUDY)
    run_and_audit("kernel", KERNEL_STUDY)
    with replay_server() as fetch:
        assert b"Show outcome" in fetch("")
        print_digest("a replayed world", fetch("run"))
    with replay_server("--study", "service") as fetch:
        assert b"<svg" in fetch("")
    probe_with_a_stand_in()
    learn_from_a_trace()
    show_a_progress_bar()
