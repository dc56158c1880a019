"""receipt-gap play: serve the replay on loopback."""

import logging
import socket
import threading
import webbrowser
from argparse import Namespace

from werkzeug.serving import make_server

from receipt_gap_workflow.inputs.document import Node
from receipt_gap_workflow.pages.server import create_app

HOST = "127.0.0.1"


def play(options: Namespace) -> int:
    port = Node(options.port, "--port")
    try:
        listener = socket.create_server((HOST, port.count(0, 65535)))
    except OSError as error:
        port.fail(f"{error.strerror}; choose another, or leave it out for any free port")
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server(HOST, 0, create_app(), threaded=True, fd=listener.fileno())
    address = f"http://{HOST}:{listener.getsockname()[1]}/"
    print(f"The replay is at {address} (Ctrl-C stops it)", flush=True)
    if not options.no_browser:
        # A text browser does not return until it has been served.
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
    server.serve_forever()
    return 0
