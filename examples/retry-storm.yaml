# Does the service recover from a brownout? It runs at 20% load, and pauses for 30 s.
name: retry-storm
tick: 1ms
seeds: 100
defaults:
  jobs: 15000
  rate: 50/s
  timeout: 5s
  receiver:
    processing: {mean: 40ms}
    workers: 10
    pause: {from: 60s, to: 90s}
settings:
  plain: {}
  drops-abandoned: {receiver: {drop_abandoned: yes}}
policies:
  - {name: three, attempts: 3, late_acks: ignored}
  - {name: ten, attempts: 10, late_acks: ignored}
  - name: ten-with-quota
    attempts: 10
    late_acks: ignored
    quota: {capacity: 500, cost: 14, refund: 1}
