# How many failed orders leave stock reserved or a card charged, and does retrying the undo help?
name: saga
tick: 1ms
seeds: 4
defaults:
  jobs: 20000
  rate: 100/s
  receiver:
    steps:
      - parallel:
          - {call: stock, undo: {attempts: 1}}
          - {call: bank, undo: {attempts: 1}}
      - effect: order
  services:
    stock: {processing: {mean: 40ms}, effect: reservation, error_before_effect: 5%}
    bank: {processing: {mean: 300ms}, effect: charge, unavailable: 2%}
settings:
  refund-once:
  retry-refund: {receiver.steps.1.parallel.bank.undo.attempts: 3}
policies:
  - once
require:
  partial_per_million: {below: 200}
