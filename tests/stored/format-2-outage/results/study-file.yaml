name: stored-outage
tick: 1ms
seeds: {first: 9001, count: 24}
defaults:
  jobs: 40
  job_interval: 100ms
  delay: 4ms
  retention: 3s
  receiver:
    processing: {csv: latency.csv}
    unavailable: 5%
    error_before_effect: 5%
    crash: 10%
    design: redis-lock
    lease: 1s
settings:
  calm: {}
  outage: {request_outage: {from: 1s, to: 2s}}
policies:
  - {name: late, attempts: 3, timeout: 300ms, deadline: 800ms, key: per-operation}
  - name: nested
    layers:
      - {preset: sqs-consumer, attempts: 3, timeout: 2s, key: per-operation}
      - {preset: stripe-python, timeout: 500ms, key: per-call}
      - {preset: envoy, timeout: 400ms, quota: none}
compare: [[late, nested]]
require: {duplicated_jobs_per_job: {below: 50%}, latency_p99: {below: 30s}}
trajectories: [9001]
