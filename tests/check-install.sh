#!/usr/bin/env bash
# Installs from a wheel, and from a git URL, into clean environments that are never activated,
# and uses each in an empty folder. The git URL gives the last commit, not the working tree.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
uv=$root/.venv/bin/uv
work=$(mktemp -d)
server=
trap '[ -z "$server" ] || kill "$server"; rm -rf "$work"' EXIT

check() {
  local env="$work/$1 env" folder="$work/$1 données"
  "$uv" venv --quiet --python "$root/.venv/bin/python" "$env"
  "$uv" pip install --quiet --python "$env/bin/python" --constraints "$root/requirements.lock" "$2"
  local command="$env/bin/receipt-gap"
  mkdir "$folder"
  cd "$folder"
  "$command" run | tail -n 1 | grep "2,560 of 2,560 outcomes match the published ones"
  "$command" verify >/dev/null
  "$command" init >/dev/null
  "$command" run study.yaml | grep "1 meets the limits"
  "$command" diff study.yaml results/studies/my-study >/dev/null
  "$command" fix study.yaml --setting 'default receiver.design=cache' | grep "^Recommended"
  seq 10 59 | sed 's/.*/{"time": "2026-01-01T00:00:&Z", "duration_ms": &, "status": 200}/' >log.jsonl
  "$command" learn log.jsonl --out learned.yaml | grep "^Wrote learned.yaml"
  "$command" schema >/dev/null
  "$command" world --study my-study --setting 'default receiver.design=cache' --job 0 | grep "is ready"
  "$command" probe --init >/dev/null
  "$command" probe --dry-run | grep "Nothing was sent"
  "$env/bin/python" -c 'import receipt_gap_workflow as w; assert len(w.load_results().outcomes) == 2560'
  "$uv" pip install --quiet --python "$env/bin/python" --constraints "$root/requirements.lock" pytest
  echo 'def test(gap_probe, gap_provider):
    gap_probe({"url": gap_provider.url, "provider": {"keys": True}, "checks": "retry"})' >test_plugin.py
  "$env/bin/pytest" -q test_plugin.py | grep "1 passed"
  "$command" lab run | grep "16 of 16"
  "$command" lab check fenced >/dev/null
  "$command" window --client stripe-python --retention stripe | grep "^SAFE"

  coproc PLAY { exec "$command" play --no-browser; }
  server=$PLAY_PID
  read -r -t 60 line <&"${PLAY[0]}"
  "$env/bin/python" -c '
import sys, urllib.request
fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
for path, expected in (("", b"Show outcome"), ("static/replay.js", b"seek"), ("run", b"frames")):
    assert expected in fetch(sys.argv[1] + path).read(), path' "$(grep -o 'http://[^ ]*' <<<"$line")"
  kill "$server"
  wait "$server" || true
  server=
  echo "The install from a $1 works."
}

"$uv" build --quiet --out-dir "$work/dist" "$root"
check wheel "$(echo "$work"/dist/*.whl)"
check "git URL" "git+file://$root"
