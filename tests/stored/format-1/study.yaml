name: stored
tick: 1ms
seeds: {first: 9001, count: 3}
defaults:
  jobs: 3
  job_interval: 1s
  ack_loss: 30%
  delay: {csv: latency.csv}
  ack_outage: {from: 1s, to: 4s}
sweep:
  retention: [1s, sqs-fifo]
policies:
  - {name: per-call, preset: stripe-python, timeout: 500ms, wrapper: {attempts: 2}}
  - {name: own, attempts: 4, timeout: 1s, key: per-operation, backoff: {base: 1s, jitter: full}}
compare: [[own, per-call]]
require: {worlds_with_duplicate: {below: 50%}}
trajectories: [9001]
