"""A Celery app whose task is some seconds of work and then one line in a file."""

import os
import time
from pathlib import Path

from celery import Celery

app = Celery(broker=os.environ["BROKER"])
app.conf.task_acks_late = True
app.conf.task_default_queue = "jobs"
app.conf.worker_prefetch_multiplier = int(os.environ["PREFETCH"])
app.conf.broker_transport_options = {
    "visibility_timeout": int(os.environ["TIMEOUT"]),
    "unacked_restore_interval": 0.5,
    "unacked_restore_throttle": 1,
    "unacked_mutex_expire": 1,  # a worker that is killed in mid-scan blocks all scans for so long
}


@app.task(name="work")
def work(job, seconds):
    with Path("holders").open("a") as holders:
        print(os.getpid(), file=holders)
    time.sleep(seconds)
    with Path("effects").open("a") as effects:
        print(job, file=effects)
