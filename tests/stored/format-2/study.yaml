name: stored-service
tick: 1ms
seeds: {first: 9001, count: 3}
defaults:
  jobs: 30
  rate: 10/s
  surge: {from: 1s, to: 1500ms, factor: 3}
  delay: {mean: 5ms}
  ack_loss: 10%
  retention: 2s
  receiver:
    processing: {p50: 120ms, p99: 2.5s, max: 30s}
    unavailable: 5%
    error_after_effect: 10%
    crash: 5%
    workers: 4
    queue: 6
    lease: 1s
sweep:
  receiver.design: [redis-lock, {like: unique-row, stores: 2}]
policies:
  - name: layered
    layers:
      - {name: queue, attempts: 2, timeout: 3s, failures: unheard, key: per-operation}
      - {preset: envoy, timeout: 400ms, quota: {capacity: 20, cost: 2, refund: 1}}
  - {name: sdk, preset: stripe-python, timeout: 500ms}
compare: [[layered, sdk]]
require: {duplicates_per_job: {below: 50%}, latency_p50_seconds: {below: 2s}}
trajectories: [9001]
