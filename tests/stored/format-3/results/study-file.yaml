name: pinned
tick: 1ms
seeds: {first: 9001, count: 2}
defaults:
  jobs: 40
  rate: 10/s
  retention: 1h
  ack_loss: 5%
  receiver:
    design: redis-lock
    lease: 2s
    workers: 4
    max_wait: 1s
    pause: {from: 1s, to: 1500ms}
    kills: {every: 5s}
    steps:
      - work: 20ms
      - {call: bank, via: {attempts: 2, timeout: 1s, key: per-call}}
      - {effect: order, error: 20%}
      - {outbox: mailer, via: {attempts: 2, timeout: 1s}}
  services:
    bank: {processing: {mean: 100ms}, effect: charge, design: stored-errors, retention: 1h}
    mailer: {processing: 10ms, effect: email, rate_limit: {rate: 8/s, burst: 2}}
sweep: {receiver.steps.bank.via.key: [per-call, forwarded]}
policies:
  - name: mine
    layers:
      - {name: queue, attempts: 3, timeout: 3s, failures: unheard, key: per-operation}
      - {name: mesh, attempts: 2, timeout: 1s, retry_budget: {share: 20%, least: 2}}
require:
  charge.duplicated_jobs_per_million: {below: 10000}
trajectories: [9001]
