# A Receipt Gap probe. It causes real effects, so aim it at a test build.
# `receipt-gap probe FILE --dry-run` says what it would send.
# {operation} is a fresh UUID for each operation. A dollar sign and a NAME in braces is
# that environment variable, whose value is never printed.

url: http://127.0.0.1:8000/charges   # or a list, if there are several nodes
body: {amount: 10, reference: "{operation}"}   # JSON; write `form:` in its place for a form

# How many effects an operation has had: a number, or a JSON list with an item for each.
effects: {url: "http://127.0.0.1:8000/count?reference={operation}"}
# effects: {url: "http://127.0.0.1:8000/charges?reference={operation}", path: data}
# effects: {command: [psql, -Atc, "select count(*) from charges where reference = '{operation}'"]}

# Or let the probe play your provider, and count, delay and fail its calls:
# provider: {port: 8790, effect: "POST /v1/charges"}

changed: {amount: 11}                # replaces these fields, for the `changed` check

# Each of these allows one more check.
# principals:                        # two callers' headers, for `other`
#   - {Authorization: "Bearer ${ALICE}"}
#   - {Authorization: "Bearer ${BOB}"}
# fail_after_effect: {X-Fail: "1"}   # headers that make it throw after its effect, for `error`
# fail_before_effect: {X-Fail: "0"}  # and before it
# restart: [./kill-and-start.sh]     # kills it outright and starts it again, for `crash`
# retention: 30s                     # how long it promises to keep a key, for `expiry`

# method: POST
# key_header: Idempotency-Key        # or none, if the key is only in the body or the URL
# patience: 5s                       # must exceed any lease, and a queue's redelivery time
# checks: [retry, overlap, new-key]  # only these; new-key runs only if it is named
