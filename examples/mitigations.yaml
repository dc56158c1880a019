# 40 workers get a 20 s stall. Which mitigation brings them back, and up to what load?
# Work takes 100 ms, so 240/s is a load of 60%. Every case meets the same luck.
name: mitigations
tick: 1ms
seeds: 80
defaults:
  duration: 3min
  receiver:
    workers: 40
    processing: {mean: 100ms}
    pause: {from: 10s, to: 30s}
settings:
  as-is:
  shedding: {receiver: {max_wait: 500ms}}
  lifo: {receiver: {order: lifo}}
  cancelling: {receiver: {cancels: yes}}
sweep:
  rate: [40/s, 120/s, 240/s, 360/s]
policies:
  - &retry {name: three, attempts: 3, timeout: 1s}
  - {<<: *retry, name: backoff, backoff: {base: 1s, jitter: full}}
  - {<<: *retry, name: budget, retry_budget: {share: 10%, least: 3}}
  - {<<: *retry, name: breaker, breaker: {failures: 50%, of: 100, open: 5s, trials: 10}}
require:
  worlds_not_recovered: {below: 10%}
