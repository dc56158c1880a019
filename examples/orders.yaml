# Is a card charged twice less than once in a million orders?
# A queue and a gateway stand before an orders API, which charges, writes a row and sends an email.
name: orders
tick: 1ms
seeds: 4
defaults:
  jobs: 1000000
  rate: 200/s
  retention: 24h
  receiver:
    design: redis-lock
    lease: 30s
    steps:
      - work: 20ms
      - call: stripe
        via: {preset: stripe-python, key: per-call}
      - {effect: order, error: 0.1%}
      - call: mailer
        via: {attempts: 1, timeout: 2s}
        on_failure: continue
  services:
    stripe:
      processing: {p50: 300ms, p99: 3s, max: 20s}
      effect: charge
      design: stored-errors
      retention: stripe
    mailer: {processing: 50ms, effect: email}
settings:
  today:
  key-forwarded: {receiver.steps.stripe.via.key: forwarded}
policies:
  - name: checkout
    layers:
      - {name: queue, attempts: 5, timeout: 30s, failures: unheard, key: per-operation}
      - {name: gateway, attempts: 2, timeout: 10s, retry_on: [timeout, unavailable]}
require:
  charge.duplicated_jobs_per_million: {below: 1}
