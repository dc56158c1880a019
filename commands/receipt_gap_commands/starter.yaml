# A Receipt Gap study. Run it with `receipt-gap run FILE`; add --dry-run to see its size first.

name: my-study                     # results go to results/studies/my-study/
tick: 1ms                          # the clock's step
seeds: 4                           # more seeds, or more jobs, give narrower intervals

defaults:
  jobs: 2000
  rate: 50/s                       # jobs arrive at random, at this rate
  retention: 24h                   # how long the receiver keeps a finished key
  receiver:
    # Your measured round trip. A load tool's export will do too, as in {k6: results.csv}.
    processing: {p50: 120ms, p99: 2.5s, max: 30s}
    unavailable: 2%                # refused at once, with a 503
    error_after_effect: 0.5%       # the work is done, and the answer is a 500
    lease: 30s                     # when a claim lapses, in a design that hands claims on
    # workers: 20

sweep:                             # every combination is run
  receiver.design: [cache, redis-lock, unique-row]   # see `receipt-gap lab designs`
  # client.timeout: [500ms, 1s, 5s]

policies:
  - name: mine
    layers:                        # outermost first; see `receipt-gap presets` for real clients
      - name: client
        attempts: 3
        timeout: 1s
        backoff: {base: 100ms, jitter: full}
        late_acks: ignored
        key: per-operation

require:                           # with --check, the run exits with 1 unless all cases meet these
  duplicated_jobs_per_job: {below: 0.1%}
  # latency_p99_seconds: {below: 3s}

trajectories: [1]                  # keep every event of these seeds
