# The frozen study, as EXPERIMENT.md describes it. For a question of your own, start from
# `receipt-gap init` and leave this file as it is.
name: frozen
seeds: {first: 1, count: 64}

defaults:
  jobs: 18
  horizon: 80
  budget: 60
  request_loss: 0.2
  ack_loss: 0.4
  delay: 6
  timeout: 8
  retention: 0
  reset_at: 0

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

policies: [once, retry, random, keyed]
compare: [[keyed, retry]]

# The digest of the original experiment's 2,560 published outcomes.
expect_sha256: ed93916b2cd7e5286b636e4a97d16b08c16ac6969a630accd88a01ce42ac5eea
