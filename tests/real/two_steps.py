"""`payments` charges once for each key. `orders` calls it, and then awaits a line of input."""

import socket
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.request import Request, urlopen
from uuid import uuid4

role, listener, *more = sys.argv[1:]
keys = set()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        key = self.headers["Key"]
        if key not in keys:
            if role == "orders":
                payments, kind = more
                own = key if kind == "forwarded" else str(uuid4())
                urlopen(Request(payments + self.path, b"", {"Key": own})).close()
                print("charged", flush=True)
                input()
            with Path(role).open("a") as effects:
                print(self.path, file=effects)
            keys.add(key)
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


server = HTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False)
server.socket = socket.socket(fileno=int(listener))
server.serve_forever()
