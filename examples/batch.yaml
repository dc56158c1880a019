# When one item in a hundred throws and the whole batch is retried, how many are done twice?
name: batch
tick: 1ms
seeds: 4
defaults:
  jobs: 10000
  rate: 5/s
  retention: 24h
  receiver: {design: redis-lock, lease: 1min}
settings:
  from-the-start:
    receiver:
      steps:
        - repeat: 10
          steps: [{work: 50ms, error: 1%}, {effect: item}]
  checkpoints:
    receiver:
      steps:
        - repeat: 10
          steps: [{work: 50ms, error: 1%}, {effect: item}, checkpoint]
policies:
  - {name: worker, attempts: 20, timeout: 1min, key: per-operation}
