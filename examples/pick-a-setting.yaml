# Which setting should I pick?
name: pick-a-setting
tick: 1ms
seeds: {first: 1, count: 10000}
defaults:
  jobs: 50
  job_interval: 100ms
  request_loss: 10%
  ack_loss: 10%
  delay: {p50: 40ms, p99: 900ms, max: 5s}
  retention: nats-jetstream
sweep:
  attempts: [2, 3, 4, 5, 6, 8]
  timeout: [500ms, 2s, 10s, 30s]
policies:
  - {name: client, preset: temporal, key: per-operation, queue_wait: 0s}
require:
  worlds_with_duplicate: {below: 0.1%}
  worlds_with_missed: {below: 1%}
