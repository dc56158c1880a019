# How often does a late retry of a webhook undo a newer update, and what stops it?
name: webhooks
tick: 1ms
seeds: 20
defaults:
  jobs: 20000
  rate: 100/s
  entities: 1000
  request_loss: 2%
  receiver:
    steps:
      - work: {p50: 50ms, p99: 3s, max: 20s}
      - {effect: status, overwrites: yes}
settings:
  last-write-wins:
  version-check: {receiver.steps.status.overwrites: if-newer}
policies:
  - {name: any-order, attempts: 5, timeout: 5s}
  - {name: in-order, attempts: 5, timeout: 5s, ordered: yes}
