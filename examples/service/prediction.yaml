# Stripe's SDK, through HAProxy, into payments.py. `make test-real` runs the real thing too.
name: prediction
tick: 1ms
seeds: {first: 1001, count: 2000}
defaults:
  jobs: 2000
  rate: 100/s
  retention: 24h
  receiver:
    processing: {csv: work.csv, count: requests}
    unavailable: 10%
    error_after_effect: 30%
sweep:
  receiver.design: [cache, unique-row]
policies:
  - name: real
    layers:
      - {preset: stripe-python}
      # The service refuses with a 503, after which HAProxy does not wait.
      - {preset: haproxy, attempts: 2, timeout: 2s, backoff: none, retry_on: [timeout, unavailable]}
