# How long must the receiver keep a key before retries stop duplicating work?
name: retention
seeds: {first: 1, count: 100000}
defaults: {budget: 100}
settings:
  calm: {ack_loss: 0.1}
  rough: {ack_loss: 0.6}
sweep:
  retention: [4, 8, 16, 32]
  timeout: {from: 2, to: 12, step: 2}
policies: [retry, keyed]
