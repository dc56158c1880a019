#!/usr/bin/env bash
# Runs the frozen study through a real one-node Slurm on loopback, and compares the results.
# Needs root on Debian. Its daemons, keys and state live in a temporary folder.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
[ "$(id -u)" = 0 ] || { echo "make test-slurm needs root, to start slurmd" >&2; exit 2; }
bash "$root/tests/install-packages.sh" slurm-wlm munge

work=$(mktemp -d)
chmod 755 "$work"
daemons=()
stop() {
  [ "${#daemons[@]}" != 3 ] || scancel --user=root || true
  kill "${daemons[@]}" 2>/dev/null || true
  wait
  rm -rf "$work"
}
export SLURM_CONF=$work/slurm.conf
trap stop EXIT
mkdir "$work"/{bin,state,spool,run}

host=$(hostname -s)
read -r controller_port node_port < <("$root/.venv/bin/python" -c '
import socket
held = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
print(*(one.getsockname()[1] for one in held))')
cat >"$SLURM_CONF" <<CONF
ClusterName=receiptgap
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=$controller_port
SlurmdPort=$node_port
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$work/munge.socket
SlurmUser=root
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
JobCompType=jobcomp/filetxt
JobCompLoc=$work/finished
NodeName=$host NodeAddr=127.0.0.1 CPUs=2 RealMemory=4000
PartitionName=main Nodes=$host Default=YES State=UP
CONF
# The plugin clears SLURM_CONF before it calls srun inside a job.
printf '#!/bin/sh\nSLURM_CONF=%s exec %s "$@"\n' "$SLURM_CONF" "$(command -v srun)" >"$work/bin/srun"
chmod +x "$work/bin/srun"
export PATH=$work/bin:$root/.venv/bin:$PATH

await() {
  for _ in $(seq 60); do "$@" && return; sleep 0.5; done
  tail "$work"/*.log >&2
  exit 1
}
node_is_idle() { [ "$(sinfo --noheader --format=%t 2>/dev/null)" = idle ]; }
mungekey --create --keyfile="$work/munge.key"
munged --foreground --force --key-file="$work/munge.key" --socket="$work/munge.socket" \
  --pid-file="$work/munged.pid" --seed-file="$work/munged.seed" >"$work/munged.log" 2>&1 &
daemons+=($!)
await test -S "$work/munge.socket"
for daemon in slurmctld slurmd; do
  "$daemon" -D >"$work/$daemon.log" 2>&1 &
  daemons+=($!)
done
await node_is_idle

cd "$work/run"
timeout 480 snakemake --snakefile "$root/Snakefile" --profile "$root/profiles/slurm" \
  --slurm-init-seconds-before-status-checks 5
for file in results/*.csv results/{study,results,verification}.json results/boundary/*; do
  cmp "$file" "$root/$file"
done
receipt-gap verify
jobs=$(grep -c JobState=COMPLETED "$work/finished")
echo "Slurm ran $jobs jobs, and their results equal the committed ones."
