# Kinds of failure that people have reported in public, restated in the lab's terms. Each runs
# against a design that has the fault and one that does not:
#   receipt-gap lab run examples/reported-failures.yaml --explain

designs:
  by-key: {like: ledger, identity: key}
  no-reserve: {like: ledger, reserve: no}
  shared-keys: {like: ledger, scope: global}
  unchecked: {like: ledger, check_fingerprint: no}
  forgetful: {like: ledger, expires: yes}
  careless-clean-up: {like: redis-lock, on_error: release-any}
  two-regions: {like: ledger, stores: 2}

scenarios:
  - name: key-per-attempt
    assumes: The client makes a new key for each attempt.
    events: [arrive first, complete first, arrive new_key, complete new_key]
    expect:
      by-key: {effects: 2, duplicates: 1}
      ledger: {decision: replayed, effects: 1}

  - name: response-stored-afterwards
    assumes: Middleware stores the response only once the handler has returned.
    events: [arrive first, arrive retry, complete first, complete retry]
    expect:
      no-reserve: {decision: admitted, duplicates: 1}
      ledger: {decision: blocked, effects: 1}

  - name: claim-left-for-ever
    assumes: A worker times out before its effect, and its claim outlives it.
    events: [claim first, lose first, lapse first, arrive retry]
    expect:
      ledger: {decision: blocked, effects: 0, violates: [stuck]}
      reconcile: {decision: admitted, effects: 1}

  - name: takeover-repeats-a-withdrawal
    assumes: Lapsed claims are handed on, with no check of whether the effect has happened.
    events: [arrive first, lose first, lapse first, arrive retry]
    expect:
      lease: {decision: admitted, effects: 2, duplicates: 1}
      reconcile: {decision: replayed, effects: 1}

  - name: keys-shared-by-tenants
    assumes: Two tenants happen to choose the same key.
    events: [arrive first, complete first, arrive other, complete other]
    expect:
      shared-keys: {decision: replayed, effects: 1, wrong_replays: 1}
      ledger: {decision: admitted, effects: 2, duplicates: 0, wrong_replays: 0}

  - name: no-validation-on-a-hit
    assumes: A stored response is returned before the payload is looked at.
    events: [arrive first, complete first, arrive changed]
    expect:
      unchecked: {decision: replayed, wrong_replays: 1}
      ledger: {decision: conflict, wrong_replays: 0}

  - name: restart-loses-the-keys
    assumes: The key table does not survive a restart.
    events: [arrive first, complete first, expire first, arrive retry, complete retry]
    expect:
      forgetful: {decision: admitted, duplicates: 1}
      ledger: {decision: replayed, effects: 1}

  - name: throw-deletes-the-claim
    assumes: The handler throws after the charge, and its clean-up deletes the claim.
    events: [arrive first, fail first, arrive retry]
    expect:
      redis-lock: {decision: admitted, effects: 2, duplicates: 1}
      stored-errors: {decision: replayed, effects: 1}

  - name: refusal-deletes-a-running-claim
    assumes: A refused request runs the same clean-up as a failed one.
    events: [arrive first, arrive retry, arrive third]
    expect:
      careless-clean-up: {decision: admitted, duplicates: 1}
      redis-lock: {decision: blocked, effects: 1}

  - name: stale-read-overwrites-a-record
    assumes: The check and the write are two statements, with no unique index.
    events: [read retry, arrive first, complete first, claim retry, effect retry]
    expect:
      check-then-insert: {decision: admitted, duplicates: 1}
      unique-row: {decision: replayed, effects: 1}

  - name: a-store-for-each-node
    assumes: Each node keeps its own records, and the retry reaches another node.
    events: [arrive first@1, complete first, arrive retry@2]
    expect:
      two-regions: {decision: admitted, duplicates: 1}
      ledger: {decision: replayed, effects: 1}
