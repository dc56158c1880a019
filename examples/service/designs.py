"""Four ways to make a charge idempotent. Each is the lab's design of the same name."""

import json
import time
from collections.abc import Callable
from typing import NamedTuple
from uuid import uuid4

from stores import Database, Keys

RETENTION = 24 * 3600

Answer = tuple[int, str]
IN_PROGRESS = 409, '{"error": "in progress"}'
CONFLICT = 422, '{"error": "this key was used for another request"}'


class Payment(NamedTuple):
    """One request for a charge, as the designs see it."""

    key: str  # This joins the caller and its idempotency key.
    fingerprint: str
    charge: Callable[[], str]  # This has the effect and returns the receipt, or it throws.


def _answer_repeat(payment: Payment, fingerprint: str, receipt: str | None) -> Answer:
    if fingerprint != payment.fingerprint:
        return CONFLICT
    return (201, receipt) if receipt else IN_PROGRESS


def cache(payment: Payment, database: Database, keys: Keys, lease: float) -> Answer:
    """Store the receipt after the charge.

    Nothing marks work in progress, so a retry that comes before the end charges again.
    """
    if stored := keys.get(payment.key):
        return _answer_repeat(payment, *json.loads(stored)[:2])
    receipt = payment.charge()
    keys.put(payment.key, json.dumps([payment.fingerprint, receipt]), RETENTION)
    return 201, receipt


def check_then_insert(payment: Payment, database: Database, keys: Keys, lease: float) -> Answer:
    """Look for the key's row, and insert one if there is none.

    Two requests can both find no row, and a row that is never finished blocks for good.
    """
    query = "SELECT fingerprint, receipt FROM loose_keys WHERE key = ?"
    if rows := database.run(query, payment.key):
        return _answer_repeat(payment, *rows[0])
    time.sleep(0.02)  # A real handler does something between the two, such as validation.
    database.run("INSERT INTO loose_keys VALUES (?, ?, NULL)", payment.key, payment.fingerprint)
    receipt = payment.charge()
    database.run("UPDATE loose_keys SET receipt = ? WHERE key = ?", receipt, payment.key)
    return 201, receipt


def redis_lock(payment: Payment, database: Database, keys: Keys, lease: float) -> Answer:
    """Claim the key with a lease, and release the claim on an error.

    A claim that is released or lapses after the charge lets a retry charge again.
    """
    claim = json.dumps([payment.fingerprint, None, str(uuid4())])
    if not keys.put_if_absent(payment.key, claim, lease):
        stored = keys.get(payment.key)
        return _answer_repeat(payment, *json.loads(stored)[:2]) if stored else IN_PROGRESS
    try:
        receipt = payment.charge()
    except Exception:
        keys.delete_if_equal(payment.key, claim)
        raise
    keys.put(payment.key, json.dumps([payment.fingerprint, receipt]), RETENTION)
    return 201, receipt


def unique_row(payment: Payment, database: Database, keys: Keys, lease: float) -> Answer:
    """Commit the key and the charge in one transaction. A repeat waits on the unique index."""
    with database.transaction():
        claim = "INSERT INTO unique_keys VALUES (?, ?, NULL) ON CONFLICT DO NOTHING RETURNING key"
        if not database.run(claim, payment.key, payment.fingerprint):
            query = "SELECT fingerprint, receipt FROM unique_keys WHERE key = ?"
            return _answer_repeat(payment, *database.run(query, payment.key)[0])
        receipt = payment.charge()
        database.run("UPDATE unique_keys SET receipt = ? WHERE key = ?", receipt, payment.key)
    return 201, receipt


DESIGNS = {
    "cache": cache,
    "check-then-insert": check_then_insert,
    "redis-lock": redis_lock,
    "unique-row": unique_row,
}
