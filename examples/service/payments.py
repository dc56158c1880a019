"""A payments endpoint to try the probe on. It listens on loopback, and is not for real use.

POST /charges        {amount, reference} as JSON or a form, with an Idempotency-Key
GET  /count?reference=R

With the header X-Fail, it throws after charging. On SIGUSR1, it kills its workers with SIGKILL and
starts new ones.
"""

import argparse
import json
import os
import random
import signal
import time
from contextlib import closing, suppress
from hashlib import sha256
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit
from uuid import uuid4

from designs import DESIGNS, Answer, Payment
from stores import Database, RedisKeys, TableKeys


def call_provider(port: int, key: str, content: bytes) -> None:
    """Ask the provider on this loopback port for a charge, and raise if it fails."""
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as provider:
        provider.request("POST", "/v1/charges", content, {"Idempotency-Key": key})
        if provider.getresponse().status != 200:
            raise RuntimeError("the provider failed")


class Handler(BaseHTTPRequestHandler):
    """The service's two endpoints."""

    server: "Server"

    def do_GET(self) -> None:
        """Answer with the number of charges that have a reference."""
        reference = dict(parse_qsl(urlsplit(self.path).query)).get("reference")
        with closing(Database(self.server.options.database)) as database:
            [(count,)] = database.run("SELECT count(*) FROM charges WHERE reference = ?", reference)
        self._answer(200, str(count))

    def do_POST(self) -> None:
        """Make a charge through the chosen design, and answer 500 if that throws."""
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.server.options.verbose:
            os.write(2, b"a charge was asked for\n")
        try:
            answer = self._pay(content)
        except Exception as error:
            answer = 500, json.dumps({"error": {"message": repr(error)}})
        self._answer(*answer)

    def _pay(self, content: bytes) -> Answer:
        options, key = self.server.options, self.headers["Idempotency-Key"]
        if not key:
            return 400, '{"error": "an Idempotency-Key is needed"}'
        if random.random() < options.unavailable:
            return 503, '{"error": {"message": "unavailable"}}'
        is_json = self.headers.get_content_type() == "application/json"
        fields = json.loads(content) if is_json else dict(parse_qsl(content.decode()))
        caller = sha256(self.headers.get("Authorization", "").encode()).hexdigest()[:16]

        def charge() -> str:
            time.sleep(options.slow_work if random.random() < options.slow else options.work)
            if options.provider:
                provider_key = key if options.forward_key else uuid4().hex
                call_provider(options.provider, provider_key, content)
            charge_id = f"ch_{uuid4().hex[:12]}"
            row = charge_id, fields["reference"], caller, str(fields["amount"])
            database.run("INSERT INTO charges VALUES (?, ?, ?, ?)", *row)
            if self.headers["X-Fail"] or random.random() < options.error_after_effect:
                raise RuntimeError("the receipt could not be mailed")
            time.sleep(options.linger)
            return json.dumps({"id": charge_id, "amount": fields["amount"]})

        with closing(Database(options.database)) as database:
            payment = Payment(f"{caller}:{key}", sha256(content).hexdigest(), charge)
            keys = self.server.redis or TableKeys(database)
            return DESIGNS[options.design](payment, database, keys, options.lease)

    def _answer(self, status: int, text: str) -> None:
        with suppress(ConnectionError):  # The caller may have hung up.
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *_: object) -> None:
        """Log nothing, so that the probe's report is the only output."""


class Server(ThreadingHTTPServer):
    """A server whose listening socket is shared by the forked workers."""

    request_queue_size = 512

    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__(("127.0.0.1", options.port), Handler)
        self.socket.setblocking(False)  # Another worker may take a connection first.
        self.options = options
        self.supervisor = os.getpid()
        self.redis = RedisKeys(options.redis) if options.redis else None

    def service_actions(self) -> None:
        """End this worker if its supervisor has died."""
        if os.getppid() != self.supervisor:
            os._exit(0)


def start_worker(server: Server) -> int:
    """Fork a worker that serves until it is killed, and return its process ID."""
    pid = os.fork()
    if pid == 0:
        server.serve_forever()
    return pid


def supervise(server: Server) -> None:
    """Print the address and run the workers. Replace them on SIGUSR1, and stop on SIGTERM."""
    signals = {signal.SIGUSR1, signal.SIGTERM, signal.SIGINT}
    signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    while True:
        workers = [start_worker(server) for _ in range(server.options.workers)]
        received = signal.sigwait(signals)
        for worker in workers:
            os.kill(worker, signal.SIGKILL)
        for worker in workers:
            os.waitpid(worker, 0)
        if received != signal.SIGUSR1:
            return


def main() -> None:
    """Read the options, create the tables, and serve."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("design", choices=DESIGNS)
    parser.add_argument("--port", type=int, default=8000, help="0 takes any free one")
    parser.add_argument("--database", default="payments.db", help="a file, or postgresql://...")
    parser.add_argument("--redis", help="redis://...; otherwise expiring keys go in a table")
    parser.add_argument("--provider", type=int, metavar="PORT", help="charge there, on loopback")
    parser.add_argument("--forward-key", action="store_true", help="and not under a new key")
    parser.add_argument("--workers", type=int, default=2, help="processes")
    parser.add_argument("--verbose", action="store_true", help="a line for each charge asked for")
    for name, default, about in (
        ("lease", 2, "seconds for which redis-lock's claim lasts"),
        ("work", 0.1, "seconds of work before the charge"),
        ("linger", 0.15, "seconds of work after it"),
        ("slow", 0, "the share of charges that are slow"),
        ("slow-work", 3, "seconds of work before one of those"),
        ("unavailable", 0, "the share of requests that get a 503"),
        ("error-after-effect", 0, "the share of charges that then throw"),
    ):
        parser.add_argument(f"--{name}", type=float, default=default, help=about, metavar="X")
    options = parser.parse_args()
    with closing(Database(options.database)) as database:
        database.create_tables()
    supervise(Server(options))


if __name__ == "__main__":
    main()
