# How many events are lost if the worker dies between its commit and publishing?
name: outbox
tick: 1ms
seeds: 4
defaults:
  jobs: 20000
  rate: 100/s
  receiver: {design: unique-row}
  services:
    broker: {processing: 5ms, effect: event}
settings:
  publish-after-commit:
    receiver:
      steps: [{effect: order}, {commit: yes, crash: 1%}, {call: broker}]
  outbox:
    receiver:
      steps:
        - effect: order
        - outbox: broker
          via: {attempts: unlimited, timeout: 1s, backoff: {base: 1s, cap: 1min}, key: forwarded}
        - {commit: yes, crash: 1%}
    broker.design: unique-row   # the relay retries, so the broker must ignore repeats
policies:
  - {name: client, attempts: 3, timeout: 2s, key: per-operation}
