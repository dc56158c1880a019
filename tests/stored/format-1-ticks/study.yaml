name: stored-ticks
seeds: {first: 9001, count: 3}
defaults: {jobs: 4, delay: {p50: 2, max: 9}}
settings:
  plain: {}
  reset: {reset_at: 12}
sweep:
  retention: [0, 6]
policies: [random, {name: own, attempts: 3, backoff: {base: 2, jitter: full}, key: per-operation}]
compare: [[own, random]]
require: {duplicates: {below: 2}}
trajectories: [9001]
