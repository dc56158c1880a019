"""Small HTTP servers on loopback, for tests to aim at."""

import json
import socket
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer
from secrets import randbelow
from threading import Thread


def free_port():
    """Below those that connections are given, or one could take it before it is used."""
    while True:
        with (
            suppress(OSError),
            socket.create_server(("127.0.0.1", 20000 + randbelow(12000))) as own,
        ):
            return own.getsockname()[1]


@contextmanager
def serving(answer, one_at_a_time=False, port=0, tls=None):
    """`answer(request)` gives a status and a body, or None if there is to be no more."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with suppress(ConnectionError):
                if given := answer(self):
                    status, body, *headers = given
                    content = body if isinstance(body, bytes) else json.dumps(body).encode()
                    self.send_response(status)
                    for header in (("Content-Length", len(content)), *headers):
                        self.send_header(*header)
                    self.end_headers()
                    self.wfile.write(content)

        do_GET = do_PUT = do_POST

        def log_message(self, *_):
            """Quiet."""

    class Server(HTTPServer if one_at_a_time else ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", port), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
