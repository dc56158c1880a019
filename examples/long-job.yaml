# Which heartbeat timeout? A short one takes a frozen worker for dead, and does the job twice.
# A long one leaves a dead worker's job waiting.
name: long-job
tick: 100ms
seeds: 4
defaults:
  jobs: 5000
  rate: 1/min
  receiver:
    processing: 10min
    effect: export
    stalls: {every: 2h, for: {p50: 10s, p99: 2min, max: 4min}}
    kills: {every: 4h, grace: 30s}
sweep:
  heartbeat.timeout: [15s, 1min, 5min, 15min]
policies:
  - {preset: temporal, attempts: 5, timeout: 1h, key: none, heartbeat: {every: 5s}}
