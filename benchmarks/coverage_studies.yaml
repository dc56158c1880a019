# The studies on which the coverage of intervals is measured. Each has one case, and ticks of 1 ms.
# Many are set so that their worst trouble is too rare to show in most samples of their seeds.

# Pools of workers, from idle to collapsed
near-collapse-450ms:
  seeds: 20
  defaults: &near {jobs: 2000, rate: 50/s, ack_loss: 1%, receiver: {processing: {mean: 100ms}, workers: 7}}
  policy: {attempts: 5, timeout: 450ms}
near-collapse-550ms: {seeds: 4, defaults: *near, policy: {attempts: 5, timeout: 550ms}}
near-collapse-650ms: {seeds: 10, defaults: *near, policy: {attempts: 5, timeout: 650ms}}
near-collapse-700ms: {seeds: 20, defaults: *near, policy: {attempts: 5, timeout: 700ms}}
near-collapse-800ms: {seeds: 20, defaults: *near, policy: {attempts: 5, timeout: 800ms}}
near-collapse-1200ms: {seeds: 20, defaults: *near, policy: {attempts: 5, timeout: 1200ms}}
half-loaded:
  seeds: 8
  defaults:
    jobs: 2000
    rate: 100/s
    receiver: {processing: {p50: 120ms, p99: 1500ms, max: 8s}, unavailable: 0.1%, workers: 40}
  policy: {preset: envoy, attempts: 3, timeout: 2s}
idle-pool:
  seeds: 10
  defaults: {jobs: 500, rate: 20/s, ack_loss: 3%, receiver: {processing: {mean: 50ms}, workers: 64}}
  policy: {attempts: 2, timeout: 300ms}
short-queue:
  seeds: 10
  defaults: {jobs: 1000, rate: 50/s, receiver: {processing: {mean: 100ms}, workers: 8, queue: 8}}
  policy: {attempts: 2, timeout: 2s}
overloaded-and-shedding:
  seeds: 8
  defaults: {jobs: 1000, rate: 60/s, receiver: {processing: {mean: 100ms}, workers: 5, max_wait: 200ms}}
  policy: {attempts: 2, timeout: 1s}
all-at-once:
  seeds: 10
  defaults: {jobs: 200, job_interval: 0s, receiver: {processing: {mean: 100ms}, workers: 10}}
  policy: {attempts: 2, timeout: 2400ms}

# Few seeds, and runs that are too short for a collapse to develop
one-seed:
  seeds: 1
  defaults: &calm {jobs: 2000, rate: 50/s, ack_loss: 2%, receiver: {processing: {mean: 100ms}, workers: 10}}
  policy: {attempts: 2, timeout: 1s}
two-seeds: {seeds: 2, defaults: *calm, policy: {attempts: 2, timeout: 1s}}
short-and-overloaded:
  seeds: 20
  defaults: {jobs: 150, rate: 60/s, receiver: {processing: {mean: 100ms}, workers: 5}}
  policy: {attempts: 3, timeout: 1400ms}
short-and-busy:
  seeds: 20
  defaults: {jobs: 100, rate: 40/s, receiver: {processing: {mean: 100ms}, workers: 5}}
  policy: {attempts: 5, timeout: 800ms}

# Guards that trip, mostly in few runs
envoy-budget:
  seeds: 10
  defaults: {jobs: 2000, rate: 35/s, receiver: {processing: {p50: 100ms, p99: 1s, max: 4s}, unavailable: 5%}}
  policy: {preset: envoy, timeout: 5s}
budget-held-by-slow-retries:
  seeds: 10
  defaults: {jobs: 3000, rate: 100/s, request_loss: 0.3%, receiver: {processing: 10ms, unavailable: 5%}}
  policy: {attempts: 5, timeout: 15s, retry_on: [unavailable], retry_budget: {share: 0%, least: 3}}
breaker-opens-rarely:
  seeds: 10
  defaults: &flaky {jobs: 2000, rate: 100/s, receiver: {processing: 10ms, unavailable: 5%}}
  policy: {attempts: 4, timeout: 1s, breaker: {failures: 60%, of: 10, open: 5s, trials: 2}}
breaker-opens-often:
  seeds: 10
  defaults: *flaky
  policy: {attempts: 4, timeout: 1s, breaker: {failures: 40%, of: 10, open: 500ms, trials: 2}}
breaker-opens-briefly:
  seeds: 10
  defaults: *flaky
  policy: {attempts: 4, timeout: 1s, breaker: {failures: 35%, of: 20, open: 200ms, trials: 2}}
quota-runs-out:
  seeds: 10
  defaults: *flaky
  policy: {attempts: 4, timeout: 1s, quota: {capacity: 300, cost: 15, refund: 1}}
throttling:
  seeds: 10
  defaults: *flaky
  policy: {attempts: 4, timeout: 1s, throttling: {tokens: 16, ratio: 0.1}}
credits-run-out:
  seeds: 10
  defaults: {jobs: 1000, rate: 100/s, budget: 1300, receiver: {processing: 10ms, unavailable: 20%}}
  policy: {attempts: 8, timeout: 1s}
rate-limit:
  seeds: 10
  defaults: {jobs: 1000, rate: 85/s, receiver: {processing: 10ms, rate_limit: {rate: 100/s, burst: 25}}}
  policy: {attempts: 2, timeout: 1s, waits: [50ms]}

# One rare event that harms many jobs
rare-stall:
  seeds: 10
  defaults:
    jobs: 1000
    rate: 20/s
    receiver: {processing: 10ms, workers: 1, stalls: {every: 10min, for: 5s}}
  policy: {attempts: 2, timeout: 1s}
stalls-that-overlap:
  seeds: 10
  defaults:
    jobs: 2000
    rate: 20/s
    receiver: {processing: 10ms, workers: 2, stalls: {every: 20s, for: 5s}}
  policy: {attempts: 2, timeout: 1s}
rare-slow-request:
  seeds: 10
  defaults: {jobs: 500, rate: 20/s, receiver: {processing: {p50: 5ms, p99: 20ms, max: 60s}, workers: 1}}
  policy: {attempts: 2, timeout: 10s}
worker-waits-for-a-lost-answer:
  seeds: 10
  defaults:
    jobs: 1000
    rate: 20/s
    receiver:
      workers: 1
      steps: [{call: bank, via: {attempts: 1, timeout: 5s}}, {effect: order}]
    services: {bank: {processing: 10ms, ack_loss: 0.002%}}
  policy: {attempts: 2, timeout: 1s}
waits-that-overlap:
  seeds: 10
  defaults:
    jobs: 2000
    rate: 20/s
    receiver:
      workers: 3
      steps: [{call: bank, via: {attempts: 1, timeout: 5s}}, {effect: order}]
    services: {bank: {processing: 10ms, ack_loss: 0.15%}}
  policy: {attempts: 1, timeout: 1s}
crash-opens-a-breaker:
  seeds: 10
  defaults: {jobs: 1000, rate: 50/s, receiver: {processing: 10ms, crash: 0.003%}}
  policy: {attempts: 2, timeout: 1s, breaker: {failures: 10%, of: 10, open: 1s, trials: 1}}
kills:
  seeds: 10
  defaults:
    jobs: 1000
    rate: 10/s
    receiver: {processing: {mean: 500ms}, workers: 10, kills: {every: 20s}, crash: 0.05%}
  policy: {attempts: 2, timeout: 5s}
last-jobs-pass-the-horizon:
  seeds: 10
  defaults: {jobs: 1000, rate: 100/s, horizon: 10700ms, receiver: {processing: 10ms}}
  policy: {attempts: 2, timeout: 1s}

# Jobs that update the same entities
late-retry-overwrites:
  seeds: 8
  defaults:
    {jobs: 1000, rate: 100/s, entities: 300, request_loss: 10%, receiver: {steps: [{effect: row, overwrites: yes}]}}
  policy: {attempts: 2, timeout: 2s}
rare-stale-write:
  seeds: 10
  defaults:
    jobs: 1000
    rate: 50/s
    entities: 50
    receiver: {steps: [{work: {p50: 50ms, p99: 500ms, max: 10s}}, {effect: row, overwrites: yes}]}
  policy: {attempts: 3, timeout: 1s, ordered: yes}
ordered-behind-a-lost-request:
  seeds: 10
  defaults: {jobs: 1000, rate: 50/s, entities: 4, request_loss: 0.02%, receiver: {processing: 20ms}}
  policy: {attempts: 2, timeout: 10s, ordered: yes}
key-for-each-entity:
  seeds: 8
  defaults: {jobs: 1000, rate: 100/s, entities: 1000, retention: 1s, delay: 1ms}
  policy: {attempts: 2, timeout: 1s, key: per-entity}

# Disturbances
pause-and-recover:
  seeds: 8
  defaults: {jobs: 1500, rate: 25/s, receiver: {processing: {mean: 40ms}, workers: 10, pause: {from: 10s, to: 15s}}}
  policy: {attempts: 3, timeout: 2s}
pause-that-may-tip:
  seeds: 10
  defaults: {jobs: 1500, rate: 50/s, receiver: {processing: {mean: 100ms}, workers: 10, pause: {from: 10s, to: 10900ms}}}
  policy: {attempts: 4, timeout: 1s}
surge:
  seeds: 10
  defaults:
    jobs: 1500
    rate: 30/s
    surge: {from: 10s, to: 13s, factor: 3.5}
    receiver: {processing: {mean: 100ms}, workers: 10}
  policy: {attempts: 3, timeout: 1s}
slowdown:
  seeds: 10
  defaults:
    jobs: 1500
    rate: 40/s
    receiver: {processing: {mean: 50ms}, workers: 10, queue: 30, slowdown: {from: 10s, to: 15s, factor: 4}}
  policy: {attempts: 2, timeout: 2s}
incident-and-breaker:
  seeds: 10
  defaults: {jobs: 2000, rate: 100/s, receiver: {processing: 10ms, incident: {from: 5s, to: 7s, unavailable: 25%}}}
  policy: {attempts: 5, timeout: 1s, breaker: {failures: 50%, of: 40, open: 2s, trials: 5}}
slight-incident-opens-a-breaker:
  seeds: 10
  defaults: {jobs: 2000, rate: 100/s, receiver: {processing: 10ms, incident: {from: 5s, to: 6s, unavailable: 0.05%}}}
  policy: {attempts: 2, timeout: 1s, breaker: {failures: 10%, of: 10, open: 2s, trials: 1}}
outage-and-quota:
  seeds: 8
  defaults: {jobs: 1000, rate: 50/s, delay: 10ms, ack_outage: {from: 5s, to: 6s}}
  policy: {attempts: 3, timeout: 700ms, quota: {capacity: 500, cost: 5, refund: 1}}
outage-with-random-arrivals:
  seeds: 8
  defaults: {jobs: 1000, rate: 50/s, delay: 10ms, request_outage: {from: 5s, to: 7s}}
  policy: {attempts: 2, timeout: 1s}
