# What does my retry wrapper cost in an outage?
name: wrapper-in-an-outage
tick: 1ms
seeds: {first: 1, count: 4}
defaults: {jobs: 30000, job_interval: 20ms, delay: 1ms, retention: stripe}
settings:
  outage: {ack_outage: {from: 200s, to: 500s}}
policies:
  - {name: per-call, preset: stripe-python, wrapper: {attempts: 3}}
  - {name: per-operation, preset: stripe-python, wrapper: {attempts: 3}, key: per-operation}
compare: [[per-operation, per-call]]
