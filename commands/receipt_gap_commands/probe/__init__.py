"""The probes, which try faults on a running service or on a real client.

A probe of a service has three stages:

1. `probe_file.read_target` turns the keys of a probe file into a `Target`.
2. `checks.catalog.run_checks` sends the requests, and returns the finished `ProbeSession`.
3. `report.ProbeReport` words its results for a terminal, as JSON or as JUnit XML.

A check is made of trials, and a trial is one fresh operation. The probe of a client is in `client`.
`pytest_plugin` runs the same three stages from a test.
"""
