# The frozen study's settings at a million seeds: 40 million runs.
name: million-seeds
seeds: {first: 1, count: 1e6}
settings:
  default: {}
  clean: {request_loss: 0, ack_loss: 0}
  requests-lost: {request_loss: 1}
  acks-lost: {ack_loss: 1}
  tight-budget: {budget: 24}
  ample-budget: {budget: 100}
  short-timeout: {timeout: 2}
  long-delay: {delay: 12}
  short-retention: {retention: 8}
  ledger-reset: {reset_at: 40}
