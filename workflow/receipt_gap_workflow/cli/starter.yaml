# A Receipt Gap study. Run it with `receipt-gap run FILE`; add --dry-run to see its size first.

name: my-study                     # results go to results/studies/my-study/
seeds: {first: 1, count: 1000}     # more seeds give narrower intervals

defaults:                          # over the frozen defaults; times are in ticks
  jobs: 18
  budget: 100                      # credits that each policy may spend
  request_loss: 20%

settings:                          # each lists what it changes
  calm: {ack_loss: 10%}
  rough: {ack_loss: 60%}

sweep:                             # crossed with each setting
  retention: [4, 8, 16, 32]        # how long the receiver keeps a key
  # timeout: {from: 2, to: 12, step: 2}

policies: [retry, keyed]           # of once, retry, random and keyed
compare: [[keyed, retry]]          # keyed minus retry, seed by seed

# require:                         # marks each setting and policy as meeting these or not
#   worlds_with_duplicate: {below: 1%}

# trajectories: [1, 2]             # keep every tick of these seeds

# For real clients and real time, add `tick: 1ms` and give durations units, such as 30s.
# `receipt-gap presets` lists the clients.
