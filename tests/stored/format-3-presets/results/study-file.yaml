name: pinned-presets
tick: 1ms
seeds: {first: 9001, count: 2}
defaults:
  jobs: 30
  rate: 8/s
  receiver:
    workers: 3
    processing: {csv: latency.csv, max: 5s}
    kills: {every: 10s}
    rate_limit: {rate: 6/s, burst: 4}
policies:
  - {preset: envoy, config: envoy.yaml}
  - {preset: sqs-consumer, timeout: 2s}
  - {preset: temporal, attempts: 3, timeout: 2s, heartbeat: {every: 300ms, timeout: 1s}, key: none}
  - {preset: botocore-standard, timeout: 2s, key: none}
  - {preset: istio, timeout: 2s}
  - {preset: haproxy, timeout: 2s}
  - {preset: urllib3, timeout: 2s}
  - sidekiq
  - bullmq
require:
  duplicated_jobs_per_job: {below: 10%}
trajectories: []
