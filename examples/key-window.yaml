# Can my retries outlive the key? Ask `receipt-gap window` of this file, and run it to see how often.
name: key-window
tick: 1ms
seeds: {first: 1, count: 2000}
defaults: {jobs: 100, job_interval: 1s, delay: 2s, ack_loss: 60%, retention: sqs-fifo}
sweep:
  attempts: [6, 7, 8, 9, 10]
policies:
  - {name: activity, preset: temporal, timeout: 30s, key: per-operation, queue_wait: 0s}
