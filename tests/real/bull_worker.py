"""A BullMQ worker, whose job is three seconds of work and then one line in a file."""

import asyncio
import os
import sys
from pathlib import Path

from bullmq import Worker


async def process(job, token):
    Path("holder").write_text(str(os.getpid()))
    for _ in range(30):
        await asyncio.sleep(0.1)
    with Path("effects").open("a") as effects:
        print(job.id, file=effects)


async def main(queue, address):
    Worker(queue, process, {"connection": address, "lockDuration": 2000, "stalledInterval": 500})
    print("ready", flush=True)
    await asyncio.Future()


asyncio.run(main(*sys.argv[1:]))
