"""A prediction of stale writes, and then the real thing: retries over TCP into PostgreSQL.

Each request updates its entity's row in two tables, one with a version check and one without. A
trigger logs each write while the row is locked, so the log has the order in which they landed.
The clients and the service share one event loop, since threads fall behind on a busy machine.
"""

import asyncio
import time
from collections import Counter
from contextlib import AsyncExitStack, closing, suppress
from random import Random

import psycopg
import pytest

from helpers import compute, study, write
from receipt_gap_workflow.text import table

pytestmark = pytest.mark.real

# The times are in seconds, and are long beside the delays of a busy machine.
JOBS, RATE, ENTITIES, TIMEOUT, SLOW_WORK = 500, 50, 100, 2, 3
LOST, SLOW_ONE_IN = 0.3, 10
STUDY = f"""
name: stale-writes
tick: 1ms
seeds: {{first: 9001, count: 2000}}
defaults:
  jobs: {JOBS}
  rate: {RATE}/s
  entities: {ENTITIES}
  request_loss: {LOST}
  receiver:
    steps:
      - work: {{csv: work.csv, count: requests}}
      - {{effect: unchecked, overwrites: yes}}
      - {{effect: checked, overwrites: if-newer}}
policies:
  - {{name: retries, attempts: 2, timeout: {TIMEOUT}s}}
  - {{name: sends-once, attempts: 1, timeout: {TIMEOUT}s}}
"""
TABLES = ("unchecked", "checked")
UPDATE = """
WITH plain AS (UPDATE unchecked SET job = %(job)s WHERE entity = %(entity)s RETURNING entity)
UPDATE checked SET job = %(job)s WHERE entity = (SELECT entity FROM plain) AND job < %(job)s
"""
LOG = """
CREATE TABLE writes (position serial, target text, entity int, job int);
CREATE FUNCTION log_write() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  INSERT INTO writes (target, entity, job) VALUES (TG_TABLE_NAME, NEW.entity, NEW.job);
  RETURN NULL;
END $$
"""
TABLE = """
CREATE TABLE {name} AS SELECT generate_series(1, {entities}) AS entity, -1 AS job;
CREATE TRIGGER log AFTER UPDATE ON {name} FOR EACH ROW EXECUTE FUNCTION log_write()
"""
STALE_JOBS = """
SELECT target, count(DISTINCT job) FILTER (WHERE job < newest) FROM (
  SELECT *, max(job) OVER (PARTITION BY target, entity ORDER BY position) AS newest FROM writes
) AS history GROUP BY target
"""


def predict():
    """For each policy and count, the mean and a range that has every seed and four deviations."""
    write(f"work_ms,requests\n5,{SLOW_ONE_IN - 1}\n{SLOW_WORK * 1000},1\n", "work.csv")
    parsed = study(STUDY)
    for run in compute(parsed.settings[0], parsed.seeds, compiled=True).measured:
        counts = {"sends": run.totals["attempts"]}
        counts |= {f"stale jobs, {name}": run.effects[name]["stale_jobs"] for name in TABLES}
        yield {
            name: (
                by_seed.mean(),
                min(by_seed.min(), round(by_seed.mean() - 4 * by_seed.std())),
                max(by_seed.max(), round(by_seed.mean() + 4 * by_seed.std())),
            )
            for name, by_seed in counts.items()
        }


class Service:
    """Loses some requests and is slow over others, and writes even if the caller has left."""

    def __init__(self):
        self.connections, self.sends, self.handlers = asyncio.Queue(), Counter(), []

    def accept(self, reader, writer):
        self.handlers.append(asyncio.create_task(self.handle(reader, writer)))

    async def handle(self, reader, writer):
        with closing(writer):
            entity, job = map(int, (await reader.readline()).split())
            self.sends[job] += 1
            dice = Random(f"9001 {job} {self.sends[job]}")
            if dice.random() < LOST:
                await reader.read()  # This returns when the caller has timed out and hung up.
                return
            if dice.random() < 1 / SLOW_ONE_IN:
                await asyncio.sleep(SLOW_WORK)
            connection = await self.connections.get()
            await connection.execute(UPDATE, {"entity": entity, "job": job})
            self.connections.put_nowait(connection)
            writer.write(b"done\n")


async def call(address, entity, job):
    """Send a job, and send it once more if that times out."""
    for _ in range(2):
        reader, writer = await asyncio.open_connection(*address)
        with closing(writer), suppress(asyncio.TimeoutError):
            writer.write(f"{entity} {job}\n".encode())
            assert await asyncio.wait_for(reader.readline(), TIMEOUT) == b"done\n"
            return


async def run_jobs(postgresql):
    """Send every job, wait for the last handler to end, and return the number of sends."""
    service, dice, calls = Service(), Random(9001), []
    async with AsyncExitStack() as stack:
        for _ in range(8):
            connection = await psycopg.AsyncConnection.connect(postgresql, autocommit=True)
            service.connections.put_nowait(await stack.enter_async_context(connection))
        server = await asyncio.start_server(service.accept, "127.0.0.1", 0, backlog=JOBS)
        await stack.enter_async_context(server)
        address, due = server.sockets[0].getsockname(), time.monotonic()
        for job in range(JOBS):
            due += dice.expovariate(RATE)
            await asyncio.sleep(due - time.monotonic())
            calls.append(asyncio.create_task(call(address, dice.randint(1, ENTITIES), job)))
        await asyncio.gather(*calls)
        await asyncio.gather(*service.handlers)
    return service.sends.total()


def observe(postgresql):
    with psycopg.connect(postgresql, autocommit=True) as database:
        database.execute(LOG)
        for name in TABLES:
            database.execute(TABLE.format(name=name, entities=ENTITIES))
        sends = asyncio.run(run_jobs(postgresql))
        # The version check must skip only the older writes, and so leave each row at its newest.
        newest = "SELECT entity, max(job) FROM writes WHERE target = 'unchecked' GROUP BY entity"
        checked = "SELECT entity, job FROM checked WHERE job >= 0"
        assert set(database.execute(checked)) == set(database.execute(newest))
        stale = {f"stale jobs, {name}": count for name, count in database.execute(STALE_JOBS)}
    return {"sends": sends, **stale}


def test_stale_writes_are_as_predicted_with_and_without_a_version_check(postgresql, capsys):
    prediction, with_no_retry = predict()
    observed = observe(postgresql)
    with capsys.disabled():
        rows = [
            [name, f"{mean:,.1f} ({low:,} to {high:,})", f"{observed[name]:,}"]
            for name, (mean, low, high) in prediction.items()
        ]
        print("\n" + table(["PostgreSQL", "predicted", "observed"], rows))
    for name, (_, low, high) in prediction.items():
        assert low <= observed[name] <= high, name

    # The slow requests alone cannot account for so many, so the retries' share has been seen.
    assert observed["stale jobs, unchecked"] > with_no_retry["stale jobs, unchecked"][2]
