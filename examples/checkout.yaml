# How many double charges per million, how many payments end unknown, and what is the p99?
# A queue, a client and a gateway stand in front of an API that sometimes fails after committing.
name: checkout
tick: 1ms
seeds: 10
defaults:
  jobs: 100000
  rate: 100/s
  retention: 24h
  receiver:
    processing: {p50: 120ms, p99: 2.5s, max: 30s}
    unavailable: 2%
    error_after_effect: 0.1%
    lease: 30s
sweep:
  receiver.design: [cache, redis-lock, stored-errors, unique-row]
policies:
  - name: checkout
    layers:
      - name: queue
        attempts: 5
        timeout: 30s
        failures: unheard
        late_acks: accepted
        key: per-operation
      - name: client
        attempts: 3
        timeout: 2s
        backoff: {base: 100ms, jitter: full}
        late_acks: ignored
      - name: gateway
        attempts: 3
        timeout: 1s
        backoff: {base: 25ms, jitter: full}
        late_acks: ignored
        retry_on: [timeout, unavailable]
        when_abandoned: stops
