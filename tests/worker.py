"""A shop that can be killed. It keeps its keys and jobs as files, and charges through a provider.

worker.py PORT PROVIDER QUIRK...; SIGUSR1 kills the process that serves, and starts another.
"""

import json
import os
import signal
import sys
import time
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from threading import Event, Lock, Thread
from uuid import uuid4

from servers import serving

port, provider, *quirks = sys.argv[1:]
memory, locks = set(), {}


def charge(key, body):
    if provider == "none":
        with Path(f"effects-{json.loads(body)['reference']}").open("a") as effects:
            effects.write("x")
        time.sleep(0.5)
        return True
    sent = key if "forwards" in quirks else str(uuid4())
    connection = HTTPConnection("127.0.0.1", int(provider))
    with suppress(OSError, HTTPException):
        connection.request("POST", "/v1/charges", body, {"Idempotency-Key": sent})
        return connection.getresponse().status == 200
    return False


def work(key):
    done, job = Path(f"done-{key}"), Path(f"job-{key}")
    with Lock() if "no lock" in quirks else locks.setdefault(key, Lock()):
        if key in memory or done.exists():
            return True
        if "marks first" in quirks:
            done.touch()
        while not (is_done := charge(key, job.read_bytes())) and "queues" in quirks:
            time.sleep(0.01)
        if is_done and "forgets" in quirks:
            memory.add(key)
        elif is_done:
            done.touch()
        return is_done


def answer(request):
    if request.command == "GET":
        effects = Path(f"effects-{request.path.partition('?')[2]}")
        return 200, len(effects.read_text()) if effects.exists() else 0
    key = request.headers["Idempotency-Key"]
    if not Path(f"job-{key}").exists():
        Path(f"job-{key}").write_bytes(request.body)
    if "queues" in quirks:
        Thread(target=work, args=[key]).start()
        return 202, {}
    return (200, {"id": key}) if work(key) else (502, {})


signal.pthread_sigmask(signal.SIG_BLOCK, awaited := {signal.SIGUSR1, signal.SIGTERM})
while True:
    if not (child := os.fork()):
        with serving(answer, port=int(port)):
            if "queues" in quirks:  # Redeliver every job after a restart.
                for job in Path().glob("job-*"):
                    Thread(target=work, args=[job.name.removeprefix("job-")]).start()
            print(flush=True)
            Event().wait()
    received = signal.sigwait(awaited)
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    if received == signal.SIGTERM:
        break
