"""The service model's discrete-event engine, in one source that runs interpreted and compiled.

Start with `loop`, which advances the clock. A job `starts` its `calls`, whose requests cross the
`network`, wait in `queues` and are run by `handlers`. `setup` turns a study into `rules`, a run
changes its `state`, and `counting` adds each finished job to the `measurements`.

Kinds are plain integers, and `portable` explains what else the compiler asks of this code.
"""
