"""A small service whose faults are known, and a probe file for it."""

import json
import socket
import time
from collections import Counter
from threading import Lock, Timer
from urllib.parse import parse_qsl
from uuid import uuid4

QUICK = "patience: 400ms\nsettle: 100ms\nrounds: 2\ncopies: 4\n"
FILE = (
    'url: URL/charges\nbody: {amount: 10, reference: "{operation}"}\nchanged: {amount: 11}\n'
    "principals: [{Authorization: alice}, {Authorization: bob}]\n"
    'effects: {url: "URL/count?{operation}"}\nfail_after_effect: {X-Fail: "1"}\n' + QUICK
)


class Shop:
    """A payments service. With no quirk it is sound: it claims a key, and stores the result."""

    def __init__(self, *quirks, work=0.08, lag=0):
        self.quirks, self.work, self.lag = quirks, work, lag
        self.effects, self.records, self.lock, self.requests = Counter(), {}, Lock(), []

    def __call__(self, request):
        if request.command == "GET":
            return 200, self.effects[request.path.partition("?")[2]]
        self.requests.append(request)
        is_json = request.headers.get_content_type() == "application/json"
        fields = json.loads(request.body) if is_json else dict(parse_qsl(request.body.decode()))
        caller = None if "global" in self.quirks else request.headers["Authorization"]
        key = caller, request.headers["Idempotency-Key"]
        if "alice only" in self.quirks and (caller != "alice" or fields["amount"] != 10):
            return 403, {"error": "not allowed"}
        with self.lock:
            record = self.records.get(key)
            if record and "forgets" in self.quirks and time.monotonic() > record["at"] + 0.4:
                record = None
            claim = {"fields": fields, "answer": None, "at": time.monotonic()}
            if not record and "no claim" not in self.quirks:
                self.records[key] = claim
        return self.repeat(record, fields) if record else self.charge(key, claim, request)

    def repeat(self, record, fields):
        if record["fields"] != fields and "unchecked" not in self.quirks:
            return 422, {"error": "another payload"}
        while "holds" in self.quirks and not record["answer"]:
            time.sleep(0.005)
        if not record["answer"] and "acknowledges" in self.quirks:
            return 200, {}
        if not record["answer"]:
            return 409, {"error": "in progress"}
        if "refuses" in self.quirks:
            return 409, {"error": "done already"}
        status, body = record["answer"]
        return 409 if "409" in self.quirks else status, body

    def charge(self, key, claim, request):
        time.sleep(self.work)
        if "cancels" in self.quirks and has_left(request):
            return None
        effect = Timer(self.lag, self.effects.update, [[claim["fields"]["reference"]]])
        if self.lag:
            effect.start()
        else:
            effect.run()
        answer = 201, {"id": str(uuid4())}
        if request.headers["X-Fail"] and "never fails" not in self.quirks:
            answer = 500, {"error": "thrown"}
            if "releases" in self.quirks or "no claim" in self.quirks:
                self.records.pop(key, None)
            if {"releases", "keeps", "no claim"} & set(self.quirks):
                return answer
        self.records[key] = claim
        claim["answer"] = answer
        return answer


def has_left(request):
    """Return whether the client has closed its connection."""
    try:
        return not request.connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except BlockingIOError:
        return False


def problems(done):
    """Return the violations, or "inconclusive", of each check that ran and did not hold."""
    return {
        name: ", ".join(check["violations"]) or check["verdict"]
        for name, check in json.loads(done.out)["checks"].items()
        if check["verdict"] not in ("holds", "skipped")
    }


def only(*names):
    """Return the probe file, limited to these checks."""
    return f"{FILE}checks: [{', '.join(names)}]\n"
