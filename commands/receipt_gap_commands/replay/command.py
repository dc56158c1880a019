"""receipt-gap play: serve the replay on loopback."""

import logging
import socket
import threading
import webbrowser
from argparse import Namespace
from urllib.parse import urlencode

from werkzeug.serving import make_server

from receipt_gap.model import RANGES
from receipt_gap_commands.finding import find_study
from receipt_gap_commands.replay.server import create_app
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.reading.document import Node, normalised

HOST = "127.0.0.1"


def play(options: Namespace) -> int:
    study, query = find_study(options.study) if options.study else None, {}
    if options.setting:
        if not study:
            raise InputError("--setting names a setting of a --study; give that too")
        query["setting"] = study.select(normalised(options.setting))[0].label
    if options.seed:
        query["seed"] = str(Node(options.seed, "--seed").count(*RANGES["seed"]))
    port = Node(options.port, "--port")
    try:
        listener = socket.create_server((HOST, port.count(0, 65535)))
    except OSError as error:
        port.fail(f"{error.strerror}; choose another, or leave it out for any free port")
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server(HOST, 0, create_app(study), threaded=True, fd=listener.fileno())
    address = f"http://{HOST}:{listener.getsockname()[1]}/"
    address += f"?{urlencode(query)}" if query else ""
    print(f"The replay is at {address} (Ctrl-C stops it)", flush=True)
    if not options.no_browser:
        # A text browser does not return until it has been served.
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
    server.serve_forever()
    return 0
