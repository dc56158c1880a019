# snakemake --profile profiles/slurm
# Each rule declares its own memory and time. docs/clusters.md covers accounts and partitions.
executor: slurm
jobs: 100
local-cores: 1
latency-wait: 60
# The default, sacct, waits for ever on a cluster that keeps no accounts.
slurm-status-command: squeue
