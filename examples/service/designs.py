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
    key: str  # the caller and its idempotency key
    fingerprint: str
    charge: Callable[[], str]  # has the effect, and returns the receipt; it may throw


def _repeat(payment: Payment, fingerprint: str, receipt: str | None) -> Answer:
    if fingerprint != payment.fingerprint:
        return CONFLICT
    return (201, receipt) if receipt else IN_PROGRESS


def cache(payment: Payment, database: Database, keys: Keys, lease: float) -> Answer:
    """Nothing marks work in progress, so a retry that comes before the end charges again."""
    if stored := keys.get(payment.key):
        return _repeat(payment, *json.loads(stored)[:2])
    receipt = payment.charge()
    keys.put(payment.key, json.dumps([payment.fingerprint, receipt]), RETENTION)
    return 201, receipt


def check_then_insert(payment: Payment, database: Database, keys: Keys, lease: float) -> Answer:
    """Two requests can both find no row, and a row that is never finished blocks for good."""
    if rows := database.run(
        "SELECT fingerprint, receipt FROM loose_keys WHERE key = ?", payment.key
    ):
        return _repeat(payment, *rows[0])
    time.sleep(0.02)  # whatever a real handler does between the two, such as validation
    database.run("INSERT INTO loose_keys VALUES (?, ?, NULL)", payment.key, payment.fingerprint)
    receipt = payment.charge()
    database.run("UPDATE loose_keys SET receipt = ? WHERE key = ?", receipt, payment.key)
    return 201, receipt


def redis_lock(payment: Payment, database: Database, keys: Keys, lease: float) -> Answer:
    """A claim that is released or lapses after the charge lets a retry charge again."""
    claim = json.dumps([payment.fingerprint, None, str(uuid4())])
    if not keys.put_if_absent(payment.key, claim, lease):
        stored = keys.get(payment.key)
        return _repeat(payment, *json.loads(stored)[:2]) if stored else IN_PROGRESS
    try:
        receipt = payment.charge()
    except Exception:
        keys.delete_if_equal(payment.key, claim)
        raise
    keys.put(payment.key, json.dumps([payment.fingerprint, receipt]), RETENTION)
    return 201, receipt


def unique_row(payment: Payment, database: Database, keys: Keys, lease: float) -> Answer:
    """The key and the charge commit together or not at all. A repeat waits on the index."""
    with database.transaction():
        claim = "INSERT INTO unique_keys VALUES (?, ?, NULL) ON CONFLICT DO NOTHING RETURNING key"
        if not database.run(claim, payment.key, payment.fingerprint):
            query = "SELECT fingerprint, receipt FROM unique_keys WHERE key = ?"
            return _repeat(payment, *database.run(query, payment.key)[0])
        receipt = payment.charge()
        database.run("UPDATE unique_keys SET receipt = ? WHERE key = ?", receipt, payment.key)
    return 201, receipt


DESIGNS = {
    "cache": cache,
    "check-then-insert": check_then_insert,
    "redis-lock": redis_lock,
    "unique-row": unique_row,
}
