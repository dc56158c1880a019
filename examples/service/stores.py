"""Tables in SQLite or PostgreSQL, and expiring keys in Redis or in one of those tables."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

TABLES = (
    "charges (id TEXT PRIMARY KEY, reference TEXT, caller TEXT, amount TEXT)",
    "loose_keys (key TEXT, fingerprint TEXT, receipt TEXT)",
    "unique_keys (key TEXT PRIMARY KEY, fingerprint TEXT, receipt TEXT)",
    "expiring_keys (key TEXT PRIMARY KEY, value TEXT, expires DOUBLE PRECISION)",
)


class Database:
    """One database connection. Outside `transaction`, each statement commits by itself."""

    def __init__(self, address: str) -> None:
        self._is_sqlite = not address.startswith("postgresql://")
        self._connection: Any
        if self._is_sqlite:
            self._connection = sqlite3.connect(address, timeout=30, isolation_level=None)
        else:
            import psycopg

            self._connection = psycopg.connect(address, autocommit=True)

    def create_tables(self) -> None:
        """Create any table that is missing."""
        if self._is_sqlite:
            self.run("PRAGMA journal_mode = WAL")  # A count then never waits for a writer.
        for table in TABLES:
            self.run(f"CREATE TABLE IF NOT EXISTS {table}")

    def run(self, statement: str, *values: object) -> list[Any]:
        """Run a statement that has a ? for each value, and return its rows."""
        if not self._is_sqlite:
            statement = statement.replace("?", "%s")
        cursor = self._connection.execute(statement, values)
        return list(cursor) if cursor.description else []

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit the block's statements together, or roll them back if it raises."""
        self.run("BEGIN IMMEDIATE" if self._is_sqlite else "BEGIN")
        try:
            yield
        except Exception:
            self.run("ROLLBACK")
            raise
        self.run("COMMIT")

    def close(self) -> None:
        """Close the connection."""
        self._connection.close()


class Keys(Protocol):
    """A store of expiring keys, with Redis's GET, SET, SET NX and an atomic compare-and-delete."""

    def get(self, key: str) -> str | None: ...
    def put(self, key: str, value: str, seconds: float) -> None: ...
    def put_if_absent(self, key: str, value: str, seconds: float) -> bool: ...
    def delete_if_equal(self, key: str, value: str) -> None: ...


class RedisKeys:
    """Expiring keys in Redis."""

    _DELETE = "if redis.call('get', KEYS[1]) == ARGV[1] then redis.call('del', KEYS[1]) end"

    def __init__(self, address: str) -> None:
        import redis

        self._redis: Any = redis.Redis.from_url(address, decode_responses=True)

    def get(self, key: str) -> str | None:
        value: str | None = self._redis.get(key)
        return value

    def put(self, key: str, value: str, seconds: float) -> None:
        self._redis.set(key, value, px=round(1000 * seconds))

    def put_if_absent(self, key: str, value: str, seconds: float) -> bool:
        return bool(self._redis.set(key, value, px=round(1000 * seconds), nx=True))

    def delete_if_equal(self, key: str, value: str) -> None:
        self._redis.eval(self._DELETE, 1, key, value)


class TableKeys:
    """Expiring keys in a database table, for when there is no Redis."""

    _PUT = (
        "INSERT INTO expiring_keys VALUES (?, ?, ?) ON CONFLICT (key) "
        "DO UPDATE SET value = excluded.value, expires = excluded.expires"
    )

    def __init__(self, database: Database) -> None:
        self._run = database.run

    def get(self, key: str) -> str | None:
        query = "SELECT value FROM expiring_keys WHERE key = ? AND expires > ?"
        rows = self._run(query, key, time.time())
        return rows[0][0] if rows else None

    def put(self, key: str, value: str, seconds: float) -> None:
        self._run(self._PUT, key, value, time.time() + seconds)

    def put_if_absent(self, key: str, value: str, seconds: float) -> bool:
        statement = f"{self._PUT} WHERE expiring_keys.expires <= ? RETURNING key"
        return bool(self._run(statement, key, value, time.time() + seconds, time.time()))

    def delete_if_equal(self, key: str, value: str) -> None:
        self._run("DELETE FROM expiring_keys WHERE key = ? AND value = ?", key, value)
